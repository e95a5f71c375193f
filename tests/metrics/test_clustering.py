import numpy as np
import pytest
import skimage.metrics
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rulesight.metrics.overlap import Overlap, adapted_rand, variation_of_information

WHOLE, HALVES = np.array([[1, 1, 1, 1]]), np.array([[1, 1, 2, 2]])


def test_halving_an_object_costs_one_bit_of_split_and_only_recall():
    overlap = Overlap.between(HALVES, WHOLE)
    assert variation_of_information(overlap) == (1, 0)
    assert adapted_rand(overlap) == (0.5, 1, 2 / 6)


def test_joining_two_objects_costs_one_bit_of_merge_and_only_precision():
    overlap = Overlap.between(WHOLE, HALVES)
    assert variation_of_information(overlap) == (0, 1)
    assert adapted_rand(overlap) == (0.5, 2 / 6, 1)


def test_rand_ignores_the_true_background():
    assert adapted_rand(Overlap.between(WHOLE, HALVES - 1)) == (0, 1, 1)
    assert adapted_rand(Overlap.between(HALVES, 0 * WHOLE)) == (0, 1, 1)


@pytest.mark.parametrize("shape", [(30, 40), (5, 9, 11)])
def test_scores_agree_with_scikit_image(shape):
    random = np.random.default_rng(0)
    truth = random.integers(0, 4, shape)
    prediction = np.where(random.random(shape) < 0.7, truth, random.integers(0, 9, shape))
    overlap = Overlap.between(prediction, truth)
    error, recall, precision = skimage.metrics.adapted_rand_error(truth, prediction)
    assert adapted_rand(overlap) == pytest.approx((error, precision, recall))
    assert variation_of_information(overlap) == pytest.approx(
        tuple(skimage.metrics.variation_of_information(truth, prediction))
    )


@given(arrays(np.int32, (2, 3, 4), elements=st.integers(0, 4)))
def test_scores_are_finite_and_swapping_sides_swaps_split_and_merge(pair):
    forward, backward = Overlap.between(*pair), Overlap.between(*pair[::-1])
    assert variation_of_information(forward) == pytest.approx(variation_of_information(backward)[::-1])
    assert all(0 <= value <= 1 for value in adapted_rand(forward))
