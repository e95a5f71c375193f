"""The smooth background of an image, fitted where it shows no object."""

import itertools
from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray

_MOST_BLOCKS = {2: 32, 3: 12}  # along an axis
_SMALLEST_BLOCK, _SAMPLES_ALONG_A_BLOCK = 6, 24
_HIGHEST_DEGREE, _BLOCKS_FOR_A_TERM = 10, 6
_STIFFNESS = 3e-5  # holds the surface steady where objects hide the ground
_ROUNDS, _SPREADS = 30, 5.4
_GROUND_SHARE = 0.15  # of the blocks, which the first fit leaves below itself


def away_from_objects(distance: NDArray[np.floating], gap: float) -> NDArray[np.bool_]:
    """Mark the pixels beyond `gap` from any object or, in a crowded image, the farthest fifth of the free ones."""
    sample = distance.ravel()[:: max(distance.size // 100_003, 1)]
    return (distance > 0) & (distance >= min(gap, np.quantile(sample[sample > 0], 0.8) if sample.any() else 0))


def _block_levels(channel: NDArray[Any], is_free: NDArray[np.bool_]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give the middle (B, axes) of the free pixels in each block that has some, and their level (B,)."""
    counts = np.clip(np.array(channel.shape) // _SMALLEST_BLOCK, 1, _MOST_BLOCKS[channel.ndim])
    sides = -(-np.array(channel.shape) // counts)
    strides = -(-sides // _SAMPLES_ALONG_A_BLOCK)
    places, levels, is_flat = [], [], []
    for start in itertools.product(*map(range, [0] * len(sides), channel.shape, sides)):
        block = tuple(map(slice, start, start + sides, strides))
        if len(free := np.argwhere(is_free[block])):
            values = np.sort(channel[block][is_free[block]])
            places.append(start + free.mean(0) * strides)
            is_flat.append(len(values) > 1 and values[0] == values[-1] == 0)
            # A median of whole numbers would move in whole steps, which a dim background cannot afford.
            levels.append(values[len(values) // 4 : len(values) - len(values) // 4].mean(dtype=float))
    is_used = ~np.array(is_flat, bool) | (
        2 * sum(is_flat) > len(is_flat)
    )  # Unless they are the ground, zeros are padding.
    return np.array(places)[is_used], np.array(levels)[is_used]


def _legendre(places: NDArray[Any], side: int, degree: int) -> NDArray[np.float64]:
    return np.asarray(legvander((2 * places + 1) / side - 1, degree), float)


def _fit_ground(
    design: NDArray[np.float64], levels: NDArray[np.float64], stiffness: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Lay a surface along the lowest blocks by quantile regression, and then fit it to all that lie near that."""

    def misses_with(weights: NDArray[Any]) -> NDArray[np.float64]:
        weighted = design.T * (weights / weights.mean())
        coefficients[:] = np.linalg.solve(weighted @ design + stiffness, weighted @ levels)
        return levels - design @ coefficients

    coefficients, hair = np.zeros(design.shape[1]), 1e-6 * np.ptp(levels) + 1e-9 * np.abs(levels).max() + 1e-30
    misses = misses_with(np.ones(len(levels)))
    for _ in range(_ROUNDS):
        nearness = np.maximum(np.abs(misses), np.quantile(np.abs(misses), 0.1) + hair)
        misses = misses_with(np.where(misses > 0, _GROUND_SHARE, 1 - _GROUND_SHARE) / nearness)
    for _ in range(_ROUNDS // 3):
        # Only what lies below the surface is surely noise.
        spread = np.sqrt(np.mean(np.quantile(np.minimum(misses, 0)[misses <= hair], [0.2, 0.5, 0.8]) ** 2))
        misses = misses_with(1.0 * (np.abs(misses) <= _SPREADS * spread + hair) + 1e-9)
    return coefficients


def fit_background(channel: NDArray[Any], is_free: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Fit a polynomial to the free pixels, of which there must be one. What lies above it is passed over."""
    places, levels = _block_levels(channel, is_free)
    if not len(levels):  # The few free pixels lie between those that were sampled.
        return np.full(channel.shape, np.median(channel[is_free]), np.float32)
    highest = (min(side // (3 * _SMALLEST_BLOCK), _HIGHEST_DEGREE) + 1 for side in channel.shape)
    orders = np.array(list(np.ndindex(*highest)))
    affordable = np.bincount(orders.sum(1)).cumsum()[1 : _HIGHEST_DEGREE + 1] * _BLOCKS_FOR_A_TERM <= len(levels)
    orders = orders[orders.sum(1) <= affordable.sum()]
    bases = (_legendre(each, side, _HIGHEST_DEGREE) for each, side in zip(places.T, channel.shape, strict=True))
    terms = np.prod([basis[:, order] for basis, order in zip(bases, orders.T, strict=True)], axis=0)
    surface = np.zeros((_HIGHEST_DEGREE + 1,) * channel.ndim, np.float32)
    surface[*orders.T] = _fit_ground(terms, levels, np.diag(_STIFFNESS * orders.sum(1) ** 4))
    for side in channel.shape:
        surface = np.tensordot(surface, _legendre(np.arange(side), side, _HIGHEST_DEGREE).astype(np.float32), (0, 1))
    return surface
