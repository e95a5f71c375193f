import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rulesight.metrics.trajectories import constant_velocity, sample_scores
from rulesight.tasks.forecast.baselines import Baselines, Fan

GOALS = "distance", "likelihood"


def points(numbers):
    return np.stack([numbers.real, numbers.imag], -1)


def forking(count=400, seed=0):
    """Straight pasts in all directions. Then three in four turn left by 0.5, and the others halve their speed."""
    rng = np.random.default_rng(seed)
    velocities = rng.uniform(2, 4, (count, 1)) * np.exp(2j * np.pi * rng.random((count, 1)))
    factors = np.where(np.arange(count) % 4, np.exp(0.5j), 0.5)[:, None]
    return points(7 + velocities * np.arange(-3, 1)), points(7 + velocities * factors * np.arange(1, 6))


@pytest.mark.parametrize("goal", GOALS)
def test_a_tuned_fan_finds_both_ways_and_their_odds(goal):
    past, truth = forking()
    truth[::3, 3:] = np.nan
    fan, (new_past, new_truth) = Fan.tuned(past, truth, 2, goal), forking(seed=1)
    assert sorted(fan.confidences) == pytest.approx([0.25, 0.75], abs=0.01)
    assert sample_scores(*fan(new_past, 5), new_truth)["ade_best"].max() < 0.01
    assert sample_scores(*Fan.even(2)(new_past, 5), new_truth)["ade_best"].min() > 1


def test_one_guess_takes_the_median_for_distance_and_the_mean_for_likelihood():
    past, truth = forking()
    median, mean = (Fan.tuned(past, truth, 1, goal)(points(np.array([[-3, 0j]])), 1)[0] for goal in GOALS)
    np.testing.assert_allclose(median[0, 0, 0], points(3 * np.exp(0.5j)), atol=0.02)
    np.testing.assert_allclose(mean[0, 0, 0], points(3 * (0.75 * np.exp(0.5j) + 0.125)), atol=0.1)


def test_a_tuned_guess_averages_jitter_away_and_stands_still_in_a_random_walk():
    rng = np.random.default_rng(0)
    jittery = points(3 * np.arange(13) + 0j) + rng.normal(0, 0.5, (500, 13, 2))
    assert Fan.tuned(jittery[:, :8], jittery[:, 8:], 1, "distance").spans[0] >= 5
    walks = rng.normal(size=(2000, 13, 2)).cumsum(1)
    futures, _ = Fan.tuned(walks[:, :8], walks[:, 8:], 1, "distance")(walks[:, :8], 1)
    assert abs(futures[:, 0, 0] - walks[:, 7]).mean() < 0.05


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 999), st.integers(1, 30), st.integers(1, 5), st.integers(1, 6), st.sampled_from([0, 1e-3, 1e3]))
def test_tuning_is_never_less_likely_than_an_even_fan_however_little_there_is(seed, count, history, modes, scale):
    paths = scale * np.random.default_rng(seed).normal(size=(count, history + 3, 2)).cumsum(1)
    past, truth = paths[:, :history], paths[:, history:]
    past[::2, :-2] = np.nan
    fans = Fan.tuned(past, truth, modes, "likelihood"), Fan.even(modes)
    tuned, even = (sample_scores(*fan(past, 3), truth)["nll"].mean() for fan in fans)
    assert tuned <= even * (1 + 1e-6) + 0.1  # Every guess keeps some confidence, which has a small price.


def test_an_even_fan_begins_with_constant_velocity():
    past, _ = forking(5)
    np.testing.assert_allclose(Fan.even(20)(past, 4)[0][:, :1], constant_velocity(past, 4)[0])


@pytest.mark.parametrize("modes", [1, 2, 3, 20])
def test_stored_baselines_have_as_many_futures_as_the_model_also_without_any_precedent(modes):
    past, truth = forking(40)
    baselines = Baselines.tuned(past, truth, modes, "distance", precedents=3)
    restored, unknown = Baselines.from_weights(baselines.weights()), np.full((40, 3, 4, 2), np.nan)
    for name, (futures, confidences) in restored(past, 5, unknown).items():
        assert futures.shape[1] == (modes if name in ("fan", "precedents") else 1)
        assert np.isfinite(sample_scores(futures, confidences, truth)["nll"]).all()
        np.testing.assert_array_equal(futures, baselines(past, 5, unknown)[name][0])


def test_a_precedent_is_copied_from_where_the_agent_is():
    baselines = Baselines(Fan.even(4), Fan.even(1), Fan.even(2))
    round_a_corner = np.array([[[(9, 9), (1, 0), (1, 0), (0.5, 0.5)]]])
    futures, _ = baselines(np.array([[(4.0, 0), (5, 0)]]), 4, round_a_corner)["precedents"]
    assert futures[0, 1].tolist() == [[6, 0], [7, 0], [7, 1], [7, 2]]
    assert futures[0, 0, -1].tolist() == [8, 1]  # halfway between that and going straight on
