import numpy as np
import pytest
from scipy import ndimage

from rulesight.tasks.segment.images.sizing import contradicts, estimate_diameter


def photograph(mask, noise=0.05, blur=0.7):
    """Add blur, noise and a ground that varies by more than the objects' contrast."""
    y, x = np.indices(mask.shape)[-2:] / max(mask.shape)
    ground = 1.5 * x + 0.5 * np.sin(5 * y)
    grain = np.random.default_rng(0).normal(0, noise, mask.shape)
    return (ndimage.gaussian_filter(mask.astype(float), blur) + ground + grain).astype(np.float32)


def balls(shape, diameter, pitch, spacing=(1, 1)):
    offsets = [(axis + 0.5) * step % pitch - pitch / 2 for axis, step in zip(np.indices(shape), spacing, strict=True)]
    return np.linalg.norm(offsets, axis=0) < diameter / 2


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("pitch", [1, 1.7], ids=["touching", "apart"])
@pytest.mark.parametrize("diameter", [5, 12, 30, 100, 300])
def test_discs_suggest_their_diameter(diameter, pitch, noise):
    grey = photograph(balls((520, 696), diameter, pitch * diameter), noise)
    assert estimate_diameter(grey, (1, 1), "bright", "round") == pytest.approx(diameter, rel=0.15, abs=2)


@pytest.mark.parametrize("diameter", [5, 30, 300])
def test_one_disc_is_enough(diameter):
    y, x = np.indices((520, 696))
    grey = photograph(np.hypot(y - 170, x - 500) < diameter / 2)
    assert estimate_diameter(grey, (1, 1), "bright", "round") == pytest.approx(diameter, rel=0.25)


def test_large_soft_objects_are_found_under_noise_as_strong_as_they_are():
    grey = photograph(balls((520, 696), 100, 170), noise=1, blur=5)
    assert estimate_diameter(grey, (1, 1), "bright", "round") == pytest.approx(100, rel=0.2)


def test_a_stack_is_measured_in_pixels_along_x():
    grey = photograph(balls((20, 90, 90), 20, 30, (3, 1, 1)), blur=0.5)
    assert estimate_diameter(grey, (3, 1, 1), "bright", "round") == pytest.approx(20, rel=0.15)


def test_rods_suggest_the_circle_of_their_area_and_not_their_width():
    y, x = np.indices((400, 600))
    grey = photograph((abs(y % 50 - 25) < 5) & (abs(x % 150 - 75) < 55))
    assert estimate_diameter(grey, (1, 1), "dark", "rod") == pytest.approx(2 * np.sqrt(9 * 109 / np.pi), rel=0.15)


def test_tiles_are_measured_between_their_walls():
    y, x = np.indices((400, 400))
    grey = photograph((y % 40 < 3) | (x % 40 < 3))
    assert estimate_diameter(grey, (1, 1), "tiled", "any") == pytest.approx(2 * 37 / np.sqrt(np.pi), rel=0.2)


def test_a_slide_is_judged_by_a_part():
    slide = np.tile(photograph(balls((500, 500), 30, 50)), (6, 6))
    slide[:500] = np.nan  # reading these would spoil the estimate
    assert estimate_diameter(slide, (1, 1), "bright", "round") == pytest.approx(30, rel=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", ["round", "rod"])
def test_images_without_objects_suggest_nothing(shape):
    nothing = np.zeros((300, 300), np.float32)
    for grey in nothing, nothing + np.nan, photograph(nothing), photograph(nothing, noise=0), nothing[:1], nothing[:9]:
        assert estimate_diameter(grey, (1, 1), "bright", shape) is None


def test_only_a_clear_miss_contradicts_the_range():
    assert [contradicts(each, (15, 45)) for each in (5, 13, 30, 52, 90, None)] == [
        True,
        False,
        False,
        False,
        True,
        False,
    ]


def test_hot_pixels_are_not_taken_for_objects():
    grey = photograph(balls((520, 696), 40, 70))
    grey[tuple(np.random.default_rng(1).integers(0, 520, (2, 100)))] += 15
    assert estimate_diameter(grey, (1, 1), "bright", "round") == pytest.approx(40, rel=0.2)


@pytest.mark.parametrize("diameter", [5, 7])
def test_a_few_small_discs_are_told_from_noise(diameter):
    grey = photograph(balls((520, 696), diameter, 47), noise=0.1)
    assert estimate_diameter(grey, (1, 1), "bright", "round") == pytest.approx(diameter, abs=1)
