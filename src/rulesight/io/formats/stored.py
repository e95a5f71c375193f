"""What every format's reader returns, the size limits that are checked first, and reading a box of raw pixels."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError

MAX_PLANE_PIXELS = 2**28
MAX_VOXELS = 2**30
MAX_BYTES = 8 * 2**30
MAX_STREAMED_PIECE_BYTES = 2**25
# Inches are left out: they come from print resolutions, not from a microscope.
MICROMETRES_PER_UNIT = {
    **dict.fromkeys(("pm", "picometer"), 1e-6),
    **dict.fromkeys(("å", "a", "angstrom", "ångström", "ångstrom", "angstroem"), 1e-4),
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("um", "µm", "μm", "micron", "micrometer"), 1.0),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    **dict.fromkeys(("dm", "decimeter"), 1e5),
    **dict.fromkeys(("m", "meter"), 1e6),
}
SECONDS_PER_UNIT = {
    **dict.fromkeys(("us", "µs", "μs", "\\u00b5s", "usec", "microsecond"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millisecond"), 1e-3),
    **dict.fromkeys(("s", "sec", "second"), 1.0),
    **dict.fromkeys(("min", "minute"), 60.0),
    **dict.fromkeys(("h", "hr", "hour"), 3600.0),
    **dict.fromkeys(("d", "day"), 86400.0),
}

Box = tuple[slice, ...]  # a start and a stop inside the array, for each of its axes


@dataclass(frozen=True, kw_only=True)
class Header:
    """What a file says about one image."""

    axes: str  # tifffile's letters: T, Z, Y, X, C for channels, S for the samples of a pixel, Q or I for unknown
    shape: tuple[int, ...]
    dtype: str
    rgb: bool = False  # the samples are red, green and blue
    alpha: bool = False  # the last sample is opacity
    maybe_not_rgb: bool = False  # writers also label slices or stains so, if there are three or four
    appended: bool = False  # it is one of a file's equal series, which may be the planes of one stack
    lossy: bool = False
    can_stream: bool = False
    orientation: int = 1  # as in EXIF, where 1 is upright
    pixel_size: tuple[float, ...] | None = None  # µm: (y, x) or (z, y, x)
    interval: float | None = None  # seconds between time points
    channel_names: tuple[str, ...] = ()
    data_bar: int = 0  # the rows at the bottom in which an electron microscope wrote its settings
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class StoredImage(Header):
    """An array in the file's own axis order, with what the file says about it."""

    array: NDArray[Any]


@dataclass(frozen=True)
class Series:
    """One image of a file. It keeps no file open, so that threads and forked processes can share it."""

    header: Header
    load: Callable[[Box], NDArray[Any]]
    files: tuple[Path, ...] = ()  # those that hold its pixels, if there are any but the one that was opened
    warnings_in: Callable[[Box], tuple[str, ...]] = lambda _: ()  # about a part, if a look at all of it would be slow


AllSeries = list[Series | InputError]  # a series that is unusable keeps its place, so that the others keep their IDs
STACKED = -1  # in place of a series' index: all of a file's appended series as one


def whole(shape: tuple[int, ...]) -> Box:
    return tuple(slice(0, length) for length in shape)


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)


def paste(target: NDArray[Any], box: Box, piece: NDArray[Any], corner: tuple[int, ...]) -> None:
    """Copy what a piece at `corner` shares with `target`, which covers `box` of the same array."""
    inside, taken = [], []
    for span, start, length in zip(box, corner, piece.shape, strict=True):
        low, high = max(span.start, start), min(span.stop, start + length)
        inside.append(slice(low - span.start, high - span.start))
        taken.append(slice(low - start, high - start))
    target[tuple(inside)] = piece[tuple(taken)]


def split_positions(series: Series, letters: str) -> list[Series]:
    """Make a series of each stage position along the axes that `letters` name."""
    header = series.header
    axis = next((axis for axis, letter in enumerate(header.axes) if letter in letters), None)
    if axis is None:
        return [series]

    def load(position: int, box: Box) -> NDArray[Any]:
        return series.load((*box[:axis], slice(position, position + 1), *box[axis:])).squeeze(axis)

    one = replace(
        header, axes=header.axes[:axis] + header.axes[axis + 1 :], shape=header.shape[:axis] + header.shape[axis + 1 :]
    )
    positions = (Series(one, partial(load, position), series.files) for position in range(header.shape[axis]))
    return [each for position in positions for each in split_positions(position, letters)]


