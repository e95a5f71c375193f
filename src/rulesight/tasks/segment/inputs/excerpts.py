"""A bounded part of an image, for work whose cost must not grow with the image."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.graph import WorkingImage
from rulesight.tiling import Window


def busiest_window(pixels: NDArray[Any], sides: Sequence[int]) -> Window:
    """Choose at most `sides`: of up to three places along each axis, the one with the most contrast."""
    spans = [
        [
            slice(start, min(start + side, length))
            for start in np.unique(np.linspace(0, max(length - side, 0), 3).astype(int))
        ]
        for length, side in zip(pixels.shape, sides, strict=True)
    ]
    return max(itertools.product(*spans), key=lambda window: float(pixels[window].std()))


def excerpt(image: WorkingImage, sides: Sequence[int]) -> WorkingImage:
    # Clipping keeps one bright speck from outweighing a field of objects.
    return image.crop(busiest_window(image.pixels.clip(0, 1), sides))
