"""Geometry of many outlines at once, each an unordered set of points."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Indices = NDArray[np.integer]

_GOLDEN = (np.sqrt(5) - 1) / 2
_DIRECTIONS = {2: 64, 3: 128}
_PROJECTIONS_AT_ONCE = 2**18  # these stay in the processor's cache


@cache
def _compass(ndim: int) -> tuple[NDArray[np.float32], Indices]:
    """Give evenly spread directions (D, ndim), and the facets (F, ndim) between them, all wound the same way."""
    steps = np.arange(_DIRECTIONS[ndim]) + 0.5
    if ndim == 2:
        turn = 2 * np.pi * steps / len(steps)
        corners = np.arange(len(steps))
        return np.stack([np.cos(turn), np.sin(turn)], 1, dtype=np.float32), np.stack([corners, np.roll(corners, -1)], 1)
    turn, height = 2 * np.pi * _GOLDEN * steps, 1 - 2 * steps / len(steps)
    directions = np.stack([height, *np.sqrt(1 - height**2) * [np.cos(turn), np.sin(turn)]], axis=1)
    facets = scipy.spatial.ConvexHull(directions).simplices
    backwards = np.linalg.det(directions[facets]) < 0
    facets[backwards, :2] = facets[backwards, 1::-1]
    return directions.astype(np.float32), facets


@dataclass(frozen=True)
class Outlines:
    """K sets of points: set k is `points[starts[k] : starts[k] + counts[k]]`, and is not empty."""

    points: NDArray[np.float32]  # (P, ndim)
    starts: Indices
    counts: Indices

    def sample(self, n: int) -> Floats:
        """Pick n points (K, n, ndim) from all over each set. Those of a small set repeat."""
        # Points come in raster order, where a fixed stride could pick one side of the object only.
        places = (np.arange(n) + np.arange(n) * _GOLDEN % 1) / n
        return self.points.take(self.starts[:, None] + (places * self.counts[:, None]).astype(np.intp), axis=0)

    def corners(self) -> Floats:
        """Give the outermost point (K, D, ndim) in each of D fixed directions: corners of the convex hull."""
        directions, _ = _compass(self.points.shape[1])
        outermost = np.zeros((len(self.counts), len(directions)), np.intp)
        # Sets of like length are padded to one length, since argmax has no form for ragged rows.
        bands = np.ceil(2 * np.log2(self.counts))
        for band in np.unique(bands):
            alike = np.flatnonzero(bands == band)
            length = self.counts[alike].max()
            at_once = max(_PROJECTIONS_AT_ONCE // (length * len(directions)), 1)
            for first in range(0, len(alike), at_once):
                rows = alike[first : first + at_once]
                starts = self.starts[rows, None]
                padded = self.points.take(starts + np.minimum(np.arange(length), self.counts[rows, None] - 1), axis=0)
                outermost[rows] = starts + (directions @ np.ascontiguousarray(padded.mT)).argmax(2)
        return self.points.take(outermost, axis=0)


def hull_sizes(corners: Floats) -> Floats:
    """Give the area or volume (K,) that `Outlines.corners` span: within 3% of the hull's in 2D, 10% in 3D."""
    _, facets = _compass(corners.shape[2])
    coordinates = np.ascontiguousarray((corners - corners[:, :1]).T)
    if len(coordinates) == 2:
        (ay, ax), (by, bx) = (coordinates[:, ends] for ends in facets.T)
        return (ay * bx - ax * by).sum(0, dtype=float) / 2
    (az, ay, ax), (bz, by, bx), (cz, cy, cx) = (coordinates[:, ends] for ends in facets.T)
    return (az * (by * cx - bx * cy) + ay * (bx * cz - bz * cx) + ax * (bz * cy - by * cz)).sum(0, dtype=float) / 6


def box_sides(corners: Floats) -> Floats:
    """Give the sides (K, 2), shorter first, of the rectangle of least area round 2D `Outlines.corners`."""
    # That rectangle has a side along an edge of the hull, and short edges are only steps between pixels.
    edges = np.roll(corners, 1, axis=1) - corners
    longest = np.argsort((edges**2).sum(2), axis=1)[:, -8:]
    dy, dx = np.take_along_axis(edges, longest[..., None], axis=1).T
    turn = np.arctan2(dx, dy)
    y, x = np.ascontiguousarray(corners.T)[:, :, None]
    cos, sin = np.cos(turn), np.sin(turn)
    sides = np.stack([np.ptp(y * cos + x * sin, axis=0), np.ptp(x * cos - y * sin, axis=0)], axis=2)
    return np.sort(sides[sides.prod(2).argmin(0), np.arange(len(corners))], axis=1).astype(float)
