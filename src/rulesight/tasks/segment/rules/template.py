"""The rule for outlines like those of example masks."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from rulesight.errors import InputError
from rulesight.tasks.segment.rules.base import Rule, Scores, falloff
from rulesight.tasks.segment.rules.polygons import Polygon, distances, moments, trace, upright

if TYPE_CHECKING:
    from rulesight.tasks.segment.graph import Objects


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
