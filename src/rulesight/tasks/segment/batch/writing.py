"""From the pieces of one image to its label files, outlines and rows."""

import itertools
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import astuple, replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.exchange.tables import write_table
from rulesight.metrics.instances import match_objects
from rulesight.metrics.overlap import Overlap
from rulesight.runs.results import PARTS
from rulesight.runs.writer import writing_to
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.batch.canvas import REMOVED, LabelFile
from rulesight.tasks.segment.batch.folder import Outputs
from rulesight.tasks.segment.batch.pieces import Piece, owned_by
from rulesight.tasks.segment.batch.request import object_columns, spot_columns
from rulesight.tasks.segment.batch.rows import SPOT_OWNERS, Measured, identity, positives
from rulesight.tasks.segment.batch.sources import Labeller
from rulesight.tasks.segment.batch.summary import Summary, TimePointTotals, failed_time_point
from rulesight.tasks.segment.batch.tally import TRUTH_THRESHOLDS
from rulesight.tasks.segment.images.listed import ListedImage
from rulesight.tasks.segment.measuring.shapes import Columns, centres_of, nearest_columns
from rulesight.tasks.segment.settings import PredictOptions
from rulesight.tiling import Tile


class Done(NamedTuple):
    t: int
    tile: Tile
    found: Measured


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

            # ImageJ opens 8-bit colour as one channel, and each file of a site on its own.
            source = entry.source
            n_channels = 1 if len(source.paths) > 1 or (source.rgb and source.dtype == "uint8") else source.n_channels
            self.rois = stack.enter_context(write_rois(outputs.file("rois"), **layout, n_channels=n_channels))
        if options.geojson:
            from rulesight.io.exchange.geojson import write_geojson

            self.features = stack.enter_context(write_geojson(outputs.file("geojson"), **layout))

    def add(self, piece: Piece, t: int, ids: NDArray[np.integer], numbers: Columns) -> None:
        if self.rois is None and self.features is None:
            return
        from rulesight.io.exchange.outlines import trace

        traced = trace(piece.labels, origin=tuple(part.start for part in piece.window), t=t)
        outlines = [replace(each, label=int(ids[each.row])) for each in traced]
        if self.rois is not None:
            self.rois.add(outlines)
        if self.features is not None:
            self.features.add(outlines, numbers)


class _ImageWriter:
    """Holds one piece's pixels at a time, and one time point's rows."""

    def __init__(self, stack: ExitStack, entry: ListedImage, labeller: Labeller, outputs: Outputs, n_channels: int):
        self.entry, self.labeller, options = entry, labeller, labeller.options
        self.objects = stack.enter_context(
            write_table(outputs.rows, object_columns(options, n_channels), durable=False)
        )
        if options.spots:
            self.spots = stack.enter_context(write_table(outputs.spots, spot_columns(options), durable=False))
        self.exports = _Exports(stack, entry, options, outputs)
        self.files = {
            kind: stack.enter_context(closing(LabelFile(entry.source, outputs.out / PARTS)))
            for kind in ["labels"] + ["cells"] * bool(options.cells)
        }

    def _beside_earlier_tiles(self, t: int, tile: Tile, found: Measured) -> Measured:
        taken = self.files["labels"].taken(t, found.piece.window)
        lost = found.piece.shares_of(taken)
        if not lost[lost < 0.5].any():
            return found.only(lost == 0)
        loaded = self.entry.read(t, found.piece.window)  # An outline has changed, and so have its measurements.
        return self.labeller.measure(self.entry, tile, found.piece.beside(taken), loaded)

    def _add(self, t: int, tile: Tile, found: Measured, totals: TimePointTotals) -> tuple[Columns, NDArray[np.float64]]:
        """Write a piece. Give its rows, and the centres of the objects that were dropped."""
        entry, window = self.entry, None if tile.is_whole else found.piece.window
        found = found if tile.is_whole else self._beside_earlier_tiles(t, tile, found)
        is_kept = ~np.any([np.zeros(len(found), bool), *(found.flags[flag] for flag in self.labeller.options.drop)], 0)
        kept = found.only(is_kept)
        ids = kept.columns.get("label", totals.n_objects + 1 + np.arange(len(kept)))
        painted = np.zeros(len(found) + 1, np.int32)
        painted[1:], painted[1:][is_kept] = REMOVED, ids
        for kind, labels in zip(self.files, (found.piece.labels, found.cells), strict=False):
            self.files[kind].paint(t, found.piece.window, painted[labels], is_whole=tile.is_whole)
        numbers = {name: each for name, each in kept.columns.items() if name != "label"}
        if criterion := self.labeller.options.positive:
            numbers["positive"] = positives(numbers, criterion)
        self.exports.add(kept.piece, t, ids, numbers)
        if kept.spots:
            names = np.array([None, *ids.tolist()])
            owners = {name: names[kept.spots[name]] for name in SPOT_OWNERS if name in kept.spots}
            self.spots.add(identity(entry.source, t) | kept.spots | owners, len(kept.spots["label"]))
        totals.add(kept, len(found) - len(kept))
        if (truth := entry.labels("labels", t, window)) is not None:
            region = entry.maps["region"].labels(t, window, split=False) > 0 if "region" in entry.maps else True
            totals.matches.append(_matches(kept, truth * region, tile.seen_in(kept.piece.window)))
        rows = kept.columns | {"label": ids, "flags": kept.flag_lists()}
        if (enclosing := entry.labels("parents", t, window)) is not None:
            rows["parent"] = kept.parents(enclosing)
        return rows, centres_of(found.columns)[~is_kept]

    def time_point(self, t: int, pieces: Iterable[Done]) -> Summary:
        source, config, criterion = self.entry.source, self.labeller.config, self.labeller.options.positive
        totals = TimePointTotals(source, t, config.diameter_px if config else None, self.labeller.scale(source))
        parts, dropped = zip(*(self._add(*done, totals) for done in pieces), strict=True)
        columns = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
        nearest = nearest_columns(np.vstack([centres_of(columns), *dropped]), source.pixel_size)
        columns |= {name: values[: totals.n_objects] for name, values in nearest.items()}
        if criterion:
            columns["positive"] = positives(columns, criterion)
        self.objects.add(identity(source, t) | columns, totals.n_objects)
        return totals.summary(columns)


def write_image(
    entry: ListedImage, pieces: Iterable[Done], labeller: Labeller, outputs: Outputs, faults: Mapping[int, str]
) -> list[Summary]:
    """Join and write an image's pieces, which come in the order of time.

    Args:
        faults: Why each time point without pieces has none. It is read only after the last piece.
    """
    pieces = iter(pieces)
    with writing_to(outputs.out), ExitStack() as stack:
        if (first := next(pieces, None)) is None:  # Earlier results outlive a call that cannot read the image.
            raise InputError(faults[0])
        writer = _ImageWriter(stack, entry, labeller, outputs, first.found.facts.n_channels)
        by_time = itertools.groupby(itertools.chain([first], pieces), attrgetter("t"))
        summaries = [writer.time_point(t, group) for t, group in by_time]
        summaries += [failed_time_point(entry.source, t, message) for t, message in faults.items()]
        summaries.sort(key=lambda summary: summary.row["t"])
        outputs.reopen()
        for kind, file in writer.files.items():
            file.write(outputs.file(kind))
    with writing_to(outputs.out):
        outputs.finish(summaries, labeller.options)
    return summaries
