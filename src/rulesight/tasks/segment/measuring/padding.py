"""Where a picture ends although its array goes on: at padding, a gap in a mosaic, or the rim of a round field.

Bare ground between cells is as dark and plain as those. It differs in its rim, which is neither straight nor a circle.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays import native

Mask = NDArray[np.bool_]

_THICK = 5  # pixels; thinner padding must run along an edge of the image
_SHORTEST_SIDE = 24  # pixels
_ROUGHNESS = 1.6  # how many pixels a straight or round rim may stray


def _plane(values: NDArray[Any]) -> NDArray[Any]:
    return values[len(values) // 2] if values.ndim == 3 else values


def _filling_values(plane: NDArray[Any]) -> list[float]:
    """Give the values that fill a patch, or a stretch of an edge, without any noise. A few pixels tell."""
    sparse, edges = plane[::_THICK, ::_THICK], (*plane[[0, -1]], *plane.T[[0, -1]])
    corner = sparse[:-2, :-2]
    is_flat = np.all(
        [sparse[y : y + corner.shape[0], x : x + corner.shape[1]] == corner for y, x in np.ndindex(3, 3)], 0
    )
    found = [corner[is_flat]]
    for edge in edges:
        if len(edge) >= _SHORTEST_SIDE:
            stretches = np.lib.stride_tricks.sliding_window_view(edge, _SHORTEST_SIDE)[::_THICK]
            found += [stretches[(stretches == stretches[:, :1]).all(1), 0]]
    values, counts = np.unique(np.concatenate(found), return_counts=True)
    return values[np.argsort(-counts, kind="stable")[:2]].tolist()


def _filled_with(grey: NDArray[Any], value: float) -> Mask:
    """Mark the patches of one value that pass through all slices, but no pixel that has it by chance."""
    is_equal = (grey == value).reshape(-1, *grey.shape[-2:]).all(0)
    filled = native.opening(is_equal, _THICK)
    for marks, lines in (filled, is_equal), (filled.T, is_equal.T):
        for side in slice(None), slice(None, None, -1):
            from_edge = np.logical_and.accumulate(lines[side][:_THICK])
            marks[side][:_THICK] |= native.opening(from_edge, (1, _SHORTEST_SIDE + 1))
    return filled


def _is_by_chance(filled: Mask, plane: NDArray[Any]) -> bool:
    """A quiet ground of few grey levels has plain patches too, but their value goes on beyond their rims."""
    goes_on = [
        (values[1:] == values[:-1])[marks[1:] != marks[:-1]] for marks, values in ((filled, plane), (filled.T, plane.T))
    ]
    return bool(sum(map(np.sum, goes_on)) > 0.2 * sum(map(len, goes_on)))


def _is_a_circle(points: NDArray[np.float64], extent: float) -> bool:
    (y, x, rest), *_ = np.linalg.lstsq(np.c_[2 * points, np.ones(len(points))], (points**2).sum(1))
    radius = np.sqrt(max(rest + y**2 + x**2, 0))
    misses = np.abs(np.hypot(*(points - [y, x]).T) - radius)
    return bool(radius > 3 * extent and np.quantile(misses, 0.9) < _ROUGHNESS + 0.003 * radius)


def is_man_made(outside: Mask, extent: float) -> bool:
    """Tell whether the rim of a place is one circle, or straight for longer than objects of this `extent` are."""
    from skimage.measure import approximate_polygon, find_contours

    rims = find_contours(_plane(outside), 0.5) if min(outside.shape[-2:]) > 1 else []
    if not rims:
        return False
    longest, total = sorted(rims, key=len)[-8:], sum(map(len, rims))
    if 2 * sum(map(len, longest)) < total:
        longest = [each for each in rims if len(each) > 4 * extent]
    sides = np.concatenate(
        [[0], *(np.hypot(*np.diff(approximate_polygon(each, _ROUGHNESS), axis=0).T) for each in longest)]
    )
    straight = sides[sides > max(1.5 * extent, _SHORTEST_SIDE)].sum() / max(sides.sum(), 1)
    return straight * sum(map(len, longest)) > 0.75 * total or _is_a_circle(np.vstack(rims), extent)


def _blank_slices(stack: NDArray[Any], labels: NDArray[np.integer]) -> Mask:
    """Mark the slices of one value, unless the ground has that value in the others too."""
    is_blank = stack.min((1, 2)) == stack.max((1, 2))
    if is_blank.all() or not is_blank.any():
        return np.zeros_like(is_blank)
    ground = stack[~is_blank][labels[~is_blank] == 0]
    return is_blank & bool(ground.size and np.isin(ground, stack[is_blank, 0, 0]).mean() < 0.3)


def padding_in(pixels: NDArray[Any], labels: NDArray[np.integer], extent: float) -> Mask | None:
    """Mark what a program has filled with one value, whichever that is. `extent` is the length of a long object."""
    if min(labels.shape[-2:]) < _SHORTEST_SIDE:
        return None
    padding = np.zeros(labels.shape, bool)
    for value in _filling_values(_plane(pixels[..., 0])):
        filled = _filled_with(pixels[..., 0], value)
        if not filled.any() or _is_by_chance(filled, _plane(pixels[..., 0])):
            continue
        is_plain = np.ptp(pixels[..., filled, :].reshape(-1, pixels.shape[-1]), axis=0).max() == 0
        # Where objects are all that is left, the place is the ground of a drawing or of a masked image.
        is_ground = filled.all() or (np.mean(labels[..., ~filled] == 0) < 0.2 and labels.max() < 10)
        # Burnt-out objects are plain too.
        if is_plain and not is_ground and np.mean(labels[..., filled] > 0) < 0.5 and is_man_made(filled, extent):
            padding |= filled
    if labels.ndim == 3:
        padding[_blank_slices(pixels[..., 0], labels)] = True
    return padding if padding.any() else None
