import itertools
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

import rulesight
from rulesight.tasks.segment.rules.reward import RuleReward
from rulesight.tasks.segment.rules.selection import BUILT_IN

DOCS = Path(__file__).parents[4] / "docs"
MANUAL = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("rules.md", "own-rules.md"))


def first_block(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


def best_partition(graph, config):
    reward = RuleReward(config.completed().rules, config.diameter)
    partitions = [np.cumsum([0, 1, *cuts]) for cuts in itertools.product((0, 1), repeat=5)]
    return max(partitions, key=lambda objects: reward.edge_rewards(graph, objects).mean())[1:].tolist()


def test_the_custom_rule_of_the_manual_changes_the_best_partition(graph_of, two_discs):
    example = {"__name__": __name__}
    exec(first_block("python"), example)
    assert example["scores"] == pytest.approx([0.17, 1], abs=0.005)
    graph, config = graph_of(*two_discs), example["config"]
    assert best_partition(graph, config.replace(rules=())) == [1, 1, 1, 2, 2, 2]
    assert best_partition(graph, config) == [1, 1, 1, 1, 1, 1]


def test_the_config_file_of_the_manual_loads(config_with):
    assert [rule.kind for rule in config_with(**tomllib.loads(first_block("toml"))).rules] == ["rectangle", "ring"]


@pytest.mark.parametrize(("kind", "rule"), BUILT_IN.items())
def test_every_rule_is_public_and_has_a_row_with_its_settings(kind, rule):
    assert getattr(rulesight.rules, kind.title()) is rule
    row = re.search(rf"^\| `{kind}` \|.*", MANUAL, re.MULTILINE)[0]
    assert [name for name in rule.model_fields if f"`{name}`" not in row] == ["kind", "weight"]
    assert row.endswith("yes |") == (3 in rule.ndims)
