"""One time-lapse's rows of objects.csv become its tracks, and the figures of each track and of the whole."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from rulesight.io.images.lazy import LazyImage
from rulesight.tasks.segment.answer import as_written
from rulesight.tasks.segment.tracks.detections import Detections, Floats, Marks, Rows, norms, stage_jumps
from rulesight.tasks.segment.tracks.linking import LONGEST_STEP, Links, link, number_tracks

DOUBTFUL = 0.8  # a link or a division with less confidence
_LEAST_GROWTH = np.log2(1.1)
_NUMBERS = re.compile(r"t|label|[xyz]_px|diameter_px|eccentricity|orientation_deg|c\d+_mean")


def read_table(objects: Path) -> pd.DataFrame:
    """Read what the linker needs of objects.csv."""
    numbers = list(filter(_NUMBERS.fullmatch, pd.read_csv(objects, nrows=0).columns))
    kinds = dict.fromkeys(numbers, float) | {"image": str, "flags": str, "t": np.intp, "label": np.int64}
    empty = {name: [""] for name in numbers}
    return pd.read_csv(objects, usecols=list(kinds), dtype=kinds, keep_default_na=False, na_values=empty)


def by_movie(
    table: pd.DataFrame, images: Path, sources: Sequence[LazyImage]
) -> Iterator[tuple[LazyImage, pd.DataFrame, set[int]]]:
    """Give each image that did not fail, with its objects and its frames that failed."""
    states = pd.read_csv(images, usecols=["image", "t", "status"], dtype=str, keep_default_na=False)
    done, rows = states[states["status"] != "failed"].groupby("image")["t"].agg(list), table.groupby("image").indices
    for source in sources:
        if (written := as_written(source.id)) in done:
            failed = set(range(source.n_time_points)) - set(map(int, done[written]))
            yield source, table.iloc[rows.get(written, [])], failed


class Turnover(NamedTuple):
    """What the tracks tell of where cells came from and went to."""

    n_entered: int  # across the edge
    n_left: int
    n_watched: int  # sightings away from the edge, before the last frame
    n_gained: int  # among those, by divisions and newcomers
    n_lost: int


class Growth(NamedTuple):
    doubling: float | None = None  # in frames
    r2: float | None = None
    start: float | None = None  # the fitted count in frame 0, if the doubling time is that of the counts
    is_open: bool = False  # so many cells cross the edge that the counts mislead

    @classmethod
    def of(cls, counts: Rows, turnover: Turnover | None = None) -> Self:
        """Fit a line to the logarithms. An empty frame is a failed exposure, and is left out.

        Examples:
            >>> [round(each, 6) for each in Growth.of(np.array([5, 0, 20, 40]))[:3]]
            [1.0, 1.0, 5.0]
        """
        frames = np.flatnonzero(counts)
        if len(frames) < 3:
            return cls()
        logs = np.log2(counts[frames])
        slope, intercept = np.polyfit(frames, logs, 1)
        unexplained = float(np.var(logs - slope * frames))
        r2 = 1 - unexplained / float(logs.var()) if np.ptp(logs) else None
        error = (unexplained / (len(frames) - 2) / frames.var()) ** 0.5
        counts_grow = slope > 3 * error and slope * np.ptp(frames) >= _LEAST_GROWTH
        if turnover and _is_open(turnover, int(counts[frames[-1]] - counts[frames[0]])):
            net = turnover.n_gained - turnover.n_lost
            slope = np.log2(max(1 + net / max(turnover.n_watched, 1), 1)) / np.diff(frames).mean()
            grows = net > 3 * (turnover.n_gained + turnover.n_lost) ** 0.5 and slope * np.ptp(frames) >= _LEAST_GROWTH
            return cls(float(1 / slope) if grows else None, r2, None, bool(grows or counts_grow))
        return cls(float(1 / slope), r2, float(2**intercept)) if counts_grow else cls(None, r2)


def _is_open(turnover: Turnover, change: int) -> bool:
    """Cells that wander in and out cancel. A net flow counts if it is beyond chance, and a tenth of the change."""
    flow = abs(turnover.n_left - turnover.n_entered)
    return bool(flow > max(2 * (turnover.n_left + turnover.n_entered) ** 0.5, 0.1 * abs(change)))


@dataclass(frozen=True)
class Lineage:
    source: LazyImage
    table: pd.DataFrame  # in the order of time, and indexed by the rows of objects.csv
    objects: Detections
    links: Links
    tracks: Rows  # of each object, from 0
    parents: Rows  # of each track, or -1
    failed: Collection[int] = ()  # the frames whose counts are unknown

    @classmethod
    def of(cls, source: LazyImage, table: pd.DataFrame, reach: float | None, failed: Collection[int] = ()) -> Self:
        table = table.sort_values(["t", "y_px", "x_px", "label"])  # so that the numbering of labels has no say
        objects = Detections.of(table, source.shape, source.pixel_size)
        links = link(objects, reach)
        return cls(source, table, objects, links, *number_tracks(links.previous), failed)

    @cached_property
    def counts(self) -> Rows:
        return np.bincount(self.objects.frames, minlength=self.source.n_time_points)

    @cached_property
    def _field(self) -> tuple[Floats, float]:
        return stage_jumps(self.objects, self.links.previous)

    @cached_property
    def stage(self) -> Floats:
        """How far the stage's jumps have moved each object."""
        return np.asarray(np.cumsum(self._field[0], axis=0)[self.objects.turns])

    @cached_property
    def _steps(self) -> Floats:
        """The way that each object has come since its last sighting, or NaN where a track starts."""
        places, previous = self.objects.places - self.stage, self.links.previous
        goes_on = (previous >= 0) & (self.tracks[previous] == self.tracks)
        return np.where(goes_on, norms(places - places[previous]), np.nan)

    @cached_property
    def ends(self) -> tuple[Rows, Rows]:
        """The first and the last row of each track."""
        first, from_behind = (np.unique(each, return_index=True)[1] for each in (self.tracks, self.tracks[::-1]))
        return first, len(self.tracks) - 1 - from_behind

    @cached_property
    def _is_near_edge(self) -> Marks:
        steps = self._steps[np.isfinite(self._steps)]
        stride = np.quantile(steps, 0.9) if len(steps) else 0
        return np.asarray(self.objects.is_cut | (self.objects.margins < self.objects.lengths + stride))

    @cached_property
    def fates(self) -> np.ndarray:
        last, objects = self.ends[1], self.objects
        is_mother = np.isin(np.arange(len(last)), self.parents)
        cases = [is_mother, objects.turns[last] == objects.turns.max(initial=0), self._is_near_edge[last]]
        return np.select(cases, ["divided", "last_frame", "left"], "lost")

    @cached_property
    def growth(self) -> Growth:
        (first, last), fates, turns, is_inside = self.ends, self.fates, self.objects.turns, ~self._is_near_edge
        is_new = (self.parents < 0) & (turns[first] > 0)
        # Specks come and go without adding to the cells, but would drown the growth in noise.
        is_real = (first != last) | (self.parents >= 0) | (fates == "divided") | (fates == "last_frame")
        found = (
            is_new & ~is_inside[first] & is_real,
            (fates == "left") & is_real,
            is_inside & (turns < turns.max(initial=0)) & is_real[self.tracks],
            np.append((fates == "divided") & is_inside[last], is_new & is_inside[first] & is_real),
            (fates == "lost") & is_real,
        )
        return Growth.of(self.counts, Turnover(*(int(each.sum()) for each in found)))

    def track_columns(self, first: int) -> dict[str, Any]:
        """Give the rows of tracks.csv, by track and frame, with the tracks numbered from `first`."""
        order, source = np.argsort(self.tracks, kind="stable"), self.source
        table, frames = self.table.iloc[order], self.objects.frames[order]
        places = {axis: table[f"{axis}_px"].to_numpy() for axis in "xyz"[: len(source.shape)]}
        steps = zip(places, reversed(source.pixel_size or ()), strict=False)
        return {
            "image": source.id,
            **self.numbers(self.tracks[order], first),
            "frame": frames,
            "label": table["label"].to_numpy(),
            **places,
            **({"time_s": frames * source.interval} if source.interval else {}),
            **{f"{axis}_um": places[axis] * step for axis, step in steps},
            "link_confidence": self.links.confidence[order].round(3),
        }

    def numbers(self, tracks: Rows, first: int) -> dict[str, np.ndarray]:
        """Give the columns `track` and `parent_track` of some tracks."""
        parents = self.parents[tracks]
        mothers = np.where(parents >= 0, (parents + first).astype(object), np.array(None))
        return {"track": tracks + first, "parent_track": mothers}

    @cached_property
    def per_track(self) -> pd.DataFrame:
        """The figures of lineages.csv. `founder_track` counts from 0."""
        (first, last), frames, parents, count = self.ends, self.objects.frames, self.parents, len(self.parents)
        founders, generations = np.arange(count), np.zeros(count, np.intp)
        for track in np.flatnonzero(parents >= 0).tolist():  # mothers come before their daughters
            founders[track], generations[track] = founders[parents[track]], generations[parents[track]] + 1
        # A step across a gap cuts corners, so it adds to the path, but would lower the speed.
        is_next = np.isfinite(self._steps) & (self.objects.turns - self.objects.turns[self.links.previous] == 1)
        speeds = np.where(is_next, self._steps / np.maximum(frames - frames[self.links.previous], 1), np.nan)
        along = pd.DataFrame({"step": self._steps, "speed": speeds, "sure": self.links.confidence}).groupby(self.tracks)
        path, places = along["step"].sum().to_numpy(), self.objects.places - self.stage
        displacement, n_frames = norms(places[last] - places[first]), np.bincount(self.tracks)
        divided_at = np.full(count + 1, np.inf)  # when the first daughter was seen
        np.minimum.at(divided_at, parents, frames[first])
        has_cycle = (parents >= 0) & (self.fates == "divided")
        cycle = np.where(has_cycle, divided_at[:-1], np.nan) - divided_at[parents]
        speed, (micrometres, seconds) = along["speed"].mean().to_numpy(), self.units
        return pd.DataFrame(
            {
                "founder_track": founders,
                "generation": generations,
                "first_frame": frames[first],
                "last_frame": frames[last],
                "n_frames": n_frames,
                "fate": self.fates,
                "division_confidence": self.links.division_confidence[last].round(3),
                "lowest_confidence": along["sure"].min().to_numpy().round(3),
                "path_px": path,
                "displacement_px": displacement,
                "straightness": displacement / np.where(self.lasts & (path > 0), path, np.nan),
                "speed_px_per_frame": speed,
                "cycle_frames": cycle,
                "path_um": path * micrometres,
                "displacement_um": displacement * micrometres,
                "speed_um_per_min": speed * micrometres / seconds * 60,
                "cycle_h": cycle * seconds / 3600,
            }
        )

    @property
    def lasts(self) -> Marks:
        """Which tracks have three sightings or more. Shorter ones are mostly specks."""
        return np.asarray(np.bincount(self.tracks) >= 3)

    @property
    def units(self) -> tuple[float, float]:
        """The micrometres in a pixel's width and the seconds in a frame, or NaN."""
        return (self.source.pixel_size or (np.nan,))[-1], self.source.interval or np.nan

    @cached_property
    def msd(self) -> pd.DataFrame:
        """The mean squared displacement within tracks, for lags of up to half the movie."""
        length, (micrometres, seconds) = self.source.n_time_points, self.units
        keys = self.tracks * 2 * length + self.objects.frames
        order = np.argsort(keys)
        keys, places, rows = keys[order], (self.objects.places - self.stage)[order], []
        for lag in np.unique(np.round(2 ** np.arange(0, 20, 1 / 6)).astype(int)):
            if lag > max(length // 2, 1):
                break
            later = np.minimum(np.searchsorted(keys, keys + lag), len(keys) - 1)
            if (is_pair := keys[later] == keys + lag).any():
                mean = float(np.mean(norms(places[later[is_pair]] - places[is_pair]) ** 2))
                rows.append((lag, lag * seconds, mean, mean * micrometres**2, int(is_pair.sum())))
        kinds = {"lag_frames": int, "lag_s": float, "msd_px2": float, "msd_um2": float, "n_pairs": int}
        return pd.DataFrame(rows, columns=list(kinds)).astype(kinds)

    @property
    def n_appeared(self) -> int:
        """How many lasting tracks begin from nothing, away from the edge and too late to have been missed."""
        first = self.ends[0]
        is_late = self.objects.turns[first] >= LONGEST_STEP
        return int(np.sum(self.lasts & (self.parents < 0) & is_late & ~self._is_near_edge[first]))

    @property
    def mostly_drifts(self) -> bool:
        """Tell whether the motion that all objects share is most of their speed."""
        speeds = self.per_track["speed_px_per_frame"].dropna()
        return len(speeds) > 0 and self._field[1] > max(0.7 * speeds.median(), 0.2)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The row of growth.csv."""
        source, growth, links = self.source, self.growth, self.links
        cycles = self.per_track["cycle_frames"].dropna()
        cycle, hours = float(cycles.median()) if len(cycles) else None, source.interval and source.interval / 3600
        return {
            "image": source.id,
            "plate": source.plate,
            "well": source.well,
            "site": source.site,
            "n_frames": source.n_time_points,
            "interval_s": source.interval,
            "n_first": None if 0 in self.failed else int(self.counts[0]),
            "n_last": None if source.n_time_points - 1 in self.failed else int(self.counts[-1]),
            "doubling_time_h": growth.doubling and hours and growth.doubling * hours,
            "doubling_time_frames": growth.doubling,
            "r2": growth.r2,
            "n_tracks": len(self.parents),
            "n_divisions": int(np.count_nonzero(self.parents >= 0)) // 2,
            "median_cycle_h": cycle and hours and cycle * hours,
            "median_cycle_frames": cycle,
            "track_distance_px": links.reach,
            "doubling_from": "lineages" if growth.is_open else "counts",
            "n_links": int(np.count_nonzero(links.previous >= 0)),
            "n_doubtful_links": int(np.count_nonzero(links.confidence < DOUBTFUL)),
            "n_doubtful_divisions": int(np.count_nonzero(links.division_confidence < DOUBTFUL)),
            "n_appeared": self.n_appeared,
            "n_stage_jumps": int(self._field[0].any(1).sum()),
            "drift_px_per_frame": self._field[1],
            "fitted_first": growth.start,
        }
