"""What the model sees of a track and its neighbours at one row, and what the track does next."""

from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from rulesight.metrics.trajectories import Floats
from rulesight.tasks.forecast.tables.precedents import Precedents
from rulesight.tasks.forecast.tables.reader import Tracks

Rows = NDArray[np.intp]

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
