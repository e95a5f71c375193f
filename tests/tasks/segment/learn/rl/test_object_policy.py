"""The object policy, under a rater that knows nothing. Only the reward can tell it what to join and what to keep."""

import numpy as np
import pytest
import torch

from rulesight.runs.weights import arrays_of
from rulesight.tasks.segment.learn.networks.policies import ObjectPolicy, Rater
from rulesight.tasks.segment.learn.rl import object_policy
from rulesight.tasks.segment.model.decide import choose_objects
from rulesight.tasks.segment.model.rater import Judge, shared_pixels
from rulesight.tasks.segment.rules.reward import RuleReward
from rulesight.tasks.segment.settings import Description
from rulesight.tasks.segment.settings.pretraining import PretrainConfig
from rulesight.training import Engine, Stage


@pytest.mark.parametrize("sign", [1, -1])
def test_it_learns_to_join_a_rod_across_another_and_to_drop_a_speck_unless_its_advantages_are_turned_round(
    sign, graph_of, crossing_rods, tmp_path, monkeypatch
):
    advantages = object_policy.advantages
    monkeypatch.setattr(object_policy, "advantages", lambda *arguments: sign * advantages(*arguments))
    superpixels, truth = (each.copy() for each in crossing_rods)
    superpixels[5:10, 5:10] = 4
    graph, rater = graph_of(superpixels), {name: 0 * each for name, each in arrays_of(Rater()).items()}
    judge = Judge(
        graph, np.full(graph.n_edges, 0.5), rater, Description("dark", "rod", (15, 30)), RuleReward([], (15, 30))
    )
    torch.manual_seed(0)
    policy, problem = ObjectPolicy(), object_policy.Problem(judge, shared_pixels(superpixels, truth))
    assert choose_objects(judge, arrays_of(policy)).node_objects[4] > 0
    with Engine(config := PretrainConfig(out=tmp_path, tensorboard=False, device="cpu")) as engine:
        engine.start(config, "")
        learner = object_policy.ObjectPolicyLearner(policy, 3e-3, lambda: 0.0)
        engine.fit(Stage("objects", 120, validate_every=120), learner, lambda _: [problem])
    _, left, right, over, speck = choose_objects(judge, arrays_of(policy)).node_objects
    assert (left == right != over) == (sign == 1)
    assert speck == 0
