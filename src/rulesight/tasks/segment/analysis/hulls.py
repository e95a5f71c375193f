"""Each object's convex hull, taken around the corners of its pixels: its size, and its greatest and least width."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.spans import Spans

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_PAIRS_AT_ONCE = 2**18


class Hulls(NamedTuple):
    size: Floats  # in pixels or voxels
    feret_max: Floats  # in pixels along x
    feret_min: Floats


def hulls_of(spans: Spans, spacing: Floats) -> Hulls:
    """Take the side of a pixel along each axis, as a multiple of that along x."""
    if spans.n_objects == 0:
        return Hulls(*np.zeros((3, 0)))
    return Hulls(*(_polygons(spans, spacing) if len(spacing) == 2 else _polyhedra(spans, spacing)))


def _polygons(spans: Spans, spacing: Floats) -> Floats:
    owner, corners = _corners(spans)
    counts, found = np.bincount(owner), np.empty((3, spans.n_objects))
    for count in np.unique(counts).tolist():
        alike = np.flatnonzero(counts == count)
        starts = (np.cumsum(counts) - counts)[alike]
        for part in np.array_split(np.arange(len(alike)), min(-(-len(alike) * count**2 // _PAIRS_AT_ONCE), len(alike))):
            points = corners[starts[part, None] + np.arange(count)]
            points = (points - points[:, :1]) @ (spacing * [1, 1j])
            sides, between = np.roll(points, -1, 1) - points, points[:, None] - points[..., None]
            # The least width of a polygon lies across one of its sides.
            widths = np.abs((between * (sides / np.abs(sides)).conj()[..., None]).imag).max(2)
            area = np.abs((points.conj() * sides).imag.sum(1)) / 2 / spacing.prod()
            found[:, alike[part]] = area, np.abs(between).max((1, 2)), widths.min(1)
    return found


def _corners(spans: Spans) -> tuple[Indices, Indices]:
    """Give the owners (V,) and places (V, 2) of all hulls' corners, down each left side and up its right one."""
    row, left = spans.start
    n_lines = row.max() + 2
    # A span has corners on the grid lines above and below it. On each line only the outermost corners matter.
    above = spans.owner * n_lines + row
    lines, line_of_corner = np.unique(np.concatenate([above, above + 1]), return_inverse=True)
    sides = []
    for sign, ends in (1, left), (-1, -(left + spans.length)):  # mirrored, the right side is a left side too
        x = np.full(len(lines), ends.max())
        np.minimum.at(x, line_of_corner, np.tile(ends, 2))
        sides.append((_sticking_out(np.stack([*np.divmod(lines, n_lines), x])) * [[1], [1], [sign]])[:, ::sign])
    both = np.hstack(sides).astype(np.intp)
    both = both[:, np.argsort(both[0], kind="stable")]
    return both[0], both[1:].T


def _sticking_out(points: Indices) -> Indices:
    """Take rows of owner, y and x. Drop the points that do not stick out leftwards between their neighbours."""
    while True:
        other, dy, dx = np.diff(points)
        keep = np.ones(points.shape[1], bool)
        keep[1:-1] = (other[:-1] != 0) | (other[1:] != 0) | (dx[:-1] * dy[1:] < dx[1:] * dy[:-1])
        if keep.all():
            return points
        points = points[:, keep]


def _polyhedra(spans: Spans, spacing: Floats) -> Floats:
    from scipy.spatial import ConvexHull, distance  # slow to import, and only stacks need it

    offsets = np.array(list(itertools.product((0, 1), repeat=3)))
    corners = spans.start.T[:, None] + offsets
    corners[..., 2] += offsets[:, 2] * (spans.length[:, None] - 1)
    found = []
    for points in np.split(corners[np.argsort(spans.owner)], np.cumsum(np.bincount(spans.owner))[:-1]):
        hull = ConvexHull(points.reshape(-1, 3) * spacing)
        outer = hull.points[hull.vertices]
        least_width = np.ptp(outer @ hull.equations[:, :3].T, axis=0).min()
        found.append((hull.volume / spacing.prod(), distance.pdist(outer).max(), least_width))
    return np.transpose(found)
