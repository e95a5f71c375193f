"""The smooth background of an image, fitted where it shows no object."""

import itertools
from typing import Any

import numpy as np
import scipy
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray

_MOST_BLOCKS = {2: 32, 3: 12}  # along an axis
_SMALLEST_BLOCK, _SAMPLES_ALONG_A_BLOCK = 6, 24
_HIGHEST_DEGREE, _BLOCKS_FOR_A_TERM = 10, 6
_STIFFNESS = 3e-5  # holds the surface steady where objects hide the ground
_ROUNDS, _SPREADS = 30, 5.4
_GROUND_SHARE = 0.15  # of the blocks, which the first fit leaves below itself
_MOST_PATCHES, _SLOPE_DEGREE, _MOST_SLOPES = {2: 128, 3: 32}, {2: 6, 3: 3}, 8000
_LEAST_BARE = 0.01  # of the free patches
_BARE_UP_TO = 0.2  # of the cytoplasm's height above the ground
_WEIGHT_OF_A_GUESS = 1e-3  # where cytoplasm hides the ground

Floats = NDArray[np.float64]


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


def orders_up_to(degree: int, highest: NDArray[np.integer]) -> NDArray[np.intp]:
    """List the terms (T, axes) of a polynomial, each with its order along every axis."""
    orders = np.array(list(np.ndindex(*(np.minimum(highest, degree) + 1))))
    return orders[orders.sum(1) <= degree]


def terms_at(places: NDArray[Any], shape: tuple[int, ...], orders: NDArray[np.intp]) -> Floats:
    """Give the values (P, T) of the terms at the places (P, axes)."""
    bases = (_legendre(each, side, int(orders.max())) for each, side in zip(places.T, shape, strict=True))
    return np.prod([basis[:, order] for basis, order in zip(bases, orders.T, strict=True)], axis=0)


def surface_of(coefficients: NDArray[Any], orders: NDArray[np.intp], shape: tuple[int, ...]) -> NDArray[np.float32]:
    degree = int(orders.max())
    surface = np.zeros((degree + 1,) * len(shape), np.float32)
    surface[*orders.T] = coefficients
    for side in shape:
        surface = np.tensordot(surface, _legendre(np.arange(side), side, degree).astype(np.float32), (0, 1))
    return surface


def fit_robustly(design: Floats, values: Floats, stiffness: Floats | float = 1e-9) -> Floats:
    """Give the coefficients of a fit that pays no heed to the values that lie far off."""
    weights = np.ones(len(values))
    for _ in range(12):
        weighted = design.T * weights
        coefficients = np.linalg.solve(weighted @ design + np.eye(design.shape[1]) * stiffness, weighted @ values)
        misses = np.abs(values - design @ coefficients)
        weights = 1 / (1 + (misses / (2 * np.median(misses) + 1e-30)) ** 2)
    return coefficients.astype(float)


def _patch_means(channel: NDArray[Any], is_used: NDArray[np.bool_], sides: NDArray[np.integer]) -> Floats:
    """Give the mean of the used pixels in each patch, or NaN where those are under half."""
    sums, counts = np.where(is_used, channel, 0).astype(np.float32), is_used.astype(np.float32)
    for axis, side in enumerate(sides):
        starts = np.arange(0, channel.shape[axis], side)
        sums, counts = np.add.reduceat(sums, starts, axis), np.add.reduceat(counts, starts, axis)
    return sums / np.where(2 * counts >= sides.prod(), counts, np.nan).astype(float)


