"""Tracks from a text table or an array."""

import csv
import math
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.metrics.trajectories import Floats
from rulesight.tasks.forecast.config import Reading
from rulesight.tasks.forecast.tables.layout import ROLES, find_layout, split

MAX_ROWS = 10_000_000
_MAX_LINE, _HEAD_LINES, _LARGEST = 131_072, 500, 1e19
_NO_TRACK = {"", "none", "nan", "na", "n/a", "null"}
_WHOLE = re.compile(r"([-+]?\d{1,30})([.,]0*)?")
_SCIENTIFIC = re.compile(r"[-+]?\d[.,]\d+e[-+]\d{1,2}", re.IGNORECASE)


@dataclass(frozen=True)
class Tracks:
    """The rows of one table, by track and then by frame. No track has two rows in one frame."""

    name: str
    ids: Sequence[int | str]
    tracks: NDArray[np.intp]  # each row's index into `ids`
    frames: Floats
    positions: Floats  # (N, 2)
    frame_step: float
    images: NDArray[np.intp]  # a number for each row's recording; only tracks of the same one are neighbours


def read_tracks(path: Path, reading: Reading, warn: Callable[[str], None], run: Reading | None = None) -> Tracks:
    """A `run` fills in the step, and the columns if the file has them."""
    run = run or Reading()
    try:
        with path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
            ids, numbers, lines = _parse(_lines(file, path), path, reading.columns, run.columns, warn)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a valid table ({error}). Export it again.") from None
    return _ordered(str(path), ids, numbers, lambda row: f"line {lines[row]}", reading.frame_step or run.frame_step)


def tracks_from_array(rows: NDArray[Any], frame_step: float | None) -> Tracks:
    """Take numbers (N, 4): frame, track, x and y."""
    rows = np.asarray(rows)
    if rows.ndim != 2 or rows.shape[1] != 4 or not len(rows) or rows.dtype.kind not in "iuf":
        raise InputError(f"Give numbers of shape (N, 4), as frame, track, x and y, not {rows.dtype} of {rows.shape}.")
    if len(bad := np.flatnonzero(~(abs(rows) < _LARGEST).all(1))):
        raise InputError(f"Row {bad[0]} of the array is not finite. Leave that row out.")
    unique, tracks = np.unique(rows[:, 1], return_inverse=True)
    numbers = np.column_stack([rows[:, 0], tracks, rows[:, 2:], np.zeros(len(rows))]).astype(np.float64)
    return _ordered("The array", [_track_id(str(each)) for each in unique], numbers, "row {}".format, frame_step)


def _lines(file: IO[str], path: Path) -> Iterator[str]:
    for count, line in enumerate(iter(partial(file.readline, _MAX_LINE + 1), "")):
        if "\0" in line:
            raise InputError(f"{path} is not text in UTF-8. Save it as CSV in that encoding.")
        if len(line) > _MAX_LINE or count > MAX_ROWS:
            raise InputError(f"{path} is past the limit of {MAX_ROWS:,} lines of {_MAX_LINE:,} characters. Split it.")
        yield line


def _parse(
    text: Iterator[str],
    path: Path,
    names: Sequence[str] | None,
    usual: Sequence[str] | None,
    warn: Callable[[str], None],
) -> tuple[list[int | str], Floats, Sequence[int]]:
    """Give the ids, the rows (N, 5) with indices of ids in place of tracks and of images last, and each row's line."""
    head = list(islice(text, _HEAD_LINES))
    try:
        layout = find_layout(head, path, names or usual)
    except InputError:
        layout = find_layout(head, path, names)
    indices, numbers, lines, untracked = dict[int | str, int](), array("d"), array("q"), 0
    images: dict[str, int] = {}

    def number(cell: str, role: str) -> float:
        try:
            if math.fabs(value := layout.number(cell)) < _LARGEST:
                return value
        except ValueError:
            pass
        raise InputError(f"{path}, line {line}, has {cell!r:.30} for {role}. Give a finite number, or delete the row.")

    for line, cells in enumerate(
        split(chain(head[layout.first_line :], text), layout.separator), layout.first_line + 1
    ):
        if not any(cells) or cells == layout.header:
            continue
        if cells[0].startswith("#") and layout.columns[1] and not layout.has_images:
            continue
        if len(cells) <= max(layout.columns):
            raise InputError(f"{path}, line {line}, lacks some of {', '.join(ROLES)}. Complete or delete the row.")
        if layout.header and any(cells[len(layout.header) :]):
            raise InputError(f"{path}, line {line}, has more cells than the header. Name every column, row names too.")
        frame, track, x, y = (cells[column] for column in layout.columns)
        if track.casefold() in _NO_TRACK:
            untracked += 1
            continue
        numbers.extend(
            (number(frame, "frame"), indices.setdefault(_track_id(track), len(indices)), number(x, "x"), number(y, "y"))
        )
        numbers.append(images.setdefault(cells[0], len(images)) if layout.has_images else 0)
        lines.append(line)
    if not lines:
        raise InputError(f"{path} has no row with a track. Link the positions into tracks first.")
    if untracked:
        warn(f"{path} has rows without a track, which are left out: {untracked:,}.")
    return list(indices), np.reshape(numbers, (-1, 5)), lines


def _track_id(text: str) -> int | str:
    """Make one id of 7, 7.0 and 7.000e+00."""
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    is_whole = _SCIENTIFIC.fullmatch(text) and (value := float(text.replace(",", "."))).is_integer()
    return int(value) if is_whole else text


def _ordered(name: str, ids: list[int | str], rows: Floats, place: Callable[[int], str], step: float | None) -> Tracks:
    by_id = sorted(range(len(ids)), key=lambda index: (isinstance(ids[index], str), ids[index]))
    tracks = np.argsort(by_id)[rows[:, 1].astype(np.intp)]
    order = np.lexsort((rows[:, 0], tracks))
    tracks, frames, ids = tracks[order], rows[order, 0], [ids[index] for index in by_id]
    gaps = np.where(np.diff(tracks) == 0, np.diff(frames), np.nan)
    for row in np.flatnonzero(gaps == 0)[:1]:
        raise InputError(
            f"{name} has track {ids[tracks[row]]} twice in frame {frames[row]:.15g}: {place(order[row])} and "
            f"{place(order[row + 1])}. Delete one, or give each branch of a track its own id."
        )
    step = step or infer_step(gaps[gaps > 0])
    return Tracks(name, ids, tracks, frames, rows[order, 2:4], step, rows[order, 4].astype(np.intp))


def infer_step(gaps: Floats) -> float:
    """Take the shortest common gap between a track's rows. Longer ones are missed frames, and clocks may jitter."""
    if not len(gaps):
        return 1.0
    return float(np.median(gaps[gaps < 1.5 * np.quantile(gaps, 0.1, method="lower")]))
