"""Moving images and labels between the input grid and the working grid."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse


def _source_positions(old: int, new: int) -> NDArray[np.float64]:
    return (np.arange(new) + 0.5) * old / new - 0.5


@lru_cache(maxsize=16)
def _weights(old: int, new: int) -> sparse.csr_array:
    """Give the (new, old) matrix of a triangle filter, widened when shrinking so that nothing aliases."""
    radius = max(old / new, 1)
    centres = _source_positions(old, new)[:, None]
    taps = np.ceil(centres - radius) + np.arange(int(np.ceil(2 * radius)) + 1)
    weights = np.maximum(1 - np.abs(taps - centres) / radius, 0)
    weights /= weights.sum(1, keepdims=True)
    rows, columns = np.arange(new).repeat(taps.shape[1]), np.clip(taps, 0, old - 1).astype(int).ravel()
    return sparse.csr_array((weights.astype(np.float32).ravel(), (rows, columns)), shape=(new, old))


def resize(image: NDArray[np.float32], shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Resample linearly, keeping the image's outer edges in place."""
    for axis, (old, new) in enumerate(zip(image.shape, shape, strict=True)):
        if old != new:
            leading = np.moveaxis(image, axis, 0)
            resampled = _weights(old, new) @ leading.reshape(old, -1)
            image = np.moveaxis(resampled.reshape(new, *leading.shape[1:]), 0, axis)
    return np.ascontiguousarray(image)


def resize_labels(labels: NDArray[np.int32], shape: tuple[int, ...]) -> NDArray[np.int32]:
    """Resample by the nearest pixel."""
    for axis, (old, new) in enumerate(zip(labels.shape, shape, strict=True)):
        if old != new:
            labels = labels.take(np.floor(_source_positions(old, new) + 0.5).astype(int), axis)
    return labels
