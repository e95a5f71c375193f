"""Decide which outlines of a file are objects of an image and in which planes, and turn them into labels."""

import copy
import itertools
import logging
import math
import re
import zipfile
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.drawings.shapes import Shape, check_bytes, read_features, read_markers, read_rois, zipped_geojson
from rulesight.io.formats.choice import decoding
from rulesight.io.formats.stored import Box, box_shape
from rulesight.io.images.image import errors_naming

logger = logging.getLogger(__name__)

FRAME_RATIO = 4  # an outline this many times as large as what it holds is no correction of it
_NUMBER = re.compile(r"0*[1-9][0-9]{0,8}")

Plane = tuple[int | None, int | None]  # t and z, where None stands for all


@dataclass(frozen=True)
class Target:
    """The image that outlines are meant for."""

    shape: tuple[int, ...]
    n_time_points: int
    n_channels: int
    is_projected: bool
    wants_objects: bool  # and not the areas in which objects lie

    @property
    def n_slices(self) -> int:
        return self.shape[0] if len(self.shape) == 3 else 1


Drawing = dict[Plane, tuple[shapely.STRtree, NDArray[np.int32]]]  # the areas in each plane, and their labels


def read_drawing(path: Path, target: Target) -> Drawing:
    """Read a file of ROIs or GeoJSON. Errors and warnings name it."""
    with errors_naming(path):
        # Of nested objects, the inner ones were found, and the outer ones say where they were sought.
        shapes = [
            each for each in _read(path, target) if not (each.has_children if target.wants_objects else each.is_child)
        ]
        shapes = _in_image(_placed(shapes, target), target, path)
    if target.wants_objects:
        shapes = _without_frames(shapes, path)
    if any(shape.has_nucleus for shape in shapes):
        logger.warning("%s holds cells with nuclei; the outlines of the whole cells count.", path)
    labels = _labels(shapes, target)
    return {plane: (_tree(shapes, rows), labels[rows]) for plane, rows in _by_plane(shapes).items()}


