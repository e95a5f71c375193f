"""Segmenting one time point or one tile, and joining the tiles of a time point."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.labels import Spans, renumbered
from rulesight.tasks.segment.images.exposure import Exposure
from rulesight.tasks.segment.images.listed import ListedImage, LoadedImage, naming
from rulesight.tasks.segment.images.survey import typical_diameter
from rulesight.tasks.segment.images.working import spacing_of
from rulesight.tiling import Tile, Window

if TYPE_CHECKING:
    from rulesight.tasks.segment.model.segmenter import Segmenter


_WIDENINGS = 2


@dataclass(frozen=True)
class Piece:
    """The objects of a time point, or those that a tile owns."""

    window: Window
    labels: NDArray[np.int32]  # of the window, from 1 without gaps
    context: NDArray[np.int32]  # all objects that the window shows, whoever owns them
    known: dict[str, NDArray[Any]]  # of each object: the model's scores, or its `label` in the user's file
    highest: tuple[float, ...] | None = None  # for a tile: each channel's highest value in the whole image
    trust: float = math.nan  # of the whole window
    blank: bool = False
    typical_diameter: float = math.nan  # in the run's pixels, judged without the model and the stated range
    doubt: str = ""  # the likely cause of a low trust
    nuclei: NDArray[np.int32] | None = None  # under the numbers of `labels`
    cells: NDArray[np.int32] | None = None  # as the model outlines them round the objects, in any numbering
    specimen: NDArray[np.bool_] | None = None  # false on padding and data bars

    def __len__(self) -> int:
        return len(next(iter(self.known.values())))

    def only(self, kept: NDArray[np.bool_]) -> Self:
        """Keep some of the objects, in their order."""
        if kept.all():
            return self
        known = {name: values[kept] for name, values in self.known.items()}
        nuclei = None if self.nuclei is None else renumbered(self.nuclei, kept)
        return replace(self, labels=renumbered(self.labels, kept), known=known, nuclei=nuclei)

    def shares_of(self, taken: NDArray[np.bool_]) -> NDArray[np.float64]:
        inside = self.labels > 0
        sizes, lost = (np.bincount(self.labels[each], minlength=len(self) + 1)[1:] for each in (inside, inside & taken))
        return lost / sizes

    def beside(self, taken: NDArray[np.bool_]) -> Self:
        """Give way to the objects that earlier tiles put in the window. One that is mostly taken is the same object."""
        nuclei = None if self.nuclei is None else self.nuclei * ~taken
        return replace(self, labels=self.labels * ~taken, nuclei=nuclei).only(self.shares_of(taken) < 0.5)

    def with_recovered(self, outlines: Sequence[tuple[Window, NDArray[np.bool_]]], tile: Tile) -> Self:
        """Add the outlines whose middles lie in the tile's core. One on an object that was removed is that object."""
        labels, count = self.labels.copy() if outlines else self.labels, len(self)
        for window, mask in outlines:
            places = np.argwhere(mask) + [part.start for part in window]
            if all(part.start <= at < part.stop for part, at in zip(tile.core, places.mean(0), strict=True)):
                places -= [part.start for part in self.window]
                pixels = tuple(places[((places >= 0) & (places < labels.shape)).all(1)].T)
                if len(pixels[0]) and not (self.context[pixels].any() or labels[pixels].any()):
                    labels[pixels] = count = count + 1
        if count == len(self):
            return self
        known = {name: np.append(each, np.full(count - len(self), np.nan)) for name, each in self.known.items()}
        return replace(self, labels=labels, known=known | {"recovered": np.arange(count) >= len(self)})

    def with_neighbours(self) -> NDArray[np.int32]:
        """Give the labels, and the window's other objects under the numbers that follow."""
        others = self.context * (self.labels == 0)
        if not others.any():
            return self.labels
        others = renumbered(others, np.bincount(others.ravel())[1:] > 0)
        return np.where(others > 0, others + np.int32(len(self)), self.labels)


def owned_by(tile: Tile, labels: NDArray[np.integer], slack: float | NDArray = 0.0) -> NDArray[np.bool_]:
    """Tell for each object 1..N of a tile's window whether its centre lies in the core, or within `slack` of it."""
    spans = Spans.of(labels)
    middles = spans.start + 0.5
    middles[-1] += (spans.length - 1) / 2
    centres = np.stack([spans.total(spans.length * middle) for middle in middles], axis=1)
    centres /= spans.total(spans.length)[:, None]
    starts, stops = np.transpose([(part.start, part.stop) for part in tile.core_in_window])
    return ((centres >= starts - slack) & (centres < stops + slack)).all(1)


def _cut_by_window(tile: Tile, labels: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Tell for each object whether it reaches an edge of the window that is no edge of the image."""
    cut = np.zeros(labels.max() + 1, bool)
    for axis, (part, length) in enumerate(zip(tile.window, tile.shape, strict=True)):
        cut[labels.take([0] * (part.start > 0) + [-1] * (part.stop < length), axis).astype(int)] = True
    return cut[1:]


def _segment_window(segmenter: "Segmenter", entry: ListedImage, loaded: LoadedImage, window: Window) -> Piece:
    with naming(entry):
        found = segmenter.segment(loaded)
        typical = math.nan if found.blank else typical_diameter(loaded, segmenter.config)
    scores = {"rule_fit": found.rule_fit, "shape_fit": found.shape_fit, "confidence": found.confidence}
    highest = loaded.exposure.highest if loaded.exposure else None
    piece = Piece(window, found.labels, found.labels, scores, highest, found.trust, found.blank, typical)
    return replace(piece, doubt=found.doubt, nuclei=found.nuclei, specimen=found.specimen)


def segment_tile(
    segmenter: "Segmenter", entry: ListedImage, t: int, tile: Tile, exposure: Exposure | None
) -> tuple[Piece, LoadedImage]:
    """Give the objects whose centres lie in the core. If one does not fit in the margin, the margin grows."""
    if tile.is_whole:
        return _segment_window(segmenter, entry, loaded := entry.read(t), tile.window), loaded
    config = segmenter.config
    # Two tiles may place a centre a little differently. Both then claim the object, and `beside` keeps one.
    slack = config.diameter_px[0] / 3 / spacing_of(entry.source, config)
    for _ in range(_WIDENINGS + 1):
        piece = _segment_window(segmenter, entry, loaded := entry.read(t, tile.window, exposure), tile.window)
        owned = owned_by(tile, piece.labels, slack)
        if not (owned & _cut_by_window(tile, piece.labels)).any():
            break
        tile = tile.widened()
    return piece.only(owned), loaded
