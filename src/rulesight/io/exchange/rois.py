"""Write outlines as a ZIP of ImageJ ROIs, which Fiji's ROI Manager opens."""

import os
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from roifile import ROI_TYPE, ImagejRoi

from rulesight.atomic import atomic_path
from rulesight.errors import InputError
from rulesight.io.exchange.outlines import Outline, Ring

_VERSION = 45  # the first with 64-bit counts and offsets
_DEFLATE = 8
_DATE = 0x21  # 1 January 1980, so that equal contents give equal files
_MAX_16, _MAX_32 = 2**16 - 1, 2**32 - 1


class ZipStream:
    """Takes any number of small entries. Their directory waits in the empty file `spool` until `finish`."""

    def __init__(self, file: IO[bytes], spool: IO[bytes]) -> None:
        self._file, self._spool = file, spool
        self._n_entries = 0

    def add(self, name: str, content: bytes) -> None:
        encoded, packed, offset = name.encode("ascii"), zlib.compress(content, 1, wbits=-15), self._file.tell()
        sizes = len(packed), len(content), len(encoded)
        shared = struct.pack("<5H3IH", _VERSION, 0, _DEFLATE, 0, _DATE, zlib.crc32(content), *sizes)
        self._file.write(b"PK\3\4" + shared + bytes(2) + encoded + packed)
        extra = struct.pack("<2HQ", 1, 8, offset) if offset >= _MAX_32 else b""
        place = struct.pack("<4H2I", len(extra), 0, 0, 0, 0, min(offset, _MAX_32))
        self._spool.write(b"PK\1\2" + struct.pack("<H", _VERSION) + shared + place + encoded + extra)
        self._n_entries += 1

    def finish(self, comment: bytes) -> None:
        start, size, count = self._file.tell(), self._spool.tell(), self._n_entries
        self._spool.seek(0)
        shutil.copyfileobj(self._spool, self._file)
        if count >= _MAX_16 or start + size >= _MAX_32:
            self._file.write(
                b"PK\6\6" + struct.pack("<Q2H2I4Q", 44, _VERSION, _VERSION, 0, 0, count, count, size, start)
            )
            self._file.write(b"PK\6\7" + struct.pack("<IQI", 0, start + size, 1))
        count, size, start = min(count, _MAX_16), min(size, _MAX_32), min(start, _MAX_32)
        self._file.write(b"PK\5\6" + struct.pack("<4H2IH", 0, 0, count, count, size, start, len(comment)) + comment)


ARCHIVE_COMMENT = b"rulesight rois"
MAX_SIDE = 60_535  # ImageJ stores 16 bits, and reads the last 5,000 values as negative
_MOVE, _LINE, _CLOSE = 0, 1, 4  # the steps of a composite ROI's path


class RoiWriter:
    def __init__(self, archive: ZipStream, has_slices: bool, has_time: bool, has_channels: bool) -> None:
        self._archive, self._has_slices, self._has_time = archive, has_slices, has_time
        self._is_hyperstack = has_slices + has_time + has_channels > 1

    def add(self, outlines: Iterable[Outline]) -> None:
        """Append a ROI for each outline. A label may occur once in each slice of each time point."""
        for outline in outlines:
            roi = _to_roi([ring for piece in outline.pieces for ring in piece])
            roi.name = entry = str(outline.label)
            # A position of 0 means every slice or time point.
            z, t = outline.z + 1 if self._has_slices else 0, outline.t + 1 if self._has_time else 0
            if self._is_hyperstack:
                roi.z_position, roi.t_position = z, t
            else:  # ImageJ goes by this number in a plain stack, and drops it if either of the others is set
                roi.position = z or t
            entry += f"_z{z}" * self._has_slices + f"_t{t}" * self._has_time
            self._archive.add(f"{entry}.roi", roi.tobytes())


@contextmanager
def write_rois(path: Path, *, shape: Sequence[int], n_time_points: int = 1, n_channels: int = 1) -> Iterator[RoiWriter]:
    """Collect the ROIs of an image of YX or ZYX `shape`. The file appears when the block ends without an error."""
    check_roi_extent(shape)
    with (
        atomic_path(path, durable=False) as temporary,
        temporary.open("wb") as file,
        tempfile.TemporaryFile(dir=temporary.parent) as spool,
    ):
        archive = ZipStream(file, spool)
        yield RoiWriter(archive, len(shape) == 3, n_time_points > 1, n_channels > 1)
        archive.finish(ARCHIVE_COMMENT)


def check_roi_extent(shape: Sequence[int]) -> None:
    """Refuse a YX or ZYX shape that ROIs cannot cover. The message is to follow the image's name."""
    height, width = shape[-2:]
    if max(height, width) > MAX_SIDE:
        raise InputError(
            f"is {width:,} pixels wide and {height:,} high, but ImageJ's ROIs end at {MAX_SIDE:,}. "
            "Use --geojson instead of --rois."
        )


def is_written_rois(path: Path) -> bool:
    """Tell whether `write_rois` wrote this file. ImageJ drops the comment when it saves the ROIs again."""
    try:
        with path.open("rb") as file:
            file.seek(-len(ARCHIVE_COMMENT), os.SEEK_END)
            return file.read() == ARCHIVE_COMMENT
    except OSError:
        return False


def _to_roi(rings: Sequence[Ring]) -> ImagejRoi:
    corners = np.concatenate(rings)
    roi = ImagejRoi()
    roi.left, roi.top = corners.min(axis=0).tolist()
    roi.right, roi.bottom = corners.max(axis=0).tolist()
    if len(rings) == 1:
        # ImageJ's wand gives this type too. Its perimeter discounts the steps of the pixels.
        roi.roitype = ROI_TYPE.TRACED
        roi.n_coordinates = len(corners)
        roi.integer_coordinates = (corners - (roi.left, roi.top)).astype(np.int32)
    else:
        roi.roitype = ROI_TYPE.RECT  # as ImageJ marks a composite ROI
        roi.multi_coordinates = np.concatenate([_path(ring) for ring in rings])
        roi.shape_roi_size = len(roi.multi_coordinates)
    return roi


def _path(ring: Ring) -> NDArray[np.float32]:
    steps = np.column_stack([np.full(len(ring), _LINE), ring])
    steps[0, 0] = _MOVE
    return np.append(steps, _CLOSE).astype(np.float32)
