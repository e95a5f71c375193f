"""Read time points and windows of one series, and remember what would be slow to read again."""

import math
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.formats.choice import decoding, open_series
from rulesight.io.formats.stored import STACKED, AllSeries, Box, Series, box_shape, check_size, stacked
from rulesight.io.images.image import Image, errors_naming, image_from_time_point
from rulesight.io.images.layout import AxisLayout

MIN_REMEMBERED_PIXELS = 2**22
# File times advance in ticks, so a file younger than this could change again and keep its times.
SETTLED_NANOSECONDS = 20_000_000

Value = TypeVar("Value")
_last: dict[Hashable, tuple[Hashable, tuple[Path, ...], Hashable, Any]] = {}


@dataclass(frozen=True)
class SeriesReader:
    """One series of one file, or of the files that hold its slices."""

    path: Path
    series_index: int
    layout: AxisLayout
    role: str  # each role remembers its last file, so that an image and its mask do not evict each other
    palette_indices: bool = False
    slices: tuple[Path, ...] = ()  # from `path` on, if each slice has a file of its own

    def check_readable(self) -> None:
        """Refuse a time point that is too large to decode, unless windows of it can stream."""
        header = self.layout.header
        if not header.can_stream:
            check_size(box_shape(self.layout.box({"T": slice(0, 1)})), header.axes, np.dtype(header.dtype).itemsize)

    def read(self, t: int, window: Box | None, *, merge_grey: bool) -> Image:
        layout = self.layout
        if not 0 <= t < layout.length("T"):
            raise IndexError(f"{self.path} has no time point {t}.")
        spans = dict(zip("ZYX"[-len(layout.shape) :], clipped(window, layout.shape), strict=True))
        spans["T"] = slice(t, t + 1)
        with errors_naming(f"{self.path}, time point {t}," if layout.length("T") > 1 else self.path):
            if window is None:
                check_size(layout.shape, "ZYX"[-len(layout.shape) :], layout.n_channels * self._itemsize)
            with decoding():
                series = self._series()
                load = self._loader(series, t, in_windows=window is not None)
                layout = replace(layout, warnings=layout.warnings + series.warnings_in(layout.box(spans)))
                if "Z" in spans or layout.length("Z") == 1:
                    array = load(layout.box(spans))
                else:  # slice by slice, so that a projection never holds the stack
                    slices = (load(layout.box(spans | {"Z": slice(z, z + 1)})) for z in range(layout.length("Z")))
                    array = next(slices).copy()
                    for plane in slices:
                        np.maximum(array, plane, out=array)
            return image_from_time_point(array, layout, merge_grey=merge_grey)

    @property
    def _itemsize(self) -> int:
        return np.dtype(self.layout.header.dtype).itemsize

    def _series(self) -> Series:
        header = self.layout.header
        all_series = series_in(self.path, self.role, palette_indices=self.palette_indices, slices=self.slices)
        series = nth_series(all_series, self.series_index)
        if (series.header.shape, series.header.dtype) != (header.shape, header.dtype):
            raise InputError("has changed since it was listed. Run the command again.")
        return series

    def _loader(self, series: Series, t: int, *, in_windows: bool) -> Callable[[Box], NDArray[Any]]:
        if self.layout.header.can_stream:
            return series.load
        self.check_readable()
        outer = self.layout.box({"T": slice(t, t + 1)})
        if in_windows or math.prod(self.layout.shape) >= MIN_REMEMBERED_PIXELS:
            pixels = remembered(
                (self.role, "time point"), (self, t), (self.path, *series.files), lambda: series.load(outer)
            )
            pixels.flags.writeable = False
        else:
            pixels = series.load(outer)
        return lambda box: pixels[
            tuple(slice(span.start - at.start, span.stop - at.start) for span, at in zip(box, outer, strict=True))
        ]


def clipped(window: Box | None, shape: tuple[int, ...]) -> Box:
    """Give each slice of a window its start and stop, as NumPy would."""
    spans = [span.indices(length) for span, length in zip(window or (slice(None),) * len(shape), shape, strict=True)]
    if any(step != 1 or start >= stop for start, stop, step in spans):
        raise ValueError(f"The window {window} has a step, or holds no pixel of the shape {shape}.")
    return tuple(slice(start, stop) for start, stop, _ in spans)


def series_in(path: Path, role: str, *, palette_indices: bool, slices: tuple[Path, ...] = ()) -> AllSeries:
    """Read a file's headers once for all its time points: a long time series has thousands."""
    if path.is_dir() and not slices:  # a folder's times say nothing about the files below it
        return open_series(path)
    return remembered(
        (role, "series"),
        (path, palette_indices, slices),
        (path,),
        lambda: open_slices(slices, palette_indices) if slices else open_series(path, palette_indices=palette_indices),
        lambda all_series: {file for series in all_series if isinstance(series, Series) for file in series.files},
    )


def open_slices(paths: tuple[Path, ...], palette_indices: bool = False) -> AllSeries:
    """Join the files of a stack that was saved a file to a slice. Errors are to be put after the first one's name."""
    planes = []
    for path in paths:
        with errors_naming(f"has the slice {path.name}, which"):
            found = open_series(path, palette_indices=palette_indices)
            planes.append(plane := nth_series(found, 0))
            first, own = planes[0].header, plane.header
            if len(found) > 1 or dict(zip(own.axes, own.shape, strict=True)).get("Z", 1) > 1:
                raise InputError("holds several slices or series itself. Drop the group z from --pattern.")
            if (own.axes, own.shape) != (first.axes, first.shape):
                raise InputError(f"has shape {own.shape}, and not {first.shape}. Export all slices alike.")
    dtype = np.result_type(*{plane.header.dtype for plane in planes}).name
    header = replace(first, axes="Z" + first.axes.replace("Z", "Q"), shape=(len(paths), *first.shape), dtype=dtype)
    header = replace(header, can_stream=all(plane.header.can_stream for plane in planes))
    return [Series(header, lambda box: np.array([plane.load(box[1:]) for plane in planes[box[0]]], dtype), paths)]


def nth_series(all_series: AllSeries, index: int) -> Series:
    if index == STACKED:
        if series_as_one := stacked(all_series):
            return series_as_one
        raise InputError(f"holds {len(all_series)} series that do not make one stack. Save it as one stack.")
    if index >= len(all_series):
        raise InputError(f"holds {len(all_series)} series, so it has no series {index + 1}. Export it again.")
    series = all_series[index]
    if isinstance(series, InputError):
        raise InputError(str(series))
    return series


def remembered(
    slot: Hashable,
    key: Hashable,
    files: tuple[Path, ...],
    compute: Callable[[], Value],
    further_files: Callable[[Value], Iterable[Path]] = lambda _: (),
) -> Value:
    """Return the slot's last value if it has this key and its files are unchanged. Otherwise replace it."""
    entry = _last.get(slot)
    if entry and entry[0] == key and entry[2] == _stamps(entry[1]):
        return entry[3]
    del entry
    _last.pop(slot, None)  # before the next one is decoded, so that the two are never held together
    started = time.time_ns()
    value = compute()
    files = (*files, *further_files(value))
    stamps = _stamps(files)
    if stamps and not any(started - SETTLED_NANOSECONDS < stamp[0] <= time.time_ns() for stamp in stamps):
        _last[slot] = key, files, stamps, value
    return value


def _stamps(files: tuple[Path, ...]) -> tuple[tuple[int, ...], ...] | None:
    try:
        return tuple((stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size, stat.st_ino) for stat in map(Path.stat, files))
    except OSError:
        return None
