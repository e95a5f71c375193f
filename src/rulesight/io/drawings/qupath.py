"""Read GeoJSON whose coordinates are pixels, with the additions that QuPath makes."""

import gzip
import json
import operator
import zipfile
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import shapely

from rulesight.errors import InputError
from rulesight.io.drawings.shapes import Shape, area_of, check_bytes

_REMEDY = "Export the objects again as GeoJSON."
# Early versions of QuPath state the type of an object as its id.
_DETECTIONS = ("detection", "cell", "tile", "PathDetectionObject", "PathCellObject", "PathTileObject")


def read_features(path: Path) -> list[Shape]:
    try:
        # Each feature is converted as soon as it is parsed, since lists of numbers take many times the file's size.
        document = json.loads(_content(path), object_hook=_converted)
    except RecursionError as error:
        raise InputError(f"is nested too deeply to be GeoJSON. {_REMEDY}") from error
    except ValueError as error:
        raise InputError(f"is not JSON, or is cut short ({error}). {_REMEDY}") from error
    if isinstance(document, dict) and document.get("type") == "FeatureCollection":
        document = document.get("features")
    return [shape for item in (document if isinstance(document, list) else [document]) for shape in _listed(item)]


def zipped_geojson(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """List the entries of GeoJSON in a ZIP that holds no ImageJ ROIs."""
    entries = [each for each in archive.infolist() if not PurePosixPath(each.filename).name.startswith(".")]
    if any(each.filename.lower().endswith(".roi") for each in entries):
        return []
    return [each for each in entries if each.filename.lower().endswith("json")]


def _content(path: Path) -> bytes:
    """QuPath offers to compress its exports with ZIP or gzip."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            entry, *others = zipped_geojson(archive)
            if others:
                raise InputError("holds several GeoJSON files. Unpack it, and name each like its image.")
            check_bytes(entry.file_size)
            return archive.read(entry)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    content = bytearray()
    with gzip.open(path) as file:
        while block := file.read(2**20):
            content += block
            check_bytes(len(content))
    return bytes(content)


def _converted(item: dict[str, Any]) -> tuple[Shape, ...] | dict[str, Any]:
    """Turn a feature into its shape and those of the objects that are nested in it."""
    if item.get("type") != "Feature":
        return item
    shape, properties = _shape(item), item.get("properties") or {}
    children = [each for child in properties.get("childObjects") or () for each in _listed(child)]
    if not children or shape.is_detection:  # A cell's children are its spots.
        return (shape,)
    if shape.area.is_empty:  # the root of the hierarchy
        return tuple(children)
    return replace(shape, has_children=True), *(replace(each, is_child=True) for each in children)


def _listed(item: object) -> tuple[Shape, ...]:
    if isinstance(item, tuple):
        return item
    if isinstance(item, dict) and "coordinates" in item:
        return (_shape({"geometry": item}),)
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
            area = area_of(drawn := shapely.geometry.shape(geometry))
        points = shapely.get_coordinates(drawn) if drawn.geom_type.endswith("Point") else None
        name = str(properties.get("name") or "")
        return Shape(
            area, name, z, t, is_detection=kind in _DETECTIONS, has_nucleus="nucleusGeometry" in feature, points=points
        )
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"has a feature whose geometry is malformed ({cause}). {_REMEDY}") from error
