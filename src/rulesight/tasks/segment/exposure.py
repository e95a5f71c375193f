"""One intensity scale for every image, whatever its bit depth, offset or gain."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.resampling import resize

_SAMPLES = 100_000  # pixels that percentiles are taken from
_BLANK_SPREADS = 7.0  # the largest of a million values of noise lies about 5 spreads from the mean


def to_grey(pixels: NDArray[Any], colour: Sequence[float] | None) -> NDArray[np.float32]:
    """Mix the channels, which run along the last axis: by the weights `colour` if there are three, else equally."""
    # Without the offset, float32 keeps every step of a small signal on a large pedestal.
    values = np.subtract(pixels, pixels.min(), dtype=np.float32 if pixels.itemsize <= 2 else np.float64)
    if values.shape[-1] == 1:
        return values[..., 0].astype(np.float32, copy=False)
    grey = values @ np.array(colour, values.dtype) if colour and values.shape[-1] == 3 else values.mean(-1)
    return grey.astype(np.float32, copy=False)


def scale_intensity(image: NDArray[np.float32], smallest_diameter: float | NDArray) -> NDArray[np.float32] | None:
    """Map the ground to about 0 and bright objects to about 1. Give None for a blank field.

    A field is blank when averaging over patches smaller than an object leaves no more than pixel noise would.
    The diameter is in pixels, and may differ between the axes.
    """
    cells = np.maximum(np.broadcast_to(smallest_diameter, image.ndim) / 3, 2)
    coarse = resize(image, tuple(np.maximum(np.rint(image.shape / cells), 1).astype(int).tolist()))
    lag = min(2, image.shape[-1] - 1)  # neighbours share noise after compression or resampling
    noise = float((image[..., lag:] - image[..., : image.shape[-1] - lag]).std()) / np.sqrt(2)
    middle = float(np.median(coarse))
    if np.ptp(image) == 0 or np.abs(coarse - middle).max() <= _BLANK_SPREADS * noise * np.sqrt(
        coarse.size / image.size
    ):
        return None
    stride = max(int((image.size / _SAMPLES) ** (1 / image.ndim)), 1)
    low, high = np.percentile(image[(slice(None, None, stride),) * image.ndim], [1, 99.8]).tolist()
    # A few objects in a wide field do not reach the percentile, which would then stretch the ground's noise.
    if high - middle < max(6 * noise, 0.1 * (coarse.max() - middle)):
        high = max(high, float(coarse.max()))
    return (image - np.float32(low)) / np.float32(high - low) if high > low else None
