"""One time-lapse's rows of objects.csv become its tracks, and its counts an exponential fit."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import linregress

from rulesight.io.exchange.tables import FORMULA_STARTS
from rulesight.io.images.lazy import LazyImage
from rulesight.tasks.segment.tracks.linking import Detections, Motion, Rows, link, number_tracks

_LEAST_GROWTH = np.log2(1.1)


class Growth(NamedTuple):
    doubling: float | None = None  # in frames
    r2: float | None = None
    start: float | None = None  # the fitted count in frame 0

    @classmethod
    def of(cls, counts: NDArray[np.integer]) -> Self:
        """Fit a line to the logarithms. An empty frame is a failed exposure, and is left out.

        Examples:
            >>> [round(each, 6) for each in Growth.of(np.array([5, 0, 20, 40]))]
            [1.0, 1.0, 5.0]
        """
        frames = np.flatnonzero(counts)
        if len(frames) < 3 or np.ptp(counts[frames]) == 0:
            return cls()
        fit = linregress(frames, np.log2(counts[frames]))
        grows = fit.slope > 3 * fit.stderr and fit.slope * np.ptp(frames) >= _LEAST_GROWTH
        return cls(float(1 / fit.slope) if grows else None, float(fit.rvalue**2), float(2**fit.intercept))


_NUMBERS = ["t", "label", "x_px", "y_px", "z_px", "diameter_px"]


def read_objects(
    objects: Path, images: Path, sources: Sequence[LazyImage]
) -> Iterator[tuple[LazyImage, pd.DataFrame, set[int]]]:
    """Give each image that did not fail, with its objects in the order of time, and its frames that failed."""
    states = pd.read_csv(images, usecols=["image", "t", "status"], dtype=str, keep_default_na=False)
    done = states[states["status"] != "failed"].groupby("image")["t"].agg(list)
    table = pd.read_csv(
        objects,
        usecols=["image", "flags", *_NUMBERS],
        dtype={"image": str, "flags": str, "t": np.intp, "label": np.int64} | dict.fromkeys(_NUMBERS[2:], float),
        keep_default_na=False,
        na_values={"z_px": [""]},
    )
    rows = table.groupby("image").indices
    for source in sources:
        written = "'" * source.id.startswith(FORMULA_STARTS) + source.id.encode(errors="backslashreplace").decode()
        if written in done:
            failed = set(range(source.n_time_points)) - set(map(int, done[written]))
            yield source, table.iloc[rows.get(written, [])].sort_values(["t", "label"]), failed


def _detections(source: LazyImage, table: pd.DataFrame) -> Detections:
    places, diameters = (
        table[["z_px", "y_px", "x_px"][-len(source.shape) :]].to_numpy(),
        table["diameter_px"].to_numpy(),
    )
    is_cut = table["flags"].str.contains("border").to_numpy(bool)
    if is_cut.mean() > 0.5:  # in a thin stack, the top and the bottom cut nearly everything
        is_cut = is_cut & (np.minimum(places, source.shape - places)[:, -2:].min(1) < diameters)
    spacing = np.divide(source.pixel_size, source.pixel_size[-1]) if source.pixel_size else 1
    return Detections(table["t"].to_numpy(), places * spacing, diameters, is_cut)


@dataclass(frozen=True)
class Lineage:
    source: LazyImage
    table: pd.DataFrame
    tracks: Rows  # of each object, from 0
    parents: Rows  # of each track, or -1
    motion: Motion | None  # None without objects
    failed: Collection[int] = ()  # the frames whose counts are unknown

    @classmethod
    def of(cls, source: LazyImage, table: pd.DataFrame, reach: float | None, failed: Collection[int] = ()) -> Self:
        if table.empty:
            return cls(source, table, np.empty(0, np.intp), np.empty(0, np.intp), None, failed)
        objects = _detections(source, table)
        motion = Motion.of(objects, reach)
        return cls(source, table, *number_tracks(link(objects, motion)), motion, failed)

    @cached_property
    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.table["t"], minlength=self.source.n_time_points)

    @cached_property
    def growth(self) -> Growth:
        return Growth.of(self.counts)

    def track_columns(self, first: int) -> dict[str, Any]:
        """Give the rows of tracks.csv, by track and frame, with the tracks numbered from `first`."""
        order, source = np.argsort(self.tracks, kind="stable"), self.source
        table, tracks = self.table.iloc[order], self.tracks[order]
        parents, frames = self.parents[tracks], table["t"].to_numpy()
        places = {axis: table[f"{axis}_px"].to_numpy() for axis in "xyz"[: len(source.shape)]}
        steps = zip(places, reversed(source.pixel_size or ()), strict=False)
        return {
            "image": source.id,
            "track": tracks + first,
            "parent_track": np.where(parents >= 0, (parents + first).astype(object), np.array(None)),
            "frame": frames,
            "label": table["label"].to_numpy(),
            **places,
            **({"time_s": frames * source.interval} if source.interval else {}),
            **{f"{axis}_um": places[axis] * step for axis, step in steps},
        }

    def _cycle(self) -> float | None:
        """Give the median number of frames from a cell's birth to that of her daughters."""
        starts = self.table["t"].to_numpy()[np.unique(self.tracks, return_index=True)[1]]
        mothers, daughters = np.unique(self.parents, return_index=True)  # of two sisters, the one that was seen first
        cycles = (starts[daughters] - starts[mothers])[(mothers >= 0) & (self.parents[mothers] >= 0)]
        return float(np.median(cycles)) if len(cycles) else None

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The row of growth.csv."""
        source, doubling, cycle = self.source, self.growth.doubling, self._cycle()
        hours = source.interval and source.interval / 3600
        return {
            "image": source.id,
            "plate": source.plate,
            "well": source.well,
            "site": source.site,
            "n_frames": source.n_time_points,
            "interval_s": source.interval,
            "n_first": None if 0 in self.failed else int(self.counts[0]),
            "n_last": None if source.n_time_points - 1 in self.failed else int(self.counts[-1]),
            "doubling_time_h": doubling and hours and doubling * hours,
            "doubling_time_frames": doubling,
            "r2": self.growth.r2,
            "n_tracks": len(self.parents),
            "n_divisions": int(np.count_nonzero(self.parents >= 0)) // 2,
            "median_cycle_h": cycle and hours and cycle * hours,
            "median_cycle_frames": cycle,
            "track_distance_px": self.motion and self.motion.reach,
        }
