"""The toy is that of test_rewards.py, which lists every partition and shows that the true one alone is best."""

import threading
from contextlib import closing

import numpy as np
import pytest
import torch

from rulesight import SegmentConfig
from rulesight.tasks.segment.learn.networks.policies import Actor, observe
from rulesight.tasks.segment.learn.rl import LEARNERS
from rulesight.tasks.segment.learn.rl.environment import Environment, Rollouts, TrainingGraph, true_cuts
from rulesight.tasks.segment.rules import Ellipse, Size, Support
from rulesight.tasks.segment.rules.reward import RuleReward, partition
from rulesight.tasks.segment.settings.learner import LearnerSettings
from rulesight.training import Engine, Runtime, Stage

REWARD = RuleReward((Size(), Ellipse(), Support()), (14, 30))
SETTINGS = LearnerSettings(subgraph_sizes=(3, 6), actor_rate=5e-3, samples=16)
TRUTH = np.array([0, 1, 1, 1, 2, 2, 2])
STEPS = 100

every_learner = pytest.mark.parametrize("algorithm", LEARNERS)


def sample_of(graph, node_labels=None):
    cuts = np.full(graph.n_edges, np.nan, np.float32) if node_labels is None else true_cuts(graph, node_labels)
    return TrainingGraph(graph, observe(graph, REWARD), cuts)


@pytest.fixture
def toy(graph_of, two_discs):
    return sample_of(graph_of(*two_discs))


def new_learner(algorithm, sample, seed=0, extras=None, **changes):
    torch.manual_seed(seed)
    settings = SETTINGS.replace(**changes)
    environment = Environment([sample], [sample], REWARD, settings)
    return LEARNERS[algorithm](Actor(16, 1), environment, settings.tuning(algorithm, warm=False), extras)


