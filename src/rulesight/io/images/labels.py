"""Read and write label images, where 0 is background and each other number an object, and the names of classes."""

import itertools
import json
import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL.PngImagePlugin import PngInfo

from rulesight.atomic import atomic_path
from rulesight.errors import InputError
from rulesight.io.formats.bitmaps import png_text
from rulesight.io.formats.stored import Box, Header, whole
from rulesight.io.images.image import Image, arrange, errors_naming, has_equal_channels, read_stored

logger = logging.getLogger(__name__)

SOFTWARE_TAG = "rulesight labels"
MAX_IMAGEJ_BYTES = 2**32 - 2**25  # a classic TIFF ends at 4 GiB, its directories included
MOST_CLASSES = 8
_BAND_ROWS = 256  # also the side of a tile
_STRIP_PIXELS = 2**17
_CLASSES_TAG = "rulesight classes"


def read_labels(path: Path) -> NDArray[np.integer]:
    """Read a YX or ZYX label image. A binary mask is split into its connected parts, with a logged warning."""
    with errors_naming(path):
        stored = read_stored(path, palette_indices=True)
        check_lossless(stored)
        labels = labels_of(arrange(stored))
    labels = without_ground(labels, ground_of([(labels, whole(labels.shape))], labels.shape, path))
    return split_mask(labels, path) if is_binary(labels) else labels


def check_lossless(header: Header) -> None:
    if header.lossy:
        raise InputError("is JPEG-compressed, which alters label values. Export the labels as PNG or TIFF.")


def labels_of(image: Image) -> NDArray[np.integer]:
    """Give an image's one channel as whole numbers. The errors are to be put after the file's name."""
    if (count := image.pixels.shape[-1]) > 1 and not (image.rgb and has_equal_channels(image.pixels)):
        raise InputError(f"has {count} channels. Save labels in one channel, one number per object.")
    labels = image.pixels[..., 0]
    highest = labels.max().item()
    if labels.min() < 0 or highest >= 2**63 or (labels.dtype.kind == "f" and (labels % 1).any()):
        raise InputError("holds values that are no labels. Use 0 for background and 1, 2, 3... for objects.")
    return labels.astype(np.int32 if highest < 2**31 else np.int64)


def ground_of(blocks: Iterable[tuple[NDArray[np.integer], Box]], shape: tuple[int, ...], name: Path | str) -> int:
    """Give the value that stands for the background, from blocks that cover the labels.

    That is 0 wherever there is a 0. ilastik and watersheds give the background a label like any other, and then it is
    known by filling the edge of the image. Cells that tile the image have no background.
    """
    area, edge = Counter[int](), Counter[int]()
    for block, (*_, rows, columns) in blocks:
        if not block.all():
            return 0
        sides = block[..., 0, :], block[..., -1, :], block[..., 0], block[..., -1]
        is_outer = rows.start == 0, rows.stop == shape[-2], columns.start == 0, columns.stop == shape[-1]
        for counts, pixels in [(area, block), *((edge, side) for side in itertools.compress(sides, is_outer))]:
            counts.update(dict(zip(*(each.tolist() for each in np.unique(pixels, return_counts=True)), strict=True)))
    lowest, *others = sorted(area)
    if len(others) == 1 and edge[others[0]] > 0.75 * edge.total():
        ground = others[0]
    elif others:
        is_dominant = area[lowest] > 3 * max(map(area.__getitem__, others)) or (len(others) == 1 and lowest == 1)
        ground = lowest if is_dominant and edge[lowest] > (0.25 if len(others) == 1 else 0.5) * edge.total() else 0
    else:
        ground = lowest if lowest <= 2 else 0  # as in an empty frame of a mask of ones and twos
    if ground:
        logger.warning("%s has no 0, so %d, which lines its edge, counts as the background.", name, ground)
    return ground


def without_ground(labels: NDArray[np.integer], ground: int) -> NDArray[np.integer]:
    return labels * (labels != ground) if ground else labels


def warn_of_classes(labels: NDArray[np.integer], name: Path | str) -> None:
    """A few values, each in many places, are classes and not objects. Nothing tells which class is wanted."""
    if 1 < (highest := labels.max()) <= MOST_CLASSES:
        from scipy import ndimage  # slow to import

        counts = [count for value in range(1, highest + 1) if (count := ndimage.label(labels == value)[1])]
        if len(counts) > 1 and sum(counts) >= 4 * len(counts):
            logger.warning(
                "%s has %d values in %d separate parts, and each value counts as one object. "
                "If they are classes, save a mask of the one that you want.",
                *(name, len(counts), sum(counts)),
            )


def is_binary(labels: NDArray[np.integer]) -> bool:
    highest = labels.max()
    return bool(highest > 0 and np.count_nonzero(labels) == np.count_nonzero(labels == highest))


def split_mask(mask: NDArray[np.integer], path: Path) -> NDArray[np.integer]:
    from scipy import ndimage  # slow to import, and prediction seldom gets here

    labels, count = ndimage.label(mask)
    warn_of_split(path, count)
    return labels if count > 1 else mask


def warn_of_split(path: Path, count: int) -> None:
    if count > 1:
        logger.warning("%s is a binary mask; its %d connected parts count as the objects.", path, count)


