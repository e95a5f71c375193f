"""Choose the few fields that a report shows, while a batch of any length streams past, and draw them."""

import csv
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.exchange.tables import TEXT_OPTIONS
from rulesight.io.images.image import Image
from rulesight.io.images.lazy import pick_channel
from rulesight.io.listing.companions import companions
from rulesight.io.report.overlay import draw_circles, draw_outlines, draw_rims, to_display
from rulesight.tasks.segment.analysis.measure import Request
from rulesight.tasks.segment.arrays.numbering import renumbered
from rulesight.tasks.segment.inputs.entries import ListedImage
from rulesight.tasks.segment.results.labellers import Labeller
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

    def __init__(self, labeller: Labeller) -> None:
        self._labeller = labeller
        self._generator = np.random.default_rng(labeller.config.seed if labeller.config else 0)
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

    def _read_again(self, field: _Field, window: Window) -> Image | None:
        """Give the pixels, if they are still those that were segmented."""
        try:
            now = Outputs.of(field.outputs.out, field.entry, self._labeller.options, self._labeller.stamp)
            return field.entry.source.read(field.summary.row["t"], window) if now == field.outputs else None
        except (InputError, OSError):
            return None

    def _draw(self, field: _Field) -> Thumbnail:
        """Outline the objects. A large image shrinks as far as its objects stay visible, and is then cropped."""
        source, row, notes = field.entry.source, field.summary.row, []
        flagged, middle = _read_rows(field)
        side, smallest = (
            max(source.shape[-2:]),
            np.quantile(field.summary.whole_diameters or [math.inf], 0.1, method="lower"),
        )
        stride = max(1, int(min(math.ceil(side / LONGEST_SIDE), smallest / SMALLEST_SHOWN_DIAMETER, MOST_STRIDE)))
        window = window_round(middle or [length / 2 for length in source.shape], source.shape, stride * LONGEST_SIDE)
        zoom, shown = max(1, ENLARGED_SIDE // side), (0,) * (len(window) - 2) + (slice(None, None, stride),) * 2

        def read(kind: str) -> NDArray[np.integer]:
            file = companions([source], field.outputs.file(kind), "labels")[source.id]
            return file.labels(row["t"], window, split=False)[shown]

        labels, request = read("labels"), self._labeller.request(source)
        if len(window) == 3:
            notes.append(f"slice {window[0].stop} of {source.shape[0]}")
        if side > stride * LONGEST_SIDE:
            notes.append(f"a part, from x = {window[-1].start}, y = {window[-2].start}")
        if stride > 1 or zoom > 1:
            notes.append(f"reduced {stride} times" if stride > 1 else f"enlarged {zoom} times")
        if (image := self._read_again(field, window)) is None:
            picture = np.zeros((*labels.shape, 3), np.uint8)
            notes.append("outlines only, because its files have been moved or changed")
        else:
            picture = _backdrop(image, field.entry.channel, request, shown)
        picture = draw_outlines(picture, renumbered(labels), np.isin(np.unique(labels[labels > 0]), flagged), zoom=zoom)
        if request.cells is not None:
            draw_rims(picture, read("cells").repeat(zoom, 0).repeat(zoom, 1))
        if request.spots is not None:
            places = (_read_spots(field, window) - [part.start for part in window[-2:]]) * zoom / stride
            draw_circles(picture, places, max(request.spot_diameter * zoom / stride, 4))
        return Thumbnail(field.name, picture, row["n_objects"], row["trust"], notes)


def _backdrop(image: Image, channel: str | None, request: Request, shown: tuple[Any, ...]) -> NDArray[np.uint8]:
    """Show the objects' channel in grey, with that of any cells in green and that of any spots in magenta."""
    picture = to_display((image if channel is None else pick_channel(image, channel)).pixels[shown])
    if request.cells is None and request.spots is None:
        return picture
    for index, tint in (request.cells, (0, 0.7, 0)), (request.spots, (1, 0, 1)):
        if index is not None:
            plane = image.pixels[shown][..., min(index, image.pixels.shape[-1] - 1)]
            picture = np.maximum(picture, to_display(plane) * tint).astype(np.uint8)
    return picture


def window_round(centre: list[float], shape: tuple[int, ...], side: int) -> Window:
    """Give a square of at most `side` inside the image, in one slice if that is a stack."""
    sides = [1] * (len(shape) - 2) + [min(side, length) for length in shape[-2:]]
    starts = np.clip(np.array(centre, int) - np.array(sides) // 2, 0, np.subtract(shape, sides)).tolist()
    return tuple(slice(start, start + length) for start, length in zip(starts, sides, strict=True))


def _rows_in(path: Path, field: _Field) -> Iterator[dict[str, str]]:
    with path.open(**TEXT_OPTIONS) as file:
        yield from (row for row in csv.DictReader(file) if int(row["t"]) == field.summary.row["t"])


def _read_rows(field: _Field) -> tuple[list[int], list[float] | None]:
    """Give the labels of the flagged objects, and where the middle object lies, since slides are mostly empty."""
    flagged, middle = [], None
    for number, row in enumerate(_rows_in(field.outputs.rows, field)):
        flagged += [int(row["label"])] * bool(row["flags"])
        if number == field.summary.row["n_objects"] // 2:
            middle = [float(row[name]) for name in ("z_px", "y_px", "x_px") if row[name]]
    return flagged, middle


def _read_spots(field: _Field, window: Window) -> NDArray[np.float64]:
    """Give (y, x) of the spots, in a stack of those that lie in the slice or next to it."""
    rows = _rows_in(field.outputs.spots, field)
    near = (row for row in rows if not row["z_px"] or abs(float(row["z_px"]) - 0.5 - window[0].start) < 1.5)
    return np.array([(float(row["y_px"]), float(row["x_px"])) for row in near]).reshape(-1, 2)
