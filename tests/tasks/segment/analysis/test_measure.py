import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.spatial import ConvexHull
from skimage.measure import regionprops
from skimage.segmentation import relabel_sequential

from rulesight.io.images.image import Image
from rulesight.tasks.segment.analysis.measure import measure
from rulesight.tasks.segment.arrays.saturation import saturated_pixels

label_arrays = arrays(np.int32, array_shapes(min_dims=2, max_dims=3, max_side=9), elements=st.integers(0, 4)).map(
    lambda labels: relabel_sequential(labels)[0]
)


def image_of(pixels, pixel_size=None) -> Image:
    return Image(pixels, "ZYXC"[-pixels.ndim :], pixels.shape, pixel_size)


@settings(max_examples=100)
@given(label_arrays)
def test_measurements_agree_with_scikit_image_and_qhull(labels):
    pixels = np.random.default_rng(0).integers(-30000, 30000, (*labels.shape, 2), dtype=np.int16)
    objects = measure(labels, image_of(pixels))
    regions = regionprops(labels, pixels)
    assert objects.size.tolist() == [region.area for region in regions]
    for index, region in enumerate(regions):
        assert objects.centroid[index] - 0.5 == pytest.approx(region.centroid)
        assert objects.diameter[index] == pytest.approx(region.equivalent_diameter_area)
        assert objects.minimum[index].tolist() == region.intensity_min.tolist()
        assert objects.maximum[index].tolist() == region.intensity_max.tolist()
        assert objects.total[index] / region.area == pytest.approx(region.intensity_mean)
        assert objects.on_border[index] == ((region.coords == 0) | (region.coords + 1 == labels.shape)).any()
        corners = np.concatenate([region.coords + step for step in itertools.product((0, 1), repeat=labels.ndim)])
        assert objects.solidity[index] == pytest.approx(region.area / ConvexHull(corners).volume)
        if labels.ndim == 2:
            expected = region.axis_major_length, region.axis_minor_length
            assert objects.ellipse_axes[index] == pytest.approx(expected, abs=1e-5)


def test_solidity_is_a_little_below_scikit_images_which_counts_pixel_centres():
    y, x = np.mgrid[-20:20, -20:50] + 0.5
    disc = np.hypot(y, x) < 15
    for mask in disc, disc | (np.hypot(y, x - 28) < 15), disc & (np.hypot(y, x - 10) > 10):
        labels = mask.astype(np.int32)
        difference = regionprops(labels)[0].solidity - measure(labels, image_of(labels[..., None])).solidity[0]
        assert 0 <= difference < 0.04


def test_a_ball_in_a_stack_with_a_coarse_z_step_keeps_its_diameter():
    z, y, x = np.mgrid[-24:25:4, -24:25, -24:25]
    labels = (z**2 + y**2 + x**2 < 20**2).astype(np.int32)
    assert measure(labels, image_of(labels[..., None], (2, 0.5, 0.5))).diameter == pytest.approx([40], rel=0.02)


@pytest.mark.parametrize(
    ("dtype", "highest", "share"), [("u1", 255, 0.25), ("u2", 4095, 0.25), ("u2", 4000, 0), ("f4", 255, None)]
)
def test_saturation_follows_the_cameras_bit_depth(dtype, highest, share):
    image = image_of(np.array([[[highest], [9], [0], [9]]], dtype))
    saturated = saturated_pixels(image.pixels)
    objects = measure(np.array([[1, 1, 0, 2]]), image, saturated)
    assert (None if saturated is None else saturated.mean()) == share
    assert objects.saturated_share.tolist() == [0.5 if share else 0, 0]
