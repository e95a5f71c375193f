"""Moving images and labels between the input grid and the working grid."""

import itertools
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


def resize_labels_smoothly(labels: NDArray[np.int32], shape: tuple[int, ...]) -> NDArray[np.int32]:
    """Enlarge by a vote among the surrounding pixels, so that lines between two objects show no steps."""
    ahead = np.pad(labels, [(0, 1)] * labels.ndim, mode="edge")
    corners = list(itertools.product((0, 1), repeat=labels.ndim))
    shifted = np.stack([ahead[tuple(slice(1, None) if step else slice(-1) for step in corner)] for corner in corners])
    contested = ((shifted != shifted.max(0)) & (shifted > 0)).any(0)
    positions = [np.maximum(_source_positions(old, new), 0) for old, new in zip(labels.shape, shape, strict=True)]
    cells = [position.astype(int) for position in positions]
    where = np.nonzero(contested[np.ix_(*cells)])
    candidates = np.moveaxis(shifted, 0, -1)[tuple(cell[index] for cell, index in zip(cells, where, strict=True))].T
    fractions = np.array([position[index] % 1 for position, index in zip(positions, where, strict=True)], np.float32)
    weights = np.array([np.abs(1 - np.array(corner, np.float32)[:, None] - fractions).prod(0) for corner in corners])
    votes = np.array([(weights * (candidates == candidate)).sum(0) * (candidate > 0) for candidate in candidates])
    enlarged = resize_labels(labels, shape).copy()
    enlarged[where] = np.take_along_axis(candidates, votes.argmax(0)[None], 0)[0]
    return enlarged
