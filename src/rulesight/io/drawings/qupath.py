"""Read GeoJSON whose coordinates are pixels, with the additions that QuPath makes."""

import json
import operator
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from rulesight.errors import InputError
from rulesight.io.drawings.shapes import Shape, area_of

_REMEDY = "Export the objects again as GeoJSON."
# Early versions of QuPath state the type of an object as its id.
_DETECTIONS = ("detection", "cell", "tile", "PathDetectionObject", "PathCellObject", "PathTileObject")


def read_features(path: Path) -> list[Shape]:
    try:
        # Each feature is converted as soon as it is parsed, since lists of numbers take many times the file's size.
        document = json.loads(path.read_bytes(), object_hook=_converted)
    except RecursionError as error:
        raise InputError(f"is nested too deeply to be GeoJSON. {_REMEDY}") from error
    except ValueError as error:
        raise InputError(f"is not JSON, or is cut short ({error}). {_REMEDY}") from error
    if isinstance(document, dict) and document.get("type") == "FeatureCollection":
        document = document.get("features")
    return [_listed(item) for item in (document if isinstance(document, list) else [document])]


def _converted(item: dict[str, Any]) -> Shape | dict[str, Any]:
    return _shape(item) if item.get("type") == "Feature" else item


def _listed(item: object) -> Shape:
    if isinstance(item, Shape):
        return item
    if isinstance(item, dict) and "coordinates" in item:
        return _shape({"geometry": item})
    raise InputError(f"is JSON, but holds something other than GeoJSON features. {_REMEDY}")


def _shape(feature: dict[str, Any]) -> Shape:
    try:
        geometry, properties = feature["geometry"], feature.get("properties") or {}
        if geometry is None:
            return Shape(shapely.Polygon())
        plane = geometry.get("plane")
        z, t = (None if plane is None else operator.index(plane.get(axis, 0)) for axis in "zt")
        kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
        with np.errstate(invalid="ignore"):  # area_of refuses a NaN
            area = area_of(shapely.geometry.shape(geometry))
        name = str(properties.get("name") or "")
        return Shape(area, name, z, t, is_detection=kind in _DETECTIONS, has_nucleus="nucleusGeometry" in feature)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"has a feature whose geometry is malformed ({cause}). {_REMEDY}") from error
