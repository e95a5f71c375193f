"""What the user has said by clicks, with the brush and with dots, and how a model learns from all of it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import napari
import numpy as np
from app_model.types import KeyCode, KeyMod
from napari.layers import Labels
from numpy.typing import NDArray
from qtpy.QtCore import QTimer

import rulesight
from rulesight.errors import InputError
from rulesight.tasks.segment.arrays.labels import changed_objects, renumbered
from rulesight.tasks.segment.teaching.clicks import Clicks
from rulesight.tasks.segment.teaching.feedback import Feedback, shares_in
from rulesight.tiling import Window
from rulesight.viewer.fields import ATTACHED, Finder, Found, Search, field_of, labels_of
from rulesight.viewer.layers import Layout, to_world

_CORRECTIONS = "rulesight corrections"  # in a layer's metadata, so that they outlive the panel
_CLOCK = itertools.count()

Frame = NDArray[np.int32]
Mask = NDArray[np.bool_]


class Step(NamedTuple):
    """A click with the window that it changed, or a stroke, which napari itself can undo."""

    time: int
    click: tuple[int, Window, Frame, Frame] | None = None  # the time point, the window, and that before and after


class Corrections:
    """The clicks and strokes on one layer of objects, whose data always has the last word.

    Attributes:
        clicks: Of the time points that are ready for them.
        complete: The time points in which every object is right.
    """

    def __init__(self, layer: Labels) -> None:
        self.layer, self.layout, self._table = layer, Layout.of(layer), layer.features
        self.found: Found = layer.metadata[ATTACHED]
        self.clicks, self.complete, self.steps = dict[int, Clicks](), set[int](), list[Step]()
        self._highest, self._changed = int(self.found.labels.max()), dict[int, NDArray[np.int32]]()
        layer.events.paint.connect(self._note_stroke)
        layer.bind_key(KeyMod.CtrlCmd | KeyCode.KeyZ, lambda _: self.undo(), overwrite=True)
        layer.bind_key(KeyMod.CtrlCmd | KeyMod.Shift | KeyCode.KeyZ, self._redo_stroke, overwrite=True)

    @classmethod
    def of(cls, layer: Labels) -> "Corrections":
        """A duplicate of a layer comes with the metadata of the original, and gets its own."""
        if (kept := layer.metadata.get(_CORRECTIONS)) is None or kept.layer is not layer:
            layer.metadata = {**layer.metadata, _CORRECTIONS: cls(layer)}
        return layer.metadata[_CORRECTIONS]

    @property
    def frames(self) -> Frame:
        return self.layout.frames(self.layer.data)

    @property
    def _found_frames(self) -> Frame:
        return self.layout.frames(self.found.labels)

    def preparation(self, search: Search, finder: Finder, t: int) -> Callable[[], Clicks]:
        """Give the work that makes a time point ready for clicks. Those that got none give up their memory."""
        self.clicks = {other: each for other, each in self.clicks.items() if len(each)}
        finder, labels = self.found.finder or finder, self._found_frames[t]
        return lambda: replace(finder(search.frame(t), search.frame_reading), labels=labels).clicks(finder.model)

    def synced(self, t: int) -> Clicks:
        """Give the clicks of a time point, with all that has been painted since."""
        (clicks := self.clicks[t]).labels[:] = self.frames[t]
        return clicks

    def click(self, tool: str, t: int, pixel: Sequence[int]) -> bool:
        """Take the name of a method of `Clicks`. Tell whether there was anything to do."""
        clicks = self.synced(t)
        clicks.highest = max(clicks.highest, self._highest)  # No two time points share a number.
        if (window := getattr(clicks, tool)(pixel)) is None:
            return False
        shown, self._highest = self.frames[t][window], clicks.highest
        self.steps.append(Step(next(_CLOCK), (t, window, shown.copy(), clicks.labels[window].copy())))
        shown[:] = clicks.labels[window]
        self._show([t])
        return True

    def undo(self) -> None:
        """Take back the last click or stroke."""
        if not self.steps or (click := self.steps.pop().click) is None:
            self.layer.undo()
            self._show()
            return
        t, window, before, after = click
        self.clicks[t].undo()
        np.copyto(shown := self.frames[t][window], before, where=shown == after)
        self._show([t])

    def _note_stroke(self) -> None:
        self.steps.append(Step(next(_CLOCK)))
        QTimer.singleShot(0, self._show)  # Some of napari's tools tell of a stroke before they paint it.

    def _redo_stroke(self, layer: Labels) -> None:
        layer.redo()
        self._note_stroke()

    def _show(self, times: Sequence[int] = ()) -> None:
        """Nuclei follow their cells, and an object that has changed loses its measurements."""
        for t in times or range(len(self.frames)):
            self._changed[t] = differing(self._found_frames[t], self.frames[t])
            if self.found.nuclei is not None and self.found.in_nucleus is not None:
                self.layout.frames(self.found.nuclei)[t] = self.frames[t] * self.layout.frames(self.found.in_nucleus)[t]
        self.layer.features = self._table[~self._table["index"].isin(np.concatenate([*self._changed.values()]))]
        self.layer.refresh(extent=False)

    def times(self) -> list[int]:
        """Give the time points of which the user has said anything."""
        clicked = {t for t, each in self.clicks.items() if len(each)} | self.complete
        pairs = enumerate(zip(self.frames, self._found_frames, strict=True))
        return [t for t, pair in pairs if t in clicked or not np.array_equal(*pair)]

    def feedback(self, t: int) -> Feedback:
        shown, found = self.frames[t], self._found_frames[t]
        if t in self.clicks:
            said = self.synced(t).feedback()
        else:
            erased = found * (shares_in(shown == 0, found) > 0.9)[found] * (shown == 0)
            painted = changed_objects(found, shown).astype(np.int32)
            said = replace(Feedback.of_labels(painted), rejected=erased, is_complete=False)
        if t not in self.complete:
            return said
        return replace(Feedback.of_labels(shown.copy()), rejected=said.rejected * (shown == 0))

    def settled(self, t: int) -> Mask:
        """Give the objects and the ground that the user has judged."""
        shown, said = self.frames[t], self.feedback(t)
        is_added = _without_dotted(shown, said.dots) != shown
        return (said.labels > 0) | is_added | ((said.rejected > 0) & (shown == 0)) | said.is_complete

    def lay_over(self, labels: Frame, t: int) -> None:
        """Put what the user has settled into new labels, in place of the objects there."""
        kept, highest = renumbered(self.frames[t] * (settled := self.settled(t))), labels.max()
        same = changed_objects(kept, labels) != labels  # These keep their numbers, and so their measurements.
        labels[:] = np.where(same, labels, np.where(kept > 0, kept + highest, _outside(settled, labels)))


def differing(old: Frame, new: Frame) -> NDArray[np.int32]:
    """Give the numbers that have gained or lost any pixel."""
    differs = old != new
    return np.union1d(old[differs], new[differs])


def _outside(mask: Mask, labels: Frame, share: float = 0.5) -> Frame:
    """Drop the objects of which more than a share lies in the mask."""
    return labels * (shares_in(mask, labels) <= share)[labels]


def _without_dotted(labels: Frame, dots: NDArray[np.int64]) -> Frame:
    return labels * ~np.isin(labels, labels[*dots.T])


def _merged(old: Feedback, new: Feedback) -> Feedback:
    """Where two rounds disagree, the newer counts."""
    settled = (new.labels > 0) | (new.rejected > 0)

    def joined(older: Frame, newer: Frame, share: float) -> Frame:
        return np.where(newer > 0, newer + older.max(), _without_dotted(_outside(settled, older, share), new.dots))

    dots = np.vstack([old.dots[~settled[*old.dots.T]], new.dots])
    # An old outline was laid over the new round, so whatever touches it there has changed it.
    labels, rejected = joined(old.labels, new.labels, 0), joined(old.rejected, new.rejected, 0.5)
    return Feedback(labels, dots, rejected, old.is_complete or new.is_complete)


def feedback_in(viewer: napari.Viewer, search: Search) -> dict[int, Feedback]:
    """Give all that has been said of an image's time points, in any of its layers and with its dots."""
    said, layers = dict[int, Feedback](), [Corrections.of(each) for each in labels_of(viewer, search.image)]
    for own in layers:
        for t in own.times():
            said[t] = _merged(said[t], own.feedback(t)) if t in said else own.feedback(t)
    places, blank = _dots_on(viewer, search), np.zeros(search.layout.frames_shape[1:], np.int32)
    for t in np.unique(places[:, 0]).tolist():
        dots, shown = places[places[:, 0] == t, 1:], layers[-1].frames[t] if layers else blank
        clicked = said.get(t, replace(Feedback.of_labels(blank), is_complete=False))
        # An object that has both a click and a dot must not count as two.
        others = clicked.dots[_without_dotted(shown, dots)[*clicked.dots.T] > 0]
        is_complete = clicked.is_complete or field_of(search.image).has_all_dots
        said[t] = replace(clicked, dots=np.vstack([others, dots]), is_complete=is_complete)
    return {t: each for t, each in said.items() if each.marks_objects}


