"""Read Zeiss CZI files at full resolution. The tiles of a mosaic are placed where the file says."""

import math
import struct
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import tifffile
from czifile import czifile
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.formats import stored
from rulesight.io.formats.stored import AllSeries, Box, Header, Series

RAW, JPEG, LZW, JPEG_XR, ZSTD, ZSTD_WITH_HEADER = 0, 1, 2, 4, 5, 6
LOSSY_DECODERS: dict[int, Any] = {JPEG: imagecodecs.jpeg_decode, JPEG_XR: imagecodecs.jpegxr_decode}
MASK_GUID = UUID("cbe3ea67-5bfc-492b-a16a-ece378031448").bytes_le


def list_series(path: Path) -> AllSeries:
    with czifile.CziFile(str(path), multifile=False) as file:
        if not file.header.directory_position or file.header.update_pending:
            raise ValueError("it was never finished")
        blocks = file.subblock_directory
        metadata = ElementTree.fromstring(file.metadata() or "<ImageDocument/>")
        interval = _interval(file)
    if any(block.file_part for block in blocks):
        raise InputError("is split over several files. Save it as one CZI file, or as OME-TIFF.")
    by_series = defaultdict(list)
    # Where tiles overlap, the one with the higher index lies on top.
    for block in sorted(_without_pyramid(blocks), key=lambda block: block.mosaic_index or 0):
        by_series[dict(zip(block.axes, block.start, strict=True)).get("S", 0)].append(block)
    found: AllSeries = [_series(path, by_series[number], metadata, interval) for number in sorted(by_series)]
    return found or [InputError("holds no image at full resolution. Export it as OME-TIFF.")]


def _without_pyramid(blocks: list[Any]) -> list[Any]:
    """Not all writers mark the pyramid. A shrunken block counts only in a plane without full ones, as in Airyscan."""

    def plane(block: Any) -> frozenset[tuple[str, int]]:
        return frozenset(
            (axis, at) for axis, at in zip(block.axes, block.start, strict=True) if at and axis not in "YX"
        )

    full = [block for block in blocks if block.stored_shape == block.shape]
    unmarked = [block for block in blocks if not block.pyramid_type] or full
    planes = set(map(plane, full))
    return [block for block in unmarked if block.stored_shape == block.shape or plane(block) not in planes]


def _interval(file: Any) -> float | None:
    with suppress(ValueError, AssertionError, struct.error):  # the pixels are of use without their time stamps
        for entry in file.attachment_directory if file.header.attachment_directory_position else ():
            if entry.content_file_type == "CZTIMS":
                return stored.even_interval(entry.data_segment().data().tolist())
    return None


def _series(path: Path, blocks: list[Any], metadata: ElementTree.Element, interval: float | None) -> Series:
    if len({(block.axes, block.dtype) for block in blocks}) > 1:
        raise InputError("mixes pixel types. Export it as OME-TIFF.")
    if unknown := {block.compression for block in blocks} - {RAW, LZW, ZSTD, ZSTD_WITH_HEADER, *LOSSY_DECODERS}:
        raise InputError(f"has a compression that cannot be read (number {min(unknown)}). Save it uncompressed.")
    stored_axes, dtype = blocks[0].axes, np.dtype(blocks[0].dtype).base
    starts, sizes = np.array([block.start for block in blocks]), np.array([block.shape for block in blocks])
    starts -= starts.min(axis=0)
    lengths = (starts + sizes).max(axis=0)
    outer = [index for index, axis in enumerate(stored_axes) if axis not in "YX0"]
    planes = np.unique(np.c_[starts[:, outer], sizes[:, outer]], axis=0)[:, len(outer) :].prod(axis=1).sum()
    if planes < lengths[outer].prod():
        raise ValueError("some of its planes are missing")
    kept = [index for index, axis in enumerate(stored_axes) if lengths[index] > 1 or axis in "YX"]
    starts, sizes = starts[:, kept], sizes[:, kept]
    positions = [block.file_position for block in blocks]

    def load(box: Box) -> NDArray[Any]:
        array = np.zeros(stored.box_shape(box), dtype)
        touched = (starts < [span.stop for span in box]) & (starts + sizes > [span.start for span in box])
        with tifffile.FileHandle(path) as file:
            for index in np.flatnonzero(touched.all(axis=1)):
                place = tuple(map(slice, starts[index], starts[index] + sizes[index]))
                _paste(array, box, czifile.Segment(file, positions[index]).data(), place)
        return array

    steps = {
        distance.get("Id"): stored.micrometres(float(distance.findtext("Value") or 0), "m")
        for distance in metadata.findall("Metadata/Scaling/Items/Distance")
    }
    channels = metadata.findall("Metadata/Information/Image/Dimensions/Channels/Channel")
    letters = {"0": "S"} | {axis: axis for axis in "TZYXC"}
    largest = max(math.prod(shape) for block in blocks for shape in (block.shape, block.stored_shape))
    is_resampled = any(block.stored_shape != block.shape for block in blocks)
    header = Header(
        axes="".join(letters.get(stored_axes[index], "Q") for index in kept),
        shape=tuple(lengths[kept].tolist()),
        dtype=dtype.name,
        rgb=bool(lengths[-1] >= 3),
        alpha=bool(lengths[-1] == 4),
        lossy=any(block.compression in LOSSY_DECODERS for block in blocks),
        can_stream=stored.pieces_stream(largest * dtype.itemsize, len(blocks)),
        pixel_size=stored.known_steps(*map(steps.get, "ZYX")),
        interval=interval,
        channel_names=tuple(channel.get("Name", "") for channel in channels),
        warnings=("It has planes that are stored at another resolution, and are resampled to its own.",) * is_resampled,
    )
    return Series(header, load)