class Sliceable(Protocol):
    """An array, in memory or on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, window: tuple[slice, ...], /) -> Any: ...


def write_labels(
    path: Path,
    labels: Sliceable,
    pixel_size: Sequence[float] | None = None,
    *,
    axes: str | None = None,
    highest: int | None = None,
    interval: float | None = None,
) -> None:
    """Write labels as a uint16 ImageJ TIFF, or as a tiled uint32 OME-TIFF where that cannot hold them.

    Args:
        path: The file to create or replace.
        labels: They are read one band of rows at a time, so they need not fit in memory.
        pixel_size: In micrometres, for each axis but T.
        axes: YX, ZYX, TYX or TZYX. Three axes are ZYX by default.
        highest: The highest label. Without it, the labels are read twice.
        interval: The seconds between time points.
    """
    shape = tuple(labels.shape)
    axes = axes or "TZYX"[-len(shape) :]
    if axes not in ("YX", "ZYX", "TYX", "TZYX") or len(axes) != len(shape):
        raise ValueError(f"Labels of shape {shape} cannot have the axes {axes}.")
    steps = dict(zip(axes.removeprefix("T"), pixel_size, strict=True)) if pixel_size is not None else {}
    if highest is None:
        highest = max(int(band.max()) for band in _bands(labels))
    metadata: dict[str, Any] = {"axes": axes}
    options: dict[str, Any]
    if highest <= np.iinfo(np.uint16).max and 2 * math.prod(shape) <= MAX_IMAGEJ_BYTES:
        # ImageJ cannot read tiles. A power of two divides a band into whole strips.
        rows = min(_BAND_ROWS, 1 << (max(_STRIP_PIXELS // shape[-1], 1).bit_length() - 1))
        options = {"data": _strips(labels, rows), "dtype": np.uint16, "rowsperstrip": rows}
        options |= {"imagej": True, "ome": False}
        metadata |= {"min": 0, "max": max(highest, 1)}
        if steps:
            options["resolution"] = 1 / steps["X"], 1 / steps["Y"]
            metadata["unit"] = "um"
        if "Z" in steps:
            metadata["spacing"] = steps["Z"]
        if interval:
            metadata |= {"finterval": float(interval), "tunit": "sec"}
    else:
        options = {"data": _tiles(labels), "dtype": np.uint32, "tile": (_BAND_ROWS, _BAND_ROWS)}
        options |= {"ome": True, "bigtiff": True}
        metadata |= {f"PhysicalSize{axis}": float(step) for axis, step in steps.items()}
        if interval:
            metadata |= {"TimeIncrement": float(interval), "TimeIncrementUnit": "s"}
    with atomic_path(path, durable=False) as temporary:
        tifffile.imwrite(
            temporary,
            shape=shape,
            photometric="minisblack",
            compression="zlib",
            software=SOFTWARE_TAG,
            metadata=metadata,
            **options,
        )


def _bands(labels: Sliceable) -> Iterator[NDArray[np.integer]]:
    """Read the planes in the file's order, as 2D bands of their full width."""
    *leading, height, width = labels.shape
    for plane in np.ndindex(*leading):
        for top in range(0, height, _BAND_ROWS):
            rows = slice(top, min(top + _BAND_ROWS, height))
            window = (*(slice(index, index + 1) for index in plane), rows, slice(0, width))
            yield np.asarray(labels[window]).reshape(-1, width)


def _strips(labels: Sliceable, rows: int) -> Iterator[bytes]:
    for band in _bands(labels):
        for top in range(0, len(band), rows):
            yield _compressed(band[top : top + rows], np.uint16)


def _tiles(labels: Sliceable) -> Iterator[bytes]:
    for band in _bands(labels):
        for left in range(0, band.shape[1], _BAND_ROWS):
            tile = band[:, left : left + _BAND_ROWS]
            yield _compressed(np.pad(tile, [(0, _BAND_ROWS - side) for side in tile.shape]), np.uint32)


def _compressed(block: NDArray[np.integer], dtype: type[np.unsignedinteger]) -> bytes:
    """tifffile takes single strips only if they are compressed already. Otherwise it wants whole planes."""
    if block.max() > np.iinfo(dtype).max:
        raise ValueError(f"The label {block.max()} does not fit {dtype.__name__}. Is `highest` too low?")
    return bytes(imagecodecs.deflate_encode(block.astype(dtype, copy=False).tobytes(), level=1))


def is_written_labels(path: Path) -> bool:
    """Tell whether `write_labels` wrote this file."""
    try:
        with tifffile.TiffFile(path) as tiff:
            return tiff.pages.first.software == SOFTWARE_TAG
    except Exception:  # whatever cannot be parsed is not ours
        return False


def png_notes(names: Sequence[str]) -> PngInfo:
    notes = PngInfo()
    for key, text in tiff_notes(names).items():
        notes.add_text(key.title(), text)
    return notes


def tiff_notes(names: Sequence[str]) -> dict[str, str]:
    """A class map carries the names of its classes, so that it explains itself wherever it is moved."""
    return {"software": _CLASSES_TAG, "description": json.dumps(list(names))}


def class_names(path: Path) -> tuple[str, ...]:
    """Give the names in the order of their indices, or none if the file is no class map that rulesight wrote."""
    try:
        if path.suffix.lower() == ".png":
            software, text = png_text(path, "Software"), png_text(path, "Description")
        else:
            with tifffile.TiffFile(path) as tiff:
                software, text = tiff.pages.first.software, tiff.pages.first.description
        return tuple(map(str, json.loads(text))) if software == _CLASSES_TAG else ()
    except Exception:  # whatever cannot be parsed is not ours
        return ()
