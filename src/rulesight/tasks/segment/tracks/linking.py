"""Link the objects of a time-lapse into tracks, the surest links first, and tell which new ones are daughters.

Tell which new objects are daughters, and of whom.

laptrack's own splitting lets any new object branch off any track nearby, since it never sees the sister. Here a mother
and both daughters are judged together.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from laptrack import LapTrack
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree

Rows = NDArray[np.intp]
Floats = NDArray[np.float64]

# laptrack compares every point with every other, so it gets a few independent neighbourhoods at a time.
_BUNDLE, _LARGEST_NEIGHBOURHOOD = 400, 2000
_CANDIDATES = 8


def near_pairs(these: Floats, those: Floats, reach: float) -> tuple[Rows, Rows, Floats]:
    """Give the rows of each of these with its few nearest of those within reach, and their distances."""
    distances, nearest = KDTree(those).query(these, _CANDIDATES, distance_upper_bound=reach)
    found = np.isfinite(distances)
    return np.nonzero(found)[0], nearest[found], distances[found]


def assign(earlier: Floats, later: Floats, cutoff: float) -> tuple[Rows, Rows]:
    """Give the rows of linked points. A link costs its squared length, and leaving both ends free costs `cutoff`."""
    starts, ends, lengths = near_pairs(earlier, later, cutoff**0.5)
    points, count = np.concatenate([earlier, later]), len(earlier)
    groups = _neighbourhoods(starts, ends + count, lengths, len(points))
    sizes = np.bincount(groups)
    is_plain = (sizes[groups[starts]] == 2) & (groups[starts] == groups[ends + count])
    links = [np.column_stack([starts, ends + count])[is_plain]]
    contested = np.flatnonzero(sizes[groups] > 2)
    bundles = (np.cumsum(sizes * (sizes > 2)) // _BUNDLE)[groups[contested]]
    tracker = LapTrack(cutoff=cutoff, track_start_cost=cutoff / 2, track_end_cost=cutoff / 2, gap_closing_cutoff=False)
    for bundle in np.unique(bundles):
        members = contested[bundles == bundle]
        before, after = members[members < count], members[members >= count]
        edges = tracker.predict([points[before], points[after]], split_merge_validation=False).edges
        links.append(np.array([(before[i], after[j]) for (_, i), (_, j) in edges], np.intp).reshape(-1, 2))
    linked = np.concatenate(links)
    return linked[:, 0], linked[:, 1] - count


def _neighbourhoods(starts: Rows, ends: Rows, lengths: Floats, count: int) -> Rows:
    """Group the points that compete for links. A group that is too large is parted at its longest ones."""
    while True:
        graph = sparse.coo_array((np.ones(len(starts)), (starts, ends)), shape=(count, count))
        groups = sparse.csgraph.connected_components(graph, directed=False)[1]
        too_large = np.bincount(groups)[groups[starts]] > _LARGEST_NEIGHBOURHOOD
        if not too_large.any():
            return groups
        kept = ~too_large | (lengths < np.quantile(lengths[too_large], 0.85))
        starts, ends, lengths = starts[kept], ends[kept], lengths[kept]


LONGEST_STEP = 3  # frames, so an object may be missed twice in a row


@dataclass(frozen=True)
class Detections:
    """At least one object, in the order of the frames. Lengths are in pixel widths along every axis."""

    frames: Rows
    places: Floats  # (N, 2) or (N, 3)
    diameters: Floats
    is_cut: NDArray[np.bool_]  # by an edge, so that the size says little

    @cached_property
    def log_sizes(self) -> Floats:
        return self.places.shape[1] * np.log(self.diameters)

    @cached_property
    def by_frame(self) -> list[Rows]:
        return np.split(np.arange(len(self.frames)), np.cumsum(np.bincount(self.frames))[:-1])


@dataclass(frozen=True)
class Motion:
    spread: float  # the standard deviation of a step along one axis
    size_spread: float  # that of a step of the size's logarithm
    reach: float  # the longest step
    is_ambiguous: bool  # steps are about as long as the way to the next object

    @classmethod
    def of(cls, objects: Detections, reach: float | None = None) -> Self:
        """Take each object's nearest in the next frame for itself, which most are."""
        places, diameter = objects.places, float(np.median(objects.diameters))
        found = []
        for now, following in pairwise(objects.by_frame):
            if len(now) and len(following):
                distances, nearest = KDTree(places[following]).query(places[now], 2)
                change = abs(objects.log_sizes[following[nearest[:, 0]]] - objects.log_sizes[now])
                found.append(np.column_stack([distances, change]))
        steps, runners_up, changes = np.concatenate(found).T if found else np.array([[0], [np.inf], [0]])
        step = float(np.quantile(steps, 0.75))
        return cls(
            max(step / 1.7, 0.05 * diameter),  # of a normal step, three quarters are within about 1.7 deviations
            max(1.5 * float(np.median(changes)), 0.08),
            reach or max(3 * step, diameter),
            bool(np.median(steps / np.maximum(runners_up, 1e-9)) > 0.5),
        )


_HIGHEST_COST = 16.0  # in squared standard deviations
_LARGEST_DAUGHTER = np.log(0.85)  # of her mother


def add_divisions(objects: Detections, motion: Motion, previous: Rows) -> None:
    """Point both daughters of each division at their mother, in `previous`."""
    families = _families(objects, motion, previous)
    costs, taken = _costs(objects, motion, *families.T), set[int]()
    for family in families[np.argsort(costs)[: np.count_nonzero(costs < _HIGHEST_COST)]].tolist():
        if taken.isdisjoint(family):
            taken.update(family)
            previous[family[1:]] = family[0]


