"""The measured objects of one piece, and their rows in objects.csv and spots.csv."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse

from rulesight.io.images.lazy import Failure, LazyImage
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.arrays.saturation import saturated_pixels
from rulesight.tasks.segment.batch.pieces import Piece
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.images.specimen import is_a_field, specimen_in
from rulesight.tasks.segment.measuring.measure import LabelledView, Request, measure
from rulesight.tasks.segment.measuring.shapes import Columns, centres_of
from rulesight.tiling import Tile

LOWEST_SHAPE_FIT = 0.25
HIGHEST_SATURATED_SHARE = 0.01
_USUAL_DIAMETER = 30.0
SPOT_OWNERS = "label", "cell"


def identity(source: LazyImage | Failure, t: int) -> dict[str, Any]:
    """Return the columns that the tables start with."""
    return {"image": source.id, "plate": source.plate, "well": source.well, "site": source.site, "t": t}


def rows_of(columns: Columns, kept: NDArray[np.bool_]) -> Columns:
    return {name: values[kept] for name, values in columns.items()}


@dataclass(frozen=True)
class ImageFacts:
    """What a piece tells of its image."""

    channel_names: list[str]
    n_channels: int
    n_saturated: int | None  # in the tile's core
    background: list[float]
    warnings: list[str]


@dataclass(frozen=True)
class Measured:
    piece: Piece
    columns: Columns
    flags: Columns  # for each flag, the objects that carry it
    spots: Columns  # whose owners count as the piece's labels do
    cells: NDArray[np.int32] | None
    facts: ImageFacts

    @classmethod
    def of(
        cls, piece: Piece, loaded: LoadedImage, tile: Tile, request: Request, sizes: tuple[float, float] | None
    ) -> Self:
        """Measure the objects, and flag them against any range of diameters in this image's pixels."""
        image, origin, count = loaded.image, [part.start for part in piece.window], len(piece)
        highest = max(piece.highest) if piece.highest else None
        labels = piece.with_neighbours()
        region = _measured_region(loaded, labels) if request.looks_beyond_objects else loaded.region
        found = measure(LabelledView(image, labels, count, origin, highest, region), request)
        columns, flags = found.columns | piece.known, {"border": found.on_border}
        if loaded.region is not None:
            at_rim = piece.labels[ndimage.binary_dilation(~loaded.region)]
            flags["border"][at_rim[at_rim > 0] - 1] = True
        if sizes is not None:
            flags |= {"small": columns["diameter_px"] < sizes[0], "large": columns["diameter_px"] > sizes[1]}
            flags["shape"] = columns.pop("shape_fit") < LOWEST_SHAPE_FIT
        if "recovered" in columns:
            flags["recovered"] = columns.pop("recovered")
        saturated = saturated_pixels(image.pixels, piece.highest)
        flags["saturated"] = (
            np.zeros(count, bool) if saturated is None else piece.shares_of(saturated) > HIGHEST_SATURATED_SHARE
        )
        n_saturated = None if saturated is None else int(saturated[tile.seen_in(piece.window).core_in_window].sum())
        warnings = [*image.warnings, *found.warnings]
        facts = ImageFacts(list(image.channel_names), image.pixels.shape[-1], n_saturated, found.background, warnings)
        return cls(piece, columns, flags, _own_spots(found.spots, count, tile), found.cells, facts)

    def __len__(self) -> int:
        return len(self.piece)

    def only(self, kept: NDArray[np.bool_]) -> Self:
        """Keep some of the objects, with their cells and spots."""
        if kept.all():
            return self
        spots = self.spots and rows_of(self.spots, np.append(True, kept)[self.spots.get("cell", self.spots["label"])])
        spots |= {name: renumbered(spots[name], kept) for name in SPOT_OWNERS if name in spots}
        cells = None if self.cells is None else renumbered(self.cells, kept)
        columns, flags = rows_of(self.columns, kept), rows_of(self.flags, kept)
        return replace(self, piece=self.piece.only(kept), columns=columns, flags=flags, spots=spots, cells=cells)

    def flag_lists(self) -> NDArray[np.object_]:
        by_object = np.transpose(list(self.flags.values())).tolist()
        return np.array([";".join(compress(self.flags, carried)) for carried in by_object], object)

    def parents(self, enclosing: NDArray[np.integer]) -> NDArray[np.object_]:
        """Give each object the enclosing label that it overlaps most, or None if it overlaps none."""
        labels = self.piece.labels
        both = (labels > 0) & (enclosing > 0)
        ids, column = np.unique(enclosing[both], return_inverse=True)
        overlaps = sparse.csr_array(
            (np.ones(len(column)), (labels[both] - 1, column + 1)), shape=(len(self), len(ids) + 1)
        )
        return np.array([None, *ids.tolist()], object)[overlaps.argmax(axis=1) if len(self) else []]


def _measured_region(loaded: LoadedImage, labels: NDArray[np.int32]) -> NDArray[np.bool_] | None:
    """Narrow the region to the specimen. A place that holds objects is part of that, whatever it looks like."""
    sizes = np.bincount(labels.ravel())[1:]
    largest = 1.3 * np.quantile(sizes, 0.95) ** (1 / labels.ndim) if sizes.any() else _USUAL_DIAMETER
    specimen = specimen_in(loaded.image.pixels.mean(-1, np.float32), np.full(labels.ndim, max(largest, 4.0)))
    if specimen is None or not is_a_field(specimen, largest):
        return loaded.region
    if (np.bincount(labels[~specimen], minlength=len(sizes) + 1)[1:] > 0.9 * sizes).any():
        return loaded.region
    return specimen if loaded.region is None else specimen & loaded.region


def _own_spots(spots: Columns, count: int, tile: Tile) -> Columns:
    """A spot goes with its object or cell, and else with the core in which it lies."""
    if not spots:
        return spots
    owner, places = spots.get("cell", spots["label"]), centres_of(spots)
    starts, stops = np.transpose([(part.start, part.stop) for part in tile.core])
    return rows_of(spots, np.where(owner > 0, owner <= count, ((places >= starts) & (places < stops)).all(1)))