def _paste(array: NDArray[Any], box: Box, block: Any, place: Box) -> None:
    """Stretch a block to its place, and leave what lies under it where its mask says that nothing was recorded."""
    shape, corner = stored.box_shape(place), tuple(span.start for span in place)
    pixels = _stretched(_decode(block), block.shape).reshape(shape)
    if (valid := _valid_pixels(block.attachments())) is not None:
        valid = np.expand_dims(valid, [index for index, axis in enumerate(block.axes) if axis not in "YX"])
        under = np.zeros_like(pixels)
        stored.paste(under, place, array, tuple(span.start for span in box))
        pixels = np.where(_stretched(valid, block.shape).reshape(shape), pixels, under)
    stored.paste(array, box, pixels, corner)


def _stretched(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    for axis, (old, new) in enumerate(zip(array.shape, shape, strict=True)):
        array = array if old == new else array.take(np.arange(new) * old // new, axis)
    return array


def _valid_pixels(attachments: bytes) -> NDArray[np.uint8] | None:
    if (at := attachments.find(MASK_GUID)) < 0:
        return None
    # In a list of chunks, a size follows the GUID. The other layout starts with 16 other bytes, and has none.
    at += len(MASK_GUID) + 4 * (at != 16)
    width, height, representation, stride = struct.unpack_from("<4I", attachments, at)
    if representation != 0:  # only one bit for each pixel is defined
        return None
    rows = np.frombuffer(attachments, np.uint8, height * stride, at + 16).reshape(height, stride)
    return np.unpackbits(rows, axis=1)[:, :width]


def _decode(block: Any) -> NDArray[Any]:
    """czifile lacks Zstandard, swaps the red and blue of JPEG, and needs an older NumPy for LZW."""
    data, dtype = block.data(raw=True), np.dtype(block.dtype).base
    if block.compression in LOSSY_DECODERS:
        return LOSSY_DECODERS[block.compression](data).reshape(block.stored_shape)
    n_bytes, header = math.prod(block.stored_shape) * dtype.itemsize, b""
    if block.compression == LZW:
        data = imagecodecs.lzw_decode(data, out=n_bytes)
    elif block.compression != RAW:
        # The header starts with its own length. Its last bit says that all low bytes come before all high bytes.
        header = data[: data[0]] if block.compression == ZSTD_WITH_HEADER else b""
        data = imagecodecs.zstd_decode(data[len(header) :], out=n_bytes)
    octets = np.frombuffer(data, np.uint8, n_bytes)
    if len(header) == 3 and header[2] & 1 and dtype.itemsize == 2:
        octets = octets.reshape(2, -1).T.ravel()
    pixels = octets.view(dtype).reshape(block.stored_shape)
    return pixels[..., [2, 1, 0, 3][: pixels.shape[-1]]] if pixels.shape[-1] >= 3 else pixels  # blue comes first
