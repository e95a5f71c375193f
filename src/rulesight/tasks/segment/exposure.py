"""One intensity scale for every image, whatever its bit depth, offset or gain, and for all its tiles."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.resampling import resize

_SAMPLES = 100_000  # pixels that percentiles are taken from
_BLANK_SPREADS = 7.0  # the largest of a billion values of noise lies about 6 spreads from the mean


class Light(NamedTuple):
    """What an image, or one tile of it, says about its scale. Its size is bounded."""

    sample: NDArray[np.float32]  # of the pixels
    patches: NDArray[np.float32]  # a sample of the means over patches smaller than an object
    darkest: float  # patch
    brightest: float
    noise: float  # of a pixel
    patch_noise: float  # what that leaves of itself in a patch


class Exposure(NamedTuple):
    """The scale of a whole image, for its tiles."""

    pedestal: float  # as `to_grey` takes it
    levels: tuple[float, float] | None  # the greys that become 0 and 1; None for a blank image
    highest: float  # the highest raw value in any channel


def to_grey(pixels: NDArray[Any], colour: Sequence[float] | None, pedestal: float | None = None) -> NDArray[np.float32]:
    """Mix the channels, which run along the last axis: by the weights `colour` if there are three, else equally."""
    # Without the pedestal, float32 keeps every step of a small signal on a large one.
    pedestal = pixels.min() if pedestal is None else pedestal
    values = np.subtract(pixels, pedestal, dtype=np.float32 if pixels.itemsize <= 2 else np.float64)
    if values.shape[-1] == 1:
        return values[..., 0].astype(np.float32, copy=False)
    grey = values @ np.array(colour, values.dtype) if colour and values.shape[-1] == 3 else values.mean(-1)
    return grey.astype(np.float32, copy=False)


def measure_light(
    image: NDArray[np.float32],
    smallest_diameter: float | NDArray,
    share: float = 1.0,
    region: NDArray[np.bool_] | None = None,
) -> Light | None:
    """Look at a tile that is a `share` of its image, within any `region`. Give None if that leaves no pixel.

    The diameter is in pixels, and may differ between the axes.
    """
    every = (slice(None, None, max(int((image.size / share / _SAMPLES) ** (1 / image.ndim)), 1)),) * image.ndim
    cells = np.maximum(np.broadcast_to(smallest_diameter, image.ndim) / 3, 2)
    coarse_shape = tuple(np.maximum(np.rint(image.shape / cells), 1).astype(int).tolist())
    lag = min(2, image.shape[-1] - 1)  # neighbours share noise after compression or resampling
    sample, patches, steps = (
        image[every],
        resize(image, coarse_shape),
        image[..., lag:] - image[..., : image.shape[-1] - lag],
    )
    averaged = np.sqrt(patches.size / image.size)
    if region is not None:
        patches, steps = patches[resize(region.astype(np.float32), coarse_shape) > 0.99], steps[region[..., lag:]]
        sample = sample[region[every]] if region[every].sum() > 100 * share else image[region]
        if not patches.size or not steps.size:
            return None
    noise = float(steps.std()) / np.sqrt(2)
    few_patches = patches.ravel()[:: max(int(patches.size / share / _SAMPLES), 1)].copy()
    return Light(sample.flatten(), few_patches, float(patches.min()), float(patches.max()), noise, noise * averaged)


def choose_levels(lights: Sequence[Light | None]) -> tuple[float, float] | None:
    """Give the greys of the ground and of bright objects, or None for a blank image.

    An image is blank when averaging over patches smaller than an object leaves no more than pixel noise would.
    """
    if not (lit := [light for light in lights if light is not None]):
        return None
    samples, patches, darkest, brightest, noises, patch_noises = zip(*lit, strict=True)
    middle, top = float(np.median(np.concatenate(patches))), max(brightest)
    noise, patch_noise = (float(np.sqrt(np.mean(np.square(each)))) for each in (noises, patch_noises))
    # The last term is the rounding of float32.
    if max(top - middle, middle - min(darkest)) <= _BLANK_SPREADS * patch_noise + 1e-6 * abs(middle):
        return None
    low, high = np.percentile(np.concatenate(samples), [1, 99.8]).tolist()
    # A few objects in a wide field do not reach the percentile, which would then stretch the ground's noise.
    if high - middle < max(6 * noise, 0.1 * (top - middle)):
        high = max(high, top)
    return (low, high) if high > low else None


def apply_levels(image: NDArray[np.float32], levels: tuple[float, float]) -> NDArray[np.float32]:
    """Map the ground to about 0 and bright objects to about 1."""
    return (image - np.float32(levels[0])) / np.float32(levels[1] - levels[0])
