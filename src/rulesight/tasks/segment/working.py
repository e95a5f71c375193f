"""The working grid, on which objects have about one size whatever the camera, so that the cost stays the same."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.images import Image
from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.exposure import scale_intensity
from rulesight.tasks.segment.graph import Frame
from rulesight.tasks.segment.resampling import resize

_WORKING_DIAMETER = 22.0


@dataclass(frozen=True)
class WorkingImage:
    """Bright objects on a dark ground, from about 0 to 1, on square pixels."""

    pixels: NDArray[np.float32]
    frame: Frame


def working_pixel(config: SegmentConfig) -> float:
    """Give the side of a working pixel, in input pixels along x."""
    pixel = float(np.sqrt(np.prod(config.diameter))) / _WORKING_DIAMETER
    # Near 1, resampling would cost more sharpness than it saves time. Beyond threefold, enlarging shows nothing new.
    return 1.0 if 0.85 < pixel < 1.25 else max(pixel, 1 / 3)


def working_diameters(config: SegmentConfig) -> tuple[float, float]:
    """Give the stated range in working pixels."""
    pixel = working_pixel(config)
    return config.diameter[0] / pixel, config.diameter[1] / pixel


def to_working(image: Image, config: SegmentConfig) -> WorkingImage | None:
    """Resample and scale an image. Give None for a blank field."""
    if image.pixels.ndim != 3:
        raise InputError("It is a stack, and only 2D images can be segmented. Save a projection or single slices.")
    # Without the offset, float32 keeps every step of a small signal on a large pedestal.
    grey = np.subtract(image.pixels, image.pixels.min(), dtype=np.float64).mean(-1).astype(np.float32)
    pixel = working_pixel(config)
    scaled = scale_intensity(grey, config.diameter[0])
    if scaled is None:
        return None
    return WorkingImage(
        resize(scaled, tuple(max(round(side / pixel), 1) for side in grey.shape)), Frame(pixel, grey.shape)
    )
