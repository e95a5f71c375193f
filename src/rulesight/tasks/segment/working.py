"""The working grid, on which objects have about one size whatever the camera, so that the cost stays the same."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.images import Image
from rulesight.io.sources import Source, pick_channel
from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.exposure import Exposure, Light, apply_levels, choose_levels, measure_light, to_grey
from rulesight.tasks.segment.graph import Frame
from rulesight.tasks.segment.inputs import Input
from rulesight.tasks.segment.resampling import resize, resize_labels

_MAPS = ("pixels", "boundaries", "superpixels", "labels", "region")
_MOST_RESCALING = 20  # beyond this, a pixel size is most likely in the wrong unit


@dataclass(frozen=True)
class WorkingImage:
    """An image on square pixels, from about 0 on the ground to 1 on objects or, where they are tiled, on walls."""

    pixels: NDArray[np.float32]
    frame: Frame
    boundaries: NDArray[np.float32] | None = None  # the user's own, from 0 to 1
    superpixels: NDArray[np.int32] | None = None  # the user's own
    labels: NDArray[np.int32] | None = None
    region: NDArray[np.bool_] | None = None

    def crop(self, window: tuple[slice, ...]) -> Self:
        """Copy a part, so that the rest can be freed."""
        origin = np.add(self.frame.origin, [part.start * self.frame.pixel for part in window])
        maps = {name: whole[window].copy() for name in _MAPS if (whole := getattr(self, name)) is not None}
        return replace(self, frame=replace(self.frame, origin=tuple(origin.tolist())), **maps)


def working_pixel(config: SegmentConfig) -> float:
    """Give the side of a working pixel, in the run's pixels."""
    # Voxels cost more than pixels, and average more noise. Rods and walls are thin.
    diameter = 22.0 if config.ndim != 3 else 16.0 if config.objects == "tiled" else 11.0
    diameter *= 1.35 if config.shape == "rod" else 1
    pixel = float(np.sqrt(np.prod(config.diameter_px))) / diameter
    # Near 1, resampling would cost more sharpness than it saves time. Beyond threefold, enlarging shows nothing new.
    return 1.0 if 0.85 < pixel < 1.25 else max(pixel, 1 / 3)


def _spatial_shape(image: Image | Source) -> tuple[int, ...]:
    return image.pixels.shape[:-1] if isinstance(image, Image) else image.shape


def spacing_of(image: Image | Source, config: SegmentConfig) -> NDArray[np.float64]:
    """Give the side of an input pixel along each axis, in the run's pixels. Without both sizes, they match along x."""
    if image.pixel_size is None:
        return np.ones(len(_spatial_shape(image)))
    return np.array(image.pixel_size) / (config.pixel_um or image.pixel_size[-1])


def check_fits(image: Image | Source, config: SegmentConfig) -> None:
    """Raise an InputError, to be put after the image's name, unless the run can segment such an image."""
    if config.ndim == 2 and len(_spatial_shape(image)) == 3:
        raise InputError("is a stack, but the run is for 2D images. Add --project max, or train a run on stacks.")
    if config.ndim == 3 and len(_spatial_shape(image)) == 2:
        raise InputError("is a 2D image, but the run is for stacks. Train a run on images like this one.")
    if config.in_micrometres and image.pixel_size is None:
        raise InputError("has no pixel size, which diameters in micrometres need. Give --pixel-size.")
    if not 1 / _MOST_RESCALING <= (ratio := spacing_of(image, config)[-1]) <= _MOST_RESCALING:
        raise InputError(f"has pixels {ratio:.3g} times as wide as the run's. If they are not, give --pixel-size.")


def signal_of(source: Input, config: SegmentConfig, pedestal: float | None = None) -> NDArray[np.float32]:
    """Give the grey image in which objects, or the walls between tiled ones, are bright."""
    grey = to_grey(pick_channel(source.image, source.channel).pixels, config.colour, pedestal)
    return -grey if "dark" in (config.objects, config.walls) else grey


def light_of(signal: NDArray[np.float32], source: Input, config: SegmentConfig, share: float = 1.0) -> Light | None:
    spacing, (low, high) = spacing_of(source.image, config), config.diameter_px
    largest = high / spacing if config.objects == "bright" else None
    return measure_light(
        signal, low / spacing, share, source.region, largest_diameter=largest, lossy=source.image.lossy
    )


def to_working(source: Input, config: SegmentConfig) -> WorkingImage | None:
    """Resample and scale an image, with a config whose inferred settings are filled in. Give None for a blank field."""
    check_fits(source.image, config)
    exposure, spacing, pixel = source.exposure, spacing_of(source.image, config), working_pixel(config)
    signal = signal_of(source, config, exposure.pedestal if exposure else None)
    levels = exposure.levels if exposure else choose_levels([light_of(signal, source, config)])
    if levels is None and exposure is None and source.region is not None:  # It may hold objects and no ground.
        levels = choose_levels([light_of(signal, replace(source, region=None), config)])
    if levels is None:
        return None
    shape = tuple(max(round(side / pixel), 1) for side in (spacing * signal.shape).tolist())
    extent, origin = (
        tuple((spacing * each).tolist()) for each in (source.whole_shape or signal.shape, source.origin or 0)
    )

    def on_grid(ids: NDArray[np.integer] | None) -> NDArray[np.int32] | None:
        return None if ids is None else resize_labels(renumbered(ids), shape)

    return WorkingImage(
        resize(apply_levels(signal, levels), shape),
        Frame(pixel, extent, origin),
        None if source.boundaries is None else resize(_from_0_to_1(source.boundaries, exposure), shape),
        on_grid(source.superpixels),
        on_grid(source.labels),
        None if source.region is None else resize(source.region.astype(np.float32), shape) > 0.25,
    )


def renumbered(labels: NDArray[np.integer]) -> NDArray[np.int32]:
    """Number the labels from 1 without gaps, in their order. 0 stays 0."""
    values, ranks = np.unique(labels, return_inverse=True)
    return (ranks + (values[0] != 0)).astype(np.int32)


def _from_0_to_1(values: NDArray, exposure: Exposure | None) -> NDArray[np.float32]:
    """Leave chances as they are, and stretch any other scale."""
    values = values.astype(np.float32)
    low, high = (exposure and exposure.boundary_range) or (float(values.min()), float(values.max()))
    return values if low >= 0 and high <= 1 else (values - low) / (high - low or 1)
