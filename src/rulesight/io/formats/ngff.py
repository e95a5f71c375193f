"""Read OME-Zarr images and plates (NGFF 0.4 and 0.5) at full resolution."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from rulesight.errors import InputError
from rulesight.io.formats.stored import AllSeries, Header, Series, known_steps, micrometres, pieces_stream, seconds

LETTERS_BY_AXIS_TYPE = {"time": "T", "channel": "C"}


def list_series(path: Path) -> AllSeries:
    group = _open(path)
    if "bioformats2raw.layout" in _metadata(group):
        names = sorted((name for name in group.group_keys() if name.isdecimal()), key=int)
        if names:
            return [_series(path / name, group[name]) for name in names]
    return [_series(path, group)]


def plate_fields(path: Path) -> tuple[str | None, list[tuple[Path, str, int]]]:
    """Return a plate's name, and the folder, well and 1-based number of each field. An image has no fields."""
    plate = _metadata(_open(path)).get("plate", {})
    fields = []
    for well in plate.get("wells", ()):
        folder = _below(path, well["path"])
        try:
            folders = [_below(folder, image["path"]) for image in _metadata(_open(folder))["well"]["images"]]
        except (InputError, KeyError, ValueError):
            folders = [folder]  # it fails alone, when it is opened as an image
        fields += [(each, well["path"].replace("/", ""), number) for number, each in enumerate(folders, 1)]
    return plate.get("name"), fields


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
    return Series(header, array.__getitem__, () if can_stream else tuple((path / dataset["path"]).rglob("*")))


def _letter(axis: dict[str, str]) -> str:
    name = axis["name"].upper()
    return LETTERS_BY_AXIS_TYPE.get(axis.get("type", ""), name if name in tuple("TCZYX") else "Q")