def drop_fleeting_daughters(objects: Detections, previous: Rows) -> None:
    """A daughter that is seen only once is a speck, or a piece of an object that was cut in two for a frame."""
    n_next = np.bincount(previous + 1, minlength=len(previous) + 1)[1:]
    is_fleeting = (previous >= 0) & (n_next[previous] == 2) & (n_next == 0) & (objects.frames < objects.frames[-1])
    previous[is_fleeting] = -1


def _families(objects: Detections, motion: Motion, previous: Rows) -> Rows:
    """List a mother, a daughter without a past, and a sister that has none either or continues the mother's track."""
    places, by_frame = objects.places, objects.by_frame
    reach, pairs = motion.reach + float(np.median(objects.diameters)), [np.empty((0, 2), np.intp)]
    for t, rows in enumerate(by_frame):
        new = rows[previous[rows] < 0]
        for earlier in by_frame[max(t - LONGEST_STEP, 0) : t] if len(new) else ():
            daughters, mothers, _ = near_pairs(places[new], places[earlier], reach)
            pairs.append(np.column_stack([earlier[mothers], new[daughters]]))
    near = pd.DataFrame(np.concatenate(pairs), columns=["mother", "daughter"])
    linked = pd.DataFrame({"mother": previous, "daughter": np.arange(len(previous))})
    free = near[~near["mother"].isin(previous)]
    families = near.merge(pd.concat([linked, free]), on="mother").to_numpy(np.intp)
    return families[families[:, 1] != families[:, 2]]


def _costs(objects: Detections, motion: Motion, mothers: Rows, *daughters: Rows) -> Floats:
    """Daughters are alike, share their mother's size, and lie on either side of her."""
    pair = np.array(daughters)
    shares = objects.log_sizes[pair] - objects.log_sizes[mothers]
    moves = objects.places[pair] - objects.places[mothers]
    steps, diameters = objects.frames[pair] - objects.frames[mothers], objects.diameters[mothers]
    variance = motion.spread**2 * steps.max(0)
    costs = (
        (moves.mean(0) ** 2).sum(1) / (variance + (0.15 * diameters) ** 2)
        + (np.diff(moves, axis=0)[0] ** 2).sum(1) / (2 * variance + diameters**2)
        + np.logaddexp(*shares) ** 2 / (motion.size_spread**2 + 0.25**2)
        + (shares[0] - shares[1]) ** 2 / (motion.size_spread**2 + 0.25**2)
        + 2 * (steps - 1).sum(0)
    )
    # A cell that keeps its size and its place has only got a neighbour. So has one that slips over the edge.
    have_shrunk = (shares < _LARGEST_DAUGHTER).all(0) & ~objects.is_cut[pair].all(0)
    have_leapt = ((moves**2).sum(2) > 12 * variance).all(0) & ~objects.is_cut[pair].any(0)
    return np.where(have_shrunk | have_leapt, costs, np.inf)


_CUTOFF = 20.0  # in squared standard deviations


def link(objects: Detections, motion: Motion) -> Rows:
    """Give each object's row at its last sighting, or its mother's, or -1."""
    previous, steps = np.full(len(objects.frames), -1), range(1, LONGEST_STEP + 1)
    widest = motion.reach / _CUTOFF**0.5
    for step in steps:
        for spread in motion.spread, widest:
            _add_links(objects, previous, step, spread, motion.size_spread, motion.reach)
    add_divisions(objects, motion, previous)
    # Only now may sizes differ freely, or a mother would go on as one of her daughters.
    for step in steps:
        _add_links(objects, previous, step, 1.1 * widest, 1.0, motion.reach)
    drop_fleeting_daughters(objects, previous)
    return previous


def _add_links(objects: Detections, previous: Rows, step: int, spread: float, size_spread: float, reach: float) -> None:
    """Link the ends of tracks to the starts that come `step` frames later. A random walk spreads with its root."""
    points = np.column_stack([objects.places / (spread * step**0.5), objects.log_sizes / size_spread])
    is_end = ~np.isin(np.arange(len(previous)), previous)
    for earlier, later in zip(objects.by_frame, objects.by_frame[step:], strict=False):
        ends, starts = earlier[is_end[earlier]], later[previous[later] < 0]
        if len(ends) and len(starts):
            from_, to = assign(points[ends], points[starts], _CUTOFF)
            ends, starts = ends[from_], starts[to]
            is_near = np.linalg.norm(objects.places[ends] - objects.places[starts], axis=1) <= reach * step**0.5
            previous[starts[is_near]] = ends[is_near]


def number_tracks(previous: Rows) -> tuple[Rows, Rows]:
    """Give each object's track, from 0 in the order of their starts, and each track's parent or -1.

    Examples:
        >>> [each.tolist() for each in number_tracks(np.array([-1, 0, 1, 1, 3]))]
        [[0, 0, 1, 2, 2], [-1, 0, 0]]
    """
    count = len(previous)
    goes_on = (previous >= 0) & (np.bincount(previous + 1)[previous + 1] == 1)
    graph = sparse.coo_array((np.ones(goes_on.sum()), (previous[goes_on], np.flatnonzero(goes_on))), (count, count))
    tracks = sparse.csgraph.connected_components(graph, directed=False)[1].astype(np.intp)
    mothers = previous[~goes_on]
    return tracks, np.where(mothers >= 0, tracks[mothers], -1)
