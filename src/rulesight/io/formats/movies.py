"""Read AVI, MP4 and QuickTime movies as time-lapses. Their rate is one of playing, so it gives no interval."""

import os
import threading
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.formats import stored
from rulesight.io.formats.stored import AllSeries, Box, Header, Series

_FIRST_ATOMS = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
_GREY_SPREAD = 4  # Going through YUV parts the three values of a grey by up to this.
_DEEP_GREY = b"Y1\0"  # how FFmpeg's names for grey of over 8 bits start, or end if they are big-endian
_playing = threading.local()


def list_series(path: Path) -> AllSeries:
    """Decode all frames once, as a header may misstate their number, and does not tell grey from colour."""
    capture = _open(path)
    declared, count, is_grey, first = int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0, True, None
    while (frame := capture.read()[1]) is not None:
        first, count = frame if first is None else first, count + 1
        is_grey = is_grey and (frame.ndim == 2 or np.ptp(frame[::4, ::4], axis=-1).max() <= _GREY_SPREAD)
    capture.release()
    if first is None:
        raise InputError("is cut short, or has a codec that cannot be read. Save it as a TIFF stack.")
    if count < 0.9 * declared:
        raise ValueError(f"it holds {count} of its {declared} frames")
    header = Header(
        axes="TYX" if is_grey else "TYXS",
        shape=(count, *first.shape[: 2 if is_grey else 3]),
        dtype=first.dtype.name,
        rgb=not is_grey,
        lossy=True,
        warnings=(f"It shows {count} of the {declared} frames that it declares.",) * (count < declared),
    )
    return [Series(header, partial(_load, path, header, object()))]


def _open(path: Path) -> cv2.VideoCapture:
    with path.open("rb") as file:
        start = file.read(12)
    # FFmpeg goes by content, and would follow a playlist under this name to other files or to the network.
    if start[4:8] not in _FIRST_ATOMS and (start[:4], start[8:]) != (b"RIFF", b"AVI "):
        raise InputError("is no AVI, MP4 or QuickTime movie. Save it as one of these, or as a TIFF stack.")
    if start[:4] == b"RIFF" and int.from_bytes(start[4:8], "little") > path.stat().st_size:
        raise ValueError("it ends before its last frames")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # quiet, since we name each fault ourselves
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    pixel_format = (int(capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)) % 2**32).to_bytes(4, "little")
    if pixel_format == _DEEP_GREY + b"\x10":
        capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    elif _DEEP_GREY in (pixel_format[:3], pixel_format[:0:-1]):
        raise InputError("has grey of a bit depth that would be cut to 8 bits. Save it as a TIFF stack.")
    return capture


def _load(path: Path, header: Header, listing: object, box: Box) -> NDArray[Any]:
    frames = (_frame(path, t, listing) for t in range(box[0].start, box[0].stop))
    pixels = [each[..., ::-1] if header.rgb else each if each.ndim == 2 else each[..., 1] for each in frames]
    return np.reshape([each[box[1:]] for each in pixels], stored.box_shape(box))


def _frame(path: Path, t: int, listing: object) -> NDArray[Any]:
    """Play on from the last frame that this thread read. Seeking goes by time, and can miss by a frame."""
    owner = listing, os.getpid()
    if getattr(_playing, "owner", None) != owner or _playing.n_read > t:
        _playing.capture, _playing.owner, _playing.n_read = _open(path), owner, 0
    for _ in range(t - _playing.n_read):
        _playing.capture.grab()
    _playing.n_read = t + 1
    if (frame := _playing.capture.read()[1]) is None:
        raise ValueError("a frame cannot be decoded")
    return frame