def read_points(path: Path, target: Target) -> NDArray[np.float64]:
    """Give t, z, y and x (n, 4) of a file's points, in pixels from the top left corner.

    t or z is -1 where the image has that axis and the file names no plane.
    """
    with errors_naming(path):
        drawn = _read(path, target)
        if not (shapes := [shape for shape in drawn if shape.points is not None]) and drawn:
            raise InputError("holds outlines, and no points. Mark the objects with a point tool.")
        # The multi-point tool numbers all planes of a hyperstack, and the channel changes fastest.
        shapes = [replace(each, position=each.position and each.position // target.n_channels) for each in shapes]
        rows = [
            (*(-1 if index is None else index for index in (shape.t, shape.z)), y, x)
            for shape in _placed(shapes, target)
            if shape.points is not None
            for x, y in shape.points.reshape(-1, 2).tolist()
        ]
    return np.array(rows, float).reshape(-1, 4)


def holds_points(path: Path) -> bool:
    """Tell whether a file marks places, and at most a few areas round them."""
    shapes = _read(path, Target((1, 1), 1, 1, is_projected=False, wants_objects=True))
    n_points = sum(len(shape.points) for shape in shapes if shape.points is not None)
    return path.suffix.lower() == ".xml" or n_points > sum(not shape.area.is_empty for shape in shapes)


def _holds_rois(path: Path) -> bool:
    if path.suffix.lower() != ".zip":
        return path.suffix.lower() == ".roi"
    with zipfile.ZipFile(path) as archive:
        return not zipped_geojson(archive)


def _read(path: Path, target: Target) -> list[Shape]:
    if path.suffix.lower() == ".xml":
        return read_markers(path)
    with decoding():
        try:
            check_bytes(path.stat().st_size)
            if _holds_rois(path):
                return read_rois(path)
            shapes = read_features(path)
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(f"cannot be opened ({error.strerror}). Check the path and its permissions.") from error
    if not target.wants_objects and all(shape.z is None for shape in shapes):
        return shapes
    # QuPath leaves out the plane of whatever lies in the first one.
    return [replace(shape, z=shape.z or 0, t=shape.t or 0) for shape in shapes]


def _placed(shapes: list[Shape], target: Target) -> list[Shape]:
    """Give the positions the image's axes: many programs take any stack for slices, or for frames."""
    n_slices, n_frames = target.n_slices, target.n_time_points
    has_z, has_t = any(shape.z for shape in shapes), any(shape.t for shape in shapes)
    z_is_t = has_z and not has_t and n_slices == 1 < n_frames and not target.is_projected
    t_is_z = has_t and not has_z and n_frames == 1 < n_slices
    placed = []
    for shape in shapes:
        t, z = (shape.z, shape.t) if z_is_t or t_is_z else (shape.t, shape.z)
        if shape.position is not None and n_slices * n_frames > 1:
            t, z = divmod(shape.position, n_slices) if n_frames > 1 else (0, shape.position)
        elif shape.position is not None and shape.position >= target.n_channels:
            z = shape.position
        for index, count, noun in (z, n_slices, "slice"), (t, n_frames, "frame"):
            if index is not None and not 0 <= index < count:
                raise InputError(
                    f"has an outline in {noun} {index + 1}, but its image has {count}"
                    f"{' after --project' * (noun == 'slice' and target.is_projected)}. "
                    "Draw the outlines on the image as it is segmented."
                )
        placed.append(replace(shape, z=z if n_slices > 1 else 0, t=t if n_frames > 1 else 0))
    return placed


def _in_image(shapes: list[Shape], target: Target, path: Path) -> list[Shape]:
    height, width = target.shape[-2:]
    areas = np.array([shape.area for shape in shapes], object)
    has_area = shapely.area(areas) > 0
    within = shapely.intersects(areas, shapely.box(0.25, 0.25, width - 0.25, height - 0.25)) & has_area
    if shapes and not has_area.any():
        raise InputError("holds only points, lines or text, which have no area. Draw closed outlines.")
    if shapes and not within.any():
        raise InputError(
            f"has all its outlines outside the image of {width:,} x {height:,} pixels. "
            "Draw them on this image, and save them in pixels."
        )
    _warn(path, ~has_area, "points, lines or text, which have no area")
    _warn(path, has_area & ~within, "outlines that lie outside the image")
    return [shapes[row] for row in np.flatnonzero(within)]


def _without_frames(shapes: list[Shape], path: Path) -> list[Shape]:
    """Drop what only marks where objects were sought. One drawn outline in another may be a nucleus in its cell."""
    is_frame = np.zeros(len(shapes), bool)
    for rows in _by_plane(shapes).values():
        tree, is_detection = _tree(shapes, rows), np.array([shapes[row].is_detection for row in rows])
        sizes = shapely.area(tree.geometries)
        outer, inner = shapely.STRtree(shapely.point_on_surface(tree.geometries)).query(tree.geometries, "contains")
        held = np.bincount(outer, (sizes[outer] > FRAME_RATIO * sizes[inner]) * (1 + is_detection[inner]), len(rows))
        is_frame[rows] = (held >= 2) & ~is_detection
    _warn(path, is_frame, "large outlines that enclose other objects")
    return [shapes[row] for row in np.flatnonzero(~is_frame)]


def _labels(shapes: list[Shape], target: Target) -> NDArray[np.int32]:
    """A name that is a number is the label. Other objects are numbered after the highest, in the file's order."""
    numbers = [int(shape.name) if _NUMBER.fullmatch(shape.name) else 0 for shape in shapes]
    # A word that occurs twice in a plane, such as "nucleus", names a kind and not an object.
    uses = Counter((shape.name, shape.t, shape.z) for shape in shapes)
    kinds = {"", *(name for (name, _, _), count in uses.items() if count > 1)}
    highest, labels = max(numbers, default=0), []
    of_word: dict[str, int] = {}
    taken = set()
    for shape, number in zip(shapes, numbers, strict=True):
        label = number or of_word.get(shape.name)
        # Outside stacks, a repeated number comes from cutting an object in two.
        if label is None or (target.n_slices == 1 and (label, shape.t) in taken):
            label = highest = highest + 1
        if not number and shape.name not in kinds:
            of_word[shape.name] = label
        taken.add((label, shape.t))
        labels.append(label)
    return np.array(labels, np.int32)


def _by_plane(shapes: list[Shape]) -> dict[Plane, list[int]]:
    rows = defaultdict(list)
    for row, shape in enumerate(shapes):
        rows[shape.t, shape.z].append(row)
    return rows


def _tree(shapes: list[Shape], rows: list[int]) -> shapely.STRtree:
    return shapely.STRtree([shapes[row].area for row in rows])


def _warn(path: Path, left_out: NDArray[np.bool_], what: str) -> None:
    if left_out.any():
        logger.warning("%s holds %s (%d). They are left out.", path, what, left_out.sum())


_BLOCK = 128
# A little off the centre, so that a pixel on an edge that two outlines share goes to one of them, as in ImageJ.
_CENTRE_X, _CENTRE_Y = 0.5 - 1e-6, 0.5 - 1e-9


def fill(drawing: Drawing, t: int, box: Box) -> NDArray[np.int32]:
    """Give the labels of a YX or ZYX window of a time point."""
    slices, rows, columns = (slice(0, 1), *box)[-3:]
    labels = np.zeros(box_shape((slices, rows, columns)), np.int32)
    window = shapely.box(columns.start, rows.start, columns.stop, rows.stop)
    for z, plane in enumerate(labels, slices.start):
        found: list[tuple[shapely.Geometry, int]] = []
        for key in drawing.keys() & itertools.product((t, None), (z, None)):
            tree, numbers = drawing[key]
            near = tree.query(window)
            found += zip(tree.geometries[near], numbers[near], strict=True)
        for area, label in sorted(found, key=lambda each: (-each[0].area, each[1])):
            _paint(plane, rows, columns, area, label)
    return labels.reshape(box_shape(box))


def _paint(plane: NDArray[np.int32], rows: slice, columns: slice, area: shapely.Geometry, label: int) -> None:
    """Go block by block, so that a large outline costs single tests of pixels only along its edge."""
    area = copy.copy(area)  # the index that preparing adds is large, and not safe to share between threads
    shapely.prepare(area)
    left, top, right, bottom = area.bounds
    for (y0, y1), (x0, x1) in itertools.product(_blocks(top, bottom, rows), _blocks(left, right, columns)):
        block = plane[y0 - rows.start : y1 - rows.start, x0 - columns.start : x1 - columns.start]
        if max(block.shape) == _BLOCK:
            if shapely.contains_properly(area, square := shapely.box(x0, y0, x1, y1)):
                block[:] = label
                continue
            if not area.intersects(square):
                continue
        block[shapely.contains_xy(area, np.arange(x0, x1) + _CENTRE_X, np.arange(y0, y1)[:, None] + _CENTRE_Y)] = label


def _blocks(low: float, high: float, span: slice) -> list[tuple[int, int]]:
    stop = min(math.ceil(high), span.stop)
    return [(start, min(start + _BLOCK, stop)) for start in range(max(math.floor(low), span.start), stop, _BLOCK)]
