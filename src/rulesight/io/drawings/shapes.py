"""What both readers of outlines return, and the limits that they share."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from rulesight.errors import InputError

MAX_BYTES = 2**28
MAX_COORDINATE = 1e9


@dataclass(frozen=True, slots=True)
class Shape:
    """One outline as its file states it. Positions count from 0, and are None where the file gives none."""

    area: shapely.Geometry  # valid, in pixels from the top left corner; empty for a point or a line
    name: str = ""
    z: int | None = None
    t: int | None = None
    position: int | None = None  # in a plain stack of ImageJ, which does not tell slices from frames
    is_detection: bool = False
    has_nucleus: bool = False
    points: NDArray[np.float64] | None = None  # (n, 2) of x and y, if it marks places
    has_children: bool = False  # the file nests other objects in it
    is_child: bool = False


def area_of(geometry: shapely.Geometry, *, even_odd: bool = False) -> shapely.Geometry:
    """Mend an outline that crosses itself, and drop what has no area. With `even_odd`, a second cover is a hole."""
    if not (np.abs(shapely.get_coordinates(geometry)) <= MAX_COORDINATE).all():
        raise ValueError("a coordinate is no position in an image")
    if not geometry.is_valid:
        geometry = shapely.make_valid(geometry, method="linework" if even_odd else "structure")
    return geometry if isinstance(geometry, shapely.Polygon | shapely.MultiPolygon) else geometry.buffer(0)


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise InputError(
            f"holds {count:,} bytes of outlines, above the limit of {MAX_BYTES:,}. "
            "Save fewer objects, or give a label image."
        )
