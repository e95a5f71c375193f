"""From the pieces of one image to its label file, outlines and rows."""

import itertools
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulesight.io.exchange.tables import write_table
from rulesight.io.images.labels import write_labels
from rulesight.metrics.instances import match_objects
from rulesight.metrics.overlap import Overlap
from rulesight.runs.results import PARTS
from rulesight.runs.writer import writing_to
from rulesight.tasks.segment.arrays.numbering import renumbered
from rulesight.tasks.segment.arrays.saturation import saturated_pixels
from rulesight.tasks.segment.config import PredictOptions, SegmentConfig
from rulesight.tasks.segment.inputs.entries import ListedImage, LoadedImage
from rulesight.tasks.segment.inputs.working import spacing_of
from rulesight.tasks.segment.results.canvas import Canvas
from rulesight.tasks.segment.results.outputs import Outputs
from rulesight.tasks.segment.results.pieces import Piece, owned_by
from rulesight.tasks.segment.results.rows import OBJECTS_COLUMNS, Measured, identity
from rulesight.tasks.segment.results.summary import Summary, TimePointTotals
from rulesight.tasks.segment.results.tally import TRUTH_THRESHOLDS
from rulesight.tiling import Tile, Window

_REMOVED = -1  # marks a dropped object on the canvas, so that the next tile does not count it again


class Segmented(NamedTuple):
    """A piece with what it was made from."""

    t: int
    tile: Tile
    loaded: LoadedImage  # of the piece's window
    piece: Piece


@dataclass(frozen=True)
class _Kept:
    """Shows a canvas as `write_labels` wants it: without the removed objects, and without a T of length 1."""

    canvas: Canvas
    shape: tuple[int, ...]

    def __getitem__(self, window: Window) -> NDArray[np.int32]:
        has_time = len(self.shape) == len(self.canvas.shape)
        return np.maximum(self.canvas[window] if has_time else self.canvas[(slice(1), *window)][0], 0)


def _matches(kept: Measured, truth: NDArray[np.integer], tile: Tile) -> NDArray[np.int64]:
    """Count true positives, false positives and false negatives, such that they add up over a time point's tiles."""
    found = match_objects(Overlap.between(kept.piece.labels, truth), TRUTH_THRESHOLDS)
    counts = np.array([astuple(matches) for matches in found.values()])
    if not tile.is_whole:
        counts[:, 2] = owned_by(tile, renumbered(truth)).sum() - counts[:, 0]
    return counts


class _Exports:
    """The outline files that the options ask for. Their libraries load only then."""

    def __init__(self, stack: ExitStack, entry: ListedImage, options: PredictOptions, outputs: Outputs) -> None:
        layout: dict[str, Any] = {"shape": entry.source.shape, "n_time_points": entry.source.n_time_points}
        self.rois = self.features = None
        if options.rois:
            from rulesight.io.exchange.rois import write_rois

            self.rois = stack.enter_context(write_rois(outputs.file("rois"), **layout))
        if options.geojson:
            from rulesight.io.exchange.geojson import write_geojson

            self.features = stack.enter_context(write_geojson(outputs.file("geojson"), **layout))

    def add(self, piece: Piece, t: int, first: int, numbers: dict[str, NDArray[Any]]) -> None:
        if self.rois is None and self.features is None:
            return
        from rulesight.io.exchange.outlines import trace

        outlines = trace(piece.labels, origin=tuple(part.start for part in piece.window), t=t, first=first)
        if self.rois is not None:
            self.rois.add(outlines)
        if self.features is not None:
            self.features.add(outlines, numbers)


def write_image(
    entry: ListedImage, pieces: Iterable[Segmented], config: SegmentConfig, options: PredictOptions, outputs: Outputs
) -> list[Summary]:
    """Join, measure and write an image's pieces, which come in the order of time. Only one is in memory at a time."""
    source, time_points = entry.source, dict[int, TimePointTotals]()
    scale, (low, high) = float(spacing_of(source, config)[-1]), config.diameter_px
    pieces = iter(pieces)
    with writing_to(outputs.out), ExitStack() as stack:
        pieces = itertools.chain([next(pieces)], pieces)  # Earlier results outlive a call that cannot read the image.
        outputs.discard()
        table = stack.enter_context(write_table(outputs.rows, OBJECTS_COLUMNS, durable=False))
        exports, canvas = _Exports(stack, entry, options, outputs), None
        for t, tile, read, piece in pieces:
            totals = time_points.setdefault(t, TimePointTotals(source, t, (low, high), scale))
            window, first = (slice(t, t + 1), *piece.window), totals.n_objects + 1
            if canvas is None and (source.n_time_points > 1 or not tile.is_whole):
                canvas = stack.enter_context(
                    closing(Canvas((source.n_time_points, *source.shape), outputs.out / PARTS))
                )
            if canvas is not None and not tile.is_whole:
                piece = piece.beside(canvas[window][0] != 0)
                tile = tile.seen_in(piece.window)

            saturated = saturated_pixels(read.image.pixels, read.exposure.highest if read.exposure else None)
            found = Measured.of(piece, read, (low / scale, high / scale), saturated)
            is_kept = ~np.any([np.zeros(len(found), bool), *(found.flags[flag] for flag in options.drop)], axis=0)
            kept = found.only(is_kept)

            numbers = kept.numbers(source.pixel_size)
            enclosing = entry.labels("parents", t, None if tile.is_whole else piece.window)
            own = {
                "label": first + np.arange(len(kept)),
                "parent": None if enclosing is None else kept.parents(enclosing),
            }
            table.add({**identity(source, t), **own, **numbers, "flags": kept.flag_lists()}, len(kept))
            exports.add(kept.piece, t, first, numbers)
            if canvas is not None:
                ids = np.append(0, np.where(is_kept, first - 1 + np.cumsum(is_kept), _REMOVED)).astype(np.int32)
                canvas.paint(window, ids[piece.labels][None])
            n_saturated = None if saturated is None else int(np.count_nonzero(saturated[tile.core_in_window]))
            totals.add(kept, len(found) - len(kept), read.image, n_saturated)
            if (truth := entry.labels("labels", t, None if tile.is_whole else piece.window)) is not None:
                totals.matches.append(_matches(kept, truth if read.region is None else truth * read.region, tile))

        shape = (source.n_time_points,) * (source.n_time_points > 1) + source.shape
        write_labels(
            outputs.file("labels"),
            kept.piece.labels if canvas is None else _Kept(canvas, shape),
            source.pixel_size,
            axes="T" * (source.n_time_points > 1) + "ZYX"[-len(source.shape) :],
            highest=max(totals.n_objects for totals in time_points.values()),
        )
    summaries = [totals.summary() for totals in time_points.values()]
    with writing_to(outputs.out):
        outputs.finish(summaries)
    return summaries
