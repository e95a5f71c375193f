"""Segmenting one time point or one tile, and joining the tiles of a time point."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.atomic import atomic_path
from rulesight.tasks.segment.arrays.numbering import renumbered
from rulesight.tasks.segment.arrays.spans import Spans
from rulesight.tasks.segment.inputs.entries import ListedImage, LoadedImage, naming
from rulesight.tasks.segment.inputs.exposure import Exposure
from rulesight.tasks.segment.inputs.survey import typical_diameter
from rulesight.tasks.segment.inputs.working import spacing_of
from rulesight.tiling import Tile, Window

if TYPE_CHECKING:
    from rulesight.tasks.segment.predictor import SegmentPredictor


_WIDENINGS = 2
_SCORES = "rule_fit", "shape_fit", "confidence"


@dataclass(frozen=True)
class Piece:
    """The objects of a time point, or those that a tile owns."""

    window: Window
    labels: NDArray[np.int32]  # of the window, from 1 without gaps
    rule_fit: NDArray[np.floating]
    shape_fit: NDArray[np.floating]
    confidence: NDArray[np.floating]
    trust: float  # of the whole window
    blank: bool
    typical_diameter: float  # in the run's pixels, judged without the model and the stated range; NaN if unclear

    def only(self, kept: NDArray[np.bool_]) -> Self:
        """Keep some of the objects, in their order."""
        if kept.all():
            return self
        scores: dict[str, Any] = {name: getattr(self, name)[kept] for name in _SCORES}
        return replace(self, labels=renumbered(self.labels, kept), **scores)

    def beside(self, taken: NDArray[np.bool_]) -> Self:
        """Give way to the objects that earlier tiles put in the window. One that is mostly taken is the same object."""
        inside, count = self.labels > 0, len(self.rule_fit) + 1
        sizes, lost = (np.bincount(self.labels[where], minlength=count)[1:] for where in (inside, inside & taken))
        return replace(self, labels=self.labels * ~taken).only(2 * lost < sizes)

    def write(self, path: Path) -> None:
        with atomic_path(path) as temporary:
            ends = [(part.start, part.stop) for part in self.window]
            small = self.labels.astype(np.min_scalar_type(len(self.rule_fit)))
            arrays: dict[str, Any] = vars(self) | {"window": ends, "labels": small}
            np.savez_compressed(temporary, **arrays)

    @classmethod
    def read(cls, path: Path) -> Self:
        with np.load(path) as stored:
            window, labels = (
                tuple(slice(*ends) for ends in stored["window"].tolist()),
                stored["labels"].astype(np.int32),
            )
            single = {name: stored[name].item() for name in ("trust", "blank", "typical_diameter")}
            return cls(window, labels, **{name: stored[name] for name in _SCORES}, **single)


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


def segment_whole(predictor: "SegmentPredictor", entry: ListedImage, loaded: LoadedImage, window: Window) -> Piece:
    with naming(entry):
        found = predictor.segment(loaded)
        typical = math.nan if found.blank else typical_diameter(loaded, predictor.config)
    return Piece(
        window, found.labels, found.rule_fit, found.shape_fit, found.confidence, found.trust, found.blank, typical
    )


def segment_tile(
    predictor: "SegmentPredictor", entry: ListedImage, t: int, tile: Tile, exposure: Exposure | None
) -> Piece:
    """Give the objects whose centres lie in the core. If one does not fit in the margin, the margin grows."""
    if tile.is_whole:
        return segment_whole(predictor, entry, entry.read(t), tile.window)
    config = predictor.config
    # Two tiles may place a centre a little differently. Both then claim the object, and `beside` keeps one.
    slack = config.diameter_px[0] / 3 / spacing_of(entry.source, config)
    for _ in range(_WIDENINGS + 1):
        piece = segment_whole(predictor, entry, entry.read(t, tile.window, exposure), tile.window)
        owned = owned_by(tile, piece.labels, slack)
        if not (owned & _cut_by_window(tile, piece.labels)).any():
            break
        tile = tile.widened()
    return piece.only(owned)
