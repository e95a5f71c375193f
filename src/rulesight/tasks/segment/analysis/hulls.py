"""The size of each object's convex hull, taken around the corners of its pixels."""

import itertools

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.spans import Spans


def hull_sizes(spans: Spans) -> NDArray[np.float64]:
    """Return the hulls' areas in 2D, or their volumes in 3D."""
    if spans.n_objects == 0:
        return np.zeros(0)
    return _hull_areas(spans) if len(spans.start) == 2 else _hull_volumes(spans)


def _hull_areas(spans: Spans) -> NDArray[np.float64]:
    """Subtract the area left of each hull from the area left of its right side, for all objects at once."""
    row, left = spans.start
    n_lines = row.max() + 2
    # A span has corners on the grid lines above and below it. On each line only the outermost corners matter.
    above = spans.owner * n_lines + row
    lines, line_of_corner = np.unique(np.concatenate([above, above + 1]), return_inverse=True)
    owner, y = np.divmod(lines, n_lines)
    areas = np.zeros(spans.n_objects)
    for side in left, -(left + spans.length):  # mirrored, the right side is a left side too
        x = np.full(len(lines), side.max())
        np.minimum.at(x, line_of_corner, np.tile(side, 2))
        areas -= _area_left_of_hulls(owner, y, x)
    return areas


def _area_left_of_hulls(owner: NDArray[np.intp], y: NDArray[np.intp], x: NDArray[np.intp]) -> NDArray[np.float64]:
    """Drop points that do not stick out between their neighbours until none is left, then integrate x over y."""
    while True:
        joined, dy, dx = owner[1:] == owner[:-1], np.diff(y), np.diff(x)
        keep = np.ones(len(owner), bool)
        keep[1:-1] = ~(joined[:-1] & joined[1:]) | (dx[:-1] * dy[1:] < dx[1:] * dy[:-1])
        if keep.all():
            return np.bincount(owner[1:], joined * dy * (x[1:] + x[:-1])) / 2
        owner, y, x = owner[keep], y[keep], x[keep]


def _hull_volumes(spans: Spans) -> NDArray[np.float64]:
    from scipy.spatial import ConvexHull  # slow to import, and only stacks need it

    offsets = np.array(list(itertools.product((0, 1), repeat=3)))
    corners = spans.start.T[:, None] + offsets
    corners[..., 2] += offsets[:, 2] * (spans.length[:, None] - 1)
    by_object = np.split(corners[np.argsort(spans.owner)], np.cumsum(np.bincount(spans.owner))[:-1])
    return np.array([ConvexHull(points.reshape(-1, 3)).volume for points in by_object])
