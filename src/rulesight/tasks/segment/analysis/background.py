"""The smooth background of an image, fitted where it shows no object."""

import itertools
from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray

_MOST_BLOCKS = {2: 32, 3: 12}  # along an axis
_SMALLEST_BLOCK, _SAMPLES_ALONG_A_BLOCK = 6, 24
_HIGHEST_DEGREE, _BLOCKS_FOR_A_TERM = 6, 6
_STIFFNESS = 1e-4  # holds the surface steady where objects hide the ground
_ROUNDS, _SPREADS = 30, 2.5


def away_from_objects(distance: NDArray[np.floating], gap: float) -> NDArray[np.bool_]:
    """Mark the pixels beyond `gap` from any object or, in a crowded image, the farthest fifth of the free ones."""
    sample = distance.ravel()[:: max(distance.size // 100_003, 1)]
    return (distance > 0) & (distance >= min(gap, np.quantile(sample[sample > 0], 0.8) if sample.any() else 0))


def _block_levels(channel: NDArray[Any], is_free: NDArray[np.bool_]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give the middle (B, axes) of the free pixels in each block that has some, and their level (B,)."""
    counts = np.clip(np.array(channel.shape) // _SMALLEST_BLOCK, 1, _MOST_BLOCKS[channel.ndim])
    sides = -(-np.array(channel.shape) // counts)
    strides = -(-sides // _SAMPLES_ALONG_A_BLOCK)
    places, levels = [], []
    for start in itertools.product(*map(range, [0] * len(sides), channel.shape, sides)):
        block = tuple(map(slice, start, start + sides, strides))
        if len(free := np.argwhere(is_free[block])):
            values = np.sort(channel[block][is_free[block]])
            places.append(start + free.mean(0) * strides)
            # A median of whole numbers would move in whole steps, which a dim background cannot afford.
            levels.append(values[len(values) // 4 : len(values) - len(values) // 4].mean(dtype=float))
    return np.array(places), np.array(levels)


def _legendre(places: NDArray[Any], side: int, degree: int) -> NDArray[np.float64]:
    return np.asarray(legvander((2 * places + 1) / side - 1, degree), float)


def fit_background(channel: NDArray[Any], is_free: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Fit a polynomial to the free pixels, of which there must be one. What stands out of it is passed over.

    That is mostly cytoplasm and debris. The degree rises one at a time, so that the surface cannot bend to meet them.
    """
    places, levels = _block_levels(channel, is_free)
    if not len(levels):  # The few free pixels lie between those that were sampled.
        return np.full(channel.shape, np.median(channel[is_free]), np.float32)
    orders = np.array(
        list(np.ndindex(*(min(side // (3 * _SMALLEST_BLOCK), _HIGHEST_DEGREE) + 1 for side in channel.shape)))
    )
    bases = (_legendre(each, side, _HIGHEST_DEGREE) for each, side in zip(places.T, channel.shape, strict=True))
    terms = np.prod([basis[:, order] for basis, order in zip(bases, orders.T, strict=True)], axis=0)
    is_ground, table = np.ones(len(levels), bool), np.zeros((_HIGHEST_DEGREE + 1,) * channel.ndim)
    for degree in range(_HIGHEST_DEGREE + 1):
        used = orders.sum(1) <= degree
        if degree and _BLOCKS_FOR_A_TERM * used.sum() > is_ground.sum():
            break
        design, stiffness = terms[:, used], np.diag(_STIFFNESS * orders[used].sum(1) ** 2)
        for _ in range(_ROUNDS):
            known = design[is_ground]
            table[*orders[used].T] = weights = np.linalg.solve(known.T @ known + stiffness, known.T @ levels[is_ground])
            misses = levels - design @ weights
            spread = 1.48 * np.median(np.abs(misses[is_ground]))
            if np.array_equal(is_ground, is_ground := np.abs(misses) <= _SPREADS * spread + 1e-9 * np.abs(levels)):
                break
    surface = table.astype(np.float32)
    for side in channel.shape:
        surface = np.tensordot(surface, _legendre(np.arange(side), side, _HIGHEST_DEGREE).astype(np.float32), (0, 1))
    return surface
