"""The working grid, on which objects have about one size whatever the camera, so that the cost stays the same."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.images import Image
from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.exposure import scale_intensity, to_grey
from rulesight.tasks.segment.graph import Frame
from rulesight.tasks.segment.inputs import Input
from rulesight.tasks.segment.resampling import resize, resize_labels

_MAPS = ("pixels", "boundaries", "superpixels", "labels")


@dataclass(frozen=True)
class WorkingImage:
    """An image on square pixels, from about 0 on the ground to 1 on objects or, where they are tiled, on walls."""

    pixels: NDArray[np.float32]
    frame: Frame
    boundaries: NDArray[np.float32] | None = None  # the user's own, from 0 to 1
    superpixels: NDArray[np.int32] | None = None  # the user's own
    labels: NDArray[np.int32] | None = None

    def crop(self, window: tuple[slice, ...]) -> Self:
        """Copy a part, so that the rest can be freed."""
        origin = np.add(self.frame.origin, [part.start * self.frame.pixel for part in window])
        maps = {name: whole[window].copy() for name in _MAPS if (whole := getattr(self, name)) is not None}
        return replace(self, frame=replace(self.frame, origin=tuple(origin.tolist())), **maps)


def working_pixel(config: SegmentConfig) -> float:
    """Give the side of a working pixel, in input pixels along x."""
    # Voxels cost more than pixels, and average more noise. Rods and walls are thin.
    diameter = 22.0 if config.ndim != 3 else 16.0 if config.objects == "tiled" else 11.0
    diameter *= 1.35 if config.shape == "rod" else 1
    pixel = float(np.sqrt(np.prod(config.diameter))) / diameter
    # Near 1, resampling would cost more sharpness than it saves time. Beyond threefold, enlarging shows nothing new.
    return 1.0 if 0.85 < pixel < 1.25 else max(pixel, 1 / 3)


def spacing_of(image: Image) -> NDArray[np.float64]:
    """Give the side of an input pixel along each axis, in units of its side along x."""
    steps = np.array(image.pixel_size or [1.0] * (image.pixels.ndim - 1))
    return steps / steps[-1]


def working_shape(image: Image, config: SegmentConfig) -> tuple[int, ...]:
    extent = spacing_of(image) * image.pixels.shape[:-1]
    return tuple(max(round(side / working_pixel(config)), 1) for side in extent.tolist())


def to_working(source: Input, config: SegmentConfig) -> WorkingImage | None:
    """Resample and scale an image, with a config whose inferred settings are filled in. Give None for a blank field."""
    image = source.image
    if image.pixels.ndim - 1 != config.ndim:
        this, trained = ("a stack", "2D images") if config.ndim == 2 else ("a 2D image", "stacks")
        raise InputError(f"It is {this}, but the run is for {trained}. Train a run on images like this one.")
    grey, spacing = to_grey(image.pixels, config.colour), spacing_of(image)
    is_dark = "dark" in (config.objects, config.walls)
    scaled = scale_intensity(-grey if is_dark else grey, config.diameter[0] / spacing)
    if scaled is None:
        return None
    shape = working_shape(image, config)
    return WorkingImage(
        resize(scaled, shape),
        Frame(working_pixel(config), tuple((spacing * grey.shape).tolist())),
        None if source.boundaries is None else resize(_from_0_to_1(source.boundaries), shape),
        *(
            None if ids is None else resize_labels(renumbered(ids), shape)
            for ids in (source.superpixels, source.labels)
        ),
    )


def renumbered(labels: NDArray[np.integer]) -> NDArray[np.int32]:
    """Number the labels from 1 without gaps, in their order. 0 stays 0."""
    values, ranks = np.unique(labels, return_inverse=True)
    return (ranks + (values[0] != 0)).astype(np.int32)


def _from_0_to_1(values: NDArray) -> NDArray[np.float32]:
    """Leave chances as they are, and stretch any other scale."""
    values = values.astype(np.float32)
    return values if values.min() >= 0 and values.max() <= 1 else (values - values.min()) / (np.ptp(values) or 1)
