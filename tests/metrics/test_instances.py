import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linear_sum_assignment

from rulesight.errors import InputError
from rulesight.metrics.instances import THRESHOLDS, InstanceScores, Matches

label_arrays = arrays(np.int32, (2, 3, 4), elements=st.integers(0, 5), fill=st.nothing())


def score(prediction, truth) -> InstanceScores:
    scores = InstanceScores()
    scores.add(np.asarray(prediction), np.asarray(truth))
    return scores


def test_a_case_worked_on_paper():
    # IoUs: 3/4 for the first object; the second is missed; the third prediction is spurious.
    scores = score([[7, 7, 7, 0, 0, 0, 0, 9, 0, 4]], [[1, 1, 1, 1, 0, 2, 2, 0, 0, 0]])
    assert scores.matches[0.75] == Matches(1, 2, 1)
    assert scores.matches[0.8] == Matches(0, 3, 2)
    assert (scores.matches[0.5].precision, scores.matches[0.5].recall, scores.f1(0.5)) == (1 / 3, 1 / 2, 2 / 5)
    assert scores.average_precision == pytest.approx(6 / 10 * 1 / 4)
    assert scores.symmetric_best_dice == pytest.approx(6 / 7 / 3)


def test_two_exact_halves_match_only_once():
    assert score([[1, 1, 2, 2]], [[1, 1, 1, 1]]).matches[0.5] == Matches(1, 1, 0)


def test_the_best_pair_gives_way_when_that_makes_two_matches():
    # Prediction 2 fits truth 1 best (4/8), but it is the only partner of truth 2.
    assert score([[1, 1, 2, 2, 2, 2, 2, 2]], [[1, 1, 1, 1, 1, 1, 2, 2]]).matches[0.3] == Matches(2, 0, 0)


def test_counts_are_pooled_and_average_precision_is_a_mean_over_images():
    scores = score([[1, 2, 3]], [[1, 2, 3]])
    scores.add(np.array([[0]]), np.array([[1]]))
    assert scores.f1(0.5) == 6 / 7
    assert scores.average_precision == 0.5


@pytest.mark.parametrize(("prediction", "truth", "expected"), [(0, 0, 1), (0, 1, 0), (1, 0, 0)])
def test_empty_images_score_one_only_against_each_other(prediction, truth, expected):
    scores = score([[prediction]], [[truth]])
    matches = scores.matches[0.5]
    assert {matches.precision, matches.recall, matches.f1} == {expected}
    assert scores.average_precision == scores.symmetric_best_dice == expected


def test_different_shapes_are_both_named():
    with pytest.raises(InputError, match=r"\(2, 3\).*\(3, 2\)"):
        score(np.zeros((2, 3), int), np.zeros((3, 2), int))


@given(label_arrays, label_arrays)
def test_matches_agree_with_a_dense_assignment(prediction, truth):
    masks = [(prediction == p, truth == t) for p in range(1, 6) for t in range(1, 6)]
    iou = np.reshape([(p & t).sum() / max((p | t).sum(), 1) for p, t in masks], (5, 5))
    scores = score(prediction, truth)
    for threshold in THRESHOLDS:
        close = iou >= threshold
        assert scores.matches[threshold].true_positives == close[linear_sum_assignment(close, maximize=True)].sum()


@given(label_arrays, label_arrays)
def test_scores_depend_neither_on_ids_nor_on_which_side_is_the_truth(prediction, truth):
    scores = score(prediction, truth)
    swapped = score(truth.astype(np.uint64) << 60, -prediction)
    assert swapped.matches[0.2].precision == scores.matches[0.2].recall
    assert swapped.average_precision == scores.average_precision
    assert swapped.symmetric_best_dice == pytest.approx(scores.symmetric_best_dice)
