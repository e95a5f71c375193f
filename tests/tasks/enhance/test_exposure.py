"""The exposure curve, the rules of thumb, and the simulated camera."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.color import rgb2xyz

from rulesight.io.photos import Photo
from rulesight.tasks.enhance.enhancers import auto_exposure, auto_gamma, exposed
from rulesight.tasks.enhance.samples import Sample, at_mixed_exposures, close_up, retaken, to_linear, to_srgb

RAMP = torch.linspace(0, 1, 101, dtype=torch.float64)
GAINS = st.floats(0.2, 10)


@given(GAINS, GAINS)
def test_two_gains_act_as_their_product(first, second):
    torch.testing.assert_close(exposed(exposed(RAMP, first), second), exposed(RAMP, first * second))


@given(GAINS)
def test_shadows_are_multiplied_and_nothing_is_clipped(gain):
    result = exposed(RAMP, gain)
    assert result[[0, 1, -1]].tolist() == pytest.approx([0, gain / 100, 1], rel=1e-3)
    assert (result.diff() > 0).all()


@pytest.mark.parametrize("correct", [auto_exposure, auto_gamma])
@given(light=st.floats(0.1, 1), level=st.floats(0.2, 0.7))
def test_a_rule_of_thumb_reaches_the_level_and_leaves_black_alone(correct, light, level):
    image = (light * RAMP).expand(1, 3, 4, -1)
    assert correct(image, level).mean() == pytest.approx(level, abs=1e-3)
    assert not correct(0 * image, level).any()


@given(st.floats(0, 1))
def test_linear_light_is_a_greys_luminance(value):
    light = to_linear(np.array(value))
    assert light == pytest.approx(rgb2xyz(np.full((1, 1, 3), value))[0, 0, 1], abs=1e-5)
    assert to_srgb(light) == pytest.approx(value, abs=1e-6)


@given(st.integers(-5, -1), st.sampled_from([500, 4000]))
def test_each_stop_halves_the_photons_whose_variance_equals_their_mean(stops, full_well):
    white = Photo(np.full((100, 100, 1), 65535, np.uint16), 65535)
    dim = retaken(white, stops, np.random.default_rng(0), full_well)
    photons = full_well * to_linear(dim.rgb()[0])
    assert dim.pixels.dtype == np.uint16
    assert [photons.mean(), photons.var()] == pytest.approx([full_well * 2**stops] * 2, rel=0.06)


def test_too_much_light_is_clipped():
    photo = Photo(np.array([[[0], [137], [200]]], np.uint8), 255)  # 137 is a quarter of white's light
    assert retaken(photo, 1, np.random.default_rng(0)).pixels.ravel().tolist() == [0, 188, 255]


def test_even_six_images_cover_the_range_of_exposures():
    grey = Sample(None, Photo(np.full((32, 32, 3), 137, np.uint8), 255), None)
    mixed = at_mixed_exposures([grey] * 6, np.random.default_rng(0))
    stops = sorted(np.log2(4 * to_linear(each.photo.rgb()).mean()) for each in mixed)
    assert stops == pytest.approx([-4.5, -3.5, -2.5, -1.5, -0.5, 0.5], abs=0.05)


@given(st.integers(0, 100), st.sampled_from([(16, 16), (90, 120)]))
def test_a_close_ups_mask_lies_on_its_image(seed, shape):
    mask = (np.indices((90, 120)).sum(0) > 100).astype(np.uint8)
    image, cut = close_up(
        Sample(None, Photo(255 * mask[..., None], 255), mask), shape, 0.5, np.random.default_rng(seed)
    )
    assert image.shape == (1, 3, *shape)
    assert ((image[0, 0] > 0.5) == cut[0]).float().mean() > 0.95
