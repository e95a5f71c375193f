"""Label files that are put together from pieces, and may be too large for memory."""

import itertools
import math
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rulesight.io.images.labels import write_labels
from rulesight.io.images.lazy import LazyImage
from rulesight.tiling import Window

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
