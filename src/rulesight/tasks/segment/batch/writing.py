"""From the measured pieces of one image to its label files, outlines and rows."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError, RunError
from rulesight.io.exchange.tables import write_table
from rulesight.runs.results import PARTS
from rulesight.runs.writer import writing_to
from rulesight.tasks.segment.batch.accuracy import matches_in
from rulesight.tasks.segment.batch.canvas import Canvas, LabelFile
from rulesight.tasks.segment.batch.folder import Outputs, kinds_of
from rulesight.tasks.segment.batch.pieces import Piece
from rulesight.tasks.segment.batch.request import spot_columns
from rulesight.tasks.segment.batch.rows import Measured, identity
from rulesight.tasks.segment.batch.selected import select, table_columns
from rulesight.tasks.segment.batch.sources import ObjectSource
from rulesight.tasks.segment.batch.stored import read_stored, write_stored
from rulesight.tasks.segment.batch.summary import Summary, TimePointTotals, failed_time_point
from rulesight.tasks.segment.images.listed import ListedImage, naming
from rulesight.tasks.segment.measuring.measure import SPOT_OWNERS
from rulesight.tasks.segment.measuring.shapes import Columns, centres_of, nearest_columns
from rulesight.tasks.segment.settings import PredictOptions
from rulesight.tiling import Tile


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


def _label_images(found: Measured) -> dict[str, NDArray[np.int32] | None]:
    return {"labels": found.piece.labels, "cells": found.cells, "nuclei": found.nuclei}


class _ImageWriter:
    """Holds one piece's pixels and rows at a time."""

    def __init__(self, stack: ExitStack, source: ObjectSource, entry: ListedImage, outputs: Outputs, first: Measured):
        self.source, self.entry, self.outputs, options = source, entry, outputs, source.options
        columns = table_columns(options, first.facts.n_channels)
        self.objects = stack.enter_context(write_table(outputs.rows, columns, durable=False))
        if options.spots:
            self.spots = stack.enter_context(write_table(outputs.spots, spot_columns(options), durable=False))
        self.exports = _Exports(stack, entry, options, outputs)
        self.files = {
            kind: stack.enter_context(closing(LabelFile(entry.source, outputs.out / PARTS)))
            for kind in kinds_of(options)
            if kind in _label_images(first)
        }

    def _join(self, t: int, tiles: Sequence[Tile], measured: Callable[[int], Measured]) -> list[NDArray[np.float64]]:
        """Let each tile give way to the objects of those before it, and store what is left. Give their centres."""
        centres = []
        with closing(Canvas(self.entry.source.shape, self.outputs.out / PARTS)) as canvas:
            for number, tile in enumerate(tiles):
                found = measured(number)
                taken = canvas[window := found.piece.window] != 0
                lost = found.piece.shares_of(taken)
                if lost[lost < 0.5].any():  # An outline changes, and so do its measurements.
                    piece, loaded = found.piece.beside(taken), self.entry.read(t, window)
                    found = self.source.measure(self.entry, tile, piece, loaded, found.facts.slide)
                else:
                    found = found.only(lost == 0)
                canvas.paint(window, np.sign(found.piece.labels))
                write_stored(self.outputs.scratch(f"joined-{number}"), found)
                centres.append(centres_of(found.columns))
        return centres

    def _joined(self, number: int) -> Measured:
        found: Measured | None = read_stored(path := self.outputs.scratch(f"joined-{number}"))
        if found is None:
            raise RunError(f"Cannot read {path} again.")
        return found

    def _add(self, t: int, tile: Tile, found: Measured, totals: TimePointTotals) -> None:
        """Write the objects of a piece that are kept."""
        entry, window = self.entry, found.piece.window
        more: Columns = {"t": np.full(len(found), t)}
        if (enclosing := entry.labels("parents", t, None if tile.is_whole else window)) is not None:
            more["parent"] = found.parents(enclosing)
        with naming(entry):
            selected = select(replace(found, columns=found.columns | more), self.source.options)
        kept = selected.kept
        ids = kept.columns.get("label", totals.n_objects + 1 + np.arange(len(kept)))
        painted = np.append(0, ids).astype(np.int32)
        for kind, labels in _label_images(kept).items():
            if kind in self.files:
                numbered = np.zeros_like(kept.piece.labels) if labels is None else painted[labels]
                self.files[kind].paint(t, window, numbered, is_whole=tile.is_whole)
        numbers = {name: each for name, each in kept.columns.items() if name not in ("label", *more)}
        self.exports.add(kept.piece, t, ids, numbers)
        known = identity(entry.source, t)
        self.objects.add(known | kept.columns | {"label": ids, "flags": kept.flag_lists()}, len(kept))
        if kept.spots:
            names = np.array([None, *ids.tolist()])
            owners = {name: names[kept.spots[name]] for name in SPOT_OWNERS if name in kept.spots}
            self.spots.add(known | kept.spots | owners, len(kept.spots["label"]))
        totals.add(selected, matches_in(entry, t, kept.piece.labels, tile.seen_in(window)))

    def time_point(self, t: int, tiles: Sequence[Tile], measured: Callable[[int], Measured]) -> Summary:
        image, config = self.entry.source, self.source.config
        if len(tiles) > 1:
            centres, measured = self._join(t, tiles, measured), self._joined
        else:
            whole = measured(0)
            centres, measured = [centres_of(whole.columns)], lambda _: whole
        nearest, start = nearest_columns(np.vstack(centres), image.pixel_size), 0
        totals = TimePointTotals(image, t, config.diameter_px if config else None, self.source.scale(image))
        for number, tile in enumerate(tiles):
            found = measured(number)
            own = {name: values[start : start + len(found)] for name, values in nearest.items()}
            self._add(t, tile, replace(found, columns=found.columns | own), totals)
            start += len(found)
        return totals.summary()


def write_image(
    source: ObjectSource,
    entry: ListedImage,
    tiles: Sequence[Tile],
    outputs: Outputs,
    measured: Callable[[int, int], Measured],
    faults: Mapping[int, str],
) -> list[Summary]:
    """Join an image's pieces, and write the objects that are kept. It is then for the caller to finish the `outputs`.

    Args:
        measured: Reads the finished piece of a time point and a tile's number.
        faults: Why each time point without pieces has none.
    """
    times = range(entry.source.n_time_points)
    if (first := next((t for t in times if t not in faults), None)) is None:
        raise InputError(faults[0])  # Earlier results outlive a call that cannot read the image.
    with writing_to(outputs.out), ExitStack() as stack:
        writer = _ImageWriter(stack, source, entry, outputs, measured(first, 0))
        summaries = [
            failed_time_point(entry.source, t, faults[t])
            if t in faults
            else writer.time_point(t, tiles, partial(measured, t))
            for t in times
        ]
        outputs.reopen()
        for kind, file in writer.files.items():
            file.write(outputs.file(kind))
    return summaries
