"""The CSV files of the Level 5 competition. Their coordinates are offsets from the agent, along the world's axes."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from rulesight.atomic import atomic_path
from rulesight.errors import InputError
from rulesight.metrics.trajectories import Floats, MeanScores, sample_scores
from rulesight.tasks.batch import Outcome, counted, text_table
from rulesight.tasks.forecast.config import ScoreOptions
from rulesight.tasks.forecast.scoring import scores_table
from rulesight.tasks.forecast.tables.layout import split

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
    rows, line = {}, 1
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = split(file, ",")
            header = [name.lower() for name in next(lines, [])]
            count, points = (sum(name.startswith(start) for name in header) for start in (prefix, "coord_x"))
            modes = count if prefix == "conf_" else 1
            names = [f"{prefix}{index}" for index in range(count or 1)] + _coordinates(modes, points // (modes or 1))
            if missing := [name for name in ("timestamp", "track_id", "coord_x00", *names) if name not in header]:
                raise InputError(f"{path} lacks the column {missing[0]}. Give the competition's CSV, with commas.")
            (time, track), columns = map(header.index, ("timestamp", "track_id")), list(map(header.index, names))
            for line, cells in enumerate(lines, 2):
                if any(cells):
                    key, values = (
                        (int(cells[time]), int(cells[track])),
                        np.array([float(cells[each]) for each in columns]),
                    )
                    if not np.isfinite(values).all():
                        raise ValueError
                    if key in rows:
                        raise InputError(
                            f"{path}, line {line}, repeats timestamp {key[0]} of track {key[1]}. Delete one."
                        )
                    rows[key] = values[:count], values[count:].reshape(modes, -1, 2)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, IndexError, csv.Error):
        raise InputError(
            f"{path}, line {line}, needs whole ids and finite numbers, in UTF-8. Export it again."
        ) from None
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
