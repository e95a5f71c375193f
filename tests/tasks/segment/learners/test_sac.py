import numpy as np

from rulesight import SegmentConfig
from rulesight.tasks.segment.environment import Environment
from rulesight.tasks.segment.features import observe
from rulesight.tasks.segment.learners.sac import SoftActorCritic
from rulesight.tasks.segment.learners.settings import LearnerSettings
from rulesight.tasks.segment.networks import Actor, SubgraphCritic
from rulesight.tasks.segment.rewards import Judge, partition
from rulesight.tasks.segment.rules import Ellipse, Size, Support
from rulesight.tasks.segment.samples import Sample
from rulesight.training import Engine, Stage

JUDGE = Judge((Size(), Ellipse(), Support()), (14, 30))
SETTINGS = LearnerSettings(subgraph_sizes=(3, 6), actor_rate=3e-3, anchor=0.002, samples=16)


def predictions_before_and_after(graph, out, seed=0):
    samples = [Sample(graph, observe(graph, JUDGE), np.full(graph.n_edges, np.nan))]
    config = SegmentConfig(images="toy", diameter=(14, 30), out=out, seed=seed, tensorboard=False)
    with Engine(config) as engine:
        engine.start(config, "toy")
        actor = Actor(16, 1)

        def predict():
            return partition(graph, actor.distribution(samples[0].seen).mode().numpy())

        before = predict()
        environment = Environment(samples, samples, JUDGE, SETTINGS)
        learner = SoftActorCritic(actor, SubgraphCritic(16, 1, (3, 6)), environment)
        engine.fit(Stage("toy", 200, 200), learner, lambda rng: 0)
        return before, predict()


def is_true(node_objects):
    return node_objects.tolist() in ([0, 1, 1, 1, 2, 2, 2], [0, 2, 2, 2, 1, 1, 1])


def test_it_finds_the_best_partition(graph_of, two_discs, tmp_path):
    before, after = predictions_before_and_after(graph_of(*two_discs), tmp_path)
    assert not is_true(before)
    assert is_true(after)


def test_it_fails_when_the_reward_is_negated(graph_of, two_discs, tmp_path, monkeypatch):
    true_rewards = Judge.edge_rewards
    monkeypatch.setattr(Judge, "edge_rewards", lambda *arguments: -true_rewards(*arguments))
    graph = graph_of(*two_discs)
    _, after = predictions_before_and_after(graph, tmp_path)
    assert true_rewards(JUDGE, graph, after).mean() < 0.3
