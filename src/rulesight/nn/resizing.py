"""Resizing of pictures, and their way between NumPy and torch."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional


def resized(images: Tensor, shape: Sequence[int]) -> Tensor:
    """Resize (B, C, Y, X) bilinearly, without aliasing."""
    if tuple(shape) == images.shape[-2:]:
        return images
    shrinks = shape[0] < images.shape[-2] or shape[1] < images.shape[-1]
    return functional.interpolate(images, tuple(shape), mode="bilinear", antialias=shrinks)


def panel(rows: Sequence[Sequence[Tensor]]) -> NDArray[np.uint8]:
    """Join pictures (3, Y, X) of one size, from 0 to 1, into one of 8-bit colours (Y, X, 3)."""
    grid = [[(255 * picture.detach().clamp(0, 1)).round().byte().cpu().numpy() for picture in row] for row in rows]
    return np.block(grid).transpose(1, 2, 0)
