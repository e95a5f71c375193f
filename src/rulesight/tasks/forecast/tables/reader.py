"""Tracks from a text table or an array."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.exchange.rows import (
    QuoteError,
    is_number,
    is_total,
    read_lines,
    read_number,
    read_rows,
    whole_number,
    with_point,
)
from rulesight.metrics.trajectories import Floats
from rulesight.tasks.forecast.config import Reading
from rulesight.tasks.forecast.tables.layout import HEAD_LINES, ROLES, Layout, find_layout

_LARGEST = 1e19
_CLOCK = 10**9  # Later frames are times by a clock, which may have more digits than a float.
_NO_TRACK = {"", "none", "nan", "na", "n/a", "null"}
# Not 007, nor the well 1E5, nor 1,000.
_NUMERIC_ID = re.compile(r"-?(0|[1-9]\d*)(\.0*|,(?!000$)0*)?|-?\d([.,]\d+)?e[-+]\d\d?", re.IGNORECASE)


@dataclass(frozen=True)
class Tracks:
    """The rows of one table, by track and then by frame. No track has two rows in one frame."""

    name: str
    ids: Sequence[int | str]
    tracks: NDArray[np.intp]  # each row's index into `ids`
    frames: Floats  # Times by a clock count from the earliest.
    stamps: NDArray[Any]  # the frames as the table has them, with all their digits
    positions: Floats  # (N, 2)
    frame_step: float
    images: NDArray[np.intp]  # a number for each row's recording; only tracks of the same one are neighbours


def read_tracks(path: Path, reading: Reading, warn: Callable[[str], None], run: Reading | None = None) -> Tracks:
    """A `run` fills in the step, and the columns if the file has them."""
    run = run or Reading()
    text = read_lines(path, "backslashreplace")  # Trackers write units such as µm in any encoding.
    head = list(islice(text, HEAD_LINES))
    try:
        layout = find_layout(head, path, reading.columns or run.columns)
    except InputError:
        layout = find_layout(head, path, reading.columns)
    try:
        times, ids, numbers, lines = _parse(_data_rows(chain(head, text), layout, path, warn), layout, path, warn)
    except QuoteError as error:
        raise InputError(f"{path} {error}") from None
    step = reading.frame_step or run.frame_step
    return _ordered(str(path), times, ids, numbers, lambda row: f"line {lines[row]}", step)


def tracks_from_array(rows: NDArray[Any], frame_step: float | None) -> Tracks:
    """Take numbers (N, 4): frame, track, x and y."""
    rows = np.asarray(rows)
    if rows.ndim != 2 or rows.shape[1] != 4 or not len(rows) or rows.dtype.kind not in "iuf":
        raise InputError(f"Give numbers of shape (N, 4), as frame, track, x and y, not {rows.dtype} of {rows.shape}.")
    if len(bad := np.flatnonzero(~(abs(rows) < _LARGEST).all(1))):
        raise InputError(f"Row {bad[0]} of the array is not finite. Leave that row out.")
    (times, frames), (ids, tracks) = (np.unique(column, return_inverse=True) for column in rows.T[:2])
    numbers = np.column_stack([frames, tracks, rows[:, 2:], np.zeros(len(rows))]).astype(np.float64)
    exact = [Decimal(str(each)) for each in times.tolist()]
    return _ordered("The array", exact, [_track_id(str(each)) for each in ids], numbers, "row {}".format, frame_step)


def _data_rows(
    text: Iterator[str], layout: Layout, path: Path, warn: Callable[[str], None]
) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that hold a track's position, with their lines."""
    (frame, track, x, y), widest, left_out = layout.columns, max(layout.columns), Counter[str]()
    for line, cells in read_rows(text, layout.separator):
        if line <= layout.first_line or not any(cells) or cells == layout.header:
            continue
        if cells[0].startswith("#"):
            is_full = len(cells) > widest and (cells[0] != "#" or layout.separator != " ")
            # In a full row, one number is enough: a bad cell beside it is to be named.
            if not (is_full and 0 not in (frame, x, y) and any(is_number(cells[each]) for each in (frame, x, y))):
                left_out["that # marks as comments"] += sum(map(is_number, cells)) > 1
                continue
        if not layout.has_images and is_total(cells):
            left_out["of totals"] += 1
        elif len(cells) <= widest:
            raise InputError(f"{path}, line {line}, lacks some of {', '.join(ROLES)}. Complete or delete the row.")
        elif layout.header and any(cells[len(layout.header) :]):
            raise InputError(f"{path}, line {line}, has more cells than the header. Name every column, row names too.")
        elif cells[track].casefold() in _NO_TRACK:
            left_out["without a track"] += 1
        else:
            yield line, cells
    for kind, count in (+left_out).items():
        warn(f"{path} has rows {kind}, which are left out: {count:,}.")


