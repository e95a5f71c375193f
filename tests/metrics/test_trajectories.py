import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rulesight.errors import InputError
from rulesight.metrics.trajectories import constant_velocity, sample_scores


def test_scores_of_two_modes_with_an_unknown_last_step():
    futures = np.array([[[(3, 4), (9, 9)], [(1, 0), (9, 9)]]], float)
    scores = sample_scores(futures, np.array([(0.75, 0.25)]), np.array([[(0, 0), (np.nan, np.nan)]]))
    assert scores["nll"] == pytest.approx(-np.log(0.75 * np.exp(-12.5) + 0.25 * np.exp(-0.5)))
    wanted = {"ade_best": 0.5, "ade_top": 2.5, "ade_mean": 1.5, "fde_best": 0, "ade_best_known": 1, "top_is_best": 0}
    assert {name: scores[name][0] for name in wanted} == wanted
    assert np.isnan(scores["fde_best_known"])


@given(arrays(float, (2, 4, 3, 2), elements=st.floats(-1e4, 1e4)))
def test_a_mode_without_confidence_changes_no_likelihood_however_large_the_errors(points):
    futures, truth = points[:, :3], points[:, 3]
    padded = sample_scores(futures, np.tile([0.5, 0.5, 0], (2, 1)), truth)
    assert padded["nll"] == pytest.approx(sample_scores(futures[:, :2], np.full((2, 2), 0.5), truth)["nll"])
    assert np.isfinite(padded["nll"]).all()
    assert (padded["ade_best"] <= padded["ade_top"]).all()


@pytest.mark.parametrize(("value", "confidences", "steps"), [(np.nan, [1], 1), (0, [0.9], 1), (0, [1], 2)])
def test_malformed_forecasts_are_refused(value, confidences, steps):
    with pytest.raises(InputError):
        sample_scores(np.full((1, 1, 1, 2), value), np.array([confidences]), np.zeros((1, steps, 2)))


def test_constant_velocity_stands_still_without_a_last_step():
    futures, _ = constant_velocity(np.array([[(0, 0), (1, 2)], [(np.nan, np.nan), (5, 5)]]), 2)
    assert futures[:, 0].tolist() == [[[2, 4], [3, 6]], [[5, 5], [5, 5]]]
