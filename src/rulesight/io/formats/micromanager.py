"""Read Micro-Manager's NDTiff data sets by their index, which tifffile decodes. Each position or tile is a series."""

import itertools
import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.formats import stored
from rulesight.io.formats.stored import AllSeries, Box, Header, Series

INDEX = "NDTiff.index"
_LETTERS = {"time": "T", "z": "Z", "channel": "C"}


class _Plane(NamedTuple):
    place: dict[str, int | str]  # by axis
    path: Path
    offset: int
    notes_offset: int
    notes_bytes: int

    def number(self, key: str) -> float:
        """Look a number up in the plane's own metadata."""
        with self.path.open("rb") as file:
            file.seek(self.notes_offset)
            return float(json.loads(file.read(self.notes_bytes))[key])


def ndtiff_series(path: Path, tiff: tifffile.TiffFile, pixel_size: tuple[float, ...] | None) -> AllSeries:
    page = tiff.pages.first
    planes = []
    for place, name, offset, width, height, _, compression, *notes, _ in tifffile.tifffile.read_ndtiff_index(
        path.with_name(INDEX)
    ):
        if compression or (height, width) != page.shape[:2]:
            raise InputError("has planes that are compressed, or differ in size. Save it as OME-TIFF.")
        planes.append(_Plane(place, path.with_name(name), offset, *notes))
    ends = {plane.path: plane.offset + page.nbytes for plane in sorted(planes, key=lambda plane: plane.offset)}
    if not planes or any(not file.is_file() or file.stat().st_size < end for file, end in ends.items()):
        raise ValueError("some of its planes, or the files that hold them, are missing")
    others = list(dict.fromkeys(axis for plane in planes for axis in plane.place if axis not in _LETTERS))
    ranks = [_ranks(planes, axis) for axis in others]
    positions = defaultdict(list)
    for plane in planes:
        positions[tuple(rank[plane.place.get(axis)] for axis, rank in zip(others, ranks, strict=True))].append(plane)
    return [_series(positions[key], page, pixel_size, tuple(sorted(ends))) for key in sorted(positions)]


def _ranks(planes: list[_Plane], axis: str) -> dict[Any, int]:
    """Number the values along an axis: numbers by size, and names as they were first recorded."""
    values: list[Any] = list(dict.fromkeys(plane.place.get(axis) for plane in planes))
    return {value: at for at, value in enumerate(sorted(values) if set(map(type, values)) == {int} else values)}


def _series(
    planes: list[_Plane], page: tifffile.TiffPage, pixel_size: tuple[float, ...] | None, files: tuple[Path, ...]
) -> Series:
    ranks = {axis: _ranks(planes, axis) for axis in _LETTERS}
    if set(map(type, ranks["time"])) == {int} and (span := max(ranks["time"]) - min(ranks["time"])) < 2 * len(planes):
        ranks["time"] = {min(ranks["time"]) + t: t for t in range(span + 1)}  # A skipped time point keeps its place.
    at = {tuple(rank[plane.place.get(axis)] for axis, rank in ranks.items()): plane for plane in planes}
    lengths = [len(rank) for rank in ranks.values()]
    kept = [axis for axis, length in enumerate(lengths) if length > 1]
    shape, dtype = page.shape, np.dtype(page.dtype).newbyteorder(page.parent.byteorder)

    def load(box: Box) -> NDArray[Any]:
        spans = dict(zip(kept, box, strict=False))
        places = list(itertools.product(*(range(n)[spans.get(axis, slice(None))] for axis, n in enumerate(lengths))))
        if not all(place in at for place in places):
            raise InputError("lacks planes that the acquisition skipped. Save each channel as a data set of its own.")
        read = [stored.read_raw(at[each].path, at[each].offset, shape, dtype, box[len(kept) :]) for each in places]
        return np.reshape(read, stored.box_shape(box))

    interval = None
    with suppress(KeyError, TypeError, ValueError):  # The pixels are of use without their metadata.
        times = [at[t, 0, 0].number("ElapsedTime-ms") / 1000 for t in range(lengths[0] - 1)]
        last = at.get((lengths[0] - 1, 0, 0))  # An acquisition may be stopped at any plane.
        interval = stored.even_interval(times + ([last.number("ElapsedTime-ms") / 1000] if last else []))
    with suppress(KeyError, TypeError, ValueError):
        if pixel_size and lengths[1] > 1:
            heights = sorted(at[0, z, 0].number("ZPosition_um_Intended") for z in range(lengths[1]))
            pixel_size = stored.known_steps(stored.even_interval(heights), *pixel_size[-2:])
    header = Header(
        axes="".join("TZC"[axis] for axis in kept) + page.axes,
        shape=(*(lengths[axis] for axis in kept), *shape),
        dtype=dtype.name,
        rgb="S" in page.axes,
        can_stream=True,
        pixel_size=pixel_size,
        interval=interval,
        channel_names=tuple(name if isinstance(name, str) else "" for name in ranks["channel"]),
    )
    return Series(header, load, files if len(files) > 1 else ())
