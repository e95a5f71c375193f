"""The position, size, shape, convex hull and neighbours of every object in a 2D or 3D label image."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.label_maps import shifted_pairs
from rulesight.tasks.segment.arrays.labels import Spans
from rulesight.tasks.segment.arrays.native import nearest_points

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
    if len(spacing) == 3:
        return Hulls(*_polyhedra(spans, spacing))
    row, left = spans.start  # A span has corners on the grid lines above and below it.
    sides = hull_sides(np.tile(spans.owner, 2), np.append(row, row + 1), *np.tile([left, left + spans.length], 2))
    return Hulls(*calipers(*outline_of(sides), spacing))


def calipers(owner: Indices, corners: Indices, spacing: Floats) -> Floats:
    """Give the area, the greatest and the least width (3, N) of convex polygons."""
    counts, found = np.bincount(owner), np.empty((3, owner[-1] + 1))
    for count in np.unique(counts).tolist():
        alike = np.flatnonzero(counts == count)
        starts = (np.cumsum(counts) - counts)[alike]
        for part in np.array_split(np.arange(len(alike)), min(-(-len(alike) * count**2 // _PAIRS_AT_ONCE), len(alike))):
            points = corners[starts[part, None] + np.arange(count)]
            points = (points - points[:, :1]) @ (spacing * [1, 1j])
            sides, between = np.roll(points, -1, 1) - points, points[:, None] - points[..., None]
            # The least width of a polygon lies across one of its sides.
            along = np.where(sides == 0, 1j, sides)  # A pointed top or bottom is a side without length.
            widths = np.abs((between * (along / np.abs(along)).conj()[..., None]).imag).max(2)
            area = np.abs((points.conj() * sides).imag.sum(1)) / 2 / spacing.prod()
            found[:, alike[part]] = area, np.abs(between).max((1, 2)), widths.min(1)
    return found


def hull_sides(owner: Indices, y: Indices, left: Indices, right: Indices) -> list[Indices]:
    """Take stretches along x. Give the left and the right side of each owner's hull, as rows of owner, y and x."""
    n_lines, sides = y.max() + 1, list[Indices]()
    lines, line_of_stretch = np.unique(owner * n_lines + y, return_inverse=True)
    for sign, ends in (1, left), (-1, -right):  # mirrored, the right side is a left side too
        x = np.full(len(lines), ends.max())
        np.minimum.at(x, line_of_stretch, ends)
        sides.append(_sticking_out(np.stack([*np.divmod(lines, n_lines), x])) * np.array([[1], [1], [sign]], np.intp))
    return sides


def outline_of(sides: Sequence[Indices]) -> tuple[Indices, Indices]:
    """Give the owners (V,) and places (V, 2) of all hulls' corners, down each left side and up its right one."""
    both = np.hstack([sides[0], sides[1][:, ::-1]]).astype(np.intp)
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


Columns = dict[str, NDArray[Any]]

# The length of outline that a border pixel stands for, by how many of its straight and diagonal neighbours are border
# pixels too (Benkrid et al., 2000), as in scikit-image.
_OUTLINE = np.zeros((5, 5))
_OUTLINE[2:4, :3], _OUTLINE[(0, 1), (2, 3)], _OUTLINE[1, 1:3] = 1, np.sqrt(2), (1 + np.sqrt(2)) / 2


def place_columns(places: Floats, steps: Sequence[float] | None) -> Columns:
    """Name the positions (N, axes) in pixels. `steps` is the pixel size."""
    columns = dict(zip(("x_px", "y_px", "z_px"), places.T[::-1], strict=False))
    return columns | dict(zip(("x_um", "y_um", "z_um"), (places * steps).T[::-1] if steps else (), strict=False))


def size_columns(pixels: NDArray[np.int64], ndim: int, steps: Sequence[float] | None, prefix: str = "") -> Columns:
    counted, calibrated = ("area_px", "area_um2") if ndim == 2 else ("volume_vox", "volume_um3")
    return {prefix + counted: pixels} | ({prefix + calibrated: pixels * np.prod(steps)} if steps else {})


def boxes_of(spans: Spans) -> tuple[Indices, Indices]:
    """Give the starts and the stops (N, axes) of the objects' bounding boxes."""
    ends = spans.start + 1
    ends[-1] += spans.length - 1
    starts, stops = (
        np.full((len(ends), spans.n_objects), ends.max(initial=0)),
        np.zeros((len(ends), spans.n_objects), int),
    )
    for axis in range(len(ends)):
        np.minimum.at(starts[axis], spans.owner, spans.start[axis])
        np.maximum.at(stops[axis], spans.owner, ends[axis])
    return starts.T, stops.T


