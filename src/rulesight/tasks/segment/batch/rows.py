"""The measured objects and spots of one piece, and those of them that the user keeps, in their classes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import sparse

from rulesight.errors import ConfigError, InputError
from rulesight.io.images.lazy import Failure, LazyImage, absent_channels
from rulesight.tasks.segment.arrays.labels import Spans, renumbered
from rulesight.tasks.segment.arrays.saturation import saturated_pixels
from rulesight.tasks.segment.batch.pieces import Piece
from rulesight.tasks.segment.batch.request import is_feature, object_columns, spot_columns
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.images.specimen import specimen_in
from rulesight.tasks.segment.measuring.measure import SPOT_OWNERS, LabelledView, Request, count_spots, measure
from rulesight.tasks.segment.measuring.padding import is_man_made, padding_in
from rulesight.tasks.segment.measuring.shapes import Columns, Indices, boxes_of, centres_of
from rulesight.tasks.segment.measuring.stains import Slide
from rulesight.tasks.segment.selection import class_columns, class_names, column_named, meets, spot_column_named
from rulesight.tasks.segment.settings import PredictOptions, Selection
from rulesight.tasks.segment.settings.selection import Comparison, Criterion
from rulesight.tiling import Tile

LOWEST_SHAPE_FIT = 0.25
HIGHEST_SATURATED_SHARE = 0.01
_USUAL_DIAMETER = 30.0

Mask = NDArray[np.bool_]
_TEXT = "image", "plate", "well", "site", "flags", "channel"
_LAST = ("edge_weight",)  # Scripts may count on the places of the columns before it.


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
    slide: Slide | None = None
    spot_channels: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Measured:
    piece: Piece
    columns: Columns
    flags: Columns  # for each flag, the objects that carry it
    spots: Columns  # whose owners count as the piece's labels do
    cells: NDArray[np.int32] | None
    facts: ImageFacts
    nuclei: NDArray[np.int32] | None = None

    @classmethod
    def of(
        cls, piece: Piece, loaded: LoadedImage, tile: Tile, request: Request, sizes: tuple[float, float] | None
    ) -> Self:
        """Measure the objects, and flag them against any range of diameters in this image's pixels."""
        image, origin, count = loaded.image, [part.start for part in piece.window], len(piece)
        labels = piece.with_neighbours()
        specimen = _specimen(piece, loaded, labels, searching=request.looks_at_the_ground)
        region = _both(specimen, loaded.region)
        view = LabelledView(image, labels, count, origin, tile.shape, region, piece.cells, piece.nuclei, piece.highest)
        found = measure(view, request)
        is_cut = _are_cut(piece.labels if found.cells is None else found.cells, found.boxes, region)
        weights = _edge_weights(found.boxes, tile.shape if region is None or not tile.is_whole else _sides_of(region))
        columns = found.columns | {"edge_weight": np.where(is_cut, np.nan, weights)} | piece.known
        for index in absent_channels(image.channel_names):
            own = re.compile(f"(^|_)(c|absent){index + 1}(_|$)")
            columns = {name: values for name, values in columns.items() if not own.search(name)}
        flags = {"border": is_cut}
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
        channels = list(image.channel_names), image.pixels.shape[-1]
        facts = ImageFacts(*channels, n_saturated, found.background, warnings, found.slide, list(request.spots))
        return cls(piece, columns, flags, _own_spots(found.spots, count, tile), found.cells, facts, found.nuclei)

    def __len__(self) -> int:
        return len(self.piece)

    def only(self, kept: NDArray[np.bool_]) -> Self:
        """Keep some of the objects, with their cells and spots."""
        if kept.all():
            return self
        spots = self.spots and rows_of(self.spots, np.append(True, kept)[self.spots.get("cell", self.spots["label"])])
        spots |= {name: renumbered(spots[name], kept) for name in SPOT_OWNERS if name in spots}
        cells, nuclei = (None if each is None else renumbered(each, kept) for each in (self.cells, self.nuclei))
        columns, flags = rows_of(self.columns, kept), rows_of(self.flags, kept)
        return replace(
            self, piece=self.piece.only(kept), columns=columns, flags=flags, spots=spots, cells=cells, nuclei=nuclei
        )

    def with_spots(self, kept: NDArray[np.bool_]) -> Self:
        """Keep some of the spots, and pair and count them again."""
        spots, counts = count_spots(rows_of(self.spots, kept), self.facts.spot_channels, len(self))
        return replace(self, spots=spots, columns=self.columns | counts)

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


def _both(one: Mask | None, other: Mask | None) -> Mask | None:
    return other if one is None else one if other is None else one & other


def _specimen(piece: Piece, loaded: LoadedImage, labels: NDArray[np.int32], *, searching: bool) -> Mask | None:
    """Mark all but padding, a data bar and the unlit rest of a field. Only `searching` looks for what has noise."""
    pixels, (starts, stops) = loaded.image.pixels, boxes_of(Spans.of(labels))
    extent = float(np.quantile((stops - starts)[:, -2:].max(1), 0.95)) if len(starts) else _USUAL_DIAMETER
    padding, lit = padding_in(pixels, labels, extent), piece.specimen
    if lit is None and searching and padding is None:
        lit = specimen_in(pixels.mean(-1, np.float32), np.full(labels.ndim, max(1.15 * extent, 4.0)))
    specimen, sizes = None, np.bincount(labels.ravel())[1:]
    for outside in padding, None if lit is None or not is_man_made(~lit, extent) else ~lit:
        # A place that holds whole objects is part of the specimen, whatever it looks like.
        if outside is not None and (np.bincount(labels[outside], minlength=len(sizes) + 1)[1:] <= 0.9 * sizes).all():
            specimen = _both(specimen, ~outside)
    if loaded.image.data_bar:
        rows = np.arange(piece.window[-2].start, piece.window[-2].stop)[:, None]
        is_above = rows < (loaded.whole_shape or labels.shape)[-2] - loaded.image.data_bar
        specimen = _both(specimen, np.broadcast_to(is_above, labels.shape))
    return specimen


