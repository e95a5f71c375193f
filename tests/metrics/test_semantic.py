import numpy as np
import pytest

from rulesight.metrics.semantic import ClassCounts


def test_counts_add_up_before_they_are_divided_and_absent_classes_are_left_out():
    first = ClassCounts.between(np.array([0, 0, 1, 1]), np.array([0, 1, 1, 255]), 3)
    counts = first + ClassCounts.between(np.array([1, 1]), np.array([1, 1]), 3)
    assert counts.iou_by_name("abc") == {"a": 1 / 2, "b": 3 / 4}
    assert (counts.mean_iou, counts.accuracy) == pytest.approx((5 / 8, 4 / 5))
