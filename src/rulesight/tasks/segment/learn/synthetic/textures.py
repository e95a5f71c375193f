"""Random numbers and patterns for layouts."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.native import smooth

Field = NDArray[np.float32]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a number whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def direction(rng: np.random.Generator, ndim: int) -> NDArray[np.float64]:
    """Draw a vector of length 1."""
    vector = rng.normal(size=ndim)
    return vector / np.linalg.norm(vector)


@cache
def _noise_sheet(ndim: int, half_octaves: int) -> Field:
    sigma = 2 ** (half_octaves / 2)
    sheet = np.random.default_rng(half_octaves + 10).standard_normal((640, 640) if ndim == 2 else (80,) * 3)
    smoothed = smooth(sheet, sigma)
    return (smoothed - smoothed.mean()) / smoothed.std()


def texture(rng: np.random.Generator, shape: tuple[int, ...], grain: float) -> Field:
    """Give noise of unit spread whose blobs have a radius of about `grain` pixels."""
    # Cutting from a stored sheet is some twenty times as fast as blurring fresh noise.
    sheet = _noise_sheet(len(shape), int(np.clip(round(2 * np.log2(grain)), -2, 9 if len(shape) == 2 else 7)))
    starts = rng.integers(0, np.array(sheet.shape) - shape + 1)
    cut = sheet[tuple(slice(start, start + side) for start, side in zip(starts, shape, strict=True))]
    return cut if rng.random() < 0.5 else -cut
