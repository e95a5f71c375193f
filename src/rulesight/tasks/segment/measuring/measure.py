"""All that is measured of the objects in one image or window, under the names of the columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.io.images.image import Image
from rulesight.tasks.segment.arrays.labels import Spans, renumbered
from rulesight.tasks.segment.measuring.background import background_of
from rulesight.tasks.segment.measuring.compartments import (
    Labels,
    Vicinity,
    diameters_of,
    grow_cells,
    nuclei_within,
    share_out,
)
from rulesight.tasks.segment.measuring.flat_field import FlatField
from rulesight.tasks.segment.measuring.intensities import (
    coefficient_columns,
    full_scale,
    intensity_columns,
    ratio,
    sums_in,
)
from rulesight.tasks.segment.measuring.shapes import (
    Columns,
    Indices,
    boxes_of,
    count_touching,
    place_columns,
    shape_columns,
    size_columns,
)
from rulesight.tasks.segment.measuring.spots import find_spots, pairs_of
from rulesight.tasks.segment.measuring.stains import Slide, patch_colours

NO_BACKGROUND = "Its objects leave no pixel free, so no background was subtracted."
NO_CYTOPLASM = (
    "Most of its nuclei have no stain round them that stands out, so they count as their own cells. Check the channel "
    "of --cells. If the cells leave no ground bare, and no seam between them, use --ring instead."
)
NO_BARE_GROUND = (
    "In no channel are its rings brighter than the background. If cells cover the whole field, their cytoplasm was "
    "taken for the background; then measure it without --background."
)
SPOT_OWNERS = "label", "cell", "nucleus"


@dataclass(frozen=True)
class Request:
    """What to measure beside the usual. Lengths are in pixels along x, and channels count from 0."""

    background: bool = False
    ring: float | None = None
    cells: int | None = None
    nuclei: int | None = None
    spots: tuple[int, ...] = ()
    spot_diameters: tuple[float, float] = (0.0, 0.0)  # the least and the greatest
    stains: str | None = None
    glass: tuple[float, ...] | None = None
    stain_vectors: tuple[float, ...] | str | None = None
    slide: Slide | None = None  # for a tile: what the whole image tells of those three
    flat_field: FlatField | None = None
    profile: bool = False
    full_scale: float | None = None  # of a batch's profiles

    @property
    def looks_at_the_ground(self) -> bool:
        return self.background or bool(self.ring) or self.cells is not None


@dataclass(frozen=True)
class LabelledView:
    """An image or a window of one, with the objects 1..`count` that are to be measured."""

    image: Image
    labels: Labels  # Higher labels are other objects, which only count as neighbours.
    count: int
    origin: Sequence[int]
    whole_shape: Sequence[int]
    region: NDArray[np.bool_] | None = None
    cells: Labels | None = None  # a model's, in any numbering
    nuclei: Labels | None = None  # the same
    highest: Sequence[float] | None = None  # of a window: each channel's highest value in the whole image

    @property
    def spacing(self) -> NDArray[np.float64]:
        steps = self.image.pixel_size
        return np.divide(steps, steps[-1]) if steps else np.ones(self.labels.ndim)

    @cached_property
    def vicinity(self) -> Vicinity:
        return Vicinity.of(self.labels, self.spacing)

    def own(self, labels: Labels) -> Labels:
        return labels if labels.max() <= self.count else labels * (labels <= self.count)

    def within_region(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.region is None else values * self.region


@dataclass
class Measurements:
    columns: Columns  # Row i describes label i + 1.
    boxes: tuple[Indices, Indices]  # the starts and stops (N, axes) of the objects, or of their cells
    cells: Labels | None = None
    nuclei: Labels | None = None
    spots: Columns = field(default_factory=dict)  # Their `SPOT_OWNERS` are the view's labels, with 0 for none.
    background: list[float] = field(default_factory=list)  # the mean for each channel
    slide: Slide | None = None
    warnings: list[str] = field(default_factory=list)


def _channel(pixels: NDArray[Any], index: int) -> NDArray[Any]:
    """Grey that is stored as RGB has lost its copies."""
    return pixels[..., min(index, pixels.shape[-1] - 1)]


def _background(
    view: LabelledView, channel: NDArray[Any], ring: float | None, cells: Labels | None = None
) -> NDArray[np.float32] | None:
    """Keep a diameter away from the objects, where their blur and most of their cytoplasm have ended."""
    distance = view.within_region(view.vicinity.distance)
    if not distance.any():
        return None
    diameter = float(np.median(diameters_of(view.labels, view.spacing)[1:]))
    is_free = None if cells is None else cells == 0
    return background_of(channel, distance, diameter, diameter + (ring or 0), view.spacing, is_free)


def _cells(view: LabelledView, channel: NDArray[Any], ring: float | None) -> Labels:
    if view.cells is not None:
        return share_out(view.labels, view.cells, view.vicinity)
    if (ground := _background(view, channel, ring)) is None:
        return view.labels
    stain = view.within_region(channel - ground).astype(np.float32)
    cells = grow_cells(view.labels, stain, view.vicinity, view.spacing)
    return np.where(view.labels > 0, view.labels, view.within_region(cells))


def _shapes_of_a_part(view: LabelledView, labels: Labels, prefix: str) -> Columns:
    """Give the columns of size and shape. Those of shape are NaN for an object without that part."""
    sizes = np.bincount(labels.ravel(), minlength=view.count + 1)[1:]
    compact, rows = renumbered(labels, sizes > 0), np.cumsum(sizes > 0) * (sizes > 0)
    shapes = shape_columns(compact, Spans.of(compact), view.image.pixel_size, view.origin)
    columns = {prefix + name: np.append(np.nan, values)[rows] for name, values in shapes.items()}
    return columns | size_columns(sizes, labels.ndim, view.image.pixel_size, prefix)


def _part_columns(view: LabelledView, labels: Labels, pixels: NDArray[Any], prefix: str) -> Columns:
    size, sums = sums_in(labels, pixels, view.count)
    columns = size_columns(size, labels.ndim, view.image.pixel_size, prefix)
    for number, total in enumerate(sums, 1):
        columns |= {f"{prefix}c{number}_mean": ratio(total, size), f"{prefix}c{number}_sum": total}
    return columns


def _compartment_columns(view: LabelledView, parts: dict[str, Labels], pixels: NDArray[Any], inner: Columns) -> Columns:
    """Measure any cell or nucleus, cytoplasm and ring. The ratio is to the ring, or else to the cytoplasm."""
    columns = Columns()
    for name, labels in parts.items():
        columns |= _shapes_of_a_part(view, view.own(labels), f"{name}_") if name in ("cell", "nucleus") else {}
        found = _part_columns(view, labels, pixels, f"{name}_")
        columns |= {key: each for key, each in found.items() if name != "ring" or key.endswith("_mean")}
    above, below = "nucleus_" if "nucleus" in parts else "", "ring_" if "ring" in parts else "cytoplasm_"
    for number in range(1, pixels.shape[-1] + 1) if parts else ():
        mean = (inner | columns)[f"{above}c{number}_mean"]
        columns[f"c{number}_ratio"] = ratio(mean, columns[f"{below}c{number}_mean"])
    return columns


def _spots(view: LabelledView, request: Request, parts: dict[str, Labels]) -> Columns:
    """Search the pixels as they were taken. A flat field would lift the noise of dim corners above the threshold."""
    pixels = view.image.pixels
    gain = request.flat_field.within(view.whole_shape, view.origin, view.labels.shape) if request.flat_field else None
    owners = {"label": view.labels} | {name: parts[name] for name in SPOT_OWNERS if name in parts}
    zones = view.labels  # Nucleus and cytoplasm each have a grain of their own.
    if "cytoplasm" in parts:
        zones = np.where(parts["cytoplasm"] > 0, parts["cytoplasm"] + zones.max(), zones)
    steps, tables = view.image.pixel_size, []
    for index in request.spots:
        spots = find_spots(_channel(pixels, index), request.spot_diameters, view.spacing, zones)
        at = tuple(np.minimum(spots.places.astype(int), np.subtract(zones.shape, 1)).T)
        table = place_columns(spots.places + view.origin, steps) | size_columns(spots.size, zones.ndim, steps)
        lit = 1 if gain is None else _channel(gain, index)[at[-2:]]
        table |= {"height": spots.height / lit, "snr": spots.snr, "sum": spots.total / lit}
        table["diameter_px"] = spots.diameter
        table |= {"diameter_um": spots.diameter * steps[-1]} if steps else {}
        table |= {name: labels[at] for name, labels in owners.items()} | {"channel": np.full(len(spots.snr), index + 1)}
        tables.append(table if view.region is None else {name: each[view.region[at]] for name, each in table.items()})
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def count_spots(spots: Columns, channels: Sequence[int], count: int) -> tuple[Columns, Columns]:
    """Pair the spots of two `channels`, which count from 0. Give the spots, and the counts of the objects 1..N."""

    def counted(owner: str, is_counted: Any = slice(None)) -> NDArray[np.int64]:
        return np.bincount(spots[owner][is_counted], minlength=count + 1)[1 : count + 1]

    prefixes = {owner: "" if owner == "label" else f"{owner}_" for owner in SPOT_OWNERS if owner in spots}
    columns = {f"{prefix}n_spots": counted(owner) for owner, prefix in prefixes.items()}
    if len(channels) < 2:
        return spots, columns
    unit = "um" if "x_um" in spots else "px"
    places = np.column_stack([spots[name] for axis in "zyx" if (name := f"{axis}_{unit}") in spots])
    a, b = (np.flatnonzero(spots["channel"] == index + 1) for index in channels)
    pairs = pairs_of(places[a], places[b], (spots[f"diameter_{unit}"][a], spots[f"diameter_{unit}"][b]))
    is_paired = np.isin(np.arange(len(places)), [a[pairs[:, 0]], b[pairs[:, 1]]])
    columns |= {"n_spots_a": counted("label", a), "n_spots_b": counted("label", b)}
    columns |= {f"{prefix}n_colocalised": counted(owner, a[pairs[:, 0]]) for owner, prefix in prefixes.items()}
    return spots | {"colocalised": is_paired.astype(np.int64)}, columns


def _parts(view: LabelledView, pixels: NDArray[Any], request: Request) -> dict[str, Labels]:
    """Give the label images of the compartments that were asked for, under the numbers of the objects."""
    parts, labels = {}, view.labels
    if view.nuclei is not None or request.nuclei is not None:
        if view.nuclei is None:
            nuclei = nuclei_within(labels, _channel(pixels, request.nuclei or 0), view.spacing)
        else:
            nuclei = labels * (view.nuclei > 0)
        parts = {"nucleus": nuclei, "cytoplasm": labels * (nuclei == 0)}
    elif request.cells is not None:
        cells = _cells(view, _channel(pixels, request.cells), request.ring)
        parts = {"cell": cells, "cytoplasm": cells * (labels == 0)}
    if request.ring:
        vicinity = Vicinity.of(parts["nucleus"], view.spacing) if "nucleus" in parts else view.vicinity
        rings = view.within_region(vicinity.rings(request.ring))
        parts["ring"] = rings * (rings == parts["cytoplasm"]) if parts else rings
    return parts


def _less_background(
    view: LabelledView, pixels: NDArray[Any], request: Request, parts: dict[str, Labels], found: Measurements
) -> NDArray[Any]:
    grounds = [_background(view, each, request.ring, parts.get("cell")) for each in np.moveaxis(pixels, -1, 0)]
    if grounds[0] is None:
        found.warnings.append(NO_BACKGROUND)
        return pixels
    ground = np.stack([each for each in grounds if each is not None], -1)
    pixels, seen = pixels - ground, ground if view.region is None else ground[view.region]
    found.background = seen.reshape(-1, pixels.shape[-1]).mean(0, float).tolist()
    if "ring" in parts and len(round_them := pixels[parts["ring"] > 0]):
        low, usual = np.quantile(round_them, [0.16, 0.5], axis=0)
        if (usual < usual - low).all():  # The rings rise above the ground by less than their noise.
            found.warnings.append(NO_BARE_GROUND)
    return pixels


def _profile(
    view: LabelledView, images: tuple[NDArray[Any], NDArray[Any]], request: Request, parts: dict[str, Labels]
) -> tuple[Columns, list[str]]:
    from rulesight.tasks.segment.measuring.features import profile_columns

    named = {"Nuclei": parts.get("nucleus", view.labels)}
    if "cytoplasm" in parts:
        named |= {"Cells": parts.get("cell", view.labels), "Cytoplasm": parts["cytoplasm"]}
    stored, own = view.image.pixels, {name: view.own(labels) for name, labels in named.items()}
    scale = request.full_scale or full_scale(stored.dtype, float(stored.max()))
    return profile_columns(own, view.count, images, view.image.channel_names, view.spacing, scale)


def measure(view: LabelledView, request: Request) -> Measurements:
    """Give every column that a window can tell. Each object must have a pixel."""
    labels, light = view.own(view.labels), view.image.pixels
    if request.flat_field:
        light = request.flat_field.corrected(light, view.whole_shape, view.origin)
    parts, spans = _parts(view, light, request), Spans.of(labels)
    cells, nuclei = (view.own(parts[name]) if name in parts else None for name in ("cell", "nucleus"))
    columns = shape_columns(labels, spans, view.image.pixel_size, view.origin)
    found = Measurements(columns, boxes_of(spans if cells is None else Spans.of(cells)), cells, nuclei)
    pixels = _less_background(view, light, request, parts, found) if request.background else light
    columns |= {"n_neighbours": count_touching(view.labels, view.count)} | intensity_columns(labels, pixels)
    columns |= _compartment_columns(view, parts, pixels, columns)
    if cells is not None:
        columns["cell_n_neighbours"] = count_touching(parts["cell"], view.count)
        has_none = columns["cell_diameter_px"] < columns["diameter_px"] + 2
        if 2 * has_none.sum() > view.count:
            found.warnings.append(NO_CYTOPLASM)
    if request.spots:
        found.spots, counts = count_spots(_spots(view, request, parts), request.spots, view.count)
        columns |= counts
    if len(request.spots) == 2:
        columns |= coefficient_columns(
            labels, _channel(pixels, request.spots[0]), _channel(pixels, request.spots[1]), view.count
        )
    if request.stains:
        slide = request.slide or Slide.of(
            request.stains,
            patch_colours(light, view.region),
            view.image.pixels.dtype,
            request.glass,
            request.stain_vectors,
        )
        columns |= slide.densities(labels, light, view.count)
        for name, part in parts.items():
            columns |= slide.densities(part, light, view.count, f"{name}_")
        found.slide = slide
        if slide.warning:
            found.warnings.append(slide.warning)
    if request.profile:
        features, warnings = _profile(view, (pixels, light), request, parts)
        found.columns, found.warnings = columns | features, found.warnings + warnings
    return found
