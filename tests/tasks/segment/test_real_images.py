"""`find` on pictures that come with scikit-image. The points and counts were read off enlarged pictures, by a model."""

import numpy as np
import pytest
from skimage import data

import rulesight

# The middles (y, x) of the objects that are whole and clear.
NUCLEI = [(9, 34), (10, 50), (20, 26), (28, 26), (30, 65), (38, 17), (39, 62), (48, 23), (59, 45), (62, 14), (62, 64)]
STONES = [(15, 29), (13, 46), (11, 84), (21, 73), (26, 60), (39, 15), (42, 32), (43, 51), (45, 73), (60, 14), (60, 30)]
STONES += [(65, 61), (65, 73), (73, 33), (82, 50), (84, 77), (87, 17)]


def found_apart(labels, points):
    """Count the points that lie in an object of their own."""
    return np.count_nonzero(np.bincount(labels[tuple(np.transpose(points))])[1:] == 1)


def test_the_24_coins_lie_in_four_rows_of_six_and_need_no_description():
    for said in {"diameter": (35, 70), "objects": "bright"}, {}:
        labels = rulesight.find(data.coins(), **said).labels
        assert [len(np.unique(labels[row])) - 1 for row in (52, 124, 195, 263)] == [6] * 4
        assert labels.max() == 24


@pytest.mark.xfail(strict=True, reason="The shipped U-Net finds 8 of the 11: it takes two pale ones for ground.")
def test_nuclei_in_a_stained_section():
    """Beside the 11 clear ones, 9 are faint or cut by the edge."""
    result = rulesight.find(data.immunohistochemistry()[232:304, 272:344], (6, 14), shape="convex", objects="dark")
    assert found_apart(result.labels, NUCLEI) >= 0.75 * len(NUCLEI)
    assert result.count <= 20


def test_stones_in_a_heap_of_gravel():
    """Beside the 17 clear ones, about 25 are partly hidden or cut by the edge."""
    result = rulesight.find(data.gravel()[:96, :96], (10, 28), shape="convex", objects="any")
    assert found_apart(result.labels, STONES) >= 15
    assert 25 <= result.count <= 48
