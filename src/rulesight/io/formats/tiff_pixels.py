"""Read boxes of a TIFF series from only the strips or tiles that they touch."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from rulesight.io.formats.ome_companion import open_tiff
from rulesight.io.formats.stored import Box, box_shape, check_size, paste, pieces_stream, read_raw


@dataclass(frozen=True)
class _Page:
    path: Path
    offsets: tuple[int, ...]
    counts: tuple[int, ...]
    raw_dtype: np.dtype[Any] | None  # set if the page is one uncompressed block
    decode: Callable[..., Any]


def series_loader(path: Path, series: tifffile.TiffPageSeries, index: int) -> tuple[Callable[[Box], Any], bool]:
    """Return a function that loads boxes after the file is closed, and whether it streams."""
    key = series.keyframe
    if series.dataoffset is not None and series.transform is None and not series.is_multifile:
        if series.dataoffset + series.nbytes > key.parent.filehandle.size:
            raise ValueError("it ends before its last pixels")
        dtype = series.dtype.newbyteorder(key.parent.byteorder)
        return partial(read_raw, Path(key.parent.filehandle.path), series.dataoffset, series.shape, dtype), True

    # A page's axes are always (separate samples, depth, rows, columns, interleaved samples).
    if key.is_tiled:
        piece = (1, key.tiledepth, key.tilelength, key.tilewidth, key.shaped[4])
    else:
        piece = (1, 1, min(key.rowsperstrip, key.imagelength), key.imagewidth, key.shaped[4])
    grid = tuple(math.ceil(length / step) for length, step in zip(key.shaped, piece, strict=True))
    pages = [_located(page, math.prod(grid)) for page in series]
    if len(pages) * key.size != series.size:
        raise ValueError("its planes do not match its header")

    long_axes = [axis for axis, length in enumerate(series.shape) if length > 1]
    page_axes = [axis for axis, length in enumerate(key.shaped) if length > 1]
    n_outer = len(long_axes) - len(page_axes)
    outer, inner = long_axes[:n_outer], long_axes[n_outer:]
    if series.transform or [series.shape[axis] for axis in inner] != [key.shaped[axis] for axis in page_axes]:
        check_size(series.shape, series.axes, series.dtype.itemsize)
        return partial(_load_through_tifffile, path, index), False

    shape, dtype, page_shape = series.shape, series.dtype, key.shaped

    def load(box: Box) -> NDArray[Any]:
        spans = {page_axis: box[axis] for page_axis, axis in zip(page_axes, inner, strict=True)}
        page_box = tuple(spans.get(axis, slice(0, 1)) for axis in range(5))
        chosen = np.arange(len(pages)).reshape([shape[axis] for axis in outer])[tuple(box[axis] for axis in outer)]
        array = np.zeros((chosen.size, *box_shape(page_box)), dtype)
        for number, target in zip(chosen.flat, array, strict=True):
            page = pages[number]
            if page.raw_dtype is None:
                _decode_into(target, page, page_box, piece, grid)
            else:
                target[...] = read_raw(page.path, page.offsets[0], page_shape, page.raw_dtype, page_box)
        return array.reshape(box_shape(box))

    is_raw = all(page.raw_dtype is not None for page in pages)
    return load, is_raw or pieces_stream(math.prod(piece) * dtype.itemsize, len(pages) * math.prod(grid))


def _located(page: tifffile.TiffPage | tifffile.TiffFrame | None, n_pieces: int) -> _Page:
    """Catch the losses that tifffile hides: it fills absent planes with zeros, and JPEG decodes half a strip."""
    if page is None or page.keyframe is None:
        raise ValueError("some of its planes, or the files that hold them, are missing")
    key, file = page.keyframe, page.parent.filehandle
    offsets, counts = page.dataoffsets, page.databytecounts
    end = max(map(sum, zip(offsets, counts, strict=False)))
    # A time point need not be laid out like its keyframe.
    is_raw = key.is_final and all(map(int.__eq__, map(sum, zip(offsets, counts, strict=False)), offsets[1:]))
    if is_raw:
        end = offsets[0] + key.nbytes
    if end > file.size or (not is_raw and min(len(offsets), len(counts)) < n_pieces):
        raise ValueError("it ends before its last pixels")
    return _Page(
        Path(file.path),
        offsets,
        counts,
        np.dtype(key.dtype).newbyteorder(page.parent.byteorder) if is_raw else None,
        partial(key.decode, jpegtables=page.jpegtables, jpegheader=key.jpegheader),
    )


def _decode_into(target: NDArray[Any], page: _Page, box: Box, piece: tuple[int, ...], grid: tuple[int, ...]) -> None:
    touched = (range(span.start // step, math.ceil(span.stop / step)) for span, step in zip(box, piece, strict=True))
    with page.path.open("rb") as file:
        for sample, depth, row, column, _ in itertools.product(*touched):
            number = ((sample * grid[1] + depth) * grid[2] + row) * grid[3] + column
            if page.offsets[number] and page.counts[number]:  # writers may leave out empty tiles
                file.seek(page.offsets[number])
                data = file.read(page.counts[number])
                if len(data) < page.counts[number]:
                    raise ValueError("it ends before its last pixels")
                decoded, corner, _ = page.decode(data, number)
                paste(target, box, decoded[None], corner)


def _load_through_tifffile(path: Path, index: int, box: Box) -> NDArray[Any]:
    with open_tiff(path) as tiff:
        return tiff.series[index].asarray()[box]
