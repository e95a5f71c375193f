"""Where a camera's pixels are at their maximum."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

CAMERA_MAXIMA = frozenset(2**bits - 1 for bits in (8, 10, 12, 14, 16))


def highest_values(pixels: NDArray[Any]) -> tuple[float, ...]:
    return tuple(channel.max().item() for channel in np.moveaxis(pixels, -1, 0))


def saturated_pixels(pixels: NDArray[Any], highest: Sequence[float] | None = None) -> NDArray[np.bool_] | None:
    """Mark where any channel is at the camera's maximum. Cameras of 10 to 14 bits store theirs in 16-bit files.

    Give None for floats, which have no known maximum. For a tile, `highest` holds the whole image's `highest_values`.
    """
    if pixels.dtype.kind == "f":
        return None
    saturated = np.zeros(pixels.shape[:-1], bool)
    for channel, top in zip(np.moveaxis(pixels, -1, 0), highest or highest_values(pixels), strict=False):
        if top in CAMERA_MAXIMA or top == np.iinfo(pixels.dtype).max:
            saturated |= channel == top
    return saturated
