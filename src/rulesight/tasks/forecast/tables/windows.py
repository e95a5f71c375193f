"""What the model sees of a track at one row: its past, its neighbours, and where earlier walkers went from there.

Where others went who were, earlier in the same recording, in about the same place and moved alike.

They show the model the paths, doors and currents of a place that it was not trained on.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from rulesight.metrics.trajectories import Floats
from rulesight.tasks.forecast.tables.reader import Tracks

Rows = NDArray[np.intp]

_STEP_WEIGHT = 4  # A difference in the last step counts as much as this many times that distance.
_SOUGHT = 4  # for each that is wanted, since the nearest often belong to one track
_DIGITS = 4  # binary ones, to which the number of stretches is rounded down, so that many rows share a search tree
_MOST_STRETCHES, _CACHED_TREES = 2**14, 256


class Precedents:
    """Searches the stretches of track that had ended by a row's frame, so nothing later can change its forecast.

    Each stretch serves in both directions, as most paths do.
    """

    def __init__(self, table: Tracks, ends: Rows, at: Callable[[Rows, Rows], Floats], future: int) -> None:
        """`ends` are the rows with `future` + 1 steps before them, and `at` gives positions some steps from rows."""
        self._table, self._at, self._spans = table, at, np.array([1, (future + 1) // 2, future])
        frames = np.unique(table.frames, return_inverse=True)[1]
        self._span = int(frames.max()) + 1
        self._moments = table.images * self._span + frames
        self._ends = ends[np.argsort(self._moments[ends], kind="stable")]
        self._end_moments = self._moments[self._ends]
        self._library = lru_cache(_CACHED_TREES)(self._gather)

    def nearest(self, rows: Rows, last_steps: Floats, count: int) -> Floats:
        """Give (N, count, 4, 2), each from another track, and NaN where there are too few.

        The four are its place as seen from the row, its last step, and its mean step over half and all of the future.
        """
        places, found = self._table.positions[rows], np.full((len(rows), count, 4, 2), np.nan)
        starts = np.searchsorted(self._end_moments, self._table.images[rows] * self._span)
        sizes = np.searchsorted(self._end_moments, self._moments[rows], "right") - starts
        dropped = (np.frexp(sizes)[1] - _DIGITS).clip(0)
        sizes = sizes >> dropped << dropped
        stops, keys = np.where(sizes > 0, starts + sizes, 0), _keys(places, np.nan_to_num(last_steps))
        for stop in np.unique(stops[stops > 0]).tolist():
            chosen = np.flatnonzero(stops == stop)
            tree, tracks, stretches = self._library(int(starts[chosen[0]]), stop)
            near = tree.query(keys[chosen], range(1, min(_SOUGHT * count, tree.n) + 1))[1]
            is_repeat = _repeats(tracks[near])
            firsts = np.argsort(is_repeat, axis=1, kind="stable")[:, :count]
            near, is_repeat = (np.take_along_axis(each, firsts, 1) for each in (near, is_repeat))
            found[chosen, : near.shape[1]] = np.where(is_repeat[..., None, None], np.nan, stretches[near])
        found[:, :, 0] -= places[:, None]
        return found

    def _gather(self, start: int, stop: int) -> tuple[KDTree, Rows, Floats]:
        ends = self._ends[start : stop : 1 + (stop - start) // _MOST_STRETCHES]
        backwards = -np.array([0, 1, *(1 + self._spans[1:])])
        points = np.concatenate([self._at(ends, backwards[-1] - backwards), self._at(ends, backwards)])
        places = points[:, 1:2]
        steps = (points[:, [0, 2, 3]] - places) / (self._spans * (-1, 1, 1))[:, None]
        tree = KDTree(_keys(places[:, 0], steps[:, 0]), balanced_tree=False)
        return tree, np.tile(self._table.tracks[ends], 2), np.concatenate([places, steps], 1)


def _keys(places: Floats, steps: Floats) -> Floats:
    return np.hstack([places, _STEP_WEIGHT * steps])


def _repeats(values: Rows) -> NDArray[np.bool_]:
    """Mark the values (N, M) that also stand earlier in their row."""
    order, marks = np.argsort(values, axis=1, kind="stable"), np.zeros(values.shape, bool)
    np.put_along_axis(marks, order[:, 1:], np.diff(np.take_along_axis(values, order, 1)) == 0, 1)
    return marks


REACH = 12  # usual steps, within which another track is a neighbour
_SLACK = 0.25  # of a step, by which a row may be off its time


class Windows(NamedTuple):
    """Offsets from each window's last seen position, in usual steps. What is unknown is NaN."""

    past: Tensor  # (N, H, 2)
    neighbours: Tensor  # (N, M, 2, 2): each one's place, and its last step
    precedents: Tensor  # (N, P, 4, 2): likewise, and then its mean step over half and over all of the future
    truth: Tensor  # (N, T, 2)

    def pick(self, which: Rows | slice, device: torch.device | None = None) -> Self:
        return type(self)(*(part[which].to(device) for part in self))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*map(torch.cat, zip(*parts, strict=True)))


