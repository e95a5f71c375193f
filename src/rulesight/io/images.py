"""Read an image or a stack of any supported format into one layout."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.bitmaps import read_bitmap
from rulesight.io.stored import StoredImage
from rulesight.io.tiff import TIFF_SIGNATURES, read_tiff

RGB_NAMES = ("red", "green", "blue")


@dataclass(frozen=True)
class Image:
    """An image or a stack, with its raw values."""

    pixels: NDArray[Any]  # YXC or ZYXC, in native byte order; may be read-only
    axes: str  # as stored
    shape: tuple[int, ...]  # as stored
    pixel_size: tuple[float, ...] | None = None  # µm along each spatial axis of `pixels`
    pixel_source: Literal["option", "file", "none"] = "none"
    channel_names: tuple[str, ...] = ()  # one for each channel, or none
    warnings: tuple[str, ...] = ()


def read_image(path: Path, *, axes: str | None = None, pixel_size: Sequence[float] | None = None) -> Image:
    """Read a PNG, JPEG, BMP or TIFF file.

    Args:
        path: The file. Its content decides the format.
        axes: One letter for each stored axis, in place of the file's own: Z, Y, X, C for channels, S for RGB(A).
        pixel_size: Micrometres along (y, x) or (z, y, x), in place of the file's own.

    Raises:
        InputError: One line that starts with the path.
    """
    with errors_naming(path):
        return arrange(read_stored(path), axes=axes, pixel_size=pixel_size)


def image_from_array(array: NDArray[Any], axes: str, pixel_size: Sequence[float] | None = None) -> Image:
    """Check and arrange an array as `read_image` does a file."""
    with errors_naming("The array"):
        return arrange(StoredImage(array, axes=""), axes=axes, pixel_size=pixel_size)


@contextmanager
def errors_naming(subject: Path | str) -> Iterator[None]:
    """Put the subject before the readers' messages, which all start with a verb."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject} {error}") from error


def read_stored(path: Path, *, palette_indices: bool = False) -> StoredImage:
    """Decode a file with the reader that its first bytes call for."""
    try:
        with path.open("rb") as file:
            signature = file.read(4)
    except OSError as error:
        raise InputError(f"cannot be opened ({error.strerror}). Check the path and its permissions.") from error
    try:
        return read_tiff(path) if signature in TIFF_SIGNATURES else read_bitmap(path, palette_indices=palette_indices)
    except InputError:
        raise
    except MemoryError as error:
        raise InputError("does not fit in memory. Crop it or split it into tiles.") from error
    except Exception as error:  # decoders meet damaged bytes with errors of every type
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"is damaged or cut short ({cause}). Copy or export it again.") from error


def arrange(stored: StoredImage, *, axes: str | None = None, pixel_size: Sequence[float] | None = None) -> Image:
    """Move the channels last, drop alpha and repeated grey, and settle the pixel size."""
    rgb, alpha = stored.rgb, stored.alpha
    if axes is None:
        axes = stored.axes
    else:
        axes = axes.upper()
        if len(axes) != stored.array.ndim:
            raise InputError(f"has shape {stored.array.shape}, which the axes {axes} do not fit. Name each axis once.")
        samples = dict(zip(axes, stored.array.shape, strict=True)).get("S", 1)
        rgb, alpha = samples in (3, 4), samples in (2, 4)

    pixels = _to_zyxcs(stored.array, axes)
    warnings = list(stored.warnings)
    if alpha and pixels.shape[-1] > 1:
        if pixels[..., -1].min() != pixels[..., -1].max():
            warnings.append("Its last channel is marked as transparency (alpha) and is ignored.")
        pixels = pixels[..., :-1]
    pixels = _checked_values(pixels)
    rgb = rgb and pixels.shape[-1] == 3
    if rgb and all(np.array_equal(pixels[..., 0], pixels[..., sample]) for sample in (1, 2)):
        pixels, rgb = pixels[..., :1], False
    pixels = pixels.reshape(*pixels.shape[:3], -1)
    pixels = np.ascontiguousarray(pixels[0] if len(pixels) == 1 else pixels)

    names = RGB_NAMES if rgb else stored.channel_names
    steps = stored.pixel_size if pixel_size is None else _checked_pixel_size(pixel_size)
    if pixels.ndim == 4 and (steps is None or len(steps) == 2):
        warnings.append("It has no z step, so its slices count as one pixel width apart.")
        steps = (steps[-1], *steps) if steps else None
    return Image(
        pixels,
        axes,
        stored.array.shape,
        pixel_size=steps[1 - pixels.ndim :] if steps else None,
        pixel_source="none" if steps is None else "file" if pixel_size is None else "option",
        channel_names=names if any(names) and len(names) == pixels.shape[-1] else (),
        warnings=tuple(warnings),
    )


def _to_zyxcs(array: NDArray[Any], axes: str) -> NDArray[Any]:
    if array.size == 0:
        raise InputError(f"has no pixels (shape {array.shape}). Export it again.")
    kept = [(axis, length) for axis, length in zip(axes, array.shape, strict=True) if length > 1 or axis in "YX"]
    lengths = dict(kept)
    if "T" in lengths:
        raise InputError(f"is a time series of {lengths['T']} frames. Save each frame as a file of its own.")
    if len(lengths) < len(kept) or not set("YX") <= set(lengths) <= set("ZYXCS"):
        raise InputError(
            f"has shape {array.shape} with axes {axes}, which do not tell slices from channels or time. "
            "Name them with --axes, for example --axes ZYX."
        )
    present = "".join(lengths)
    order = [present.index(axis) for axis in "ZYXCS" if axis in present]
    return array.reshape(*lengths.values()).transpose(order).reshape([lengths.get(axis, 1) for axis in "ZYXCS"])


def _checked_values(pixels: NDArray[Any]) -> NDArray[Any]:
    if pixels.dtype.kind not in "buif":
        raise InputError(f"has pixels of type {pixels.dtype}. Convert them to integers or real numbers.")
    if pixels.dtype.kind == "f" and (count := np.count_nonzero(~np.isfinite(pixels))):
        raise InputError(f"has {count:,} NaN or infinite values. Replace them, for example with the background level.")
    return pixels.astype(np.uint8 if pixels.dtype.kind == "b" else pixels.dtype.newbyteorder("="), copy=False)


def _checked_pixel_size(pixel_size: Sequence[float]) -> tuple[float, ...]:
    steps = tuple(float(step) for step in pixel_size)
    if len(steps) not in (2, 3) or not all(0 < step < math.inf for step in steps):
        raise InputError(f"cannot have the pixel size {steps}. Give positive micrometres for Y X or for Z Y X.")
    return steps
