import numpy as np
import pytest
from scipy.special import expit

from rulesight.tasks.segment.learn.calibration import best_shift


@pytest.mark.parametrize("too_small", [0, 2])
def test_outlines_move_to_the_edge_of_a_disc(too_small):
    inside = (20 - np.hypot(*np.mgrid[-32:32, -32:32])).astype(np.float32)
    assert best_shift([expit(inside)], [expit(inside - too_small)]) == pytest.approx(too_small, abs=0.5)


def test_a_field_without_foreground_is_left_alone():
    noise = np.random.default_rng(0).random((32, 32), np.float32)
    assert best_shift([noise], [np.zeros_like(noise)]) == 0
