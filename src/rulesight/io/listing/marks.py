"""What people mark on images short of outlines: a dot on each object, or their count."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.drawings.placing import Target, holds_points, read_points
from rulesight.io.exchange.rows import WORKBOOK_SUFFIXES, Line, Table, plain_name, read_table, whole_number
from rulesight.io.exchange.tables import FORMULA_STARTS
from rulesight.io.images.lazy import LazyImage
from rulesight.io.listing.discovery import DRAWING_SUFFIXES, EXTENSION, files_below, is_drawing

logger = logging.getLogger(__name__)

Places = NDArray[np.float64]  # (n, 4) of t, z, y and x, in pixels from the top left corner; NaN where none is stated

_TABLE_SUFFIXES = ".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES
_SUFFIX = re.compile(f"({'|'.join(map(re.escape, (*_TABLE_SUFFIXES, *DRAWING_SUFFIXES, '.xml')))})$")
_WORDS = "points?|dots|markers|results|roiset|rois?|cellcounter"
_AFFIX = re.compile(rf"(^|[-_ .])({_WORDS})$|(?<![^/])({_WORDS})[-_ ]")
_MICROMETRES = re.compile(r"(?<![a-z])([uµμ]m|microns?)\b", re.IGNORECASE)
_IMAGE = "image", "image id", "image name", "file", "file name"
_COUNT = "count", "counts", "n objects", "n", "number", "cells", "nuclei", "objects", "cell count", "total"
_TIME = "t", "frame", "time point"


def _names_of(axis: str) -> list[str]:
    stems = axis, f"{axis}m", f"centroid {axis}", f"position {axis}", f"center {axis}", f"location center {axis}"
    return [stem + unit for unit in ("px", "", "um", "µm") for stem in stems]


def _has_places(names: list[str]) -> bool:
    return {"axis0", "axis1"} <= set(names) or all(set(map(plain_name, _names_of(each))) & set(names) for each in "xy")


def _files(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.rglob("*")) if _SUFFIX.search(path.name.lower()) and path.is_file())
    return [path for path in files if not any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)]


def _is_table(path: Path) -> bool:
    return not is_drawing(path) and path.suffix.lower() != ".xml"


def _holds_dots(path: Path) -> bool:
    with suppress(InputError):
        return read_table(path, _has_places) is not None if _is_table(path) else holds_points(path)
    return False


def holds_dots(folder_or_file: Path) -> bool:
    """Tell points from outlines. A folder with images in it holds labels, whatever tables lie beside them."""
    if not folder_or_file.is_dir():
        return bool(_SUFFIX.search(folder_or_file.name.lower())) and _holds_dots(folder_or_file)
    others = files_below(folder_or_file)
    is_outlined = not all(map(is_drawing, others)) or (others and not any(map(_holds_dots, others[:20])))
    return not is_outlined and any(map(_holds_dots, _files(folder_or_file)))


def _finder(sources: Sequence[LazyImage]) -> Callable[[str], list[LazyImage]]:
    """Give a search for the images that a name may mean: an ID, or a file with or without its suffix and folders."""
    by_id, by_file, by_end = (defaultdict[str, dict[str, LazyImage]](dict) for _ in range(3))
    for source in sources:
        by_id[source.id.casefold()][source.id] = source
        for name in source.id, *source.file_ids:
            by_file[name.casefold()][source.id] = by_end[name.casefold().rpartition("/")[2]][source.id] = source

    def find(name: str) -> list[LazyImage]:
        name = name.casefold().replace("\\", "/")
        parts = EXTENSION.sub("", name).split("/")
        readings = [name, *("/".join(parts[start:]) for start in range(len(parts)))]
        found = (known[each] for each in readings for known in (by_id, by_file) if each in known)
        return list(next(found, by_end.get(name if len(parts) > 1 else parts[0], {})).values())

    return find


def _rows_by_image(table: Table, column: int, sources: Sequence[LazyImage]) -> dict[str, list[int]]:
    find, rows = _finder(sources), defaultdict(list)
    # A spreadsheet drops the zeros of a name such as 007.
    by_number = [(whole_number(each.id), each) for each in sources]
    known: dict[str, list[LazyImage]] = {}
    for at, row in enumerate(table.rows):
        if (name := row.at(column)) not in known:
            name_itself = name[1:] if name[:1] == "'" and name[1:].startswith(FORMULA_STARTS) else name
            number = whole_number(name)
            known[name] = find(name_itself) or [each for own, each in by_number if own is not None and own == number]
        if len(found := known[name]) != 1:
            what = f"could be {found[0].id} or {found[1].id}" if found else "is none of the images"
            raise InputError(
                f"{table.path}, row {row.number}, names {name!r}, which {what}. "
                f"Write an image's ID, such as {sources[0].id}, or delete the row."
            )
        rows[found[0].id].append(at)
    return rows


def read_dots(sources: Sequence[LazyImage], folder_or_file: Path) -> dict[str, NDArray[np.intp]]:
    """Give the time point and the pixel's index (n, 1 + ndim) of each dot, for the images that have a file or rows.

    Raises:
        InputError: No image has any, a file cannot be read, or a dot lies outside its image.
    """
    if not folder_or_file.exists():
        raise InputError(f"{folder_or_file} does not exist. Put the points there, named like the images.")
    files = _files(folder_or_file) if folder_or_file.is_dir() else [folder_or_file]
    root = folder_or_file if folder_or_file.is_dir() else folder_or_file.parent
    find, named = _finder(sources), defaultdict[str, list[Path]](list)
    for path in files:
        stem = _SUFFIX.sub("", path.relative_to(root).as_posix().casefold())
        found = find(stem) or find(_AFFIX.sub("", stem))
        if len(found) == 1 and ("/" not in stem or "/" in found[0].id or stem.count("/") == 1):
            named[found[0].id].append(path)
    by_id, dots = {source.id: source for source in sources}, {}
    if not named and len(files) == 1:
        table = _table_of_places(files[0]) if _is_table(files[0]) else None
        if table and (column := table.column(*_IMAGE)) is not None:
            for name, rows in _rows_by_image(table, column, sources).items():
                own = Table(table.path, table.header, [table.rows[at] for at in rows], table.separator)
                dots[name] = _indices(_places(own, by_id[name]), by_id[name], table.path)
        elif len(sources) == 1:
            named[sources[0].id] = files
    for name, paths in named.items():
        path, *others = paths if len(paths) == 1 else list(filter(_holds_dots, paths)) or paths[:1]
        if others:
            raise InputError(f"{path} and {others[0]} both hold the points of '{name}'. Move one out of the folder.")
        source = by_id[name]
        places = _places(_table_of_places(path), source) if _is_table(path) else _drawn_places(path, source)
        dots[name] = _indices(places, source, path)
    if not dots:
        raise InputError(
            f"{folder_or_file} has points for none of the images. Name each file like its image, as in "
            f"{sources[0].id}.csv, or give one table with a column named image."
        )
    paired = {path for paths in named.values() for path in paths}
    if named and (stray := [path for path in files if path not in paired and _holds_dots(path)]):
        logger.warning(
            "%s%s holds dots, but is named like none of the images, so it is left out. Name it as in %s.csv.",
            stray[0],
            f", like {len(stray) - 1:,} more," * (len(stray) > 1),
            next((name for name in by_id if name not in dots), sources[0].id),
        )
    return {name: dots[name] for name in by_id if name in dots}


def _table_of_places(path: Path) -> Table:
    if (table := read_table(path, _has_places)) is None:
        raise InputError(f"{path} has no columns x and y. Give it a header, and a row for each point, in pixels.")
    return table


def _drawn_places(path: Path, source: LazyImage) -> Places:
    n_stored = source.parts[0].layout.length("Z")
    # A dot on any slice marks its object in a projection too.
    shape = (n_stored, *source.shape) if len(source.shape) == 2 and n_stored > 1 else source.shape
    n_channels = 1 if source.rgb else source.parts[0].layout.n_channels
    places = read_points(path, Target(shape, source.n_time_points, n_channels, False, wants_objects=True))
    places[:, :2] = np.where(places[:, :2] < 0, np.nan, places[:, :2])
    return places


def _places(table: Table, source: LazyImage) -> Places:
    places = np.full((len(table.rows), 4), np.nan)
    if table.column("axis 0") is not None:
        return _napari_places(table, source, places)
    found = [table.column(*_TIME), table.column(*_names_of("z"), "slice"), *(table.column(*_names_of(x)) for x in "yx")]
    columns = {axis: column for axis, column in enumerate(found) if column is not None}
    places[:, list(columns)] = np.reshape(table.numbers(*columns.values()), (-1, len(columns)))
    names = {axis: table.header.at(column) for axis, column in columns.items()}
    # ImageJ numbers its rows, counts slices and frames from 1, and measures in the image's unit.
    is_imagej = not table.header.at(0) and names[3] in ("X", "XM")
    is_calibrated = is_imagej and source.pixel_source == "file" and bool((places[:, 2:] * 2 % 1).any())
    for axis, name in names.items():
        if plain_name(name) == "slice" or (is_imagej and name == "Frame"):
            places[:, axis] -= 1
        elif axis >= 4 - len(source.shape) and (_MICROMETRES.search(name) or (is_calibrated and axis > 1)):
            if source.pixel_size is None:
                raise InputError(
                    f"{table.path} is in micrometres, but {source.id} has no pixel size. Give --pixel-size."
                )
            places[:, axis] /= source.pixel_size[axis - 4]
    if 0 not in columns and source.parts[0].layout.length("Z") == 1 and plain_name(names.get(1, "")) == "slice":
        places[:, 0] = places[:, 1]  # ImageJ takes a plain time-lapse for a stack.
    return places


def _napari_places(table: Table, source: LazyImage, places: Places) -> Places:
    """napari numbers the axes that it shows, and counts from the centre of the first pixel."""
    columns = [column for axis in range(6) if (column := table.column(f"axis {axis}")) is not None]
    stored = [
        axis for axis, length in zip(source.axes, source.stored_shape, strict=False) if length > 1 and axis != "S"
    ]
    usual = "T" * (source.n_time_points > 1) + "ZYX"[-len(source.shape) :]
    orders = usual, [axis for axis in stored if axis != "C"], stored, "YX"
    if (axes := next((each for each in orders if len(each) == len(columns)), None)) is None:
        raise InputError(f"{table.path} has {len(columns)} axes, but {source.id} has {usual}. Draw the points on it.")
    for axis, values in zip(axes, np.reshape(table.numbers(*columns), (-1, len(columns))).T, strict=True):
        if axis in "TZYX":
            places[:, "TZYX".index(axis)] = values + 0.5
    return places


def _indices(places: Places, source: LazyImage, path: Path) -> NDArray[np.intp]:
    places = places[~np.isnan(places[:, 2:]).all(1)]  # such as the rows of ImageJ that measure something else
    if source.n_time_points == 1:
        places[:, 0] = 0
    places, sides = places[:, [0, *range(4 - len(source.shape), 4)]], np.array([source.n_time_points, *source.shape])
    nouns = ["time point", *["slice", "y", "x"][-len(source.shape) :]]
    if (lacking := np.isnan(places).any(0)).any():
        raise InputError(
            f"{path} has a point without its {nouns[lacking.argmax()]}, which {source.id} needs. "
            "A table takes the columns x, y, z and t, counted from 0."
        )
    slack = np.array([*[0] * (len(sides) - 2), 1, 1])  # A click on the edge may land just outside.
    if (is_outside := (places < -slack) | (places >= sides + slack)).any():
        row, axis = np.argwhere(is_outside)[0]
        raise InputError(
            f"{path} has a point whose {nouns[axis]} is {places[row, axis]:g}, but that of {source.id} runs from 0 to "
            f"{sides[axis] - 1}. Mark the points on this image, and save them in pixels."
        )
    return np.clip(np.floor(places), 0, sides - 1).astype(np.intp)


def read_counts(sources: Sequence[LazyImage], path: Path) -> dict[str, dict[int, int]]:
    """Give the number of objects by image and time point, where the table has one.

    Raises:
        InputError: The table cannot be read, names no image or an unknown one, or has two counts for one.
    """
    images, counts = (set(map(plain_name, each)) for each in (_IMAGE, _COUNT))
    table = read_table(path, lambda names: bool(images & set(names)) and bool(counts & set(names)))
    if table is None or (image := table.column(*_IMAGE)) is None or (count := table.column(*_COUNT)) is None:
        raise InputError(f"{path} has no columns image and count. Give it a header, and a row for each counted image.")
    time, by_id = table.column(*_TIME), {source.id: source for source in sources}
    found = defaultdict[str, dict[int, int]](dict)
    for name, rows in _rows_by_image(table, image, sources).items():
        for row in (table.rows[at] for at in rows):
            if row.at(count).casefold() in ("", "na", "n/a", "#n/a", "nan"):
                continue
            n_frames, where = by_id[name].n_time_points, f"{path}, row {row.number},"
            t = 0 if n_frames == 1 else None if time is None else whole_number(row.at(time))
            if t is None or not 0 <= t < n_frames:
                raise InputError(
                    f"{where} counts a time-lapse. Give its frame in a column t, from 0 to {n_frames - 1}."
                )
            if found[name].setdefault(t, number := _count(row, count, where)) != number:
                raise InputError(f"{where} counts {name} a second time. Keep one count.")
    if not found:
        raise InputError(f"{path} has no counts. Give it a row for each counted image.")
    return dict(found)


def _count(row: Line, column: int, where: str) -> int:
    """A count has no fraction, so 1,200 and 1.200 both mark thousands."""
    if re.fullmatch(r"[1-9]\d{0,2}\.000", cell := row.at(column)):
        raise InputError(f"{where} has {cell}, whose point may or may not mark thousands. Write it without one.")
    number = whole_number(re.sub(r"\D", "", cell) if re.fullmatch(r"[1-9]\d{0,2}([,.' ]\d{3})+", cell) else cell)
    if number is None or number < 0:
        raise InputError(f"{where} has {cell!r:.30} for a count. Give a whole number, or delete the row.")
    return number
