"""The CSV files of the Level 5 competition. Their coordinates are offsets from the agent, along the world's axes."""

import csv
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import numpy as np

from rulesight.atomic import atomic_path
from rulesight.errors import InputError
from rulesight.io.exchange.rows import (
    QuoteError,
    decimal_mark,
    is_number,
    is_total,
    read_lines,
    read_number,
    read_rows,
    split_each_way,
    whole_number,
    with_point,
)
from rulesight.metrics.trajectories import Floats, MeanScores, sample_scores
from rulesight.tasks.batch import Outcome, counted, text_table
from rulesight.tasks.forecast.config import ScoreOptions
from rulesight.tasks.forecast.scoring import scores_table
from rulesight.tasks.forecast.tables.layout import HEAD_LINES

Key = tuple[int, int]  # timestamp and track
AddRows = Callable[[Sequence[Key], Floats, Floats], None]

_LEAST_MODES = 3


def _coordinates(modes: int, steps: int) -> list[str]:
    return [f"coord_{axis}{mode}{step}" for mode in range(modes) for step in range(steps) for axis in "xy"]


@contextmanager
def _writer(path: Path, columns: list[str]) -> Iterator[AddRows]:
    def add(keys: Sequence[Key], weights: Floats, offsets: Floats) -> None:
        for key, own, values in zip(keys, weights.tolist(), offsets, strict=True):
            writer.writerow([*key, *own, *(f"{value:.5f}" for value in values.ravel().tolist())])

    with atomic_path(path) as temporary, temporary.open("w", encoding="ascii", newline="") as file:
        (writer := csv.writer(file)).writerow(["timestamp", "track_id", *columns])
        yield add


@contextmanager
def write_truth(path: Path, steps: int) -> Iterator[Callable[[Sequence[Key], Floats], None]]:
    """Yield a function of keys and offsets (N, T, 2), which are NaN where unknown."""
    with _writer(path, [f"avail_{step}" for step in range(steps)] + _coordinates(1, steps)) as add:
        yield lambda keys, offsets: add(keys, np.isfinite(offsets[..., 0]).astype(float), np.nan_to_num(offsets))


@contextmanager
def write_submission(path: Path, modes: int, steps: int) -> Iterator[AddRows]:
    """Yield a function of keys, confidences and offsets (N, K, T, 2). Fewer than three modes are padded with zeros."""
    padding = [(0, 0), (0, (total := max(modes, _LEAST_MODES)) - modes)]
    with _writer(path, [f"conf_{mode}" for mode in range(total)] + _coordinates(total, steps)) as add:
        yield lambda keys, weights, offsets: add(
            keys, np.pad(weights, padding), np.pad(offsets, [*padding, (0, 0), (0, 0)])
        )


def _read(path: Path, prefix: str) -> dict[Key, tuple[Floats, Floats]]:
    """Give each row's values in the columns that start with `prefix`, and its coordinates."""
    text = read_lines(path)
    head = list(islice(text, HEAD_LINES))
    tables = split_each_way(head)
    headers = (
        (separator, at, [name.lower().replace(" ", "_") for name in rows[at]])
        for at in range(len(head))
        for separator, rows in tables.items()
    )
    separator, start, header = next((each for each in headers if {"timestamp", "track_id"} & {*each[2]}), (",", 0, []))
    count, points = (sum(name.startswith(each) for name in header) for each in (prefix, "coord_x"))
    modes = count if prefix == "conf_" else 1
    names = [f"{prefix}{index}" for index in range(count or 1)] + _coordinates(modes, points // (modes or 1))
    if missing := [name for name in ("timestamp", "track_id", "coord_x00", *names) if name not in header]:
        raise InputError(f"{path} lacks the column {missing[0]}. Give the competition's CSV.")
    if sum(name.startswith("coord_") for name in header) > len(names) - count:
        raise InputError(f"{path} has coordinates for only a part of a mode or step. Restore the missing column.")
    ids, columns = [header.index("timestamp"), header.index("track_id")], list(map(header.index, names))
    decimal = decimal_mark(tables[separator][start + 1 :], columns, separator, path)

    def parse(column: int) -> float:
        cell = cells[column] if column < len(cells) else ""
        try:
            value = whole_number(with_point(cell, decimal)) if column in ids else read_number(cell, decimal)
        except ValueError:
            value = None
        if value is None or not math.isfinite(value):
            kind = "whole" if column in ids else "finite"
            raise InputError(f"{path}, line {line}, has {cell!r:.30} for {header[column]}. Give a {kind} number.")
        return value

    rows = {}
    try:
        for line, cells in read_rows(chain(head, text), separator):
            is_units = line == start + 2 and not any(map(is_number, cells))
            if line <= start + 1 or not any(cells) or is_units or is_total(cells):
                continue
            key, values = (int(parse(ids[0])), int(parse(ids[1]))), np.array(list(map(parse, columns)))
            if key in rows:
                raise InputError(f"{path}, line {line}, repeats timestamp {key[0]} of track {key[1]}. Delete one.")
            rows[key] = values[:count], values[count:].reshape(modes, -1, 2)
    except QuoteError as error:
        raise InputError(f"{path} {error}") from None
    return rows


def score_files(options: ScoreOptions) -> Outcome:
    truths, forecasts, scores = _read(options.truth, "avail_"), _read(options.submission, "conf_"), MeanScores()
    for timestamp, track in sorted(truths.keys() ^ forecasts.keys())[:1]:
        lacking = options.submission if (timestamp, track) in truths else options.truth
        raise InputError(
            f"{lacking} has no row for timestamp {timestamp} of track {track}. Predict with the truth's mask."
        )
    if not truths:
        raise InputError(f"{options.truth} has no rows. Give a store with agents to score.")
    for key, (is_known, truth) in truths.items():
        confidences, futures = forecasts[key]
        try:
            scores.add(sample_scores(futures[None], confidences[None], np.where(is_known[:, None] > 0, truth, np.nan)))
        except (InputError, ValueError) as error:
            raise InputError(f"{options.submission}, at timestamp {key[0]} of track {key[1]}: {error}") from None
    text = f"Scored {counted(len(truths), 'sample')}.\n{text_table(scores_table({'Submission': scores.means()}))}"
    return Outcome(len(truths), text=text, scores={"samples": len(truths), "model": scores.means()})
