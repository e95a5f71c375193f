"""Read OME-Zarr images and plates (NGFF 0.4 and 0.5) at full resolution."""

import itertools
import math
import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr

from rulesight.errors import InputError
from rulesight.io.formats.stored import AllSeries, Box, Header, Series, known_steps, micrometres, pieces_stream, seconds

LETTERS_BY_AXIS_TYPE = {"time": "T", "channel": "C"}


def list_series(path: Path) -> AllSeries:
    group = _open(path)
    if "bioformats2raw.layout" in _metadata(group):
        names = sorted((name for name in group.group_keys() if name.isdecimal()), key=int)
        if names:
            return [_series(path / name, group[name]) for name in names]
    return [_series(path, group)]


class Field(NamedTuple):
    """An image of a plate."""

    folder: Path
    well: str
    site: int  # from 1, within its well and acquisition
    acquisition: str | None  # its number, if the plate was imaged several times


def plate_fields(path: Path) -> tuple[str | None, list[Field]]:
    """Return a plate's name and fields. An image has no fields."""
    plate = _metadata(_open(path)).get("plate", {})
    fields = []
    for well in plate.get("wells", ()):
        folder = _below(path, well["path"])
        try:
            listed = _metadata(_open(folder))["well"]["images"]
            images = [(_below(folder, each["path"]), str(int(each.get("acquisition", 0)))) for each in listed]
        except (InputError, KeyError, ValueError):
            images = [(folder, "")]  # it fails alone, when it is opened as an image
        sites = Counter[str]()
        for image, acquisition in images:
            sites[acquisition] += 1
            fields.append(Field(image, _well_name(well["path"], plate), sites[acquisition], acquisition or None))
    # Acquisitions that never return to a well, as when a plate was imaged in two halves, are one.
    if len({(field.well, field.acquisition) for field in fields}) == len({field.well for field in fields}):
        fields = [field._replace(acquisition=None) for field in fields]
    return plate.get("name"), fields


def _well_name(path: str, plate: dict[str, Any]) -> str:
    """Join row and column such that 1/11 and 11/1 stay apart, and a plate map can name them."""
    row, _, column = path.partition("/")
    if not (row.isdecimal() and column.isdecimal()):
        return path.replace("/", "" if row[-1].isdecimal() != column[:1].isdecimal() else "_")
    # Some writers count from 0. The wells' indices would not do, since others list only the rows that they used.
    from_0 = [any(not str(each["name"]).strip("0") for each in plate.get(key, ())) for key in ("rows", "columns")]
    return f"r{int(row) + from_0[0]:02}c{int(column) + from_0[1]:02}"


def _open(path: Path) -> Any:
    try:
        return zarr.open_group(zarr.storage.LocalStore(path, read_only=True), mode="r")
    except (FileNotFoundError, zarr.errors.ContainsArrayError) as error:
        raise InputError("is no OME-Zarr image or plate. Name the folder that holds its metadata.") from error


def _below(folder: Path, relative: str) -> Path:
    if not all(re.fullmatch(r"[\w-][\w.-]*", name) for name in relative.split("/")):
        raise ValueError(f"it names the folder {relative!r}")
    return folder / relative


def _metadata(group: Any) -> dict[str, Any]:
    attributes = group.attrs.asdict()
    return attributes.get("ome", attributes)  # 0.5 moved everything under this key


def _series(path: Path, group: Any) -> Series:
    metadata = _metadata(group)
    if not metadata.get("multiscales"):
        raise InputError("holds no OME-Zarr image. Export it again.")
    multiscale = metadata["multiscales"][0]
    dataset = multiscale["datasets"][0]
    array = group[dataset["path"]]
    # Before 0.4, axes were bare names or always these five.
    axes = [{"name": axis} if isinstance(axis, str) else axis for axis in multiscale.get("axes", "tczyx")]
    letters = "".join(map(_letter, axes))
    if len(letters) != array.ndim:
        raise ValueError("its axes do not match its array")
    scale = np.ones(array.ndim)
    for owner in (dataset, multiscale):
        for transformation in owner.get("coordinateTransformations", ()):
            scale *= transformation.get("scale", 1)
    steps = {letter: micrometres(scale[index], axes[index].get("unit", "")) for index, letter in enumerate(letters)}
    can_stream = pieces_stream(math.prod(array.chunks) * array.dtype.itemsize, math.prod(array.cdata_shape))
    header = Header(
        axes=letters,
        shape=array.shape,
        dtype=array.dtype.name,
        can_stream=can_stream,
        pixel_size=known_steps(*map(steps.get, "ZYX")),
        interval=seconds(scale[t], axes[t].get("unit", "")) if (t := letters.find("T")) >= 0 else None,
        channel_names=tuple(str(each.get("label") or "") for each in metadata.get("omero", {}).get("channels", ())),
    )
    # What does not stream is remembered once decoded, until one of its few chunks changes.
    folder = path / dataset["path"]
    files = () if can_stream else (folder, *folder.rglob("*"))
    return Series(header, array.__getitem__, files, partial(_missing_chunks, folder, array))


def _missing_chunks(folder: Path, array: Any, box: Box) -> tuple[str, ...]:
    """Writers may leave out a chunk that holds only the fill value, so nothing tells a lost one from an empty one."""
    sides = array.shards or array.chunks
    spans = (range(span.start // side, math.ceil(span.stop / side)) for span, side in zip(box, sides, strict=True))
    if all((folder / array.metadata.encode_chunk_key(place)).exists() for place in itertools.product(*spans)):
        return ()
    if not np.isfinite(fill := array.fill_value or 0):
        raise InputError(f"lacks chunk files, whose pixels read as {fill}. Copy it again, or export it filled with 0.")
    return (f"It lacks chunk files, whose pixels read as {fill:g}. Unless those parts are empty, copy it again.",)


def _letter(axis: dict[str, str]) -> str:
    name = axis["name"].upper()
    return LETTERS_BY_AXIS_TYPE.get(axis.get("type", ""), name if name in tuple("TCZYX") else "Q")
