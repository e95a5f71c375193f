"""What the user has said of some images, and how well a model agrees with it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.listing.marks import read_counts, read_dots
from rulesight.metrics.instances import Matches, match_dots, match_objects
from rulesight.metrics.overlap import Overlap
from rulesight.parallel import Workers
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.arrays.resampling import resize_labels
from rulesight.tasks.segment.graph import Floats, Indices, Regions, WorkingImage, majority_labels
from rulesight.tasks.segment.images.listed import ImageList, ListedImage, LoadedImage, naming
from rulesight.tasks.segment.images.tiles import expose, plan_tiles
from rulesight.tasks.segment.images.working import check_fits, to_working
from rulesight.tasks.segment.model.segmenter import Segmenter
from rulesight.tasks.segment.settings import SegmentConfig
from rulesight.tiling import Tile

Labels = NDArray[np.int32]
Mask = NDArray[np.bool_]

_IOUS = 0.5, 0.6, 0.7, 0.8, 0.9
_MOST_PIXELS, _MOST_INPUT_PIXELS = 2**23, 2**27  # of all examples together


def shares_in(mask: Mask, labels: Labels) -> Floats:
    """Give the share of each label's pixels that lies in the mask, and 0 for the background."""
    shares = np.bincount(labels.ravel(), mask.ravel()) / np.bincount(labels.ravel()).clip(1)
    return np.append(0, shares[1:])


def n_objects(labels: Labels) -> int:
    return int(np.count_nonzero(np.bincount(labels.ravel())[1:]))


@dataclass(frozen=True)
class Score:
    """How far results agree with feedback. The scores of several images add up."""

    matches: tuple[Matches, ...] = (Matches(),) * len(_IOUS)
    miscounted: int = 0  # the sum of the errors
    counted: int = 0

    def __add__(self, other: "Score") -> "Score":
        matches = tuple(one + more for one, more in zip(self.matches, other.matches, strict=True))
        return Score(matches, self.miscounted + other.miscounted, self.counted + other.counted)

    @property
    def n_judged(self) -> int:
        return self.matches[0].true_positives + self.matches[0].false_negatives

    @property
    def f1(self) -> float:
        return self.matches[0].f1

    @property
    def closeness(self) -> float:
        """The mean F1 over stricter and stricter overlaps, which shows a gain even where all objects matched before."""
        return float(np.mean([each.f1 for each in self.matches]))

    @property
    def value(self) -> float:
        """Closeness only breaks ties, since an outline that the user confirmed is closest to the untaught model."""
        return self.f1 - self.miscounted / max(self.counted, 1) + 1e-4 * self.closeness

    def is_no_worse_than(self, other: "Score") -> bool:
        return self.f1 >= other.f1 and self.miscounted <= other.miscounted

    def beats(self, other: "Score") -> bool:
        return self.value > other.value and self.is_no_worse_than(other)


@dataclass(frozen=True)
class Feedback:
    """What is known of one image.

    Attributes:
        labels: Outlines that are right.
        dots: (n, ndim), a pixel of each further object.
        rejected: Outlines that are wrong. Unless one holds a dot, there is no object in its place.
        is_complete: Whether the labels and the dots mark every object.
        count: The number of all objects, if the labels and the dots do not tell it.
        zone: Only objects that lie mostly in here are scored.
    """

    labels: Labels
    dots: Indices
    rejected: Labels
    is_complete: bool = True
    count: int | None = None
    zone: Mask | None = None

    @classmethod
    def of_labels(cls, labels: Labels, zone: Mask | None = None) -> Self:
        return cls(labels, np.zeros((0, labels.ndim), np.int64), np.zeros_like(labels), zone=zone)

    @property
    def marks_objects(self) -> bool:
        return bool(len(self.dots) or self.count or self.labels.any() or self.rejected.any())

    @property
    def no_objects(self) -> Labels:
        return self.rejected * ~np.isin(self.rejected, self.rejected[*self.dots.T])

    def resized(self, shape: tuple[int, ...]) -> Self:
        """Bring it to the working grid, where two dots may fall on one pixel. It has no zone there."""
        labels, rejected = (renumbered(resize_labels(each, shape)) for each in (self.labels, self.rejected))
        dots = np.unique(((self.dots + 0.5) * shape / self.labels.shape).astype(np.int64), axis=0)
        return replace(self, labels=labels, dots=dots, rejected=rejected, zone=None)

    def score(self, found: Labels) -> Score:
        """A dot asks for an object that holds no other dot, and a rejected outline asks to be left mostly empty."""
        labels, dots, rejected, n_found = self.labels, self.dots, self.no_objects, n_objects(found)
        if (zone := self.zone) is not None:
            # An object goes with its outline or its dot, lest the zone's edge part the two.
            is_inside, partners = shares_in(zone, found) > 0.5, majority_labels(found, labels)
            is_inside[partners > 0] = (shares_in(zone, labels) > 0.5)[partners[partners > 0]]
            is_inside[found[*dots.T]] = zone[*dots.T]
            labels, rejected = (each * (shares_in(zone, each) > 0.5)[each] for each in (labels, rejected))
            found, dots = found * is_inside[found], dots[zone[*dots.T]]
        gone = 0
        if not self.is_complete:
            is_judged = shares_in((labels > 0) | (rejected > 0), found) > 0.4
            is_judged[found[*dots.T]] = True
            found = found * is_judged[found]
            gone = n_objects(rejected * (shares_in(found > 0, rejected) < 0.5)[rejected])
        held = found[*dots.T]
        n_true, n_judged = n_objects(labels) + len(dots), n_objects(found)
        # An object with a dot is judged by that, and any other by the outlines.
        by_outline = match_objects(Overlap.between(found * ~np.isin(found, held), labels), _IOUS)
        hits = [each.true_positives + match_dots(held, 0).true_positives for each in by_outline.values()]
        kept = 0 if self.is_complete else n_objects(rejected) - gone
        matches = tuple(Matches(each + gone, n_judged - each, n_true - each + kept) for each in hits)
        return Score(matches) if self.count is None else Score(matches, abs(n_found - self.count), self.count)


