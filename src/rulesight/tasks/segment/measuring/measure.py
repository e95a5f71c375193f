"""All that is measured of the objects in one image or window, under the names of the columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.io.images.image import Image
from rulesight.tasks.segment.arrays.labels import Spans
from rulesight.tasks.segment.measuring.background import away_from_objects, fit_background
from rulesight.tasks.segment.measuring.compartments import Labels, Vicinity, grow_cells
from rulesight.tasks.segment.measuring.intensities import intensity_columns, ratio, sums_in
from rulesight.tasks.segment.measuring.shapes import (
    Columns,
    count_touching,
    place_columns,
    shape_columns,
    size_columns,
    touches_edge,
)
from rulesight.tasks.segment.measuring.spots import find_spots
from rulesight.tasks.segment.measuring.stains import stain_columns, white_of

NO_BACKGROUND = "Its objects leave no pixel free, so no background was subtracted."


@dataclass(frozen=True)
class Request:
    """What to measure beside the usual. Lengths are in pixels along x, and channels count from 0."""

    background: bool = False
    ring: float | None = None
    cells: int | None = None
    spots: int | None = None
    spot_diameter: float = 0.0
    stains: str | None = None

    @property
    def looks_beyond_objects(self) -> bool:
        return self.background or bool(self.ring) or self.cells is not None or self.spots is not None


@dataclass(frozen=True)
class LabelledView:
    """An image or a window of one, with the objects 1..`count` that are to be measured."""

    image: Image
    labels: Labels  # Higher labels are other objects, which only count as neighbours.
    count: int
    origin: Sequence[int]
    highest: float | None = None  # of a window: the highest value in the whole image
    region: NDArray[np.bool_] | None = None

    @property
    def spacing(self) -> NDArray[np.float64]:
        steps = self.image.pixel_size
        return np.divide(steps, steps[-1]) if steps else np.ones(self.labels.ndim)

    def own(self, labels: Labels) -> Labels:
        return labels if labels.max() <= self.count else labels * (labels <= self.count)

    def channel(self, pixels: NDArray[Any], index: int) -> NDArray[Any]:
        """Grey that is stored as RGB has lost its copies."""
        return pixels[..., min(index, pixels.shape[-1] - 1)]


@dataclass
class Measurements:
    columns: Columns  # Row i describes label i + 1.
    on_border: NDArray[np.bool_]
    cells: Labels | None = None
    spots: Columns = field(default_factory=dict)  # `label` and `cell` are the view's, with 0 for none
    background: list[float] = field(default_factory=list)  # the mean for each channel
    warnings: list[str] = field(default_factory=list)


def _backgrounds(
    view: LabelledView, request: Request, vicinity: Vicinity, channels: Sequence[int]
) -> NDArray[np.float32] | None:
    """Keep a diameter away from the objects, where their blur and most of their cytoplasm have ended."""
    sizes, ndim = np.bincount(view.labels.ravel(), minlength=2)[1:] * view.spacing.prod(), view.labels.ndim
    gap = (2 * ndim * np.median(sizes) / np.pi) ** (1 / ndim) + (request.ring or 0)
    is_free = away_from_objects(vicinity.distance * (view.region is None or view.region), gap)
    if not is_free.any():
        return None
    return np.stack([fit_background(view.channel(view.image.pixels, each), is_free) for each in channels], -1)


def _cells(view: LabelledView, channel: int, request: Request, vicinity: Vicinity) -> Labels:
    ground = _backgrounds(view, request, vicinity, [channel])
    if ground is None:
        return view.labels
    stain = (view.channel(view.image.pixels, channel) - ground[..., 0]).astype(np.float32)
    return grow_cells(view.labels, stain * (view.region is None or view.region), vicinity, view.spacing)


def _cell_columns(view: LabelledView, cells: Labels, pixels: NDArray[Any]) -> Columns:
    columns = Columns()
    for name, labels in ("cell_", cells), ("cytoplasm_", cells * (view.labels == 0)):
        size, sums = sums_in(labels, pixels, view.count)
        columns |= size_columns(size, labels.ndim, view.image.pixel_size, name)
        for number, total in enumerate(sums, 1):
            columns |= {f"{name}c{number}_mean": ratio(total, size), f"{name}c{number}_sum": total}
    return columns


def _ring_columns(view: LabelledView, rings: Labels, pixels: NDArray[Any], inner: Columns) -> Columns:
    size, sums = sums_in(rings * (view.region is None or view.region), pixels, view.count)
    columns = Columns()
    for number, mean in enumerate(ratio(sums, size), 1):
        columns |= {f"ring_c{number}_mean": mean, f"c{number}_ratio": ratio(inner[f"c{number}_mean"], mean)}
    return columns


def _add_spots(found: Measurements, view: LabelledView, channel: int, diameter: float, cells: Labels | None) -> None:
    spots = find_spots(view.channel(view.image.pixels, channel), diameter, view.spacing)
    at = tuple(np.minimum(spots.places.astype(int), np.subtract(view.labels.shape, 1)).T)
    columns = place_columns(spots.places + view.origin, view.image.pixel_size)
    columns |= {"height": spots.height, "snr": spots.snr, "label": view.labels[at]}
    columns |= {} if cells is None else {"cell": cells[at]}
    found.spots = columns if view.region is None else {name: each[view.region[at]] for name, each in columns.items()}
    for owner, name in ("label", "n_spots"), ("cell", "cell_n_spots"):
        if owner in columns:
            found.columns[name] = np.bincount(found.spots[owner], minlength=view.count + 1)[1 : view.count + 1]


def measure(view: LabelledView, request: Request) -> Measurements:
    """Give every column that a window can tell. Each object must have a pixel."""
    labels, pixels = view.own(view.labels), view.image.pixels
    spans = Spans.of(labels)
    found = Measurements(
        shape_columns(labels, spans, view.image.pixel_size, view.origin), touches_edge(spans, labels.shape)
    )
    found.columns["n_neighbours"], cells = count_touching(view.labels, view.count), None
    if request.background or request.ring or request.cells is not None:
        vicinity = Vicinity.of(view.labels, view.spacing)
    if request.cells is not None:
        cells = _cells(view, request.cells, request, vicinity)
    if request.background:
        outside = vicinity if cells is None else Vicinity(vicinity.nearest, vicinity.distance * (cells == 0))
        if (ground := _backgrounds(view, request, outside, range(pixels.shape[-1]))) is None:
            found.warnings.append(NO_BACKGROUND)
        else:
            pixels, found.background = (
                pixels - ground,
                (ground if view.region is None else ground[view.region])
                .reshape(-1, pixels.shape[-1])
                .mean(0, float)
                .tolist(),
            )
    found.columns |= intensity_columns(labels, pixels)
    if request.ring:
        rings = vicinity.rings(request.ring)
        found.columns |= _ring_columns(
            view, rings if cells is None else rings * (rings == cells), pixels, found.columns
        )
    if cells is not None:
        found.columns |= _cell_columns(view, cells, pixels)
        found.cells = view.own(cells)
    if request.spots is not None:
        _add_spots(found, view, request.spots, request.spot_diameter, cells)
    if request.stains:
        colours = view.image.pixels
        white = white_of(colours.dtype, view.highest or colours.max().item())
        found.columns |= stain_columns(labels, colours, request.stains, white)
    return found