def stacked_header(header: Header, count: int) -> Header:
    return replace(header, axes="Q" + header.axes, shape=(count, *header.shape), appended=False)


def stacked(all_series: AllSeries) -> Series | None:
    """Join appended series along a new first axis. Give None for any others."""
    parts = [series for series in all_series if isinstance(series, Series) and series.header.appended]
    if not parts:
        return None
    return Series(
        stacked_header(parts[0].header, len(parts)),
        lambda box: np.stack([part.load(box[1:]) for part in parts[box[0]]]),
    )


def pieces_stream(piece_bytes: int, n_pieces: int) -> bool:
    """Tell whether tiles, strips or chunks that are decoded one by one are small enough to serve windows."""
    check_size((piece_bytes,), "C", itemsize=1)
    return n_pieces > 1 and piece_bytes <= MAX_STREAMED_PIECE_BYTES


def check_size(shape: tuple[int, ...], axes: str, itemsize: int) -> None:
    """Refuse a header that declares more than fits in memory, since decoders allocate whatever it declares."""
    plane = math.prod(length for length, axis in zip(shape, axes, strict=True) if axis in "YX")
    voxels = math.prod(length for length, axis in zip(shape, axes, strict=True) if axis not in "CS")
    for amount, limit, unit in (
        (plane, MAX_PLANE_PIXELS, "pixels in a plane"),
        (voxels, MAX_VOXELS, "voxels"),
        (math.prod(shape) * itemsize, MAX_BYTES, "bytes when decoded"),
    ):
        if amount > limit:
            raise InputError(
                f"has {amount:,} {unit}, above the limit of {limit:,} for what is read at once. "
                "Crop it, or save it as a tiled TIFF or as OME-Zarr."
            )


def micrometres(length: float | str, unit: str) -> float | None:
    """Give None for what is no positive length, since a bad calibration must not fail the image."""
    unit = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), str(unit))  # as ImageJ writes µ and Å
    unit = unit.strip().lower().replace("metre", "meter").removesuffix("s")
    try:
        converted = float(length) * MICROMETRES_PER_UNIT.get(unit, 0)
    except ValueError:
        return None
    return converted if 0 < converted < math.inf else None


def seconds(duration: float | str, unit: str) -> float | None:
    """Give None for what is no positive time, since a bad interval must not fail the image."""
    unit = str(unit).lower()
    try:
        converted = float(duration) * SECONDS_PER_UNIT.get(unit, SECONDS_PER_UNIT.get(unit.removesuffix("s"), 0))
    except ValueError:
        return None
    return converted if 0 < converted < math.inf else None


def even_interval(times: Sequence[float]) -> float | None:
    """Give the mean step of time stamps in seconds, unless one is half a step off its place, as after a pause."""
    step = seconds((times[-1] - times[0]) / (len(times) - 1), "s") if len(times) > 1 else None
    return step if step and all(abs(at - times[0] - t * step) < step / 2 for t, at in enumerate(times)) else None


def known_steps(z: float | None, y: float | None, x: float | None) -> tuple[float, ...] | None:
    if y is None or x is None:
        return None
    return (y, x) if z is None else (z, y, x)


SHORTEST_READ_BYTES = 4096


def read_raw(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], box: Box) -> NDArray[Any]:
    """Read run by run. A memory map would kill the process, with no error to catch, if the file shrank."""
    strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    # Short rows are read whole and cut afterwards, which saves a system call for every few bytes.
    axis = next(axis for axis, stride in enumerate(strides) if stride <= SHORTEST_READ_BYTES)
    array = np.empty((*box_shape(box[: axis + 1]), *shape[axis + 1 :]), dtype)
    runs = array.reshape(math.prod(array.shape[:axis]), -1).view(np.uint8)
    corners = itertools.product(*(range(span.start, span.stop) for span in box[:axis]), [box[axis].start])
    with path.open("rb") as file:
        for corner, run in zip(corners, runs, strict=True):
            file.seek(offset + sum(index * stride for index, stride in zip(corner, strides, strict=False)))
            if file.readinto(run.data) != run.nbytes:
                raise ValueError("it ends before its last pixels")
    return array[(slice(None),) * (axis + 1) + box[axis + 1 :]]