def _parse(
    rows: Iterator[tuple[int, list[str]]], layout: Layout, path: Path, warn: Callable[[str], None]
) -> tuple[list[Decimal], list[int | str], Floats, Sequence[int]]:
    """Give the frames, the ids, the rows (N, 5) and their lines. A row has indices of frame and id, x, y and image."""
    frames, tracks, images = dict[str, int](), dict[str, int](), dict[str, int]()
    times, numbers, lines, pick = list[Decimal](), array("d"), array("q"), itemgetter(*layout.columns)

    def number(cell: str, role: str) -> float:
        try:
            if math.fabs(value := read_number(cell, layout.decimal)) < _LARGEST:
                return value
        except ValueError:
            pass
        raise InputError(f"{path}, line {line}, has {cell!r:.30} for {role}. Give a finite number, or delete the row.")

    for line, cells in rows:
        frame, track, x, y = pick(cells)
        if frame not in frames:
            value = number(frame, "frame")
            times.append(Decimal(with_point(frame, layout.decimal) if value >= _CLOCK else repr(value)))
            frames[frame] = len(frames)
        image = images.setdefault(cells[0], len(images)) if layout.has_images else 0
        numbers.extend((frames[frame], tracks.setdefault(track, len(tracks)), number(x, "x"), number(y, "y"), image))
        lines.append(line)
    if not lines:
        raise InputError(f"{path} has no row with a track. Link the positions into tracks first.")
    table, ids = np.reshape(numbers, (-1, 5)), list(map(_track_id, tracks))
    indices = {each: index for index, each in enumerate(dict.fromkeys(ids))}
    if len(indices) < len(ids):
        twice = Counter(ids).most_common(1)[0][0]
        spellings = " and ".join(text for text, each in zip(tracks, ids, strict=True) if each == twice)
        warn(f"{path} has the ids {spellings}, which are read as one track. If they are not, rename one.")
    table[:, 1] = np.array([indices[each] for each in ids])[table[:, 1].astype(np.intp)]
    return times, list(indices), table, lines


def _track_id(text: str) -> int | str:
    """Make one id of 7, 7.0 and 7.000e+00."""
    return whole if _NUMERIC_ID.fullmatch(text) and (whole := whole_number(text)) is not None else text


def _ordered(
    name: str, times: list[Decimal], ids: list[int | str], rows: Floats, place: Callable[[int], str], step: float | None
) -> Tracks:
    origin, moments = int(min(times)) if max(times) >= _CLOCK else 0, rows[:, 0].astype(np.intp)
    frames = np.array([float(each - origin) for each in times])[moments]
    stamps = np.array([_stamp(each) for each in times], object)[moments] if max(times) >= _CLOCK else frames
    by_id = sorted(range(len(ids)), key=lambda index: (isinstance(ids[index], str), ids[index]))
    tracks = np.argsort(by_id)[rows[:, 1].astype(np.intp)]
    order = np.lexsort((frames, tracks))
    tracks, frames, stamps, ids = tracks[order], frames[order], stamps[order], [ids[index] for index in by_id]
    gaps = np.where(np.diff(tracks) == 0, np.diff(frames), np.nan)
    for row in np.flatnonzero(gaps == 0)[:1]:
        frame = str(stamps[row]).removesuffix(".0")
        raise InputError(
            f"{name} has track {ids[tracks[row]]} twice in frame {frame}: {place(order[row])} and "
            f"{place(order[row + 1])}. Delete one, or give each branch of a track its own id."
        )
    step = step or infer_step(gaps[gaps > 0])
    return Tracks(name, ids, tracks, frames, stamps, rows[order, 2:4], step, rows[order, 4].astype(np.intp))


def _stamp(time: Decimal) -> float | Decimal:
    """Give a float only where it loses no digit."""
    if time == int(time):
        return int(time)
    return float(time) if Decimal(repr(float(time))) == time else time


def infer_step(gaps: Floats) -> float:
    """Take the shortest common gap between a track's rows. Longer ones are missed frames, and clocks may jitter."""
    if not len(gaps):
        return 1.0
    return float(np.median(gaps[gaps < 1.5 * np.quantile(gaps, 0.1, method="lower")]))
