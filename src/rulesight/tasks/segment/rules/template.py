"""The rule for outlines like those of example masks, and how those are traced and measured."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from rulesight.errors import InputError
from rulesight.tasks.segment.rules.base import Rule, Scores, falloff

if TYPE_CHECKING:
    from rulesight.tasks.segment.graph import Objects

Floats = NDArray[np.floating]
Polygon = tuple[tuple[float, float], ...]  # corners (y, x); the last is joined to the first

_LEAST_PIXELS = 12


def moments(polygon: Polygon) -> tuple[float, Floats, Floats]:
    """Give a polygon's area, centroid (2,) and covariance (2, 2). Raise a ValueError if it encloses nothing."""
    middle = np.mean(polygon, axis=0)
    a = np.array(polygon) - middle
    b = np.roll(a, -1, axis=0)
    triangles = (a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]) / 2
    area = triangles.sum()
    if abs(area) > 1e-9:
        centre = triangles @ (a + b) / (3 * area)
        covariance = sum((p.T * triangles) @ p for p in (a, b, a + b)) / (12 * area) - np.outer(centre, centre)
        if np.linalg.eigvalsh(covariance)[0] > 0:
            return abs(area), centre + middle, covariance
    raise ValueError("an outline encloses no area, or crosses itself; list its corners in order")


def trace(path: Path, most: int) -> list[Polygon]:
    """Give the outer outlines of up to `most` objects of a mask file, in pixels about each one's centroid."""
    from scipy import ndimage  # These three are slow to import.
    from skimage.measure import approximate_polygon, find_contours, label

    from rulesight.io.images.labels import read_labels

    labels = read_labels(path)
    if labels.ndim != 2:
        raise ValueError(f"the mask {path} is a stack, but templates are 2D")
    parts = label(labels)
    on_edge = np.concatenate([parts[0], parts[-1], parts[:, 0], parts[:, -1]])
    if on_edge.all() and not parts.all():
        raise ValueError(f"the mask {path} has a ground that is not 0; invert it, to show objects on black")
    # The grey fringe of a smoothly drawn mask reads as many labels, but none of them has an inside.
    cross = ndimage.generate_binary_structure(2, 1)
    inside = ndimage.minimum_filter(parts, footprint=cross) == ndimage.maximum_filter(parts, footprint=cross)
    solid, sizes = np.unique(parts[inside & (parts > 0)]), np.bincount(parts.ravel())
    usable = solid[sizes[solid] >= max(_LEAST_PIXELS, 0.02 * sizes[solid].max(initial=0))]
    if len(usable) == 0:
        raise ValueError(f"the mask {path} shows no object; draw a filled one, at least 4 pixels wide, on black")
    # Objects on the edge are cut, unless the mask was cropped round its only ones.
    whole = np.setdiff1d(usable, on_edge)
    by_size = sorted(whole if len(whole) else usable, key=sizes.__getitem__)
    windows, polygons = ndimage.find_objects(parts), []
    for place in np.linspace(0, len(by_size) - 1, min(most, len(by_size))).round().astype(int):
        index = by_size[place]
        filled = ndimage.binary_fill_holes(np.pad(parts[windows[index - 1]] == index, 1))
        contour = max(find_contours(filled, 0.5, fully_connected="high"), key=len)
        corners = approximate_polygon(contour, max(0.6, 0.015 * np.sqrt(sizes[index])))[:-1]
        polygons.append(tuple((y, x) for y, x in (corners - moments(corners)[1]).round(2).tolist()))
    return polygons


def upright(polygon: Polygon) -> NDArray[np.complexfloating]:
    """Give the corners as x + iy, about the centroid, with the long axis along x and the area of a unit circle."""
    area, centre, covariance = moments(polygon)
    long_axis = np.linalg.eigh(covariance).eigenvectors[:, -1]
    return (np.array(polygon) - centre) @ [1j, 1] / (long_axis @ [1j, 1]) / np.sqrt(area / np.pi)


def distances(points: NDArray[np.complexfloating], corners: NDArray[np.complexfloating]) -> Floats:
    """Give the distance from each point, in an array of any shape, to the nearest side of a polygon."""
    sides, offsets = np.roll(corners, -1) - corners, points[..., None] - corners
    along = np.clip((offsets * sides.conj()).real / np.maximum(np.abs(sides) ** 2, 1e-12), 0, 1)
    return np.abs(offsets - along * sides).min(-1)