def _slope_orders(patches: Floats) -> NDArray[np.intp]:
    return orders_up_to(_SLOPE_DEGREE[patches.ndim], np.array(patches.shape) // 4)


def _slope_of(patches: Floats) -> tuple[Floats, float]:
    """Give the smooth trend of the patches, and their noise.

    The trend is fitted to the differences between neighbours. Ground and cytoplasm share those, but for the few steps
    from one to the other, so it does not matter how much of the ground is hidden.
    """
    orders = _slope_orders(patches)[1:]
    designs, rises = [], []
    for axis, step in enumerate(np.eye(patches.ndim, dtype=int)):
        rise = np.diff(patches, axis=axis)
        places = np.argwhere(np.isfinite(rise))
        places = places[:: len(places) // _MOST_SLOPES + 1]
        if len(orders):
            designs.append(terms_at(places + step, patches.shape, orders) - terms_at(places, patches.shape, orders))
            rises.append(rise[*places.T])
    if sum(map(len, rises)) <= 10 * len(orders):
        return np.zeros(patches.shape), np.inf
    design, rise = np.vstack(designs), np.concatenate(rises)
    coefficients = fit_robustly(design, rise, 1e-4 * orders.sum(1) ** 4 * np.mean(design**2))
    trend = surface_of(coefficients, orders, patches.shape)
    return trend.astype(float), 1.05 * float(np.median(np.abs(rise - design @ coefficients)))


def bare_ground(
    channel: NDArray[Any], distance: NDArray[np.floating], diameter: float, spacing: Floats
) -> tuple[NDArray[np.bool_], NDArray[np.float32]] | None:
    """Tell the ground from the cytoplasm, which may cover nearly all of it. Give None if no cytoplasm shows.

    Args:
        distance: From the nearest object, and 0 wherever there is no ground to look for.

    Returns:
        The bare pixels, and a first guess at the background.
    """
    sides = np.maximum(np.ceil(np.array(channel.shape) / _MOST_PATCHES[channel.ndim]), diameter / 5 / spacing)
    sides = np.maximum(sides, np.minimum(3 / spacing, 3)).clip(1).round().astype(int)
    patches, away = (_patch_means(each, distance > 1.5, sides) for each in (channel, distance))
    trend, noise = _slope_of(patches)
    levels, is_beside = patches - trend, away < max(0.4 * diameter, sides[-1] + 1.5)
    if not (np.isfinite(noise) and is_beside.any()):
        return None
    lowest = np.nanquantile(levels, _LEAST_BARE)
    height = np.median(levels[is_beside]) - lowest
    if height <= 6 * noise + 1e-6 * abs(lowest):
        return None
    margin = max(_BARE_UP_TO * height, 3.5 * noise)
    is_bare = levels <= lowest + margin
    # The errors of the slopes add up across the field. The ground that was found corrects them, and so more is found.
    orders = _slope_orders(patches)
    for _ in range(4):
        places = np.argwhere(is_bare)[:: is_bare.sum() // _MOST_SLOPES + 1]
        stiffness = 2e-6 * len(places) * orders.sum(1) ** 4 + 1e-9
        coefficients = fit_robustly(terms_at(places, patches.shape, orders), levels[*places.T], stiffness)
        guess = trend + surface_of(coefficients, orders, patches.shape)
        is_bare = patches - guess <= margin
    # The outermost patches hold the thin edges of the cells.
    inner = is_bare & ~scipy.ndimage.binary_dilation(np.isfinite(levels) & ~is_bare)
    is_bare = inner if 4 * inner.sum() > is_bare.sum() else is_bare
    spread = np.ix_(*(np.arange(length) // side for length, side in zip(channel.shape, sides, strict=True)))
    return is_bare[spread], guess.astype(np.float32)[spread]


def _fit_ground(design: Floats, levels: Floats, stiffness: Floats, pull: Floats) -> Floats:
    """Lay a surface along the lowest blocks by quantile regression, and then fit it to all that lie near that."""

    def misses_with(weights: NDArray[Any]) -> Floats:
        weighted = design.T * (weights / weights.mean())
        coefficients[:] = np.linalg.solve(weighted @ design + stiffness, weighted @ levels + pull)
        return levels - design @ coefficients

    coefficients, hair = np.zeros(design.shape[1]), 1e-6 * np.ptp(levels) + 1e-9 * np.abs(levels).max() + 1e-30
    misses = misses_with(np.ones(len(levels)))
    for _ in range(_ROUNDS):
        nearness = np.maximum(np.abs(misses), np.quantile(np.abs(misses), 0.1) + hair)
        misses = misses_with(np.where(misses > 0, _GROUND_SHARE, 1 - _GROUND_SHARE) / nearness)
    for _ in range(_ROUNDS // 3):
        # Only what lies below the surface is surely noise.
        below = np.minimum(misses, 0)[misses <= max(misses.min(), hair)]
        spread = np.sqrt(np.mean(np.quantile(below, [0.2, 0.5, 0.8]) ** 2))
        misses = misses_with(1.0 * (np.abs(misses) <= _SPREADS * spread + hair) + 1e-9)
    return coefficients


def fit_background(
    channel: NDArray[Any], is_free: NDArray[np.bool_], guess: NDArray[np.float32] | None = None
) -> NDArray[np.float32]:
    """Fit a polynomial to the free pixels, of which there must be one. What lies above it is passed over.

    Far from all free pixels it follows any `guess`.
    """
    places, levels = _block_levels(channel, is_free)
    if not len(levels):  # The few free pixels lie between those that were sampled.
        return np.full(channel.shape, np.median(channel[is_free]), np.float32)
    orders = orders_up_to(_HIGHEST_DEGREE, np.array(channel.shape) // (3 * _SMALLEST_BLOCK))
    affordable = np.bincount(orders.sum(1)).cumsum()[1:] * _BLOCKS_FOR_A_TERM <= len(levels)
    orders = orders[orders.sum(1) <= affordable.sum()]
    stiffness, pull = np.diag(_STIFFNESS * orders.sum(1) ** 4), np.zeros(len(orders))
    if guess is not None:
        along = _MOST_BLOCKS[channel.ndim]
        grid = ((np.indices((along,) * channel.ndim).reshape(channel.ndim, -1).T + 0.5) / along * guess.shape).astype(
            int
        )
        terms = terms_at(grid, channel.shape, orders)
        stiffness, pull = stiffness + _WEIGHT_OF_A_GUESS * terms.T @ terms, _WEIGHT_OF_A_GUESS * guess[*grid.T] @ terms
    coefficients = _fit_ground(terms_at(places, channel.shape, orders), levels, stiffness, pull)
    return surface_of(coefficients, orders, channel.shape)


def background_of(
    channel: NDArray[Any],
    distance: NDArray[np.floating],
    diameter: float,
    gap: float,
    spacing: Floats,
    outside_cells: NDArray[np.bool_] | None = None,
) -> NDArray[np.float32]:
    """Give a channel's background. `distance` is as for `bare_ground`, and must be above 0 somewhere."""
    is_bare, guess = bare_ground(channel, distance, diameter, spacing) or (None, None)
    for is_allowed in is_bare, outside_cells:
        if is_allowed is not None and (narrowed := distance * is_allowed).any():
            distance = narrowed
    return fit_background(channel, away_from_objects(distance, gap), guess)
