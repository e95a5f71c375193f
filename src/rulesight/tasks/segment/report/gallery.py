"""Choose the few fields that a report shows, while a batch of any length streams past, and draw them."""

import csv
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rulesight.io.exchange.tables import TEXT_OPTIONS
from rulesight.io.images.image import Image
from rulesight.io.images.lazy import pick_channel
from rulesight.io.listing.companions import companions
from rulesight.io.report.overlay import choose_colours, circles_path, outline_paths, to_display
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.batch.finished import Field
from rulesight.tasks.segment.batch.sources import ObjectSource
from rulesight.tasks.segment.measuring.measure import Request
from rulesight.tiling import Window

N_RANDOM, N_WORST = 6, 4
LONGEST_SIDE = 2560  # takes the frame of a usual camera whole
_MOST_OBJECTS, _MOST_SPOTS, _MOST_EDGES = 2500, 10_000, 500_000  # in one picture, to bound the page


@dataclass(frozen=True)
class Picture:
    """A field or a part of one, at full resolution, with SVG paths to lay over it."""

    id: str
    pixels: NDArray[np.uint8]
    n_objects: int
    trust: float | None
    pixel_um: float | None
    notes: list[str]  # how the picture differs from the image
    outlines: list[tuple[str, str]]  # each object's path and colour
    marks: str  # the path of all cells and spots
    table: list[list[str]]  # a header, and the row of each outline


class Gallery:
    """Keeps a random sample of the fields, and those that are trusted least."""

    def __init__(self, labeller: ObjectSource) -> None:
        self._labeller = labeller
        self._generator = np.random.default_rng(labeller.config.seed if labeller.config else 0)
        self._random: dict[Field, float] = {}
        self._worst: dict[Field, float] = {}

    def add(self, field: Field) -> None:
        summary = field.summary
        trust = math.inf if summary.row["trust"] is None else summary.row["trust"]  # A blank field has no fault.
        for kept, capacity, rank in (self._random, N_RANDOM, self._generator.random()), (self._worst, N_WORST, trust):
            if rank < (max(kept.values()) if len(kept) == capacity else math.inf):
                kept[field] = rank
                if len(kept) > capacity:
                    del kept[max(kept, key=kept.__getitem__)]

    def random(self) -> list[Picture]:
        return [self._draw(field) for field in self._random]

    def worst(self) -> list[Picture]:
        """Draw the least trusted fields, worst first, less those that the random sample shows."""
        return [
            self._draw(field) for field in sorted(self._worst, key=self._worst.__getitem__) if field not in self._random
        ]

    def _draw(self, field: Field) -> Picture:
        """Of a large or crowded field, draw the part round its middle object."""
        source, row, notes = field.entry.source, field.summary.row, []
        request, middle = self._labeller.request(source), _middle_object(field) or np.divide(source.shape, 2).tolist()
        files = [
            companions([source], field.outputs.file(kind), "labels")[source.id]
            for kind in ["labels"] + ["cells"] * (request.cells is not None)
        ]
        side = min(LONGEST_SIDE, max(source.shape[-2:]))
        while True:
            window = window_round(middle, source.shape, side)
            labels, *cells = planes = [_plane(file.labels(row["t"], window, split=False)) for file in files]
            spots = np.zeros((0, 2)) if request.spots is None else _read_spots(field, window)
            n_edges = sum(np.count_nonzero(np.diff(each, axis=axis)) for each in planes for axis in (0, 1))
            excess = max(len(np.unique(labels)) / _MOST_OBJECTS, len(spots) / _MOST_SPOTS, n_edges / _MOST_EDGES)
            if excess <= 1:
                break
            side = int(0.9 * side / math.sqrt(excess))
        if len(window) == 3:
            notes.append(f"slice {window[0].stop} of {source.shape[0]}")
        if side < max(source.shape[-2:]):
            notes.append(f"a part, from x = {window[-1].start}, y = {window[-2].start}")
        if (image := field.read(window)) is None:
            pixels = np.zeros((*labels.shape, 3), np.uint8)
            notes.append("outlines only, because its files have been moved or changed")
        else:
            pixels = _backdrop(image, field.entry.channel, request)
        marks = circles_path(spots, max(request.spot_diameter, 2))
        marks += "".join(path for each in cells for path in outline_paths(each).values())
        outlines, table = _outlines_with_rows(field, labels)
        facts = row["n_objects"], row["trust"], row.get("pixel_x_um")
        return Picture(field.name, pixels, *facts, notes, outlines, marks, table)


def _plane(labels: NDArray[np.integer]) -> NDArray[np.integer]:
    return labels.reshape(labels.shape[-2:])


def _outlines_with_rows(field: Field, labels: NDArray[np.integer]) -> tuple[list[tuple[str, str]], list[list[str]]]:
    paths = outline_paths(labels)
    found = {int(row["label"]): row for row in _rows_in(field.outputs.rows, field) if int(row["label"]) in paths}
    rows = [found.get(label, {}) for label in paths]
    colours = choose_colours(renumbered(labels), np.array([bool(row.get("flags")) for row in rows]))[1:]
    names = [name for name in next(iter(found.values()), {}) if any(row.get(name) for row in rows)]
    # The caption names the image, and a length is told once, in micrometres if it can be.
    in_pixels = {re.sub(r"_um[23]?$", unit, name) for name in names if "_um" in name for unit in ("_px", "_vox")}
    names = [name for name in names if name not in {"image", "plate", "well", "site", "t"} | in_pixels]
    outlines = [(path, f"#{bytes(colour).hex()}") for path, colour in zip(paths.values(), colours, strict=True)]
    return outlines, [names, *([row.get(name, "") for name in names] for row in rows)]


def _backdrop(image: Image, channel: str | None, request: Request) -> NDArray[np.uint8]:
    """Show the objects' channel in grey, with that of any cells in green and that of any spots in magenta."""
    shown = (0,) * (image.pixels.ndim - 3)
    picture = to_display((image if channel is None else pick_channel(image, channel)).pixels[shown])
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


def _rows_in(path: Path, field: Field) -> Iterator[dict[str, str]]:
    with path.open(**TEXT_OPTIONS) as file:
        yield from (row for row in csv.DictReader(file) if int(row["t"]) == field.summary.row["t"])


def _middle_object(field: Field) -> list[float] | None:
    """Tell where the middle one of the objects lies, since slides are mostly empty."""
    row = next(islice(_rows_in(field.outputs.rows, field), field.summary.row["n_objects"] // 2, None), None)
    return [float(row[name]) for name in ("z_px", "y_px", "x_px") if row[name]] if row else None


def _read_spots(field: Field, window: Window) -> NDArray[np.float64]:
    """Give (y, x) of the spots within the window, in a stack of those that lie in its slice or next to it."""
    rows = _rows_in(field.outputs.spots, field)
    near = (row for row in rows if not row["z_px"] or abs(float(row["z_px"]) - 0.5 - window[0].start) < 1.5)
    places = np.array([(float(row["y_px"]), float(row["x_px"])) for row in near]).reshape(-1, 2)
    starts, stops = np.transpose([(part.start, part.stop) for part in window[-2:]])
    return places[((places >= starts) & (places < stops)).all(1)] - starts