class Timeline:
    """Finds where tracks are, any number of steps from any of their rows."""

    def __init__(self, table: Tracks) -> None:
        self.table, self.last_rows = table, np.flatnonzero(np.diff(table.tracks, append=-1))
        self.first_rows = np.append(0, self.last_rows[:-1] + 1)
        self._precedents = dict[int, Precedents]()
        # One rising clock for all rows, so that a single search serves all tracks.
        self._times = np.append(
            0, np.where(np.diff(table.tracks) == 0, np.diff(table.frames) / table.frame_step, 1).clip(max=1e6).cumsum()
        )

    def at(self, rows: Rows, offsets: NDArray[np.integer], *, across_gaps: bool) -> Floats:
        """Give positions (N, T, 2), or NaN. With `across_gaps`, a missed frame is interpolated."""
        times, tracks, positions = self._times, self.table.tracks[rows, None], self.table.positions
        wanted, first, last = times[rows, None] + offsets, self.first_rows[tracks], self.last_rows[tracks]
        later = np.searchsorted(times, wanted).clip(first, last)
        earlier = (later - 1).clip(first)
        nearest = np.where(abs(times[earlier] - wanted) < abs(times[later] - wanted), earlier, later)
        share = (wanted - times[earlier]) / (times[later] - times[earlier]).clip(1e-9)
        between = positions[earlier] + share[..., None] * (positions[later] - positions[earlier])
        between[(share < 0) | (share > 1) | (not across_gaps)] = np.nan
        return np.where((abs(times[nearest] - wanted) <= _SLACK)[..., None], positions[nearest], between)

    def past(self, rows: Rows, history: int) -> Floats:
        return self.at(rows, np.arange(1 - history, 1), across_gaps=True)

    def truth(self, rows: Rows, future: int) -> Floats:
        return self.at(rows, np.arange(1, future + 1), across_gaps=False)

    def rows_with(self, before: int, after: int) -> Rows:
        """List the rows whose track began at least so many steps earlier, and lasts at least so many more."""
        times, tracks = self._times, self.table.tracks
        begun, left = times - times[self.first_rows[tracks]], times[self.last_rows[tracks]] - times
        return np.flatnonzero((begun >= before - _SLACK) & (left >= after - _SLACK))

    @cached_property
    def last_steps(self) -> Floats:
        rows = np.arange(len(self._times))
        return self.table.positions - self.at(rows, np.array([-1]), across_gaps=True)[:, 0]

    @cached_property
    def _crowd(self) -> tuple[Floats, KDTree]:
        positions = self.table.positions
        apart = 4 * np.ptp(positions) + 1  # so that no row of another frame is nearer than one of this
        frames = np.unique(self.table.frames, return_inverse=True)[1]
        points = np.column_stack([positions, apart * (frames + (frames.max() + 1) * self.table.images)])
        return points, KDTree(points, balanced_tree=False)

    def precedents(self, rows: Rows, future: int, count: int) -> Floats:
        """Give (N, count, 4, 2), as `Precedents.nearest` does. For a count of 0, each row gets one that is unknown."""
        if not count:
            return np.full((len(rows), 1, 4, 2), np.nan)
        if future not in self._precedents:
            ends, at = self.rows_with(future + 1, 0), partial(self.at, across_gaps=True)
            self._precedents[future] = Precedents(self.table, ends, at, future)
        return self._precedents[future].nearest(rows, self.last_steps[rows], count)

    def windows(
        self, rows: Rows, history: int, future: int, neighbours: int, unit: float, precedents: int = 0
    ) -> Windows:
        (points, tree), positions = self._crowd, self.table.positions
        found = tree.query(points[rows], range(1, neighbours + 2), distance_upper_bound=REACH * unit)[1]
        others, origins = found.clip(max=len(points) - 1), positions[rows, None]
        around = np.stack([positions[others] - origins, self.last_steps[others]], 2)
        around[(found != others) | (others == rows[:, None]) | (points[others, 2] != points[rows, None, 2])] = np.nan
        past, truth = self.past(rows, history) - origins, self.truth(rows, future) - origins
        parts = past, around, self.precedents(rows, future, precedents), truth
        return Windows(*(torch.from_numpy(part / unit).float() for part in parts))
