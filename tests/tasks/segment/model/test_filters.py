import numpy as np
import pytest
from scipy import ndimage

from rulesight.tasks.segment.graph.superpixels import find_superpixels
from rulesight.tasks.segment.model.filters import FilterEvidence


def ball(shape, centre, radius=9):
    return sum((axis - at) ** 2 for axis, at in zip(np.indices(shape), centre, strict=True)) < radius**2


def photograph(image, noise=0.02):
    blurred = ndimage.gaussian_filter(image.astype(float), 0.7)
    return (blurred + np.random.default_rng(0).normal(0, noise, image.shape)).astype(np.float32)


def iou(one, other):
    return (one & other).sum() / (one | other).sum()


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_bright_and_a_dim_ball_get_their_own_outlines(ndim):
    shape, middle = (40,) * (ndim - 1) + (90,), (20,) * (ndim - 1)
    bright, dim = ball(shape, (*middle, 22)), ball(shape, (*middle, 68))
    evidence = FilterEvidence((12, 26), "bright").read(photograph(bright + 0.3 * dim)[None])
    assert iou(evidence.foreground > 0.5, bright | dim) > 0.85
    assert min(evidence.depth[(*middle, 22)], evidence.depth[(*middle, 68)]) > 0.85


def test_a_vignetted_ground_is_not_foreground_though_it_outshines_the_objects():
    y, x = np.mgrid[-80:80, -80:80]
    discs = ball(y.shape, (80, 80)) | ball(y.shape, (50, 110))
    evidence = FilterEvidence((12, 26), "dark").read(photograph(0.4 * discs + (np.hypot(y, x) / 113) ** 4)[None])
    assert iou(evidence.foreground > 0.5, discs) > 0.85


def test_a_seam_between_two_discs_is_a_boundary_that_no_superpixel_crosses():
    left, right = ball((50, 70), (25, 27), 10), ball((50, 70), (25, 43), 10)
    image = (left | right) * np.where(np.abs(np.arange(70) - 35) < 1, 0.5, 1)
    evidence = FilterEvidence((12, 26), "bright").read(photograph(image)[None])
    assert evidence.boundary[25, 35] > 0.3
    assert evidence.boundary[25, 27] < 0.05
    superpixels = find_superpixels(evidence)
    assert set(superpixels[:, :34].ravel()) & set(superpixels[:, 37:].ravel()) == {0}


@pytest.mark.parametrize("ndim", [2, 3])
def test_walls_part_tiles_that_are_all_foreground(ndim):
    walls = (np.indices((39,) * ndim) == 19).any(0)
    evidence = FilterEvidence((12, 26), "tiled").read(photograph(walls)[None])
    assert (evidence.foreground == 1).all()
    assert (evidence.boundary[walls] > 0.5).mean() > 0.95
    assert ndimage.label(evidence.depth > 0.3)[1] == 2**ndim


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("shape", [(64, 64), (1, 64), (2, 30, 40)])
def test_an_empty_field_has_no_superpixels(shape, noise):
    assert not find_superpixels(FilterEvidence((12, 26), "bright").read(photograph(np.zeros(shape), noise)[None])).any()