_TRACED = 8  # each example adds to the cost of every step
_POINTS = 48
_RADII, _ANGLES = 48, 64


@lru_cache(maxsize=64)
def _distance_table(polygon: Polygon) -> tuple[NDArray[np.float32], float]:
    """Give the squared distance (cells, poses) from each cell of a polar grid to the outline, and the radial step.

    The poses are all turns and their mirror images. On a polar grid a turn is a shift.
    """
    corners = upright(polygon)
    step = 1.5 * np.abs(corners).max() / _RADII
    angles = np.arange(_ANGLES)
    squares = distances(step * np.arange(_RADII)[:, None] * np.exp(2j * np.pi * angles / _ANGLES), corners) ** 2
    poses = np.hstack([angles + angles[:, None], angles - angles[:, None]]) % _ANGLES
    return np.ascontiguousarray(squares[:, poses].reshape(_RADII * _ANGLES, -1), np.float32), step


class Template(Rule):
    """Favours outlines like one of the examples, at any place, angle and size, mirrored too."""

    judges_shape = True
    ndims = (2,)
    kind: Literal["template"] = "template"
    mask: str | Path | tuple[str | Path, ...] | None = Field(
        default=None, exclude=True, description="A mask file, or several. It is read at once, into `outlines`."
    )
    outlines: tuple[Annotated[Polygon, Field(min_length=3, max_length=1024)], ...] = Field(
        default=(), max_length=32, description="Polygons of (y, x), whose last corner is joined to the first."
    )
    tolerance: float = Field(default=0.1, gt=0, description="The distance between outlines that scores 1/2, in radii.")

    @model_validator(mode="before")
    @classmethod
    def _trace_masks(cls, values: Any) -> Any:
        """Keep the outlines and forget the files, so that a run needs nothing outside its folder."""
        if not isinstance(values, dict):
            return values
        mask = values.get("mask")
        paths = [] if mask is None else list(mask) if isinstance(mask, list | tuple) else [mask]
        if bool(paths) == ("outlines" in values):
            raise ValueError("a template needs either mask, a file that shows an example, or outlines")
        if not paths:
            return values
        if not all(isinstance(path, str | Path) for path in paths):
            raise ValueError("mask takes the path of an image file, or a list of paths")
        try:
            outlines = [polygon for path in paths for polygon in trace(Path(path), max(_TRACED // len(paths), 1))]
        except InputError as error:
            raise ValueError(f"the mask {error}") from None
        return {**values, "mask": None, "outlines": outlines}

    @field_validator("outlines")
    @classmethod
    def _enclose_areas(cls, outlines: tuple[Polygon, ...]) -> tuple[Polygon, ...]:
        if not outlines:
            raise ValueError("give at least one outline")
        for polygon in outlines:
            moments(polygon)
        return outlines

    def __call__(self, objects: "Objects") -> Scores:
        from scipy import sparse  # slow to import

        radius = objects.diameter / 2
        offsets = (objects.outline(_POINTS) - objects.centre[:, None]) @ [1j, 1]
        # With long axes aligned, the few turns that are tried suit long objects too.
        points = offsets / (objects.direction @ [1j, 1] * radius)[:, None]
        reach, sector = np.abs(points), np.rint(np.angle(points) * _ANGLES / (2 * np.pi)).astype(int) % _ANGLES
        weights, rows = np.full(points.size, 1 / _POINTS, np.float32), np.arange(len(objects) + 1) * _POINTS
        least = np.full(len(objects), np.inf)
        for table, step in map(_distance_table, self.outlines):
            cells = np.minimum(np.rint(reach / step).astype(int), _RADII - 1) * _ANGLES + sector
            visits = sparse.csr_array((weights, cells.ravel(), rows), shape=(len(objects), len(table)))
            beyond = np.maximum(reach - step * _RADII, 0) ** 2
            least = np.minimum(least, (visits @ table).min(1) + beyond.mean(1))
        pixel_noise = 0.4 * objects.grain / radius
        return falloff(np.sqrt(np.maximum(least - pixel_noise**2, 0)), self.tolerance)
