"""Corrections by clicks, each of which takes effect at once, and the objects that are most worth asking about."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from rulesight.errors import InputError
from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.arrays.labels import changed_objects
from rulesight.tasks.segment.graph import Floats, Indices
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.model.segmenter import Segmenter
from rulesight.tasks.segment.teaching.candidates import (
    LEAST_MERIT,
    SAME,
    Candidates,
    Patch,
    Taste,
    middle_diameter,
    window_round,
)
from rulesight.tasks.segment.teaching.feedback import Feedback, Labels, Mask, shares_in
from rulesight.tiling import Window

_SMALLEST_PART = 0.15  # of an object that is split
_MOST_COMPARED = 1500  # candidates, whose covariance is a square matrix


class Question(NamedTuple):
    """An outline to show to the user, who answers with a click at its `place`."""

    clicks: "Clicks"
    place: tuple[int, ...]
    label: int  # 0 for an object that may have been missed
    outline: Patch

    @property
    def text(self) -> str:
        return "Is this one whole object?" if self.label else "Is there an object here?"


class _Before(NamedTuple):
    window: Window
    labels: Labels
    rejected: Labels
    right: frozenset[int]
    dots: dict[int, Indices]
    verdicts: Floats


def _inner(window: Window, outer: Window) -> Window:
    return tuple(slice(part.start - own.start, part.stop - own.start) for part, own in zip(window, outer, strict=True))


def _aligned(*patches: Patch) -> tuple[Window, list[Mask]]:
    """Give one window for all the patches, and their masks in it."""
    ends = np.array([[(part.start, part.stop) for part in patch.window] for patch in patches])
    start, stop = ends[..., 0].min(0), ends[..., 1].max(0)
    window, masks = tuple(map(slice, start.tolist(), stop.tolist())), np.zeros((len(patches), *stop - start), bool)
    for mask, patch in zip(masks, patches, strict=True):
        mask[_inner(patch.window, window)] = patch.mask
    return window, list(masks)


def _iou(one: Patch, other: Patch) -> float:
    first, second = _aligned(one, other)[1]
    return int((first & second).sum()) / max(int((first | second).sum()), 1)


class Clicks:
    """The objects of one image or stack, to be corrected by clicks. `rulesight.train` learns from it.

    A place is (y, x) or (z, y, x), in the image's pixels. Each click gives the window of `labels` that it concerned,
    or None if there was nothing to do.

    Attributes:
        labels: The objects as they are now. Whatever you paint or erase in this array is learned from too.
        highest: A new object gets a higher number than this.
    """

    def __init__(self, segmenter: Segmenter, loaded: LoadedImage, labels: Labels, time_point: int = 0) -> None:
        self.time_point, segmenter = time_point, segmenter.suited_to(loaded.image)
        if (working := segmenter.working(loaded)) is None:
            raise InputError("The image is blank or only noise, so it has no objects to correct.")
        self.labels, self._found, self._rejected = labels.copy(), labels.copy(), np.zeros_like(labels)
        self._candidates = candidates = Candidates(segmenter, working)
        self._scale = np.divide(working.pixels.shape, labels.shape)
        self._diameter, self.highest = middle_diameter(segmenter), int(labels.max())
        self._right, self._dots, self._history = frozenset[int](), dict[int, Indices](), list[_Before]()
        self._rests = set[int]()  # objects that lost a part to another, and that nobody has judged since
        self._shown: tuple[int, list[Patch]] = 0, []  # the object that was last added, and the outlines that it has had

        ranked = np.argsort(-candidates.merits)[: np.count_nonzero(candidates.merits >= LEAST_MERIT)]
        self._askable = np.append(np.arange(candidates.n_found), candidates.fill(candidates.found, ranked))
        middles = np.reshape(
            [candidates.patch(number).middle() for number in self._askable.tolist()], (-1, labels.ndim)
        )
        self._places, self._verdicts = ((middles + 0.5) / self._scale).astype(np.int64), np.full(len(middles), np.nan)
        # Nobody can judge a sliver at the image's edge.
        self._is_skipped = (np.minimum(middles, np.subtract(working.pixels.shape, 1) - middles)[:, -2:] < 3).any(1)

    def __len__(self) -> int:
        """Give the number of clicks so far."""
        return len(self._history)

    def confirm(self, place: ArrayLike) -> Window | None:
        """Say that the object there is right."""
        if not (label := self._label_at(place)):
            return None
        self._begin(patch := self._patch_of(label), is_right=True)
        self._mark_right(label)
        return patch.window

    def add(self, place: ArrayLike) -> Window | None:
        """Outline the object there. On an object that is outlined already, try the next best outline."""
        pixel = self._pixel(place)
        old = self._patch_of(label) if (label := int(self.labels[*pixel])) else None
        tried = [*self._shown[1] * (self._shown[0] == label), old] if old else []
        new = next((each for each in self._offers(pixel, label) if all(_iou(each, it) < SAME for it in tried)), None)
        if new is None:
            return None
        window, (mask, *earlier) = _aligned(new, *tried[-1:])
        self._begin(Patch(window, np.any([mask, *earlier], axis=0)), is_right=old is None)
        labels, self.highest = self.labels[window], self.highest + 1
        # A large rest is another object, with which this one had been merged.
        if earlier and (label in self._dots or np.count_nonzero(earlier[0] & ~mask) < 0.5 * np.count_nonzero(mask)):
            labels[earlier[0]] = 0
        labels[mask] = self.highest
        if not earlier:
            self._rejected[window][mask] = 0
        elif label not in self._dots:  # Learning must not come back to the outline that was turned down.
            self._rejected[window][earlier[0]] = len(self)
        self._forget(label)
        self._rests.add(label)
        self._dots[self.highest], self._shown = pixel, (self.highest, [*tried, new])
        return window

    def reject(self, place: ArrayLike) -> Window | None:
        """Say that there is no object there, and remove any that was found."""
        label = int(self.labels[*(pixel := self._pixel(place))])
        if (patch := self._patch_of(label) if label else next(self._offers(pixel, 0), None)) is None:
            return None
        self._begin(patch, is_right=False)
        self.labels[patch.window][patch.mask], self._rejected[patch.window][patch.mask] = 0, len(self)
        self._forget(label)
        return patch.window

    def join(self, place: ArrayLike, other: ArrayLike | None = None) -> Window | None:
        """Make one object of those at two places or, with one place, of the two that lie nearest to it."""
        pair = self._nearest_two(self._pixel(place)) if other is None else [*map(self._label_at, (place, other))]
        if len(set(pair) - {0}) < 2:
            return None
        window, masks = _aligned(*map(self._patch_of, pair))
        # The seam between them becomes a part of the object.
        reach, spacing = 0.2 * self._diameter, self._scale
        margins = np.ceil(reach / spacing).astype(int) + 1
        grown = native.nearest_zero(np.pad(~(masks[0] | masks[1]), margins[:, None], constant_values=True), spacing)[0]
        closed = native.nearest_zero(grown <= reach, spacing)[0][*map(slice, margins, -margins)] > reach
        mask = masks[0] | masks[1] | (closed & (self.labels[window] == 0))
        self._begin(Patch(window, mask), is_right=False)
        self.labels[window][mask] = pair[0]
        self._forget(pair[1])
        self._mark_right(pair[0])
        return window

    def split(self, place: ArrayLike, other: ArrayLike | None = None) -> Window | None:
        """Part an object in two: between two places in it or, with one place, where that fits best."""
        pixel = self._pixel(place)
        if not (label := int(self.labels[*pixel])) or (other is not None and self._label_at(other) != label):
            return None
        whole = self._patch_of(label)
        part = self._rival_within(whole, pixel) if other is None else None
        if part is None:
            seeds = _ends_of(whole.mask) if other is None else [pixel, self._pixel(other)] - _start_of(whole.window)
            part = self._flooded(whole, seeds)
        if not 0 < np.count_nonzero(part) < np.count_nonzero(whole.mask):
            return None
        self._begin(whole, is_right=False)
        self.labels[whole.window][part] = self.highest = self.highest + 1
        self._mark_right(label, self.highest)
        return whole.window

    def skip(self, where: Mask) -> None:
        """Ask no more about what lies in this mask, which has the shape of `labels`."""
        self._is_skipped |= where[*self._places.T]

    def undo(self) -> Window | None:
        """Take back the last click."""
        if not self._history:
            return None
        window, labels, rejected, self._right, self._dots, self._verdicts = self._history.pop()
        self.labels[window], self._rejected[window] = labels, rejected
        return window

    def questions(self, count: int = 1, others: Sequence["Clicks"] = ()) -> list[Question]:
        """Give the outlines whose answers would teach most, of this image and any `others`. Ask anew after a click."""
        images = [self, *(each for each in others if each is not self)]
        taste = Taste([each._candidates for each in images])
        numbers = np.concatenate([each._askable + start for each, start in zip(images, taste.starts, strict=False)])
        verdicts = np.concatenate([each._verdicts for each in images])
        owners = [(each, row) for each in images for row in range(len(each._askable))]
        is_free = np.concatenate([each._are_open() for each in images]) & np.isnan(verdicts)
        rows, questions = (
            np.random.default_rng(0).permutation(np.flatnonzero(is_free))[:_MOST_COMPARED],
            list[Question](),
        )
        while len(rows) and len(questions) < count:
            taste.learn(numbers[~np.isnan(verdicts)], verdicts[~np.isnan(verdicts)])
            best = rows[taste.worth_asking(numbers[rows]).argmax()]
            questions.append(Clicks._question(*owners[best]))
            verdicts[best], rows = taste.chances(numbers[[best]])[0], rows[rows != best]
        return questions

    def feedback(self) -> Feedback:
        """An object that was only added counts as a dot, as the user has said where it is, and not where it ends."""
        labels, dots = self.labels, {label: at for label, at in self._dots.items() if self.labels[*at] == label}
        painted = set(np.unique(changed_objects(self._found, labels)).tolist()) - self._rests
        right = labels * np.isin(labels, [*(painted | self._right) - dots.keys()])
        erased = self._found * (shares_in(labels == 0, self._found) > 0.9)[self._found]
        rejected = np.where(self._rejected > 0, self._rejected + self._found.max(), erased) * (right == 0)
        return Feedback(right, np.reshape([*dots.values()], (-1, labels.ndim)).astype(np.int64), rejected, False)

    def _question(self, row: int) -> Question:
        label = int(self.labels[*self._places[row]])
        outline = self._patch_of(label) if label else self._on_image(self._candidates.patch(self._askable[row]))
        return Question(self, tuple(self._places[row].tolist()), label, outline)

    def _are_open(self) -> Mask:
        return (self.labels[*self._places.T] == self._found[*self._places.T]) & ~self._is_skipped

    def _pixel(self, place: ArrayLike) -> Indices:
        pixel = np.floor(np.asarray(place, float) + 0.5)
        if pixel.shape != (self.labels.ndim,) or not ((pixel >= 0) & (pixel < self.labels.shape)).all():
            raise InputError(f"{np.asarray(place).tolist()} is no place in an image of shape {self.labels.shape}.")
        return pixel.astype(np.int64)

    def _label_at(self, place: ArrayLike) -> int:
        return int(self.labels[*self._pixel(place)])

    def _patch_of(self, label: int) -> Patch:
        (window,) = ndimage.find_objects((self.labels == label).view(np.uint8))
        return Patch(window, self.labels[window] == label)

    def _nearest_two(self, pixel: Indices) -> list[int]:
        window = window_round(pixel, pixel + 1, int(self._diameter / self._scale[-1]) + 1, self.labels.shape)
        places = np.argwhere(self.labels[window]) + _start_of(window)
        nearest_first = self.labels[*places[np.argsort((((places - pixel) * self._scale) ** 2).sum(1))].T]
        return list(dict.fromkeys(nearest_first.tolist()))[:2]

    def _begin(self, concerned: Patch, *, is_right: bool) -> None:
        """Remember what a click is about to change, and note its verdict on the candidates there."""
        window, self.highest = concerned.window, max(self.highest, int(self.labels.max()))
        maps = self.labels[window].copy(), self._rejected[window].copy()
        self._history.append(_Before(window, *maps, self._right, dict(self._dots), self._verdicts.copy()))
        places = self._places - _start_of(window)
        rows = np.flatnonzero(((places >= 0) & (places < concerned.mask.shape)).all(1))
        self._verdicts[rows[concerned.mask[*places[rows].T]]] = is_right

    def _forget(self, label: int) -> None:
        self._right -= {label}
        self._dots.pop(label, None)

    def _mark_right(self, *labels: int) -> None:
        for label in labels:
            self._forget(label)
        self._right |= set(labels)

    def _sampled(self, values: NDArray[Any], start: Indices, window: Window) -> Floats:
        """Read a map, which begins at `start` on the working grid, at the image's pixels in a window."""
        offset = (_start_of(window) + 0.5) * self._scale - 0.5 - start
        sides = tuple(part.stop - part.start for part in window)
        return ndimage.affine_transform(values, np.diag(self._scale), offset, sides, np.float32, 1, "nearest")

    def _on_image(self, patch: Patch) -> Patch:
        start = _start_of(patch.window)
        first, last = np.floor(start / self._scale), np.ceil((start + patch.mask.shape) / self._scale)
        window = window_round(first.astype(np.int64), last.astype(np.int64), 0, self.labels.shape)
        return Patch(window, self._sampled(np.pad(patch.mask, 1).view(np.uint8), start - 1, window) >= 0.5)

    def _rivals_at(self, pixel: Indices) -> Iterator[Patch]:
        """Give the candidates that may be meant by a click, the best first."""
        point = ((pixel + 0.5) * self._scale).astype(np.int64)[None]
        numbers = self._candidates.holding(point).row
        rewards = self._candidates.rewards(numbers, point)
        for number in numbers[np.argsort(-rewards)[: np.count_nonzero(rewards >= LEAST_MERIT)]]:
            yield self._on_image(self._candidates.patch(number))

    def _offers(self, pixel: Indices, own: int) -> Iterator[Patch]:
        """Give outlines for the object at a pixel, which leave all objects but its `own` as they are."""
        point, shape = ((pixel + 0.5) * self._scale).astype(np.int64), self._candidates.regions.superpixels.shape
        balls = (self._on_image(Patch.ball(point, share * self._diameter, shape)) for share in (0.5, 0.7, 0.35))
        for patches, least in (self._rivals_at(pixel), 0.75), (balls, 0):
            for window, mask in patches:
                free = mask & np.isin(self.labels[window], [0, own])
                at = np.clip(pixel - _start_of(window), 0, np.subtract(mask.shape, 1))
                if np.count_nonzero(free) > least * np.count_nonzero(mask) and free[*at]:
                    parts = native.components(free)
                    yield Patch(window, parts == parts[*at])

    def _rival_within(self, whole: Patch, pixel: Indices) -> Mask | None:
        for rival in self._rivals_at(pixel):
            window, (own, other) = _aligned(whole, rival)
            shared = np.count_nonzero(own & other)
            if _SMALLEST_PART < shared / np.count_nonzero(own) < 1 - _SMALLEST_PART and shared > 0.7 * other.sum():
                # Slivers that the rival leaves along its rim go with it.
                rests = native.components((own & ~other)[_inner(whole.window, window)])
                return whole.mask & (rests != np.bincount(rests.ravel())[1:].argmax() + 1)
        return None

    def _flooded(self, whole: Patch, seeds: Indices) -> Mask:
        """Give the second seed's part, which ends at a seam in the evidence or at a waist."""
        evidence, (window, mask) = self._candidates.regions.evidence, whole
        boundary = self._sampled(evidence.boundary, np.zeros(mask.ndim, np.int64), window)
        depth = native.distance_to_zero(np.pad(mask, 1))[(slice(1, -1),) * mask.ndim]
        markers = np.zeros(mask.shape, np.int32)
        markers[*np.transpose(seeds)] = 1, 2
        # Without the last term, a flood would run along an even ridge and take all but the other seed.
        away = native.distance_to_zero(markers == 0) / max(float(np.linalg.norm(seeds[0] - seeds[1])), 1)
        return native.watershed(boundary - 0.5 * depth / depth.max() + away, markers, mask) == 2


def _start_of(window: Window) -> Indices:
    return np.array([part.start for part in window])


def _ends_of(mask: Mask) -> Indices:
    """Give the pixels nearest to the middles of a mask's two halves, along its longest axis."""
    places = np.argwhere(mask)
    centred = places - places.mean(0)
    along = centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    halves = places[along <= 0], places[along >= 0]
    return np.array([half[((half - half.mean(0)) ** 2).sum(1).argmin()] for half in halves])
