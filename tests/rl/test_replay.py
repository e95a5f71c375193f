import numpy as np
import pytest
import torch

from rulesight.rl.replay import Replay


def filled(losses):
    replay = Replay(len(losses))
    for number, loss in enumerate(losses):
        replay.add({"number": torch.tensor(number)})
        replay.report(replay.entries[-1], loss)
    return replay


def test_priority_adds_freshness_to_four_times_the_relative_loss():
    replay = filled([1.0, 2.0])
    replay.entries[1].draws = 3
    assert replay.priorities() == pytest.approx([1 + 2, 0.25 + 4])


def test_the_worst_predicted_is_drawn_most():
    replay, rng = filled([0.1, 1.0, 0.1]), np.random.default_rng(0)
    assert np.mean([replay.draw(rng).experience["number"] == 1 for _ in range(200)]) > 0.8


def test_the_least_favoured_is_evicted():
    replay = filled([0.5, 0.1, 1.0])
    replay.add({"number": torch.tensor(3)})
    assert [entry.experience["number"] for entry in replay.entries] == [0, 2, 3]


def test_a_loss_that_is_not_finite_counts_as_the_largest():
    assert [entry.loss for entry in filled([0.5, float("nan")]).entries] == [0.5, 0.5]
