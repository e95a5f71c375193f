"""Link the objects of a time-lapse: list what may have happened, learn the movie's habits, and choose the likeliest."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import expit

from rulesight.tasks.segment.tracks import solver
from rulesight.tasks.segment.tracks.context import Context
from rulesight.tasks.segment.tracks.costs import Costs, Habits
from rulesight.tasks.segment.tracks.detections import Detections, Finder, Floats, Marks, Rows, field_shifts, norms

LONGEST_STEP = 3  # frames, so an object may be missed twice in a row
LINK, DIVISION, MERGER, SPECK = range(4)
_WINDOW = 100_000  # objects that are decided together, unless a few frames hold more
_MOST_ROUNDS, _CANDIDATES, _MOST_FITTED = 7, 16, 15_000
_DIVISIONS = 6  # for each mother
_CAUTION = 0.7  # cues overlap, so their evidence is less than their sum
# Divisions are few, and their costs are fitted to the linker's own choices. With this share of the gains, real movies
# have about as many wrong ones as the confidences foretell.
_TRUST_IN_DIVISIONS = 0.65
_HOPELESS = 9.0  # an event so far behind the best of each of its slots is dropped
_LONGEST_CUT = 3  # frames for which one cell may be cut in two


class Links(NamedTuple):
    previous: Rows  # each object's row at its last sighting, or its mother's, or -1
    confidence: Floats  # of that link, or NaN
    division_confidence: Floats  # of each mother's division, or NaN
    reach: float | None  # the longest step that was considered


@dataclass(frozen=True)
class Events:
    """Things that may have happened. `rows` is (3, events), padded with -1.

    A link has an earlier and a later object, a division a mother and two daughters, a merger two objects and their
    shared outline, and a speck the same object twice.
    """

    kinds: Rows
    rows: Rows
    gains: Floats

    @classmethod
    def of(cls, kind: int, gains: Floats, *rows: Rows) -> Self:
        padded = np.array([*rows, np.full(len(gains), -1)][:3])
        return cls(np.full(len(gains), kind), padded, _CAUTION * gains)[gains > -5]

    def __getitem__(self, chosen: Marks | Rows) -> Self:
        return type(self)(self.kinds[chosen], self.rows[:, chosen], self.gains[chosen])

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(np.hstack, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def slots(self) -> Rows:
        """The future of object n is slot 2n + 1, and its past is slot 2n."""
        slots = np.maximum(2 * self.rows, solver.NO_SLOT)
        slots[0] += 1
        slots[1] += self.kinds == MERGER
        return slots

    def pairs(self) -> tuple[Rows, Rows, Rows]:
        """Give the earlier and the later object, and the event, of each link. A division has two."""
        first, second = np.flatnonzero(self.kinds <= DIVISION), np.flatnonzero(self.kinds == DIVISION)
        events = np.append(first, second)
        return self.rows[0, events], np.append(self.rows[1, first], self.rows[2, second]), events


def link(objects: Detections, reach: float | None = None) -> Links:
    """Link objects that are no more than `reach` apart from frame to frame, after any shift of the whole field."""
    if not len(objects):
        return Links(np.zeros(0, np.intp), np.zeros(0), np.zeros(0), None)
    objects = replace(objects, places=objects.places - np.cumsum(field_shifts(objects), axis=0)[objects.turns])
    if objects.are_markers:
        objects = _as_large_as_cells(objects)
    count, habits, reaches = len(objects), None, []
    previous, confidence, divisions = np.full(count, -1), np.full(count, np.nan), np.full(count, np.nan)
    mergers = [np.empty((3, 0), np.intp)]
    is_filled = np.zeros(2 * count + 1, bool)
    for seen, decided in _windows(objects):
        window = _Window(objects[seen], habits, reach)
        events, chances = window.learn(_MOST_ROUNDS, 2 if habits else 4)
        habits = window.habits
        reaches.append(window.reach)
        events = replace(events, rows=np.where(events.rows >= 0, events.rows + seen.start, -1))
        is_free = (events.rows[0] >= decided.start) & ~is_filled[events.slots].any(0)
        events, sureness, sure_past = _decide(events[is_free], chances[is_free], seen)
        is_due = events.rows[0] < decided.stop
        events, sureness = events[is_due], sureness[is_due]
        is_filled[events.slots], is_filled[solver.NO_SLOT] = True, False
        earlier, later, _ = events.pairs()
        previous[later], confidence[later] = earlier, sure_past[later - seen.start]
        divisions[events.rows[0, events.kinds == DIVISION]] = sureness[events.kinds == DIVISION]
        mergers.append(events.rows[:, events.kinds == MERGER])
    if len(merged := np.hstack(mergers).T):
        resolver = _Mergers(objects, previous, confidence)
        for one, other, shared in merged[np.argsort(merged[:, 2])].tolist():
            resolver.resolve(one, other, shared)
        divisions[np.bincount(previous + 1, minlength=count + 1)[1:] != 2] = np.nan
    return Links(previous, confidence, divisions, max(reaches))


def _as_large_as_cells(markers: Detections) -> Detections:
    """Cells come little closer than their diameter, so the nearest neighbours tell it."""
    distances = Finder(markers, np.arange(len(markers))).nearest(markers.turns, markers.places, 2)[1][:, 1]
    scale = np.clip(np.quantile(distances, 0.1, method="lower") / np.median(markers.diameters), 1, 10)
    return replace(markers, diameters=scale * markers.diameters)


def _windows(objects: Detections) -> Iterator[tuple[slice, slice]]:
    """Give the rows that each window sees, and those among them whose future it decides."""
    starts, first = np.array([*(rows.start for rows in objects.by_frame), len(objects)]), 0
    while first < (end := len(starts) - 1):
        stop = max(int(np.searchsorted(starts, starts[first] + _WINDOW)), first + 3 * LONGEST_STEP)
        stop = end if stop + 2 * LONGEST_STEP >= end else stop
        yield (
            slice(starts[max(first - 2, 0)], starts[min(stop + LONGEST_STEP, end)]),
            slice(starts[first], starts[stop]),
        )
        first = stop


def _decide(events: Events, chances: Floats, seen: slice) -> tuple[Events, Floats, Floats]:
    """Give the chosen events, how sure each is if it is a division, and how sure the link into each object is."""
    count = seen.stop - seen.start
    if not len(chances):
        return events, chances, np.zeros(count)
    slots = np.maximum(events.slots - 2 * seen.start, solver.NO_SLOT)
    is_chosen = np.zeros(len(chances), bool)
    likely = np.flatnonzero(chances > 1e-4)
    likely = likely[np.argsort(events.rows[0, likely], kind="stable")]
    is_chosen[likely] = solver.choose(slots[:, likely], events.gains[likely])
    wary = _TRUST_IN_DIVISIONS * events.gains
    of_links = solver.confidences(slots, events.gains, chances, is_chosen)
    of_divisions = solver.confidences(slots, wary, solver.chances(slots, wary), is_chosen)
    # A link holds whether or not its mother has a second daughter, so the other events that share it speak for it.
    earlier, later, owners = events.pairs()
    later = later - seen.start
    previous, is_own = np.full(count, -1), is_chosen[owners]
    previous[later[is_own]] = earlier[is_own]
    is_daughter = np.isin(later, later[is_own & (events.kinds[owners] == DIVISION)])
    support = np.where(is_daughter, of_divisions[owners], of_links[owners]) * (previous[later] == earlier)
    return events[is_chosen], of_divisions[is_chosen], np.minimum(np.bincount(later, support, count), 1)


class _Window:
    """Some frames, whose habits and likely events are estimated in turn, each from the other."""

    def __init__(self, objects: Detections, habits: Habits | None, reach: float | None) -> None:
        self.objects, self.rows, self.limit = objects, np.arange(len(objects)), reach
        self.finder = Finder(objects, self.rows)
        steps = self._plain_steps()
        diameter = float(np.median(objects.diameters))
        self.habits = habits or Habits(max(float(np.median(steps)) / 1.1, 0.08 * diameter))
        self.context = Context.without_links(objects, self.finder, self.habits.step)
        self.least_reach = 1.5 * diameter
        self.reach = reach or max(self.least_reach, 4 * float(np.median(steps)))

    def _plain_steps(self) -> Floats:
        """Give the steps between objects that are each other's nearest, which most true pairs are."""
        objects, rows = self.objects, self.rows[:: 1 + len(self.rows) // 5000]
        later, steps = self.finder.closest(objects.turns[rows] + 1, objects.places[rows])
        back = self.finder.closest(objects.turns[rows], objects.places[later])[0]
        steps = steps[(later >= 0) & (back == rows) & (objects.frames[later] == objects.frames[rows] + 1)]
        return steps if len(steps) else np.zeros(1)

    def learn(self, most_rounds: int, fewest_rounds: int) -> tuple[Events, Floats]:
        objects, previous = self.objects, np.full(len(self.rows), -1)
        for number in range(1, most_rounds + 1):
            events, chances = self._weigh(Costs(objects, self.context, self.habits))
            earlier, later, owners = events.pairs()
            before, previous = previous, np.full(len(self.rows), -1)
            is_likely = chances[owners] > 0.5
            previous[later[is_likely]] = earlier[is_likely]
            n_divisions = chances[events.kinds == DIVISION].sum()
            is_settled = np.sum(before != previous) <= 0.02 * n_divisions + 5e-4 * len(previous) * (len(previous) > 5e4)
            if number == most_rounds or (number >= fewest_rounds and is_settled):
                break
            matters = chances[owners] > 0.01
            links = earlier[matters], later[matters], chances[owners[matters]]
            self.context = self.context.with_links(objects, *links, previous)
            self._fit(events, chances)
        return events, chances

    def _fit(self, events: Events, chances: Floats) -> None:
        objects, habits, count = self.objects, self.habits, len(self.rows)

        def sample(kind: int) -> tuple[Rows, Floats]:
            rows = np.flatnonzero((events.kinds == kind) & (chances > 0.02))
            rows = rows[:: 1 + len(rows) // _MOST_FITTED]
            return events.rows[:, rows], chances[rows]

        def shares(kind: int, *places: int) -> Floats:
            own = events.kinds == kind
            return np.asarray(sum(np.bincount(events.rows[place, own], chances[own], count) for place in places))

        (earlier, later, _), weights = sample(LINK)
        if weights.sum() >= 10:
            habits.channel = _telling_channel(objects.brightness[earlier], objects.brightness[later], weights)
            steps = norms(objects.places[later] - objects.places[earlier])[weights > 0.3]
            habits.size_change = float(np.median(abs(objects.log_sizes[later] - objects.log_sizes[earlier])))
            if self.limit is None and len(steps):
                self.reach = max(self.least_reach, 3 * float(np.quantile(steps, 0.9)))
        costs = Costs(objects, self.context, habits)
        for scatter, cues in zip((habits.moving, habits.changing), costs.link_cues(earlier, later), strict=True):
            scatter.fit(cues, weights)
        (mothers, first, second), counts = sample(DIVISION)
        costs.fit_divisions(mothers, first, second, counts)
        specks, divides = shares(SPECK, 0), shares(DIVISION, 0)
        goes_on = np.minimum(shares(LINK, 0) + divides + shares(MERGER, 0, 1), 1)
        is_known = np.minimum(shares(LINK, 1) + shares(DIVISION, 1, 2) + shares(MERGER, 2), 1)
        real, terms, turns = np.maximum(1 - specks, 1e-6), costs.passing_terms(), objects.turns
        habits.dividing.fit_odds(costs.dividing_terms(), np.minimum(divides / np.maximum(goes_on, 1e-6), 1), goes_on)
        habits.ending.fit_odds(terms, np.maximum(1 - goes_on / real, 0), real * (turns < turns[-1] - 1))
        habits.entering.fit_odds(terms, np.maximum(1 - is_known / real, 0), real * (turns > 1))
        habits.fleeting = (specks[(turns > 0) & (turns < turns[-1])].sum() + 0.25) / (count + 50)
        habits.missing = min((weights @ (turns[later] - turns[earlier] > 1) + 1) / (weights.sum() + 50), 0.5)

    def _weigh(self, costs: Costs) -> tuple[Events, Floats]:
        """List the events, with their probabilities. Rarer kinds are sought only where plain links leave a doubt."""
        objects, count = self.objects, len(self.rows)
        near = self._near(costs, self.finder, self.rows, 1, _CANDIDATES)
        links = self._links(costs, self.rows, near)
        best = np.full(2 * count + 1, -np.inf)
        np.maximum.at(best, links.slots[:2].ravel(), np.tile(links.gains, 2))
        events = links[links.gains > best[links.slots[:2]].min(0) - _HOPELESS]
        chances, worth = solver.chances(events.slots, events.gains, 6), np.zeros(2 * count + 1)
        np.maximum.at(worth, events.slots[:2].ravel(), np.tile(np.where(chances > 0.9, events.gains, 0), 2))
        # A small movie can afford to doubt everything.
        is_open = worth[:-1] <= max(np.quantile(worth, min(0.02 + 4000 / count, 1)), 0)
        is_open |= np.bincount(events.slots[:2, chances > 0.9].ravel(), minlength=2 * count) == 0
        is_start, is_end = is_open[::2] & (objects.turns > 0), is_open[1::2] & (objects.turns < objects.turns[-1])
        starts, ends = Finder(objects, np.flatnonzero(is_start)), np.flatnonzero(is_end)
        beyond = np.hstack([self._near(costs, starts, ends, step, 3) for step in range(2, LONGEST_STEP + 1)])
        events += self._links(costs, ends, beyond)
        events += self._divisions(costs, near, ends, beyond, is_start, worth[::2])
        events += self._mergers(costs, near, ends)
        rare = np.flatnonzero(is_open[::2] & is_open[1::2])
        events += Events.of(SPECK, costs.fleeting_gains()[rare], rare, rare)
        return events, solver.chances(events.slots, events.gains)

    def _near(self, costs: Costs, finder: Finder, rows: Rows, step: int, count: int) -> Rows:
        """Give the objects (rows, count) near where these are expected `step` frames on, or -1."""
        objects = self.objects
        # The daughters of a long mother lie far from her middle.
        reaches = self.reach * step**0.5 + np.minimum(objects.lengths[rows], 5 * np.median(objects.lengths)) / 2
        expected = objects.places[rows] + step * costs.forecast[0][rows]
        near, distances = finder.nearest(objects.turns[rows] + step, expected, count, reaches.max(initial=1))
        near[distances > reaches[:, None]] = -1
        # A field that was full does not go dark by chance, so any number of its empty frames are failed exposures.
        sizes = np.bincount(objects.turns)[objects.turns[rows], None]
        near[(objects.frames[near] - objects.frames[rows, None] > LONGEST_STEP) & ((sizes < 5) | (step > 1))] = -1
        return near

    def _links(self, costs: Costs, rows: Rows, near: Rows) -> Events:
        objects = self.objects
        earlier, later = rows[np.nonzero(near >= 0)[0]], near[near >= 0]
        frames = objects.frames[later] - objects.frames[earlier]
        is_near = norms(objects.places[later] - objects.places[earlier]) <= self.reach * np.sqrt(frames)
        earlier, later = earlier[is_near], later[is_near]
        return Events.of(LINK, costs.link_gains(earlier, later), earlier, later)

    def _divisions(self, costs: Costs, near: Rows, ends: Rows, beyond: Rows, is_start: Marks, worth: Floats) -> Events:
        later = np.full((len(near), beyond.shape[1]), -1)
        later[ends] = beyond
        near = np.hstack([near, later])
        mothers = np.flatnonzero((is_start[near] & (near >= 0)).any(1))
        first, second = np.triu_indices(near.shape[1], 1)
        found = [np.empty((3, 0), np.intp)]
        for part in np.array_split(mothers, 1 + len(mothers) // 2000):
            one, other = near[part][:, first], near[part][:, second]
            rows, pairs = np.nonzero((one >= 0) & (other >= 0) & (is_start[one] | is_start[other]))
            families = np.array([part[rows], one[rows, pairs], other[rows, pairs]])
            misfits = np.full((len(part), len(first)), np.inf)
            misfits[rows, pairs] = costs.rough_misfits(*families)
            worst = np.partition(misfits, _DIVISIONS, axis=1)[:, _DIVISIONS]
            found.append(families[:, misfits[rows, pairs] < np.minimum(worst, 60)[rows]])
        families = np.hstack(found)
        return Events.of(DIVISION, costs.division_gains(*families), *families)

    def _mergers(self, costs: Costs, near: Rows, ends: Rows) -> Events:
        objects, context = self.objects, self.context
        these, those = np.repeat(ends, 3), context.neighbours[ends, :3].ravel()
        apart = objects.places[these] - objects.places[those]
        touching = (objects.widths(these, apart) + objects.widths(those, apart)) / 2
        is_near = (those >= 0) & (norms(apart) < 1.2 * touching + 2 * self.habits.step)
        these, those = np.unique(np.sort([these[is_near], those[is_near]], axis=0), axis=1)
        both = objects.joined(these, those)
        later = self.finder.closest(objects.turns[these] + 1, both.places + costs.forecast[0][these], self.reach)[0]
        has_their_size = (later >= 0) & (abs(objects.log_sizes[later] - both.log_sizes) < 0.35)
        rows = np.array([these, those, later])[:, has_their_size]
        return Events.of(MERGER, costs.merger_gains(*rows), *rows)


def _telling_channel(earlier: Floats, later: Floats, weights: Floats) -> int | None:
    """Give the channel in which linked objects are most alike, if they are much more so than any two objects."""
    variances = np.average((later - np.average(later, 0, weights)) ** 2, 0, weights) if later.size else np.zeros(0)
    likeness = variances / (weights @ (later - earlier) ** 2 / weights.sum() + 1e-3)
    return int(likeness.argmax()) if (likeness > 1).any() else None


class _Mergers:
    """Follows two cells through an outline that they share for a while, so that their parting is no division.

    One cell's track runs through the outline, and the other's skips it. `previous` and `confidence` change in place.
    """

    def __init__(self, objects: Detections, previous: Rows, confidence: Floats) -> None:
        self._objects, self._previous, self._confidence = objects, previous, confidence
        self._next: dict[int, list[int]] = defaultdict(list)
        for row, before in enumerate(previous.tolist()):
            self._next[before].append(row)

    def resolve(self, one: int, other: int, shared: int) -> None:
        """Take two objects, and the outline that they have in the next frame."""
        kept, hidden = sorted((one, other), key=lambda row: -self._objects.diameters[row])
        self._link(kept, shared, 0.5)
        # Sisters that have only just parted may be the halves of one cell.
        halves = self._births(kept, hidden)
        row, most_frames = (
            shared,
            2 * (self._objects.frames[kept] - self._objects.frames[halves[0]] + 1) if halves else np.inf,
        )
        while self._next[row] and self._objects.frames[row] - self._objects.frames[shared] < most_frames:
            if parts := self._parts(row):
                return self._part(row, kept, hidden, parts)
            row = self._next[row][0]
        if halves:
            self._link(-1, halves[1], np.nan)
        return None

    def _link(self, earlier: int, later: int, confidence: float) -> None:
        if self._previous[later] >= 0:
            self._next[int(self._previous[later])].remove(later)
        self._previous[later], self._confidence[later] = earlier, confidence
        self._next[earlier].append(later)

    def _births(self, one: int, other: int) -> tuple[int, int] | None:
        """Give the first sightings of two objects, if they were born of one mother a moment ago."""
        for _ in range(_LONGEST_CUT):
            before = self._previous[[one, other]].tolist()
            if min(before) < 0:
                break
            if before[0] == before[1]:
                return one, other
            one, other = before
        return None

    def _parts(self, row: int) -> list[int]:
        """Give the two objects into which an outline falls in the next frame, if it does."""
        objects, after = self._objects, self._next[row]
        if len(after) == 2:
            return list(after)
        if objects.log_sizes[row] - objects.log_sizes[after[0]] < 0.2:
            return []
        frame = objects.by_frame[objects.turns[after[0]]]
        new = frame.start + np.flatnonzero(self._previous[frame] < 0)
        new = new[norms(objects.places[new] - objects.places[row]) < objects.lengths[row]]
        excess = abs(np.logaddexp(objects.log_sizes[new], objects.log_sizes[after[0]]) - objects.log_sizes[row])
        return [after[0], int(new[excess.argmin()])] if (excess < 0.3).any() else []

    def _part(self, last: int, kept: int, hidden: int, parts: list[int]) -> None:
        """Each cell most likely keeps its size, and its side of the other."""
        objects = self._objects
        before, after = (objects.places[a] - objects.places[b] for a, b in ((kept, hidden), parts))
        sizes = np.diff(objects.log_sizes[[kept, hidden]]) * np.diff(objects.log_sizes[parts])
        evidence = float(2 * before @ after / (norms(before) * norms(after) + 1e-9) + sizes[0] / 0.15**2)
        for earlier, later in zip((last, hidden), parts if evidence > 0 else parts[::-1], strict=True):
            self._link(earlier, later, min(float(expit(abs(evidence))), 0.95))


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
