from pathlib import Path

import PIL.Image
import pytest
from skimage import data

import rulesight
from rulesight.rules import Rectangle, Roundness
from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment.learn.plan import choose_start, plan, plan_as_text
from rulesight.tasks.segment.model.weights import read_ready

SMALL_NETWORK = Path(__file__).parents[3] / "product/stored/format-1/segment/run"


def config(**settings):
    return rulesight.SegmentConfig(**{"images": "a", "out": "b", "diameter": (35, 70), "objects": "bright"} | settings)


@pytest.mark.parametrize(
    "settings", [{"network": {"widths": (8, 8)}}, {"init": SMALL_NETWORK}, {"out": SMALL_NETWORK, "resume": True}]
)
def test_a_call_that_only_suits_the_small_network_gets_it(settings):
    chosen, ready = choose_start(config(**settings), print)
    assert (chosen.evidence, ready) == ("network", None)


@pytest.mark.parametrize(
    ("settings", "stages"),
    [
        ({}, "adaptation-1"),
        ({"algorithm": "sac"}, "adaptation-1 rewards"),
        ({"learner": {"samples": 9}}, "adaptation-1 rewards"),
        ({"adaptation": {"rounds": 2}, "rules": [Roundness()]}, "adaptation-1 adaptation-2 objects"),
        ({"policy": {"width": 8}}, "warm-start rating adaptation-1 rewards"),
        ({"embeddings": {"use": "frozen"}}, "embeddings warm-start rating adaptation-1 rewards"),
        ({"labels": "c", "partial": True, "network": {"steps": 99}}, "labels label-rating"),
        ({"points": "c"}, "dots-1 dots-2 label-rating"),
        ({"evidence": "network"}, "evidence warm-start adaptation-1 rewards"),
        ({"evidence": "filters"}, "rewards"),
    ],
)
def test_the_plan_follows_from_the_config_and_from_its_stored_form(settings, stages, tmp_path):
    (tmp_path / "config.toml").write_text(config(**settings).completed().to_toml())
    for each in config(**settings), rulesight.SegmentConfig.from_toml(tmp_path / "config.toml"):
        assert [stage.name for stage in plan(each)] == stages.split()


def test_the_printed_plan_has_the_steps_that_were_asked_for():
    assert "rewards           7 steps" in plan_as_text(config(algorithm="a2c", steps=7))


def test_a_stored_config_starts_from_the_ready_model_again():
    chosen, _ = choose_start(config(), print)
    assert (chosen.evidence, chosen.network.widths) == ("ready", read_ready().widths)
    assert choose_start(chosen, print)[0] == chosen


@pytest.mark.parametrize(("rules", "stages"), [((), set()), ((Rectangle(),), {"evidence", "warm-start", "rating"})])
def test_training_starts_where_find_is_and_learns_from_synthetic_images_only_what_is_new(rules, stages, tmp_path):
    PIL.Image.fromarray(data.coins()).save(tmp_path / "coins.png")
    settings = config(images=tmp_path / "coins.png", out=tmp_path / "run", rules=rules, steps=1, tensorboard=False)
    run = rulesight.train(settings).path
    assert set(RunFolder(run).info.stages) & {"evidence", "warm-start", "rating"} == stages
    assert rules or rulesight.load(run).predict(data.coins()).count == 24


def test_a_resumed_run_keeps_what_it_inferred():
    stored = RunFolder(SMALL_NETWORK).read_config(rulesight.SegmentConfig)
    assert choose_start(config(out=SMALL_NETWORK, resume=True, objects=None), print)[0].objects == stored.objects


def test_own_settings_and_another_description_bring_back_the_stages_on_synthetic_images(tmp_path):
    def stages(name, **settings):
        run = rulesight.train(config(images=tmp_path / "a.png", out=tmp_path / name, steps=1, **settings))
        return set(RunFolder(run.path).info.stages) & {"evidence", "warm-start"}

    PIL.Image.fromarray(data.coins()[:150]).save(tmp_path / "a.png")
    assert stages("first", network={"batch": 4}) == {"evidence"}
    assert stages("same", init=tmp_path / "first") == set()
    assert stages("other", init=tmp_path / "first", shape="convex") == {"evidence", "warm-start"}
    with pytest.raises(rulesight.ConfigError, match="Leave out --evidence"):
        stages("wrong", init=tmp_path / "first", evidence="network")
