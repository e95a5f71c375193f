"""A bounded part of an image, for work whose cost must not grow with the image."""

import itertools
from collections.abc import Sequence

import numpy as np

from rulesight.tasks.segment.working import WorkingImage


def excerpt(image: WorkingImage, sides: Sequence[int]) -> WorkingImage:
    """Crop to at most `sides`: of up to three places along each axis, the one with the most contrast."""
    spans = [
        [slice(start, start + side) for start in np.unique(np.linspace(0, max(length - side, 0), 3).astype(int))]
        for length, side in zip(image.pixels.shape, sides, strict=True)
    ]
    # Clipping keeps one bright speck from outweighing a field of objects.
    return image.crop(max(itertools.product(*spans), key=lambda window: float(image.pixels[window].clip(0, 1).std())))
