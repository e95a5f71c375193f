"""What surrounds each object: its neighbours and their motion, and its own past and future by the links so far."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rulesight.tasks.segment.tracks.detections import Detections, Finder, Floats, Marks, Rows, norms
from rulesight.tasks.segment.tracks.fitting import log_commonness

_NEIGHBOURS = 6


@dataclass(frozen=True)
class Context:
    diameter: float  # the median
    usual_log_size: Floats  # around each object's frame
    neighbours: Rows  # (N, some), nearest first, or -1
    distances: Floats  # to them
    log_crowding: Floats  # the density of objects at each one's place
    log_commonness: Floats  # that at its size and shape
    contact: Floats  # with the nearest neighbour, from 0 to 1
    at_edge: Floats  # of the image, from 0 to 1
    at_rim: Floats  # of the region in which objects are ever seen
    flow: Floats  # the next step of the neighbours
    own_last: Floats  # the last step, less that of the neighbours
    own_next: Floats
    unrest: Floats  # how much the neighbours' steps differ, as a logarithm that is 0 if usual
    haste: Floats  # the same for the length of the object's last step
    last_change: Floats  # the same for its last change of size and shape
    next_change: Floats
    lacks_past: Floats
    lacks_future: Floats
    swelling: Floats  # the logarithm of its size over that in the last few frames
    youth: Floats  # 1 just after a division, and 0 once half a cycle has passed

    @classmethod
    def without_links(cls, objects: Detections, finder: Finder, step: float) -> Self:
        count, diameter = len(objects), float(np.median(objects.diameters))
        neighbours, distances = finder.nearest(objects.turns, objects.places, _NEIGHBOURS + 1)
        neighbours, distances = neighbours[:, 1:], distances[:, 1:]  # The nearest is the object itself.
        # Where objects are few, a newcomer may still turn up anywhere within some diameters.
        radii = np.clip(distances[:, -1], diameter, 10 * (diameter + step))
        crowding = np.log(_NEIGHBOURS / np.pi / (1, 4 / 3)[objects.ndim - 2]) - objects.ndim * np.log(radii)
        usual = np.array([np.median(objects.log_sizes[rows]) for rows in objects.by_frame])
        weights = np.array([rows.stop - rows.start for rows in objects.by_frame])
        usual = ((weights * usual + 20 * np.median(objects.log_sizes)) / (weights + 20))[objects.turns]
        common = log_commonness((objects.log_sizes - usual)[:, None], 0.08)
        if objects.ndim == 2:
            common += log_commonness(np.column_stack([objects.stretch.real, objects.stretch.imag]), 0.08)
        at_edge, at_rim = (
            np.exp(-((np.maximum(margins, 0) / (0.5 * diameter + 2 * step)) ** 2))
            for margins in (
                objects.margins - objects.diameters / 2,
                objects.margins - np.quantile(objects.margins, 0.01),
            )
        )
        apart = objects.places - objects.places[neighbours[:, 0]]
        touching = (objects.widths(np.arange(count), apart) + objects.widths(neighbours[:, 0], apart)) / 2
        contact = np.clip(4 * (1.1 - distances[:, 0] / touching), 0, 1)
        still, zeros, ones = np.zeros_like(objects.places), np.zeros(count), np.ones(count)
        return cls(
            diameter=diameter,
            usual_log_size=usual,
            neighbours=neighbours,
            distances=distances,
            log_crowding=crowding,
            log_commonness=common,
            contact=contact,
            at_edge=np.maximum(at_edge, objects.is_cut),
            at_rim=at_rim,
            flow=still,
            own_last=still,
            own_next=still,
            unrest=zeros,
            haste=zeros,
            last_change=zeros,
            next_change=zeros,
            lacks_past=ones,
            lacks_future=ones,
            swelling=zeros,
            youth=zeros,
        )

    def with_links(self, objects: Detections, earlier: Rows, later: Rows, chances: Floats, previous: Rows) -> Self:
        """Take all possible links with their probabilities, and each object's likeliest predecessor or -1."""
        count = len(objects)

        def mean(rows: Rows, values: Floats) -> Floats:
            return np.bincount(rows, chances * values, count) / np.maximum(np.bincount(rows, chances, count), 1)

        steps = (objects.places[later] - objects.places[earlier]).T / (objects.frames[later] - objects.frames[earlier])
        has_future, has_past = mean(earlier, np.ones(len(chances))), mean(later, np.ones(len(chances)))
        next_step = np.column_stack([mean(earlier, each) for each in steps])
        weights = (self.neighbours >= 0) / (self.distances + 0.25 * self.diameter) ** 2
        total = (weights * has_future[self.neighbours]).sum(1) + (10 * self.diameter) ** -2
        flow = np.einsum("nk,nkd->nd", weights, next_step[self.neighbours]) / total[:, None]
        own_next = next_step - flow * has_future[:, None]
        # Daughters inherit the step of their middle, as their parting says nothing of where they go next.
        is_born = (previous >= 0) & (np.bincount(previous + 1)[previous + 1] == 2)
        own_last = np.column_stack([mean(later, each) for each in steps - flow[earlier].T])
        own_last[is_born] = own_next[previous[is_born]]

        def unusual(values: Floats, is_known: Floats, floor: float) -> Floats:
            usual = floor + (float(np.median(values[is_known > 0.5])) if (is_known > 0.5).any() else 0)
            return np.asarray(np.log((values + usual * (2 - is_known)) / (2 * usual)))

        unrest = (weights * norms(own_next)[self.neighbours]).sum(1) / total
        changes = abs(objects.log_sizes[later] - objects.log_sizes[earlier])
        changes += abs(objects.stretch[later] - objects.stretch[earlier])
        swelling, ages = _histories(objects, previous, is_born)
        cycle = min(2 * count / (is_born.sum() + 1), 40)
        return replace(
            self,
            flow=flow,
            own_last=own_last,
            own_next=own_next,
            unrest=unusual(unrest, np.minimum(has_future[self.neighbours].sum(1), 1), 0.02 * self.diameter),
            haste=unusual(norms(own_last), has_past, 0.02 * self.diameter),
            last_change=unusual(mean(later, changes), has_past, 0.02),
            next_change=unusual(mean(earlier, changes), has_future, 0.02),
            lacks_past=np.maximum(1 - has_past, is_born),
            lacks_future=1 - has_future,
            swelling=swelling,
            youth=np.maximum(1 - ages / (cycle / 2), 0),
        )


def _histories(objects: Detections, previous: Rows, is_born: Marks) -> tuple[Floats, Floats]:
    """Give how much larger each object is than of late, and its age, which is infinite if its birth is unknown."""
    lately, ages = objects.log_sizes.copy(), np.where(is_born, 0, np.inf)
    for frame in objects.by_frame:
        rows = frame.start + np.flatnonzero((previous[frame] >= 0) & ~is_born[frame])
        before = previous[rows]
        lately[rows] = 0.75 * lately[before] + 0.25 * objects.log_sizes[before]
        ages[rows] = ages[before] + objects.frames[rows] - objects.frames[before]
    return objects.log_sizes - lately, ages
