"""From the measured pieces of one image to its label files, which may be too large for memory, outlines and rows."""

import itertools
import math
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError, RunError
from rulesight.io.exchange.tables import write_table
from rulesight.io.images.labels import write_labels
from rulesight.io.images.lazy import LazyImage
from rulesight.runs.results import PARTS
from rulesight.runs.writer import writing_to
from rulesight.tasks.segment.batch.accuracy import matches_in
from rulesight.tasks.segment.batch.folder import Outputs, kinds_of
from rulesight.tasks.segment.batch.pieces import Piece
from rulesight.tasks.segment.batch.request import spot_columns
from rulesight.tasks.segment.batch.rows import Measured, identity, select, table_columns
from rulesight.tasks.segment.batch.sources import ObjectSource
from rulesight.tasks.segment.batch.stored import read_stored, write_stored
from rulesight.tasks.segment.batch.summary import Summary, TimePointTotals, failed_time_point
from rulesight.tasks.segment.images.listed import ListedImage, naming
from rulesight.tasks.segment.measuring.measure import SPOT_OWNERS
from rulesight.tasks.segment.measuring.shapes import Columns, centres_of, nearest_columns
from rulesight.tasks.segment.settings import PredictOptions
from rulesight.tiling import Tile, Window

_CHUNK = (64, 1024)


class Canvas:
    """An array of zeros in compressed chunks on disk, read and written by windows. Close it to free the space.

    A memory map would be simpler, but takes four bytes a pixel, and kills the process when the disk is full.
    """

    def __init__(self, shape: tuple[int, ...], folder: Path) -> None:
        self.shape = shape
        self._sides = (1,) * (len(shape) - 2) + tuple(map(min, _CHUNK, shape[-2:]))
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._places: dict[tuple[int, ...], tuple[int, int]] = {}

    def close(self) -> None:
        self._file.close()

    def _ranges(self, window: Window) -> list[range]:
        whole = (*window, *[slice(None)] * (len(self.shape) - len(window)))
        return [range(*part.indices(length)) for part, length in zip(whole, self.shape, strict=True)]

    def _overlaps(self, window: Window) -> Iterator[tuple[tuple[int, ...], Window, Window]]:
        """Give each chunk under the window, with their common part in the chunk and in the window."""
        axes = []
        for span, side in zip(self._ranges(window), self._sides, strict=True):
            parts = []
            for index in range(span.start // side, math.ceil(span.stop / side)):
                start, stop = max(span.start, index * side), min(span.stop, (index + 1) * side)
                parts.append((index, *(slice(start - zero, stop - zero) for zero in (index * side, span.start))))
            axes.append(parts)
        for combination in itertools.product(*axes):
            key, in_chunk, in_window = zip(*combination, strict=True)
            yield key, in_chunk, in_window

    def _chunk(self, key: tuple[int, ...]) -> NDArray[np.int32]:
        if key not in self._places:
            return np.zeros(self._sides, np.int32)
        offset, length = self._places[key]
        self._file.seek(offset)
        return np.frombuffer(zlib.decompress(self._file.read(length)), np.int32).reshape(self._sides)

    def __getitem__(self, window: Window) -> NDArray[np.int32]:
        values = np.empty([len(span) for span in self._ranges(window)], np.int32)
        for key, in_chunk, in_window in self._overlaps(window):
            values[in_window] = self._chunk(key)[in_chunk]
        return values

    def paint(self, window: Window, values: NDArray[np.int32]) -> None:
        """Write the values that are not 0."""
        for key, in_chunk, in_window in self._overlaps(window):
            if (part := values[in_window]).any():
                chunk = self._chunk(key).copy()
                np.copyto(chunk[in_chunk], part, where=part != 0)
                self._places[key] = self._file.seek(0, 2), self._file.write(zlib.compress(chunk.data, 1))


class LabelFile:
    """Collects the labels of one image, on a canvas unless they come in one piece."""

    def __init__(self, source: LazyImage, folder: Path) -> None:
        self._source, self._folder = source, folder
        self._canvas: Canvas | None = None
        self._whole: NDArray[np.int32] | None = None
        self._highest = 0
        self.shape = (source.n_time_points,) * (source.n_time_points > 1) + source.shape

    def close(self) -> None:
        if self._canvas is not None:
            self._canvas.close()

    def paint(self, t: int, window: Window, labels: NDArray[np.int32], *, is_whole: bool) -> None:
        self._highest = max(self._highest, int(labels.max()))
        if is_whole and self._source.n_time_points == 1:
            self._whole = labels
            return
        if self._canvas is None:
            self._canvas = Canvas((self._source.n_time_points, *self._source.shape), self._folder)
        self._canvas.paint((slice(t, t + 1), *window), labels[None])

    def __getitem__(self, window: Window) -> NDArray[np.int32]:
        """Show the labels as they are written: without a T of length 1."""
        if self._canvas is None:
            assert self._whole is not None
            return self._whole[window]
        has_time = self._source.n_time_points > 1
        return self._canvas[window] if has_time else self._canvas[(slice(1), *window)][0]

    def write(self, path: Path) -> None:
        axes = "T" * (self._source.n_time_points > 1) + "ZYX"[-len(self._source.shape) :]
        write_labels(
            path, self, self._source.pixel_size, axes=axes, highest=self._highest, interval=self._source.interval
        )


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
            from rulesight.io.exchange.outlines import write_geojson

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
