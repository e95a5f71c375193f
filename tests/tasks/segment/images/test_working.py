import io

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from rulesight.tasks.segment.arrays.resampling import resize, resize_labels, resize_labels_smoothly
from rulesight.tasks.segment.images.exposure import apply_levels, choose_levels, sample_intensity

sides = st.tuples(st.integers(1, 40), st.integers(1, 40))


def scale_intensity(image, diameter):
    levels = choose_levels([sample_intensity(image, diameter)])
    return levels and apply_levels(image, levels)


def noise(seed=0):
    return np.random.default_rng(seed).normal(100, 5, (256, 256)).astype(np.float32)


def one_disc():
    return noise() + 60 * (np.hypot(*(np.indices((256, 256)) - 90)) < 5).astype(np.float32)


@given(sides, sides)
def test_resizing_keeps_a_constant(old, new):
    assert resize(np.full(old, 3, np.float32), new) == pytest.approx(np.full(new, 3))


@given(st.integers(20, 60), st.integers(20, 60))
def test_resizing_keeps_positions(old, new):
    ramp = ((np.arange(old, dtype=np.float32) + 0.5) / old)[None]
    assert resize(ramp, (1, new))[0, 2:-2] == pytest.approx((np.arange(new)[2:-2] + 0.5) / new, abs=0.005)


@given(sides, st.integers(1, 4))
def test_labels_survive_enlarging_and_shrinking(shape, factor):
    labels = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    assert (resize_labels(resize_labels(labels, tuple(factor * side for side in shape)), shape) == labels).all()


@given(st.floats(0.01, 100), st.floats(-100, 100))
def test_gain_and_offset_do_not_change_the_scaled_image(gain, offset):
    np.testing.assert_allclose(
        scale_intensity(one_disc() * gain + offset, 10), scale_intensity(one_disc(), 10), atol=1e-3
    )


@given(st.integers(0, 1000), st.integers(4, 40))
def test_noise_is_blank(seed, diameter):
    assert scale_intensity(noise(seed), diameter) is None


def test_a_constant_is_blank():
    assert scale_intensity(np.full((9, 9), 7, np.float32), 10) is None


def test_one_small_object_does_not_stretch_the_noise():
    scaled = scale_intensity(one_disc(), 10)
    assert scaled[88:93, 88:93].mean() == pytest.approx(1, abs=0.15)
    assert ndimage.uniform_filter(scaled[120:], 5).max() < 0.3


def test_a_slanted_line_between_objects_is_enlarged_without_steps():
    y, x = np.indices((12, 12))
    enlarged = resize_labels_smoothly((1 + (x > y)).astype(np.int32), (96, 96))
    crossings = (enlarged[16:80] == 1).sum(1)
    assert np.abs(crossings - np.arange(16, 80) - 4.5).max() <= 1.5


@given(arrays(np.int32, (4, 5), elements=st.integers(1, 3)))
def test_smooth_enlarging_keeps_each_pixel_at_its_centre(labels):
    assert (resize_labels_smoothly(labels, (12, 15))[1::3, 1::3] == labels).all()


def test_tiles_agree_with_the_whole_on_the_scale():
    image = noise() + 60 * (np.hypot(*(np.indices((256, 256)) % 40 - 20)) < 8).astype(np.float32)
    image[:, 128:] = noise(1)[:, 128:]
    tiles = [sample_intensity(image[y : y + 128, x : x + 128], 10, 0.25) for y in (0, 128) for x in (0, 128)]
    assert choose_levels(tiles) == pytest.approx(choose_levels([sample_intensity(image, 10)]))


def test_what_lies_outside_the_region_does_not_set_the_scale():
    image, region = one_disc(), np.indices((256, 256))[1] < 200
    image[:, 220:] = 5000
    assert choose_levels([sample_intensity(image, 10, region=region)]) == pytest.approx((88, 160), rel=0.05)


def crowded_field():
    y, x = np.indices((400, 400)) % 40 - 20
    return np.random.default_rng(0).normal(3000, 5, y.shape).astype(np.float32) + 200 * (np.hypot(y, x) < 8)


@pytest.mark.parametrize(("place", "value"), [(np.s_[:30, :30], 8000), (np.s_[:, :12], 0)], ids=["speck", "padding"])
def test_a_bright_speck_or_padding_does_not_set_the_scale(place, value):
    image = crowded_field().astype(np.float32)
    image[place] = value
    low, high = choose_levels([sample_intensity(image, 12, largest_diameter=24)])
    assert low == pytest.approx(3000, abs=20)
    assert 3180 < high < 3350


def test_noise_that_jpeg_turned_into_blocks_is_blank():
    stored = io.BytesIO()
    PIL.Image.fromarray(np.random.default_rng(0).normal(20, 2, (512, 512)).astype("u1")).save(
        stored, "jpeg", quality=50
    )
    image = np.asarray(PIL.Image.open(stored), np.float32)
    assert choose_levels([sample_intensity(image, 15, lossy=True)]) is None
    assert choose_levels([sample_intensity(image + 10 * (np.indices(image.shape) < 20).all(0), 15, lossy=True)])


def test_a_bright_speck_does_not_dim_a_specimen_of_fine_texture():
    rng = np.random.default_rng(0)
    image = 100 + 10 * rng.normal(size=(400, 400)) + np.kron(5 * rng.normal(size=(40, 40)), np.ones((10, 10)))
    image[:40, :40] = 5000
    _, high = choose_levels([sample_intensity(image.astype(np.float32), 60)], objects="any")
    assert 120 < high < 150
