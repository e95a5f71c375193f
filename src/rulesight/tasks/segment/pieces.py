"""Segmenting one frame or one tile, and joining the tiles of a frame."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from rulesight.atomic import atomic_path
from rulesight.errors import InputError
from rulesight.parallel import Died, Workers
from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.exposure import Exposure, Light
from rulesight.tasks.segment.inputs import Entry, Input, Window
from rulesight.tasks.segment.results.measure import highest_values
from rulesight.tasks.segment.results.spans import Spans
from rulesight.tasks.segment.sizing import estimate_diameter
from rulesight.tasks.segment.working import levels_of, lights_of, signal_of, signals_of, spacing_of
from rulesight.tiling import Tile, size_of

if TYPE_CHECKING:
    from rulesight.tasks.segment.predictor import SegmentPredictor

T = TypeVar("T")

_WIDENINGS = 2


@dataclass(frozen=True)
class Piece:
    """The objects of a frame, or those that a tile owns."""

    window: Window
    labels: NDArray[np.int32]  # of the window, from 1 without gaps
    rule_fit: NDArray[np.floating]
    shape_fit: NDArray[np.floating]
    blank: bool
    typical_diameter: float  # in the run's pixels, judged without the model and the stated range; NaN if unclear

    def only(self, kept: NDArray[np.bool_]) -> Self:
        """Keep some of the objects, in their order."""
        if kept.all():
            return self
        numbers = np.append(0, np.cumsum(kept) * kept).astype(np.int32)
        return replace(self, labels=numbers[self.labels], rule_fit=self.rule_fit[kept], shape_fit=self.shape_fit[kept])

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
            fits = stored["rule_fit"], stored["shape_fit"]
            return cls(window, labels, *fits, bool(stored["blank"]), float(stored["typical_diameter"]))


@contextmanager
def naming(entry: Entry) -> Iterator[None]:
    """Put the file's name before the errors of work on its pixels."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{entry.name} {error}") from error
    except MemoryError as error:
        raise InputError(f"{entry.name} does not fit in memory. Give predict a smaller --tile.") from error


def survived(result: T | Died, entry: Entry) -> T:
    if isinstance(result, Died):
        raise InputError(f"{entry.name} killed its worker, most likely for lack of memory. Try a smaller --tile.")
    return result


def _look(
    config: SegmentConfig, entry: Entry, t: int, pedestal: float, total: int, core: Window
) -> tuple[list[Light | None], tuple[float, ...]]:
    source = entry.read(t, core)
    with naming(entry):
        lights = lights_of(signals_of(source, config, pedestal), source, config, size_of(core) / total)
    return lights, highest_values(source.image.pixels)


def expose(config: SegmentConfig, entry: Entry, t: int, tiles: Sequence[Tile], workers: Workers) -> Exposure | None:
    """Find one scale for the tiles of a frame. A frame that is not divided needs none."""
    if tiles[0].is_whole:
        return None
    pedestal = entry.source.read(t, (slice(0, 1),) * len(entry.source.shape)).pixels.min().item()
    cores = [tile.core for tile in tiles]
    look = partial(_look, config, entry, t, pedestal, sum(map(size_of, cores)))
    lights, highest = zip(*(survived(each, entry) for each in workers.map(look, cores)), strict=True)
    maps = (entry.maps["boundaries"].values(t, core) for core in cores if "boundaries" in entry.maps)
    ends = [float(end) for each in maps for end in (each.min(), each.max())]
    boundary_range = (min(ends), max(ends)) if ends else None
    return Exposure(pedestal, *levels_of(lights, config), tuple(np.max(highest, axis=0).tolist()), boundary_range)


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


def typical_diameter(source: Input, config: SegmentConfig) -> float:
    """Estimate the objects' size in the run's pixels from the image alone. Give NaN where that is unclear."""
    if config.objects == "any":  # Rays could not tell the inside of an edge from its outside.
        return math.nan
    spacing = spacing_of(source.image, config)
    estimate = estimate_diameter(
        signal_of(source, config), spacing / spacing[-1], config.objects or "bright", config.shape
    )
    return math.nan if estimate is None else estimate * float(spacing[-1])


def segment_whole(predictor: "SegmentPredictor", entry: Entry, source: Input, window: Window) -> Piece:
    with naming(entry):
        found = predictor.segment(source)
        typical = math.nan if found.blank else typical_diameter(source, predictor.config)
    return Piece(window, found.labels, found.rule_fit, found.shape_fit, found.blank, typical)


def segment_tile(predictor: "SegmentPredictor", entry: Entry, t: int, tile: Tile, exposure: Exposure | None) -> Piece:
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
