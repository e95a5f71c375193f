"""Read Zeiss CZI files at full resolution. The tiles of a mosaic are placed where the file says."""

import math
import struct
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import tifffile
from czifile import czifile
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.formats import stored
from rulesight.io.formats.stored import AllSeries, Box, Header, Series

JPEG, JPEG_XR, ZSTD, ZSTD_WITH_HEADER = 1, 4, 5, 6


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
    # Where tiles overlap, the one with the higher index lies on top. Shrunken blocks belong to the pyramid.
    for block in sorted(blocks, key=lambda block: block.mosaic_index or 0):
        if block.stored_shape == block.shape:
            by_series[dict(zip(block.axes, block.start, strict=True)).get("S", 0)].append(block)
    found: AllSeries = [_series(path, by_series[number], metadata, interval) for number in sorted(by_series)]
    return found or [InputError("holds no image at full resolution. Export it as OME-TIFF.")]


def _interval(file: Any) -> float | None:
    with suppress(ValueError, AssertionError, struct.error):  # the pixels are of use without their time stamps
        for entry in file.attachment_directory if file.header.attachment_directory_position else ():
            if entry.content_file_type == "CZTIMS":
                return stored.even_interval(entry.data_segment().data().tolist())
    return None


def _series(path: Path, blocks: list[Any], metadata: ElementTree.Element, interval: float | None) -> Series:
    if len({(block.axes, block.dtype) for block in blocks}) > 1:
        raise InputError("mixes pixel types. Export it as OME-TIFF.")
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
                pixels = _decode(czifile.Segment(file, positions[index]).data())
                stored.paste(array, box, pixels.reshape(sizes[index]), tuple(starts[index]))
        return array

    steps = {
        distance.get("Id"): stored.micrometres(float(distance.findtext("Value") or 0), "m")
        for distance in metadata.findall("Metadata/Scaling/Items/Distance")
    }
    channels = metadata.findall("Metadata/Information/Image/Dimensions/Channels/Channel")
    letters = {"0": "S"} | {axis: axis for axis in "TZYXC"}
    header = Header(
        axes="".join(letters.get(stored_axes[index], "Q") for index in kept),
        shape=tuple(lengths[kept].tolist()),
        dtype=dtype.name,
        rgb=bool(lengths[-1] >= 3),
        alpha=bool(lengths[-1] == 4),
        lossy=any(block.compression in (JPEG, JPEG_XR) for block in blocks),
        can_stream=stored.pieces_stream(max(map(math.prod, sizes.tolist())) * dtype.itemsize, len(blocks)),
        pixel_size=stored.known_steps(*map(steps.get, "ZYX")),
        interval=interval,
        channel_names=tuple(channel.get("Name", "") for channel in channels),
    )
    return Series(header, load)


def _decode(block: Any) -> NDArray[Any]:
    """Add Zstandard, which czifile lacks, to the compressions that it reads."""
    if block.compression not in (ZSTD, ZSTD_WITH_HEADER):
        return block.data(resize=False)
    data = block.data(raw=True)
    # The header starts with its own length. Its last bit says that all low bytes come before all high bytes.
    header = data[: data[0]] if block.compression == ZSTD_WITH_HEADER else b""
    dtype = np.dtype(block.dtype).base
    n_bytes = math.prod(block.shape) * dtype.itemsize
    octets = np.frombuffer(imagecodecs.zstd_decode(data[len(header) :], out=n_bytes), np.uint8)
    if len(header) == 3 and header[2] & 1 and dtype.itemsize == 2:
        octets = octets.reshape(2, -1).T.ravel()
    pixels = octets.view(dtype).reshape(block.shape)
    return pixels[..., [2, 1, 0, 3][: pixels.shape[-1]]] if pixels.shape[-1] >= 3 else pixels  # blue comes first
