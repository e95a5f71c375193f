"""Choose the few fields that a report shows, while a batch of any length streams past, and draw them."""

import csv
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rulesight.io.exchange.tables import TEXT_OPTIONS
from rulesight.io.images.lazy import pick_channel
from rulesight.io.listing.companions import companions
from rulesight.io.report.overlay import draw_outlines, to_display
from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.inputs.entries import ListedImage
from rulesight.tasks.segment.inputs.working import spacing_of
from rulesight.tasks.segment.results.outputs import Outputs
from rulesight.tasks.segment.results.summary import Summary
from rulesight.tiling import Window

N_RANDOM, N_WORST = 6, 4
ENLARGED_SIDE, LONGEST_SIDE = 800, 1400
SMALLEST_SHOWN_DIAMETER = 6
MOST_STRIDE = 4


@dataclass(frozen=True)
class Thumbnail:
    id: str
    picture: NDArray[np.uint8]
    n_objects: int
    trust: float | None
    notes: list[str]  # how the picture differs from the image


@dataclass(frozen=True, eq=False)
class _Field:
    entry: ListedImage
    outputs: Outputs
    summary: Summary
    name: str


class Gallery:
    """Keeps a random sample of the fields, and those that are trusted least."""

    def __init__(self, config: SegmentConfig) -> None:
        self._config = config
        self._generator = np.random.default_rng(config.seed)
        self._random: dict[_Field, float] = {}
        self._worst: dict[_Field, float] = {}

    def add(self, entry: ListedImage, outputs: Outputs, summary: Summary, name: str) -> None:
        trust = math.inf if summary.row["trust"] is None else summary.row["trust"]  # A blank field has no fault.
        field = _Field(entry, outputs, summary, name)
        for kept, capacity, rank in (self._random, N_RANDOM, self._generator.random()), (self._worst, N_WORST, trust):
            if rank < (max(kept.values()) if len(kept) == capacity else math.inf):
                kept[field] = rank
                if len(kept) > capacity:
                    del kept[max(kept, key=kept.__getitem__)]

    def random(self) -> list[Thumbnail]:
        return [self._draw(field) for field in self._random]

    def worst(self) -> list[Thumbnail]:
        """Draw the least trusted fields, worst first, less those that the random sample shows."""
        return [
            self._draw(field) for field in sorted(self._worst, key=self._worst.__getitem__) if field not in self._random
        ]

    def _draw(self, field: _Field) -> Thumbnail:
        """Outline the objects. A large image shrinks as far as its objects stay visible, and is then cropped."""
        source, row, notes = field.entry.source, field.summary.row, []
        flagged, middle = _read_rows(field)
        side = max(source.shape[-2:])
        smallest = self._config.diameter_px[0] / spacing_of(source, self._config)[-1]
        stride = max(1, min(math.ceil(side / LONGEST_SIDE), int(smallest / SMALLEST_SHOWN_DIAMETER), MOST_STRIDE))
        window = window_round(middle or [length / 2 for length in source.shape], source.shape, stride * LONGEST_SIDE)
        image = pick_channel(source.read(row["t"], window), field.entry.channel)
        labels = companions([source], field.outputs.file("labels"), "labels")[source.id].labels(
            row["t"], window, split=False
        )
        zoom, shown = max(1, ENLARGED_SIDE // side), (0,) * (labels.ndim - 2) + (slice(None, None, stride),) * 2
        if labels.ndim == 3:
            notes.append(f"slice {window[0].stop} of {source.shape[0]}")
        if side > stride * LONGEST_SIDE:
            notes.append(f"a part, from x = {window[-1].start}, y = {window[-2].start}")
        if stride > 1 or zoom > 1:
            notes.append(f"reduced {stride} times" if stride > 1 else f"enlarged {zoom} times")
        picture = draw_outlines(to_display(image.pixels[shown]), labels[shown], flagged, zoom=zoom)
        return Thumbnail(field.name, picture, row["n_objects"], row["trust"], notes)


def window_round(centre: list[float], shape: tuple[int, ...], side: int) -> Window:
    """Give a square of at most `side` inside the image, in one slice if that is a stack."""
    sides = [1] * (len(shape) - 2) + [min(side, length) for length in shape[-2:]]
    starts = np.clip(np.array(centre, int) - np.array(sides) // 2, 0, np.subtract(shape, sides)).tolist()
    return tuple(slice(start, start + length) for start, length in zip(starts, sides, strict=True))


def _read_rows(field: _Field) -> tuple[NDArray[np.bool_], list[float] | None]:
    """Give which objects are flagged, and where the middle one lies, since slides are mostly empty."""
    flagged, middle, wanted = [], None, field.summary.row
    with field.outputs.rows.open(**TEXT_OPTIONS) as file:
        for row in csv.DictReader(file):
            if int(row["t"]) == wanted["t"]:
                flagged.append(bool(row["flags"]))
                if len(flagged) == wanted["n_objects"] // 2 + 1:
                    middle = [float(row[name]) for name in ("z_px", "y_px", "x_px") if row[name]]
    return np.array(flagged, bool), middle