def shape_columns(
    labels: NDArray[np.integer], spans: Spans, steps: Sequence[float] | None, origin: Sequence[int]
) -> Columns:
    """Measure the objects 1..N, each of which must have a pixel. The first pixel's centre is at `origin` + 0.5."""
    size, centres = spans.total(spans.length), spans.start + 0.5
    centres[-1] += (spans.length - 1) / 2
    centroid = np.stack([spans.total(spans.length * centre) / size for centre in centres], axis=1)
    spacing = np.divide(steps, steps[-1]) if steps else np.ones(labels.ndim)
    hulls, isotropic = hulls_of(spans, spacing), size * spacing.prod()
    columns = place_columns(centroid + origin, steps) | size_columns(size.astype(np.int64), labels.ndim, steps)
    columns["solidity"] = size / hulls.size
    diameter = np.sqrt(4 * isotropic / np.pi) if labels.ndim == 2 else np.cbrt(6 * isotropic / np.pi)
    lengths = {"diameter": diameter, "feret_max": hulls.feret_max, "feret_min": hulls.feret_min}
    if labels.ndim == 2:
        dy, dx = centres - centroid[spans.owner].T
        within_span = (spans.length**2 - 1) / 12
        yy, xx, xy = (spans.total(spans.length * moment) / size for moment in (dy**2, dx**2 + within_span, dy * dx))
        columns["major_px"], columns["minor_px"] = _ellipse_axes(yy, xx, xy)
        yy, xy = yy * spacing[0] ** 2, xy * spacing[0]
        major, minor = _ellipse_axes(yy, xx, xy)
        columns["eccentricity"] = np.sqrt((major**2 - minor**2) / np.maximum(major**2, 1e-12))
        columns["orientation_deg"] = np.degrees(np.arctan2(2 * xy, yy - xx) / 2)
        columns |= {"major_um": major * steps[-1], "minor_um": minor * steps[-1]} if steps else {}
        if abs(spacing[0] - 1) < 0.01:  # The estimate of an outline holds for square pixels only.
            lengths["perimeter"] = perimeter = perimeters(labels, spans.n_objects)
            columns["circularity"] = 4 * np.pi * size / np.maximum(perimeter**2, 4 * np.pi * size)
    else:
        columns["surface_area_px"] = surface = surface_areas(labels, spacing, spans.n_objects)
        columns |= {"surface_area_um2": surface * steps[-1] ** 2} if steps else {}
        columns["sphericity"] = np.minimum(np.pi * diameter**2 / surface, 1)
    columns |= {f"{name}_px": values for name, values in lengths.items()}
    return columns | {f"{name}_um": values * steps[-1] for name, values in lengths.items() if steps}


def _ellipse_axes(yy: Floats, xx: Floats, xy: Floats) -> tuple[Floats, Floats]:
    """Give the full axes of the ellipses with these second moments."""
    mean, spread = (yy + xx) / 2, np.hypot((yy - xx) / 2, xy)
    return 4 * np.sqrt(mean + spread), 4 * np.sqrt(np.maximum(mean - spread, 0))


def perimeters(labels: NDArray[np.integer], count: int) -> Floats:
    flat, row = np.pad(labels, 1).ravel(), labels.shape[1] + 2
    straight, diagonal = (-row, -1, 1, row), (-row - 1, 1 - row, row - 1, row + 1)
    inside = np.flatnonzero(flat > 0)
    owner = flat[inside]
    border = inside[np.any([flat[inside + step] != owner for step in straight], axis=0)]
    only_borders, owner = np.zeros_like(flat), flat[border]
    only_borders[border] = owner
    beside, across = (sum(only_borders[border + step] == owner for step in steps) for steps in (straight, diagonal))
    return np.bincount(owner, _OUTLINE[beside, across], count + 1)[1:].astype(float)


def surface_areas(labels: NDArray[np.integer], spacing: Floats, count: int) -> Floats:
    """Count where lines in 13 directions leave each object. By Crofton's formula that gives its surface, less steps."""
    steps = np.array(list(itertools.product((-1, 0, 1), repeat=3))[14:])
    lengths = np.linalg.norm(steps * spacing, axis=1)
    # A direction stands for all that are nearer to it than to any other, of 2,000 that are spread over a hemisphere.
    height, turn = (np.arange(2000) + 0.5) / 2000, np.arange(2000) * np.pi * (3 - np.sqrt(5))
    directions = np.c_[height, np.sqrt(1 - height**2)[:, None] * np.c_[np.sin(turn), np.cos(turn)]]
    shares = np.bincount(np.abs(directions @ (steps * spacing).T / lengths).argmax(1), minlength=13) / 2000
    padded = np.pad(labels, 1)
    inside = np.flatnonzero(padded)
    owner, jumps = padded.take(inside), steps @ (padded[0].size, padded.shape[2], 1)
    exits = [np.bincount(owner[padded.take(inside + jump) != owner], minlength=count + 1)[1:] for jump in jumps]
    return 4 * spacing.prod() * (shares / lengths) @ exits


def count_touching(labels: NDArray[np.integer], count: int) -> NDArray[np.int64]:
    """Give each of the objects 1..`count` the number of others with which it shares a pixel's side."""
    base, pairs = int(labels.max()) + 1, []
    for first, second in shifted_pairs(labels.ndim):
        differ = labels[first] != labels[second]
        one, other = labels[first][differ].astype(np.int64), labels[second][differ].astype(np.int64)
        pairs.append((np.minimum(one, other) * base + np.maximum(one, other))[(one > 0) & (other > 0)])
    return np.bincount(np.ravel(np.divmod(np.unique(np.concatenate(pairs)), base)), minlength=count + 1)[1 : count + 1]


def centres_of(columns: Columns) -> NDArray[np.float64]:
    return np.column_stack([columns[name] for name in ("z_px", "y_px", "x_px") if name in columns])


def nearest_columns(centres: NDArray[np.float64], steps: Sequence[float] | None) -> Columns:
    """Give the distance from each centre to the nearest other one, which is NaN for a lone object."""
    places = centres * np.divide(steps, steps[-1]) if steps else centres
    nearest = np.full(len(places), np.nan)
    if len(places) > 1:
        nearest = np.linalg.norm(places[nearest_points(places, 2)[:, 1]] - places, axis=1)
    return {"nearest_px": nearest} | ({"nearest_um": nearest * steps[-1]} if steps else {})