def _are_cut(labels: NDArray[np.int32], boxes: tuple[Indices, Indices], region: Mask | None) -> Mask:
    """Tell for each object whether it reaches the edge of the image or of the region."""
    is_cut = ((boxes[0] == 0) | (boxes[1] == labels.shape)).any(1)
    if region is not None:
        at_rim = labels[scipy.ndimage.binary_dilation(~region)]
        is_cut[at_rim[at_rim > 0] - 1] = True
    return is_cut


def _sides_of(region: Mask) -> list[int]:
    """Give the sides of the box round a region."""
    boxes = scipy.ndimage.find_objects(region.astype(np.uint8))
    return [part.stop - part.start for part in boxes[0]] if boxes else list(region.shape)


def _edge_weights(boxes: tuple[Indices, Indices], sides: Sequence[int]) -> NDArray[np.float64]:
    """Give one over the chance that an object of this size lies clear of the edges (Miles and Lantuéjoul)."""
    return np.prod(np.divide(sides, np.maximum(np.subtract(sides, boxes[1] - boxes[0]) - 1, 1)), axis=1)


def _own_spots(spots: Columns, count: int, tile: Tile) -> Columns:
    """A spot goes with its object or cell, and else with the core in which it lies."""
    if not spots:
        return spots
    owner, places = spots.get("cell", spots["label"]), centres_of(spots)
    starts, stops = np.transpose([(part.start, part.stop) for part in tile.core])
    return rows_of(spots, np.where(owner > 0, owner <= count, ((places >= starts) & (places < stops)).all(1)))


class Selected(NamedTuple):
    kept: Measured  # with the columns of the classes
    is_kept: NDArray[np.bool_]  # for each object that was measured
    removed: Counter[str]  # by the first flag or test that each fails
    removed_spots: Counter[str]


def table_columns(asked: PredictOptions, n_channels: int) -> list[str]:
    """List the columns of objects.csv."""
    measured = object_columns(asked, n_channels)
    at = next((measured.index(name) for name in _LAST if name in measured), len(measured))
    return measured[:at] + class_names(asked) + measured[at:]


def _tests(texts: tuple[str, ...]) -> list[Comparison]:
    return [test for text in texts for test in Criterion.parse(text).comparisons]


def check_selection(asked: PredictOptions, n_channels: int) -> None:
    """Refuse a test of a column that will not be measured."""
    measured = [name for name in object_columns(asked, n_channels) if name not in _TEXT]
    of_spots = [name for name in spot_columns(asked) if name not in _TEXT] if asked.spots else []
    for flag, texts, known, spots in (
        ("--positive", asked.positive, measured, []),
        ("--keep", asked.keep, measured + class_names(asked), of_spots),
    ):
        for column, *_ in _tests(texts):
            if not (
                (asked.profile and is_feature(column))
                or column_named(column, known)
                or spot_column_named(column, known, spots)
            ):
                close = ", ".join(get_close_matches(column, known + [f"spot_{name}" for name in spots], cutoff=0.3))
                raise ConfigError(
                    f"{flag} names {column!r}, which is no measured column"
                    + (f" (the closest are {close})" if close else "")
                    + ". Ratios need --ring, densities --stains, spots and their counts --spots, and cell_ and "
                    "cytoplasm_ columns --cells."
                )


def check_units(asked: Selection, source: LazyImage) -> None:
    """Raise an InputError, to be put after the image's name, if `--keep` needs a pixel size that it lacks."""
    for column, *_ in _tests(asked.keep) if source.pixel_size is None else ():
        if column.rstrip("23").endswith("_um"):
            raise InputError(f"has no pixel size, which --keep {column} needs. Give --pixel-size.")


def select(found: Measured, asked: Selection) -> Selected:
    """Remove spots first, since the objects' counts of them may be tested too. The errors follow the image's name."""
    removed, removed_spots, of_objects = Counter[str](), Counter[str](), []
    for test in _tests(asked.keep):
        if name := spot_column_named(test.column, found.columns, found.spots):
            passes = meets(found.spots[name], test) == 1
            removed_spots[f"--keep {test}"] += int((~passes).sum())
            found = found.with_spots(passes)
        else:
            of_objects.append(test)
    found = replace(found, columns=found.columns | class_columns(found.columns, len(found), asked))
    tests = {f"--drop {flag}": ~found.flags.get(flag, np.zeros(len(found), bool)) for flag in asked.drop}
    for test in of_objects if len(found) else ():
        if (name := column_named(test.column, found.columns)) is None:  # To remove all objects would be a silent loss.
            remedy = "Give --pixel-size." if "_um" in test.column else "Test another, or leave the image out."
            raise InputError(f"has no column {test.column}, which --keep names. {remedy}")
        tests[f"--keep {test}"] = meets(found.columns[name], test) == 1
    is_kept = np.ones(len(found), bool)
    for reason, passes in tests.items():
        removed[reason] = int((is_kept & ~passes).sum())
        is_kept &= passes
    return Selected(found.only(is_kept), is_kept, removed, removed_spots)