@dataclass(frozen=True)
class Example:
    """An image with feedback, which has the pixels of `loaded` or, without that, those of the working image."""

    image: WorkingImage
    feedback: Feedback
    loaded: LoadedImage | None = None

    def score(self, segmenter: Segmenter, regions: Regions | None = None) -> Score:
        regions = regions or segmenter.regions(self.image)
        if self.loaded is not None:
            return self.feedback.score(segmenter.outlines(self.loaded, regions, segmenter.choose(regions)).labels)
        choice = segmenter.choose(regions, segmenter.reward.unselective())
        return self.feedback.score(choice.node_objects.astype(np.int32)[regions.superpixels])


def score_of(segmenter: Segmenter, examples: Sequence[Example]) -> Score:
    return sum((example.score(segmenter) for example in examples), Score())


def _feedback_in(
    entry: ListedImage, t: int, tile: Tile, dots: Indices | None, count: int | None, config: SegmentConfig
) -> Feedback | None:
    """Give None where the user has said nothing. Only in a single field does an empty file say that it is empty."""
    window = None if tile.is_whole else tile.window
    given = [entry.labels(name, t, window) for name in ("labels", "rejected")]
    shape = tuple(part.stop - part.start for part in tile.window)
    labels, rejected = (np.zeros(shape, np.int32) if each is None else renumbered(each) for each in given)
    places = np.zeros((0, len(shape)), np.int64) if dots is None else dots[dots[:, 0] == t, 1:]
    places = places - [part.start for part in tile.window]
    places = np.unique(places[((places >= 0) & (places < shape)).all(1)], axis=0)
    if "region" in entry.maps:
        region = entry.maps["region"].labels(t, window, split=False) > 0
        labels, rejected, places = labels * region, rejected * region, places[region[*places.T]]
    zone = None if tile.is_whole else np.zeros(shape, bool)
    if zone is not None:
        zone[tile.core_in_window] = True
    has_marks = bool(len(places) or labels.any())
    is_field = tile.is_whole and entry.source.n_time_points == 1
    is_complete = not config.partial and (has_marks or (is_field and (given[0] is not None or dots is not None)))
    if not (has_marks or is_complete or rejected.any() or count is not None):
        return None
    places, rejected = places[labels[*places.T] == 0], rejected * (labels == 0)
    return Feedback(labels, places, rejected, is_complete, None if is_complete else count, zone)


def _examples(inputs: ImageList, config: SegmentConfig, note: Callable[[str], None]) -> Iterator[Example]:
    sources = [entry.source for entry in inputs.entries]
    dots = read_dots(sources, config.points) if config.points else {}
    counts = read_counts(sources, config.counts) if config.counts else {}
    for entry in inputs.entries:
        name = entry.source.id
        if name not in dots and name not in counts and not entry.maps.keys() & {"labels", "rejected"}:
            continue
        with naming(entry):
            check_fits(entry.source, config)
        if len(tiles := plan_tiles(entry.source, config)) > 1 and name in counts:
            raise InputError(f"{entry.name} is too large to learn from its count. Count a crop of it, or give dots.")
        for t in range(entry.source.n_time_points):
            exposure = None
            for tile in tiles:
                feedback = _feedback_in(entry, t, tile, dots.get(name), counts.get(name, {}).get(t), config)
                if feedback is None:
                    continue
                exposure = exposure or expose(config, entry, t, tiles, Workers())
                loaded = entry.read(t, None if tile.is_whole else tile.window, exposure)
                with naming(entry):
                    working = to_working(loaded, config)
                if working is not None:
                    yield Example(working, feedback, loaded)
                elif feedback.marks_objects:
                    note(f"Warning: {entry.name} looks blank, so what you marked in it is left out.")


def read_examples(inputs: ImageList, config: SegmentConfig, note: Callable[[str], None]) -> list[Example]:
    """Read the images that have feedback, each whole, and of a very large one the tiles that have some."""
    examples, filled = list[Example](), np.zeros(2)
    for example in _examples(inputs, config, note) if config.has_feedback else ():
        if filled.max() >= 1:
            note(f"Only the first {len(examples):,} images or tiles with feedback are learned from, which is plenty.")
            break
        examples.append(example)
        filled += (
            example.image.pixels.size / _MOST_PIXELS,
            math.prod(example.feedback.labels.shape) / _MOST_INPUT_PIXELS,
        )
    if config.has_feedback and not any(each.feedback.marks_objects for each in examples):
        given = config.labels or config.points or config.counts or config.rejected
        verb = "outlines" if config.labels else "marks"
        raise InputError(f"{given} {verb} no object in a usable image. Mark some, or leave it out.")
    return examples
