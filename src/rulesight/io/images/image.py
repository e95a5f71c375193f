"""Bring an image or a stack of any supported format into one layout."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.formats.choice import decoding, open_series
from rulesight.io.formats.stored import StoredImage, check_size, whole
from rulesight.io.images.layout import AxisLayout, PixelSource, lay_out


@dataclass(frozen=True)
class Image:
    """An image or a stack, with its raw values."""

    pixels: NDArray[Any]  # YXC or ZYXC, in native byte order; may be read-only
    axes: str  # as stored
    shape: tuple[int, ...]  # as stored
    pixel_size: tuple[float, ...] | None = None  # µm along each spatial axis of `pixels`
    pixel_source: PixelSource = "none"
    channel_names: tuple[str, ...] = ()  # one for each channel, or none
    warnings: tuple[str, ...] = ()
    rgb: bool = False  # the channels are the colours of a photograph
    lossy: bool = False
    data_bar: int = 0  # the rows at the bottom of the whole image that show a microscope's settings, and no specimen


def image_from_array(array: NDArray[Any], axes: str, pixel_size: Sequence[float] | None = None) -> Image:
    """Check and arrange an array as if it came from a file."""
    stored = StoredImage(array=array, axes="Q" * array.ndim, shape=array.shape, dtype=array.dtype.str)
    with errors_naming("The array"):
        return arrange(stored, axes=axes, pixel_size=pixel_size)


@contextmanager
def errors_naming(subject: Path | str) -> Iterator[None]:
    """Put the subject before the readers' messages, which all start with a verb."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject} {error}") from error


def read_stored(path: Path, *, palette_indices: bool = False) -> StoredImage:
    """Decode all of a file's only series."""
    series, *others = open_series(path, palette_indices=palette_indices)
    if others:
        raise InputError(f"holds {len(others) + 1} separate images (series). Save each as a file of its own.")
    if isinstance(series, InputError):
        raise series
    header = series.header
    check_size(header.shape, header.axes, np.dtype(header.dtype).itemsize)
    with decoding():
        return StoredImage(array=series.load(whole(header.shape)), **vars(header))


def arrange(stored: StoredImage, *, axes: str | None = None, pixel_size: Sequence[float] | None = None) -> Image:
    """Move the channels last, drop alpha and repeated grey, and settle the pixel size."""
    layout = lay_out(stored, axes=axes, pixel_size=pixel_size)
    if (n_time_points := layout.length("T")) > 1:
        raise InputError(f"is a time-lapse of {n_time_points} time points. Save each as a file of its own.")
    return image_from_time_point(stored.array, layout, merge_grey=True)


def image_from_time_point(array: NDArray[Any], layout: AxisLayout, *, merge_grey: bool) -> Image:
    """Arrange a time point, or a part of one, whose axes are in the stored order."""
    header = layout.header
    kept = [index for index, axis in enumerate(header.axes) if header.shape[index] > 1 or axis in "YX"]
    lengths = {header.axes[index]: array.shape[index] for index in kept if header.axes[index] != "T"}
    order = [list(lengths).index(axis) for axis in "ZYXCS" if axis in lengths]
    pixels = array.reshape(*lengths.values()).transpose(order).reshape([lengths.get(axis, 1) for axis in "ZYXCS"])

    warnings, rgb, names = layout.warnings, layout.rgb, layout.channel_names
    if header.alpha and pixels.shape[-1] > 1:
        if pixels[..., -1].min() != pixels[..., -1].max():
            warnings += ("Its last channel is marked as transparency (alpha) and is ignored.",)
        pixels = pixels[..., :-1]
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise InputError("has NaN or infinite values. Replace them, for example with the background level.")
    if merge_grey and rgb and has_equal_channels(pixels):
        pixels, rgb, names = pixels[..., :1], False, ()
    pixels = pixels.reshape(*pixels.shape[3 - len(layout.shape) : 3], -1)
    pixels = np.ascontiguousarray(pixels, np.uint8 if pixels.dtype.kind == "b" else pixels.dtype.newbyteorder("="))
    return Image(
        pixels,
        header.axes,
        header.shape,
        layout.pixel_size,
        layout.pixel_source,
        names,
        warnings,
        rgb,
        header.lossy,
        header.data_bar,
    )


def has_equal_channels(pixels: NDArray[Any]) -> bool:
    return all(np.array_equal(pixels[..., 0], pixels[..., channel]) for channel in range(1, pixels.shape[-1]))