def train(learner, out, steps=STEPS, batches=lambda rng: 0, **options):
    config = SegmentConfig(images="toy", diameter=(14, 30), out=out, tensorboard=False, **options)
    with Engine(config) as engine, closing(learner):
        engine.start(config, "toy")
        engine.fit(Stage("toy", steps, validate_every=steps // 2), learner, batches)
    return learner


def predict(learner):
    (sample,) = learner.environment.samples
    return partition(sample.graph, learner.actor.distribution(sample.observation).mode().numpy())


def finds(learner, node_labels):
    graph = learner.environment.samples[0].graph
    return np.array_equal(true_cuts(graph, predict(learner)), true_cuts(graph, node_labels))


@every_learner
def test_it_finds_the_best_partition(algorithm, toy, tmp_path):
    learner = new_learner(algorithm, toy)
    assert not finds(learner, TRUTH)
    assert finds(train(learner, tmp_path), TRUTH)


@every_learner
def test_it_fails_when_the_reward_is_negated(algorithm, toy, tmp_path, monkeypatch):
    true_rewards = Rollouts.rewards
    monkeypatch.setattr(Rollouts, "rewards", lambda *arguments: -true_rewards(*arguments))
    found = predict(train(new_learner(algorithm, toy), tmp_path))
    assert REWARD.edge_rewards(toy.graph, found).mean() < REWARD.edge_rewards(toy.graph, TRUTH).mean() / 2


@every_learner
def test_labels_overrule_the_rules(algorithm, toy, tmp_path):
    one_object = np.minimum(TRUTH, 1)
    learner = new_learner(algorithm, sample_of(toy.graph, one_object), dice_share=(1, 1))
    assert not finds(learner, one_object)
    assert finds(train(learner, tmp_path), one_object)


@every_learner
def test_resuming_changes_nothing(algorithm, toy, tmp_path, monkeypatch):
    # Rates drop and the replay evicts within these few steps, so their state counts too.
    monkeypatch.setattr("rulesight.training.optimisers.PLATEAU_WINDOW", 2)
    changes = {"patience": 2, "replay": 4, "side_loss": 0.1}
    whole = train(new_learner(algorithm, toy, **changes), tmp_path / "whole", 20)
    assert whole.plateaus["actor"].rate < SETTINGS.actor_rate

    ten_steps = iter([0] * 10)
    with pytest.raises(StopIteration):
        train(new_learner(algorithm, toy, **changes), tmp_path / "parts", 20, lambda rng: next(ten_steps))
    ten_more = iter([0] * 10)
    resumed = new_learner(algorithm, toy, seed=1, **changes)
    train(resumed, tmp_path / "parts", 20, lambda rng: next(ten_more), resume=True)
    torch.testing.assert_close(resumed.export(), whole.export(), rtol=0, atol=0)


@every_learner
def test_a_graph_too_small_for_any_subgraph_is_learned_from(algorithm, graph_of, tmp_path):
    disc = sample_of(graph_of(np.hypot(*np.mgrid[-14:14, -14:14] + 0.5) < 10))
    assert disc.graph.n_edges == 1
    learner = new_learner(algorithm, disc)
    with torch.no_grad():
        learner.actor.head.bias[0] = -0.5
    assert predict(learner).tolist() == [0, 0]
    assert predict(train(learner, tmp_path, 30)).tolist() == [0, 1]


@pytest.mark.parametrize("warm", [True, False])
@every_learner
def test_with_the_default_steps_and_patience_a_rate_drops_when_nothing_improves(algorithm, warm, toy):
    learner, steps = new_learner(algorithm, toy), LearnerSettings().tuning(algorithm, warm=warm).steps
    learner.setup(Runtime(torch.device("cpu"), steps))
    # The actor waits up to 80 steps for its critic.
    rates = [learner.plateaus["actor"].step(-0.5) for _ in range(steps - 80)]
    assert rates[-1] == pytest.approx(rates[0] * SETTINGS.rate_drop)


def test_explorer_threads_teach_as_well_and_end_with_the_stage(toy, tmp_path):
    assert finds(train(new_learner("sac", toy, explorers=2), tmp_path), TRUTH)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("explorer")]


def test_the_side_loss_makes_an_edges_directions_agree(toy, tmp_path):
    free, tied = (train(new_learner("actor", toy, side_loss=w), tmp_path / str(w), 30) for w in (0, 10))
    assert tied.actor(toy.observation)[2] < free.actor(toy.observation)[2] / 4


def test_extras_are_logged_but_do_not_change_the_score(toy):
    picture = np.zeros((2, 2, 3), np.uint8)
    plain = new_learner("actor", toy).validate()
    rich = new_learner("actor", toy, extras=lambda: ({"f1": 0.5}, {"image": picture})).validate()
    assert (rich.score, rich.scalars) == (plain.score, plain.scalars | {"f1": 0.5})
    assert rich.pictures["image"] is picture


def test_held_out_labels_count_by_their_share_of_the_edges(toy):
    learner = new_learner("actor", toy)
    with torch.no_grad():
        learner.actor.head.bias[0] = 3
    apart = np.arange(7)
    assert finds(learner, apart)

    def score(*held_out):
        return Environment([toy], held_out, REWARD, SETTINGS).validate(learner.actor).score

    by_rules, agreeing = REWARD.edge_rewards(toy.graph, apart).mean(), sample_of(toy.graph, apart)
    assert score(toy) == pytest.approx(by_rules)
    assert score(agreeing) == pytest.approx(1)
    assert score(toy, agreeing) == pytest.approx((by_rules + 1) / 2)
    assert score(sample_of(toy.graph, TRUTH)) < 0.6


def test_the_labels_share_falls_along_the_stage(toy):
    environment = Environment([toy], [toy], REWARD, SETTINGS.replace(dice_share=(1, 0.2)))
    experience = environment.explore(Actor(16, 1), 0, np.random.default_rng(0))
    shares = [environment.recall(experience, done, torch.device("cpu")).tau for done in (0, 0.5, 1)]
    assert shares == pytest.approx([1, 0.6, 0.2])


def test_a_given_setting_replaces_only_its_own_default():
    default = LearnerSettings().tuning("actor", warm=True)
    assert default.anchor > 0
    assert LearnerSettings(anchor=0).tuning("actor", warm=True) == default._replace(anchor=0)
