"""Where the objects of a batch come from: from a model, or from the user's own label files."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.images.lazy import LazyImage
from rulesight.parallel import Workers
from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment.arrays.labels import Spans, renumbered
from rulesight.tasks.segment.arrays.saturation import highest_values
from rulesight.tasks.segment.batch.pieces import Piece, segment_tile
from rulesight.tasks.segment.batch.request import reach_of, request_for
from rulesight.tasks.segment.batch.rows import Measured
from rulesight.tasks.segment.images.listed import ListedImage, LoadedImage, naming, survived
from rulesight.tasks.segment.images.tiles import MOST_INPUT_PIXELS, expose, plan_tiles, working_size
from rulesight.tasks.segment.images.working import check_fits, spacing_of
from rulesight.tasks.segment.measuring.measure import Request
from rulesight.tasks.segment.measuring.stains import Slide
from rulesight.tasks.segment.settings import PredictOptions, SegmentConfig
from rulesight.tiling import Tile, tiles_with_margins

if TYPE_CHECKING:
    from rulesight.tasks.segment.model.segmenter import Segmenter

_CORE = {2: 3072, 3: 256}  # pixels along x


@dataclass(frozen=True)
class ObjectSource(ABC):
    """Gives the measured pieces of any image. It can be sent to a worker."""

    options: PredictOptions
    estimates: Mapping[str, Any] = field(default_factory=dict, kw_only=True)  # from the whole batch, for measuring

    @property
    def config(self) -> SegmentConfig | None:
        """The description of the objects, if there is one."""
        return None

    @property
    def folder(self) -> RunFolder | None:
        return None

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def stamp(self) -> str:
        """A digest of what the objects depend on, beside the files and the options."""
        return version("rulesight")

    def scale(self, source: LazyImage) -> float:
        """Give the description's pixels in one of the image's."""
        return float(spacing_of(source, self.config)[-1]) if self.config else 1.0

    def request(self, source: LazyImage) -> Request:
        said = self.options, source.channel_names, source.n_channels, source.pixel_size
        return request_for(*said, rgb=source.rgb, shape=source.shape, dtype=source.dtype, estimates=self.estimates)

    @abstractmethod
    def work(self, source: LazyImage) -> float:
        """Give the cost of an image, in pixels that a network would read meanwhile."""

    @abstractmethod
    def tiles(self, source: LazyImage) -> list[Tile]:
        """Raise an InputError, to be put after the image's name, if it does not suit."""

    @abstractmethod
    def survey(self, entry: ListedImage, t: int, tiles: Sequence[Tile], workers: Workers) -> Sequence[Any]:
        """Give what each tile must know of the whole time point."""

    @abstractmethod
    def piece(self, entry: ListedImage, t: int, tile: Tile, surveyed: Any) -> tuple[Piece, LoadedImage]: ...

    def measure(
        self, entry: ListedImage, tile: Tile, piece: Piece, loaded: LoadedImage, slide: Slide | None
    ) -> Measured:
        scale = self.scale(entry.source)
        sizes = (self.config.diameter_px[0] / scale, self.config.diameter_px[1] / scale) if self.config else None
        with naming(entry):
            return Measured.of(piece, loaded, tile, replace(self.request(entry.source), slide=slide), sizes)


@dataclass(frozen=True)
class FromModel(ObjectSource):
    segmenter: "Segmenter"

    @property
    def config(self) -> SegmentConfig:
        return self.segmenter.config

    @property
    def folder(self) -> RunFolder | None:
        return self.segmenter.folder

    @property
    def device(self) -> str:
        return self.segmenter.device

    @property
    def stamp(self) -> str:
        return self.segmenter.stamp

    def work(self, source: LazyImage) -> float:
        return working_size(source, self.config, source.n_time_points * math.prod(source.shape))

    def tiles(self, source: LazyImage) -> list[Tile]:
        check_fits(source, self.config)
        scale, usual = self.scale(source), math.sqrt(math.prod(self.config.diameter_px))
        return plan_tiles(source, self.config, self.options.tile, scale * reach_of(self.request(source), usual / scale))

    def survey(self, entry: ListedImage, t: int, tiles: Sequence[Tile], workers: Workers) -> Sequence[Any]:
        return [expose(self.config, entry, t, tiles, workers)] * len(tiles)

    def piece(self, entry: ListedImage, t: int, tile: Tile, surveyed: Any) -> tuple[Piece, LoadedImage]:
        piece, loaded = segment_tile(self.segmenter, entry, t, tile, surveyed)
        if self.options.cells and not self.options.nuclei:
            with naming(entry):
                piece = replace(piece, cells=self.segmenter.cells_round(loaded, piece.context, self.options.cells))
        return piece, loaded


