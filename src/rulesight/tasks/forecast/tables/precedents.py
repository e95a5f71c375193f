"""Where others went who were, earlier in the same recording, in about the same place and moved alike.

They show the model the paths, doors and currents of a place that it was not trained on.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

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
