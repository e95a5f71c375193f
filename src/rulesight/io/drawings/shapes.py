"""Read the outlines and points of ImageJ (ROIs, Cell Counter) and of QuPath (GeoJSON in pixels) as shapes."""

import gzip
import json
import operator
import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from rulesight.errors import InputError
from rulesight.io.exchange.rows import read_xml

MAX_BYTES = 2**28
MAX_COORDINATE = 1e9
Points = NDArray[np.float64]  # (n, 2) of x and y

_HEADER_BYTES = 64
_POINTS_OF_STEP = {0: 1, 1: 1, 2: 2, 3: 3, 4: 0}  # in a composite's path: move, line, two kinds of curve, close
_PLACE_IN_NAME = re.compile(r"(_z\d+)?(_t\d+)?$")  # ImageJ renames a ROI after its entry in our ZIP
_SLICE_IN_NAME = re.compile(r"(\d{4,6})-\d{4,6}-\d{4,6}")  # the ROI Manager's own name: slice, y and x
_REMEDY = "Export the objects again as GeoJSON."
# Early versions of QuPath state the type of an object as its id.
_DETECTIONS = ("detection", "cell", "tile", "PathDetectionObject", "PathCellObject", "PathTileObject")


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


def read_rois(path: Path) -> list[Shape]:
    if path.suffix.lower() == ".roi":
        return _shapes(path.read_bytes(), path.stem)
    # roifile's own reader of ZIPs fails on folders and on the hidden files that macOS adds.
    with zipfile.ZipFile(path) as archive:
        named = [(PurePosixPath(entry.filename), entry) for entry in archive.infolist()]
        rois = [(name, entry) for name, entry in named if name.suffix.lower() == ".roi" and name.name[0] != "."]
        if named and not rois:
            raise InputError("holds no ImageJ ROIs. Save them with More > Save in the ROI Manager.")
        check_bytes(sum(entry.file_size for _, entry in rois))
        return [shape for name, entry in rois for shape in _shapes(archive.read(entry), name.stem)]


def read_markers(path: Path) -> list[Shape]:
    """Markers of all types count. Their z is the place in the stack, from 1."""
    planes = defaultdict(list)
    for marker in read_xml(path, "CellCounter_Marker_File", "a file of the Cell Counter").iter("Marker"):
        try:
            x, y = (float(marker.findtext(f"Marker{axis}", "")) + 0.5 for axis in "XY")
            planes[max(int(marker.findtext("MarkerZ", "1")) - 1, 0)].append((x, y))
        except ValueError:
            raise InputError("has a marker without its place. Save the markers again.") from None
    return [Shape(shapely.Polygon(), position=plane, points=np.array(points)) for plane, points in planes.items()]


def _shapes(content: bytes, file_name: str) -> list[Shape]:
    """Give a ROI's shape, or one for each plane in which it has points."""
    roi = ImagejRoi.frombytes(content)
    # roifile passes over a missing second header, which holds the name and the position.
    if int.from_bytes(content[_HEADER_BYTES - 4 : _HEADER_BYTES]) + _HEADER_BYTES > len(content):
        raise ValueError("a ROI ends early")
    name, z, t, position = roi.name or file_name, roi.z_position, roi.t_position, roi.position
    if not (z or t or position) and (match := _SLICE_IN_NAME.match(name)):
        position = int(match[1])
    if t or roi.c_position:
        position = 0
    elif position:
        z = 0  # some versions repeat a plain position as the slice
    shape = Shape(_area(roi), _PLACE_IN_NAME.sub("", name), _from_0(z), _from_0(t), _from_0(position))
    if roi.roitype != ROI_TYPE.POINT:
        return [shape]
    # ImageJ counts points, unlike corners, from a pixel's centre.
    points = np.reshape(roi.coordinates(), (-1, 2)) + 0.5
    if roi.counter_positions is None or not roi.counter_positions.any():
        return [replace(shape, points=points)]
    return [
        replace(shape, z=None, t=None, position=_from_0(int(plane)), points=points[roi.counter_positions == plane])
        for plane in np.unique(roi.counter_positions)
    ]


def _from_0(number: int) -> int | None:
    return number - 1 if number else None


def _area(roi: ImagejRoi) -> shapely.Geometry:
    rings = []
    if roi.multi_coordinates is not None:
        rings = _composite(roi.multi_coordinates.tolist())
    elif roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED):  # also ellipses and rotated rectangles
        corners = np.asarray(roi.coordinates(), float)
        rings = [_spline(corners) if roi.options & ROI_OPTIONS.SPLINE_FIT else corners]
    elif roi.roitype in (ROI_TYPE.RECT, ROI_TYPE.OVAL) and roi.subtype not in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
        rings = [_rounded_box(roi)]
    areas = [area_of(shapely.polygons(ring), even_odd=True) for ring in rings if len(ring) > 2]
    # A ring within another is a hole. Joining them in pairs stays quick for thousands of holes.
    while len(areas) > 1:
        areas = [*shapely.symmetric_difference(areas[:-1:2], areas[1::2]), *areas[len(areas) // 2 * 2 :]]
    return areas[0] if areas else shapely.Polygon()


def _rounded_box(roi: ImagejRoi) -> Points:
    """An oval is a box that is all corners. roifile's coordinates ignore rounding and fractions of a pixel."""
    start, size = np.array([roi.left, roi.top]), np.array([roi.right - roi.left, roi.bottom - roi.top]) % 2**16
    if roi.subpixelrect:
        start, size = np.array([roi.xd, roi.yd]), np.array([roi.widthd, roi.heightd])
    radii = (size if roi.roitype == ROI_TYPE.OVAL else np.minimum(size, roi.rounded_rect_arc_size)) / 2
    angles = np.linspace(0, np.pi / 2, 128 if radii.any() else 1)
    arc = size / 2 - radii + radii * np.column_stack([np.cos(angles), np.sin(angles)])
    half = np.concatenate([arc, arc[::-1] * (-1, 1)])
    return start + size / 2 + np.concatenate([half, -half])


def _composite(path: list[float]) -> list[Points]:
    """Follow a Java path. roifile refuses its Bézier curves, which stem from round shapes."""
    rings: list[list[Points]] = []
    at = 0
    while at < len(path):
        if (step := path[at]) not in _POINTS_OF_STEP:
            raise ValueError("a composite ROI has an unknown step")
        end = at + 1 + 2 * _POINTS_OF_STEP[int(step)]
        points, at = np.reshape(path[at + 1 : end], (-1, 2)), end
        if step == 0:
            rings.append([])
        if len(points) > 1:
            controls, along = np.vstack([rings[-1][-1][-1], points])[:, None], np.linspace(0, 1, 33)[1:, None]
            while len(controls) > 1:
                controls = (1 - along) * controls[:-1] + along * controls[1:]
            points = controls[0]
        if len(points):
            rings[-1].append(points)
    return [np.concatenate(ring) for ring in rings]


def _spline(corners: Points) -> Points:
    """After Fit Spline, ImageJ saves only the handles. It spaces them by the root of their distance."""
    from scipy.interpolate import CubicSpline  # slow to import, and seldom needed

    closed = np.vstack([corners, corners[:1]])
    knots = np.append(0, np.maximum(np.hypot(*np.diff(closed, axis=0).T) ** 0.5, 1e-3).cumsum())
    return CubicSpline(knots, closed, bc_type="periodic")(np.linspace(0, knots[-1], 16 * len(corners), endpoint=False))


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
