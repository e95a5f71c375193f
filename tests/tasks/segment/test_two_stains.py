"""Whole cells from a cell stain and a nuclear stain."""

import numpy as np
import pytest
from scipy import ndimage

import rulesight
from rulesight.io.images.image import image_from_array
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.images.working import to_working
from rulesight.tasks.segment.model.segmenter import Segmenter

Y, X = np.indices((180, 180))
AWAY = np.hypot(Y % 60 - 30, X % 60 - 30)
CENTRES = Y[30::60, 30::60], X[30::60, 30::60]
CONFIG = rulesight.SegmentConfig(images="a", out="b", diameter=(14, 26), objects="bright", ndim=2).completed()


def photographed(mask, gain):
    return np.random.default_rng(0).poisson(50 + gain * ndimage.gaussian_filter(1.0 * mask, 1)).astype(np.uint16)


STAINS = np.stack([photographed(AWAY < 10, 5000), photographed(AWAY < 23, 150)])


def test_each_stain_has_its_own_scale():
    loaded = LoadedImage(image_from_array(STAINS, "CYX"), channel="2", nuclei="1")
    for each in loaded, loaded.picked():
        cell, again, nuclear = to_working(each, CONFIG).channels
        assert np.array_equal(cell, again)
        assert (cell[AWAY < 20].mean(), nuclear[AWAY < 7].mean()) == pytest.approx((0.9, 0.9), abs=0.15)
        assert nuclear[AWAY > 14].max() < 0.1


def test_cells_come_with_their_nuclei_under_the_same_numbers():
    found = rulesight.find(STAINS, (35, 60), channel=2, nuclei=1)
    assert sorted(found.labels[CENTRES].ravel()) == list(range(1, 10))
    assert np.array_equal(found.nuclei[found.nuclei > 0], found.labels[found.nuclei > 0])
    for labels, radius in (found.labels, 23), (found.nuclei, 10):
        assert np.bincount(labels.ravel())[1:] == pytest.approx([np.pi * radius**2] * 9, rel=0.25)


def test_nuclei_part_cells_that_show_no_border():
    away = np.hypot(Y % 90 - 45, np.minimum(abs(X % 90 - 28), abs(X % 90 - 62)))
    stains = np.stack([photographed(away < 9, 5000), photographed(away < 23, 150)])
    found = rulesight.find(stains, (30, 70), shape="any", objects="bright", channel=2, nuclei=1)
    assert sorted(found.labels[45::90][:, [28, 62, 118, 152]].ravel()) == list(range(1, 9))


def test_the_cells_round_given_nuclei_are_outlined():
    segmenter, loaded = Segmenter.ready(CONFIG), LoadedImage(image_from_array(STAINS, "CYX"), channel="1")
    cells = segmenter.cells_round(loaded, segmenter.segment(loaded).labels, "2")
    assert np.bincount(cells.ravel())[cells[CENTRES].ravel()] == pytest.approx([np.pi * 23**2] * 9, rel=0.25)


@pytest.mark.parametrize(("channel", "nuclei", "remedy"), [(1, 1, "--channel"), (1, 3, "--nuclei")])
def test_two_different_stains_are_needed(channel, nuclei, remedy):
    with pytest.raises(rulesight.InputError, match=remedy):
        rulesight.find(STAINS, (35, 60), channel=channel, nuclei=nuclei)
