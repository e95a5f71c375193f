"""How likely each link, division, entry and exit is. The numbers here are priors, which each movie overrules.

Every object is explained once: as the next sighting of another, as a daughter, or as a newcomer. Each explanation gives
a density to the object's place and looks, so their logarithms can be compared and added.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import i0e, log_expit

from rulesight.tasks.segment.tracks.context import Context
from rulesight.tasks.segment.tracks.detections import Detections, Floats, Rows, as_complex, axis_of, norms
from rulesight.tasks.segment.tracks.fitting import MOST_EVIDENCE, Cue, Linear, Scatter, Term, Terms, log_commonness

Cues = dict[str, Cue]
_ALIGNMENTS = np.linspace(-8, 12, 81)
_ORDINARY_DAUGHTERS = 0.1  # the share that have grown to look like any other cell when they are first seen
_LOG_MERGING = np.log(0.003)  # that two cells which touch share an outline in the next frame


@dataclass
class Habits:
    """What has been learned about the cells of one movie."""

    step: float  # a first guess at the spread of a step along one axis
    moving: Scatter = field(default_factory=Scatter)
    changing: Scatter = field(default_factory=Scatter)
    parting: Scatter = field(default_factory=Scatter)
    sharing: Scatter = field(default_factory=Scatter)
    dividing: Linear = field(default_factory=Linear)
    ending: Linear = field(default_factory=Linear)
    entering: Linear = field(default_factory=Linear)
    alignment: float = 1.0  # of a division with the mother's long axis; a metaphase plate makes it negative
    size_change: float = 0.05  # the median in one step, as a logarithm
    missing: float = 0.02  # that an object is not found in a frame
    fleeting: float = 0.005  # that an object is a speck which lasts one frame
    channel: int | None = None  # whose brightness tells objects apart, if any does


@dataclass(frozen=True)
class Costs:
    objects: Detections
    context: Context
    habits: Habits

    @cached_property
    def _size(self) -> Floats:
        return self.objects.log_sizes - self.context.usual_log_size

    @cached_property
    def _brightness(self) -> Floats:
        channel = self.habits.channel
        return np.zeros(len(self.objects)) if channel is None else self.objects.brightness[:, channel]

    # What becomes of an object

    def dividing_terms(self) -> Terms:
        """Some mothers are large, and others have just condensed. None is newborn."""
        return {
            "base": Term(1.0, -4.0, 1.5),
            "large": Term(np.clip(self._size, 0, 1), 1.0, 2.0),
            "small": Term(np.clip(-self._size, 0, 1), 0.0, 2.0),
            "shrunk": Term(np.clip(-self.context.swelling, 0, 1), 1.0, 2.0),
            "swollen": Term(np.clip(self.context.swelling, 0, 1), 0.0, 2.0),
            "young": Term(self.context.youth, -3.0, 0.2),
            "bright": Term(np.clip(self._brightness, -1, 1), 0.0, 2.0),
            "cut": Term(self.objects.is_cut.astype(float), -1.0, 1.0),
        }

    def passing_terms(self) -> Terms:
        """Objects come and go at the edge, which is further in if the cut ones were removed."""
        return {
            "base": Term(1.0, -5.0, 1.0),
            "edge": Term(self.context.at_edge, 4.0, 1.5),
            "rim": Term(self.context.at_rim, 0.0, 2.0),
            "size": Term(np.clip(self._size, -1, 1), -0.5, 0.7),
        }

    @cached_property
    def _fates(self) -> tuple[Floats, Floats, Floats]:
        """The log-odds against ending, of going on and of dividing, and the log-probability of ending."""
        ending, dividing = self.habits.ending(self.passing_terms()), self.habits.dividing(self.dividing_terms())
        # Near the end of the movie, an object may merely be missed in the frames that are left.
        unseen = np.log(self.habits.missing) * (self.objects.turns[-1] - self.objects.turns)
        ends = np.logaddexp(log_expit(ending), log_expit(-ending) + unseen)
        stays = log_expit(-ending) - ends
        return stays + log_expit(-dividing), stays + log_expit(dividing), ends

    @cached_property
    def _entries(self) -> Floats:
        """The log-probability that an object is new."""
        entering = self.habits.entering(self.passing_terms())
        return np.logaddexp(
            log_expit(entering), log_expit(-entering) + np.log(self.habits.missing) * self.objects.turns
        )

    @cached_property
    def _looks(self) -> Floats:
        """The log-density of each object's looks among all objects."""
        brightness = 0 if self.habits.channel is None else log_commonness(self._brightness[:, None], 0.05)
        return self.context.log_commonness + brightness

    @cached_property
    def _newcomers(self) -> Floats:
        """The log-density of new objects with each object's place and looks."""
        return self._entries + self.context.log_crowding + self._looks

    def fleeting_gains(self) -> Floats:
        gains = np.log(self.habits.fleeting) - np.clip(self._size, -2, 1) - self._entries - self._fates[2]
        return np.logaddexp(gains, -5)

    def _missed(self, earlier: Rows, later: Rows) -> Floats:
        """Cells that are missed once are often missed again."""
        n_missed = self.objects.turns[later] - self.objects.turns[earlier] - 1
        missing = self.habits.missing
        return np.where(n_missed > 0, np.log(missing) + (n_missed - 1) * np.log(max(missing, 0.2)), np.log1p(-missing))

    # Links

    def _in_own_axes(self, rows: Rows, vectors: Floats) -> Floats:
        """Give vectors as (axes, rows): along and across each object, or along z, y and x."""
        if self.objects.ndim == 3:
            return vectors.T
        turned = as_complex(vectors) * self.objects.heading[rows].conj()
        return np.array([turned.real, turned.imag])

    def moving_cues(self, earlier: Rows, later: Rows | None, steps: Floats, frames: Rows) -> Cues:
        """A step follows those of the neighbours, and the object's own before and after it."""
        objects, context = self.objects, self.context
        after = np.zeros_like(steps) if later is None else context.own_next[later]
        steps, flow, before, after = (
            self._in_own_axes(earlier, each)
            for each in (steps, context.flow[earlier], context.own_last[earlier], after)
        )
        spread = {
            "base": Term(1.0, np.log(self.habits.step), 0.7),
            "time": Term(np.log(frames), 0.6, 0.1),
            "long": Term(objects.elongation[earlier], 0.0, 0.3),
            "unrest": Term(context.unrest[earlier], 0.3, 0.3),
            "haste": Term(context.haste[earlier], 0.2, 0.3),
            "no past": Term(context.lacks_past[earlier], 0.1, 0.3),
            "no future": Term(1.0 if later is None else context.lacks_future[later], 0.1, 0.3),
            "size": Term(np.clip(self._size[earlier], -1, 1), 0.0, 0.2),
        }
        return {
            f"axis {axis}": Cue(
                steps[axis],
                {
                    "flow": Term(flow[axis] * frames, 0.5, 0.4),
                    "before": Term(before[axis] * frames, 0.1, 0.3),
                    "after": Term(after[axis] * frames, 0.1, 0.3),
                },
                spread,
                0.03 * context.diameter,
            )
            for axis in range(objects.ndim)
        }

    def changing_cues(self, earlier: Rows, later: Rows, seen_as: Detections | None = None) -> Cues:
        objects, context = self.objects, self.context
        source, size = objects[earlier] if seen_as is None else seen_as, np.clip(self._size[earlier], -1.5, 1.5)
        frames = objects.frames[later] - source.frames
        spread = {
            "time": Term(np.log(frames), 0.4, 0.1),
            "cut": Term((source.is_cut | objects.is_cut[later]).astype(float), 1.0, 0.5),
            "small": Term(np.maximum(-size, 0), 0.3, 0.5),
            "contact": Term(np.maximum(context.contact[earlier], context.contact[later]), 0.0, 0.5),
            "unsteady": Term(context.last_change[earlier] + context.next_change[later], 0.1, 0.2),
        }

        def cue(values: Floats, mean: Terms, usual: float, **more: Term) -> Cue:
            return Cue(values, mean, spread | more | {"base": Term(1.0, np.log(usual), 0.7)}, 0.025)

        growth = {"growth": Term(frames * 1.0, 0.0, 0.1), "size": Term(size, 0.0, 0.1)}
        cues = {"size": cue(objects.log_sizes[later] - source.log_sizes, growth, 0.15)}
        if objects.ndim == 2:
            change = (objects.stretch[later] - source.stretch) * source.heading.conj() ** 2
            long = Term(source.elongation, 0.2, 0.3)
            rounding = {"base": Term(1.0, 0.0, 0.1), "long": Term(source.elongation, -0.1, 0.3)}
            cues |= {
                "stretch": cue(change.real, rounding, 0.15, long=long),
                "turn": cue(change.imag, {}, 0.15, long=long),
            }
        if self.habits.channel is not None:
            before = source.brightness[:, self.habits.channel]
            cues["brightness"] = cue(self._brightness[later] - before, {"level": Term(before, 0.0, 0.3)}, 0.1)
        return cues

    def link_cues(self, earlier: Rows, later: Rows) -> tuple[Cues, Cues]:
        objects = self.objects
        steps, frames = objects.places[later] - objects.places[earlier], objects.frames[later] - objects.frames[earlier]
        return self.moving_cues(earlier, later, steps, frames), self.changing_cues(earlier, later)

    def link_gains(self, earlier: Rows, later: Rows) -> Floats:
        moving, changing = self.link_cues(earlier, later)
        density = self.habits.moving.log_density(moving)
        density += self._looks[later] if self.objects.are_markers else self.habits.changing.log_density(changing, 0.4)
        return density + self._fates[0][earlier] + self._missed(earlier, later) - self._newcomers[later]

    @cached_property
    def forecast(self) -> tuple[Floats, Floats]:
        """Each object's expected step, and its spreads (axes, objects) in the object's own axes."""
        objects, rows = self.objects, np.arange(len(self.objects))
        cues = self.moving_cues(rows, None, np.zeros_like(objects.places), np.ones_like(rows))
        means, spreads = np.swapaxes([self.habits.moving.expected(*each) for each in cues.items()], 0, 1)
        if objects.ndim == 2:
            turned = (means[0] + 1j * means[1]) * objects.heading
            means = np.array([turned.real, turned.imag])
        return means.T, np.exp(spreads)

    # Two objects that come to share an outline

    def merger_gains(self, these: Rows, those: Rows, later: Rows) -> Floats:
        objects, habits = self.objects, self.habits
        both, frames = objects.joined(these, those), objects.frames[later] - objects.frames[these]
        changing = self.changing_cues(these, later, both)
        moving = self.moving_cues(these, later, objects.places[later] - both.places, frames)
        density = habits.moving.log_density(moving) + habits.changing.log_density(changing)
        # Where sizes change freely, this is no different from a cell that grows into the place of one that died.
        excess = objects.log_sizes[later] - np.maximum(objects.log_sizes[these], objects.log_sizes[those])
        gains = density + _LOG_MERGING + self._fates[0][these] + self._fates[0][those] - self._newcomers[later]
        return np.where(excess > max(5 * habits.size_change, 0.25), gains, -np.inf)

    # Divisions

    def rough_misfits(self, mothers: Rows, first: Rows, second: Rows) -> Floats:
        """Rank possible divisions quickly, in squared standard deviations that are wide enough for any movie."""
        objects, (steps, spreads) = self.objects, self.forecast
        middle, apart = self._middle(first, second), objects.places[first] - objects.places[second]
        n_missed = objects.turns[first] + objects.turns[second] - 2 * objects.turns[mothers] - 2
        slack = (spreads.max(0) + 0.1 * objects.lengths)[mothers] * (1 + n_missed / 3)
        misfits = (norms(middle - (objects.places + steps)[mothers]) / slack) ** 2 + 4 * n_missed
        misfits += (
            np.maximum(norms(apart) - (objects.lengths[first] + objects.lengths[second]) / 2, 0) / (2 * slack)
        ) ** 2
        one, other, mother = (objects.sizes[rows] for rows in (first, second, mothers))
        return np.asarray(
            misfits + ((np.log((one + other) / mother) - 0.15) / 0.4) ** 2 + (np.log(one / other) / 0.6) ** 2
        )

    def _middle(self, first: Rows, second: Rows) -> Floats:
        places, sizes = self.objects.places, self.objects.sizes
        return np.asarray(
            places[second] + (sizes[first] / (sizes[first] + sizes[second]))[:, None] * (places[first] - places[second])
        )

    def division_cues(self, mothers: Rows, first: Rows, second: Rows) -> tuple[Cues, Cues]:
        """Give the cues of the daughters' places, and those of their looks."""
        objects, (steps, spreads) = self.objects, self.forecast
        frames = (objects.frames[first] + objects.frames[second]) / 2 - objects.frames[mothers]
        apart, size = objects.places[first] - objects.places[second], np.clip(self._size[mothers], -1.5, 1.5)
        middle = self._middle(first, second) - objects.places[mothers] - steps[mothers] * frames[:, None]
        spreads = spreads[:, mothers] * np.sqrt(frames)
        touching = (objects.widths(first, apart) + objects.widths(second, apart)) / 2
        time = Term(np.log(frames), 0.3, 0.1)

        def cue(values: Floats, usual: Floats | float, floor: float = 0.08, **mean: Term) -> Cue:
            spread = {"usual": Term(np.log(usual), 1.0, 1e-3), "base": Term(1.0, 0.0, 0.4), "time": time}
            return Cue(values, mean, spread, floor)

        places = {
            f"axis {axis}": cue(values, np.hypot(spreads[axis], 0.12 * objects.diameters[mothers]), 0.5)
            for axis, values in enumerate(self._in_own_axes(mothers, middle))
        }
        distances = np.log(np.maximum(norms(apart), 0.5) / np.hypot(touching, spreads.mean(0)))
        places["distance"] = cue(distances, 0.3, 0.1, base=Term(1.0, 0.1, 0.2), time=Term(np.log(frames), 0.2, 0.2))
        total = np.logaddexp(objects.log_sizes[first], objects.log_sizes[second]) - objects.log_sizes[mothers]
        looks = {
            "total": cue(total, 0.25, base=Term(1.0, 0.05, 0.2), size=Term(size, -0.2, 0.2)),
            "sizes": cue(objects.log_sizes[first] - objects.log_sizes[second], 0.25),
        }
        if objects.ndim == 2:
            turn = axis_of(apart).conj()
            mother, one, other = (objects.stretch[rows] * turn for rows in (mothers, first, second))
            mean = (one + other) / 2
            looks |= {
                "stretch": cue(mean.real, 0.3, base=Term(1.0, -0.1, 0.3), mother=Term(mother.real, 0.5, 0.3)),
                "turn": cue(mean.imag, 0.25, mother=Term(mother.imag, 0.3, 0.3)),
                "stretches": cue((one - other).real, 0.3),
                "turns": cue((one - other).imag, 0.3),
            }
        if self.habits.channel is not None:
            before, daughters = self._brightness[mothers], self._brightness[np.array([first, second])]
            change = daughters.mean(0) - before
            looks["brightness"] = cue(change, 0.25, base=Term(1.0, 0.0, 0.2), level=Term(before, -0.2, 0.3))
            looks["brightnesses"] = cue(daughters[0] - daughters[1], 0.15, 0.03)
        return places, looks

    def _aligned(self, mothers: Rows, apart: Floats, alignment: Floats | float) -> Floats:
        """Give the log-density of the direction of each division, over that of a random direction."""
        along = (self.objects.stretch[mothers] * axis_of(apart).conj()).real
        firmness = np.abs(alignment) * self.objects.elongation[mothers]
        return np.logaddexp(alignment * along - np.log(i0e(firmness)) - firmness + np.log(0.95), np.log(0.05))

    def division_gains(self, mothers: Rows, first: Rows, second: Rows) -> Floats:
        objects, habits = self.objects, self.habits
        places, looks = self.division_cues(mothers, first, second)
        apart = objects.places[first] - objects.places[second]
        # The cue is the logarithm of a distance, which is spread over half a circle or sphere.
        shell = np.log(np.pi * (objects.ndim - 1)) + objects.ndim * np.log(np.maximum(norms(apart), 0.5))
        density = (
            habits.parting.log_density(places, wild=0.5, share=0.2)
            - shell
            + self._aligned(mothers, apart, habits.alignment)
        )
        likeness = self._looks[first] + self._looks[second]
        if not objects.are_markers:
            likeness = np.logaddexp(habits.sharing.log_density(looks, wild=0.5), np.log(_ORDINARY_DAUGHTERS) + likeness)
        density += likeness + self._fates[1][mothers]
        return density + sum(self._missed(mothers, each) - self._newcomers[each] for each in (first, second))

    def fit_divisions(self, mothers: Rows, first: Rows, second: Rows, counts: Floats) -> None:
        places, looks = self.division_cues(mothers, first, second)
        counts = counts / (1 + counts.sum() / MOST_EVIDENCE)
        self.habits.parting.fit(places, counts)
        self.habits.sharing.fit(looks, counts)
        apart = self.objects.places[first] - self.objects.places[second]
        fits = self._aligned(mothers, apart, _ALIGNMENTS[:, None]) @ counts - ((_ALIGNMENTS - 1) / 2) ** 2 / 2
        self.habits.alignment = float(_ALIGNMENTS[fits.argmax()])
