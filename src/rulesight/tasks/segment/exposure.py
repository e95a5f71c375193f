"""One intensity scale for every image, whatever its bit depth, offset or gain."""

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.resampling import resize

_SAMPLES = 100_000  # pixels that percentiles are taken from
_BLANK_SPREADS = 7.0  # the largest of a million values of noise lies about 5 spreads from the mean


def _coarse(image: NDArray[np.float32], cell: float) -> NDArray[np.float32]:
    return resize(image, tuple(max(round(side / cell), 1) for side in image.shape))


def scale_intensity(image: NDArray[np.float32], smallest_diameter: float) -> NDArray[np.float32] | None:
    """Map the ground to about 0 and bright objects to about 1. Give None for a blank field.

    A field is blank when averaging over patches smaller than an object leaves no more than pixel noise would.
    """
    cell = max(smallest_diameter / 3, 2)
    coarse = _coarse(image, cell)
    lag = min(2, image.shape[-1] - 1)  # neighbours share noise after compression or resampling
    noise = float((image[..., lag:] - image[..., : image.shape[-1] - lag]).std()) / np.sqrt(2)
    middle = float(np.median(coarse))
    if np.ptp(image) == 0 or np.abs(coarse - middle).max() <= _BLANK_SPREADS * noise / cell ** (image.ndim / 2):
        return None
    stride = max(int((image.size / _SAMPLES) ** (1 / image.ndim)), 1)
    low, high = np.percentile(image[(slice(None, None, stride),) * image.ndim], [1, 99.8]).tolist()
    # A few objects in a wide field do not reach the percentile, which would then stretch the ground's noise.
    if high - middle < max(6 * noise, 0.1 * (coarse.max() - middle)):
        high = max(high, float(coarse.max()))
    return (image - np.float32(low)) / np.float32(high - low) if high > low else None
