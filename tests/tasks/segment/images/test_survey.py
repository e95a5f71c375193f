import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from rulesight import SegmentConfig
from rulesight.io.images.image import image_from_array
from rulesight.tasks.segment.images.survey import infer_colour, infer_walls
from rulesight.tasks.segment.model.describe import Trials
from rulesight.tasks.segment.model.weights import read_ready


def distances(spacing):
    """Give each pixel's distances to the two nearest points of a jittered grid."""
    rng = np.random.default_rng(0)
    points = np.mgrid[0:200:spacing, 0:200:spacing].reshape(2, -1).T + rng.uniform(0, 6, ((199 // spacing + 1) ** 2, 2))
    return np.sort(np.linalg.norm(np.indices((200, 200)).T[..., None, :] - points, axis=-1))[..., :2].T


def photographed(mask):
    uneven = np.linspace(0, 0.6, 200) + np.random.default_rng(1).normal(0, 0.05, mask.shape)
    return (ndimage.gaussian_filter(1.0 * mask, 1) + uneven).astype(np.float32)


def infer_objects(planes, diameter):
    config = SegmentConfig(images="a", out="b", diameter=diameter, evidence="filters")
    return Trials([image_from_array(plane, "YX") for plane in planes], read_ready()).objects(config)


@pytest.mark.parametrize("spacing", [28, 60])
@pytest.mark.parametrize(("sign", "objects"), [(1, "bright"), (-1, "dark")])
def test_discs_are_bright_or_dark_whether_crowded_or_not(spacing, sign, objects):
    assert infer_objects([sign * photographed(distances(spacing)[0] < 11)], (16, 30)) == objects


@pytest.mark.parametrize(("sign", "walls"), [(1, "bright"), (-1, "dark")])
def test_thin_walls_make_tiles(sign, walls):
    plane = sign * photographed(np.ptp(distances(24), axis=0) < 2.5)
    assert (infer_objects([plane], (16, 30)), infer_walls([plane])) == ("tiled", walls)


def test_the_coins_are_bright():
    assert infer_objects([data.coins()[::2, ::2].astype(np.float32)], (17, 35)) == "bright"


def test_colours_of_equal_brightness_are_told_apart():
    discs = 1.0 * (distances(60)[0] < 11)
    red, green, blue = infer_colour([np.stack([discs, 1 - discs, 0 * discs]).astype(np.float32)], 22)
    assert (abs(red), red + green, blue) == pytest.approx((0.5, 0, 0), abs=0.01)
