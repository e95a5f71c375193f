"""What every format's reader returns, and the size limits that it checks before it decodes."""

import math
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from rulesight.errors import InputError

MAX_PLANE_PIXELS = 2**28
MAX_VOXELS = 2**30
MAX_BYTES = 8 * 2**30


@dataclass(frozen=True)
class StoredImage:
    """An array in the file's own axis order, with what the file says about it."""

    array: NDArray[Any]
    axes: str  # tifffile's letters: T, Z, Y, X, C for channels, S for the samples of a pixel, Q or I for unknown
    rgb: bool = False  # the samples are red, green and blue
    alpha: bool = False  # the last sample is opacity
    lossy: bool = False
    pixel_size: tuple[float, ...] | None = None  # µm: (y, x) or (z, y, x)
    channel_names: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def check_size(shape: tuple[int, ...], axes: str, itemsize: int) -> None:
    """Refuse a header that declares more than fits in memory, since decoders allocate whatever it declares."""
    plane = math.prod(length for length, axis in zip(shape, axes, strict=True) if axis in "YX")
    voxels = math.prod(length for length, axis in zip(shape, axes, strict=True) if axis not in "CS")
    for amount, limit, unit in (
        (plane, MAX_PLANE_PIXELS, "pixels in a plane"),
        (voxels, MAX_VOXELS, "voxels"),
        (math.prod(shape) * itemsize, MAX_BYTES, "bytes when decoded"),
    ):
        if amount > limit:
            raise InputError(f"has {amount:,} {unit}, above the limit of {limit:,}. Crop it or split it into tiles.")