class _Share(NamedTuple):
    """A tile's objects, and the margins that hold them whole."""

    ids: NDArray[np.integer]
    margins: tuple[int, ...]
    highest: tuple[float, ...]


def _compact(labels: NDArray[np.integer]) -> tuple[NDArray[np.int32], NDArray[np.integer]]:
    """Give the labels from 1 without gaps, and the numbers that they had."""
    if labels.max() >= 2**31:
        raise InputError("has labels above 2,147,483,647. Number its objects 1, 2, 3 and so on.")
    if labels.max() > 4 * labels.size:
        return renumbered(labels), np.unique(labels[labels > 0])
    is_used = np.bincount(labels.ravel())[1:] > 0
    return renumbered(labels, is_used), np.flatnonzero(is_used) + 1


def given_piece(labels: NDArray[np.integer], tile: Tile) -> Piece:
    compact, ids = _compact(labels)
    return Piece(tile.window, compact, compact, {"label": ids})


def _boxes(ids: NDArray[np.integer], starts: NDArray[np.intp], stops: NDArray[np.intp]) -> tuple[NDArray[Any], ...]:
    """Join the boxes (B, axes) of equal ids."""
    order = np.argsort(ids, kind="stable")
    joined, first = np.unique(ids[order], return_index=True)
    return joined, np.minimum.reduceat(starts[order], first), np.maximum.reduceat(stops[order], first)


def _look(entry: ListedImage, t: int, tile: Tile) -> tuple[Any, ...]:
    labels = entry.maps["given"].labels(t, tile.core)
    with naming(entry):
        compact, ids = _compact(labels)
    spans = Spans.of(compact)
    starts = spans.start.T + [part.start for part in tile.core]
    stops = starts + 1
    stops[:, -1] += spans.length - 1
    return *_boxes(ids[spans.owner], starts, stops), highest_values(entry.source.read(t, tile.core).pixels)


@dataclass(frozen=True)
class FromFiles(ObjectSource):
    def work(self, source: LazyImage) -> float:
        return source.n_time_points * math.prod(source.shape) / 3

    def tiles(self, source: LazyImage) -> list[Tile]:
        shape, side = source.shape, self.options.tile
        steps = np.divide(source.pixel_size, source.pixel_size[-1]) if source.pixel_size else np.ones(len(shape))
        is_small = side is None and math.prod(shape) <= MOST_INPUT_PIXELS // 2
        return tiles_with_margins(
            shape, shape if is_small else (side or _CORE[len(shape)]) / steps, (0,) * len(shape), 1
        )

    def survey(self, entry: ListedImage, t: int, tiles: Sequence[Tile], workers: Workers) -> Sequence[Any]:
        """Find every object's box. An object belongs to the tile that holds its middle."""
        if tiles[0].is_whole:
            return [None]
        *parts, tops = zip(
            *(survived(each, entry) for each in workers.map(partial(_look, entry, t), tiles)), strict=True
        )
        ids, starts, stops = _boxes(*map(np.concatenate, parts))
        steps, highest = entry.source.pixel_size, tuple(np.max(tops, axis=0).tolist())
        diameter = float(np.median((stops - starts)[:, -1])) if len(ids) else 0.0
        reach = np.ceil(reach_of(self.request(entry.source), diameter) * (steps[-1] / np.array(steps) if steps else 1))
        edges = [sorted({part.start for part in parts}) for parts in zip(*(tile.core for tile in tiles), strict=True)]
        places = [
            np.searchsorted(each, at, "right") - 1 for each, at in zip(edges, (starts + stops - 1).T // 2, strict=True)
        ]
        owner = np.ravel_multi_index(places, list(map(len, edges)))
        groups = np.split(np.argsort(owner, kind="stable"), np.cumsum(np.bincount(owner, minlength=len(tiles)))[:-1])
        shares = []
        for tile, own in zip(tiles, groups, strict=True):
            first, last = np.transpose([(part.start, part.stop) for part in tile.core])
            overhang = np.maximum(first - starts[own], stops[own] - last).max(0, initial=0)
            shares.append(_Share(ids[own], tuple((overhang + reach + 1).astype(int).tolist()), highest))
        return shares

    def piece(self, entry: ListedImage, t: int, tile: Tile, surveyed: _Share | None) -> tuple[Piece, LoadedImage]:
        tile = replace(tile, margins=surveyed.margins) if surveyed else tile
        loaded = entry.read(t, tile.window if surveyed else None)
        labels = entry.maps["given"].labels(t, tile.window if surveyed else None)
        with naming(entry):
            piece = given_piece(labels if loaded.region is None else labels * loaded.region, tile)
        if surveyed:
            piece = replace(piece, highest=surveyed.highest).only(np.isin(piece.known["label"], surveyed.ids))
        return piece, loaded