def _dots_on(viewer: napari.Viewer, search: Search) -> NDArray[np.int64]:
    """Take dots for where they are shown, as their layer may have another scale or place than the image."""
    image, layout, points = search.image, search.layout, field_of(search.image).dots
    if points is None or points not in viewer.layers:
        return layout.places(np.zeros((0, image.ndim)))
    if any(length > 1 for length in layout.shape[: -points.ndim]):
        raise InputError(f"{points.name} has fewer axes than {image.name}, so its dots have no slice or time point.")
    world = np.c_[points.data, np.ones(len(points.data))] @ to_world(points).T
    world = np.pad(world, [(0, 0), (image.ndim, 0)])[:, -image.ndim - 1 :]
    return layout.places((world @ np.linalg.inv(to_world(image)).T)[:, :-1])


class Lesson(NamedTuple):
    search: Search
    t: int
    said: Feedback


def learned_from(lessons: Sequence[Lesson], start: Finder) -> Any:
    """Train a model on images that are read alike. It touches no layer, and so may run in a thread."""
    images, reading = [each.search.frame(each.t) for each in lessons], lessons[0].search.frame_reading
    feedback = [each.said for each in lessons]
    if is_partial := not all(each.is_complete for each in feedback):
        # Now nothing counts as background unless it is rejected, so reject all that a complete image leaves unmarked.
        for number, said in enumerate(feedback):
            if said.is_complete:
                unmarked = _without_dotted(_outside(said.labels > 0, start(images[number], reading).labels), said.dots)
                rejected = np.where(unmarked > 0, unmarked + said.rejected.max(), said.rejected)
                feedback[number] = replace(said, rejected=rejected)
    given: dict[str, list[Any]] = {
        "labels": [each.labels if each.labels.any() else None for each in feedback],
        "rejected": [each.rejected if each.rejected.any() else None for each in feedback],
        "points": [each.dots if len(each.dots) else None for each in feedback],
    }
    settings = {name: marks for name, marks in given.items() if any(each is not None for each in marks)}
    origin = {"init": start.model} if start.model else start.description
    return rulesight.train(images, partial=is_partial, **settings, **origin, **reading)
