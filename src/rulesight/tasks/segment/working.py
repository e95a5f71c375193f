"""The working grid, on which objects have about one size whatever the camera, so that the cost stays the same."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.images import Image
from rulesight.io.sources import Source, pick_channel
from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.exposure import (
    Exposure,
    Levels,
    Light,
    apply_levels,
    choose_levels,
    measure_light,
    to_grey,
)
from rulesight.tasks.segment.graph import Frame
from rulesight.tasks.segment.inputs import Input
from rulesight.tasks.segment.resampling import resize, resize_labels

_MAPS = ("pixels", "boundaries", "superpixels", "labels", "region", "colours")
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
    colours: NDArray[np.float32] | None = None  # (3, *sides), in the polarity of `pixels`

    @property
    def channels(self) -> NDArray[np.float32]:
        """What the evidence is read from, as (1 or 3, *sides)."""
        return self.pixels[None] if self.colours is None else self.colours

    def crop(self, window: tuple[slice, ...]) -> Self:
        """Copy a part, so that the rest can be freed."""
        origin = np.add(self.frame.origin, [part.start * self.frame.pixel for part in window])
        maps = {name: whole[..., *window].copy() for name in _MAPS if (whole := getattr(self, name)) is not None}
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
        raise InputError("is a stack, but the model is for 2D images. Add --project max, or work on stacks apart.")
    if config.ndim == 3 and len(_spatial_shape(image)) == 2:
        raise InputError("is a 2D image, but the model is for stacks. Work on 2D images apart.")
    if config.in_micrometres and image.pixel_size is None:
        raise InputError("has no pixel size, which diameters in micrometres need. Give --pixel-size.")
    if not 1 / _MOST_RESCALING <= (ratio := spacing_of(image, config)[-1]) <= _MOST_RESCALING:
        raise InputError(f"has pixels {ratio:.3g} times as wide as the run's. If they are not, give --pixel-size.")


def signal_of(source: Input, config: SegmentConfig, pedestal: float | None = None) -> NDArray[np.float32]:
    """Give the grey image in which objects, or the walls between tiled ones, are bright."""
    grey = to_grey(pick_channel(source.image, source.channel).pixels, config.colour, pedestal)
    return -grey if config.is_inverted else grey


def signals_of(source: Input, config: SegmentConfig, pedestal: float | None = None) -> list[NDArray[np.float32]]:
    """Give the grey signal and then, where the network reads colour, red, green and blue in the same polarity."""
    pixels = pick_channel(source.image, source.channel).pixels
    if config.evidence != "ready" or config.colour or pixels.shape[-1] != 3:
        return [signal_of(source, config, pedestal)]
    pedestal, sign = pixels.min() if pedestal is None else pedestal, np.float32(-1 if config.is_inverted else 1)
    red, green, blue = (sign * to_grey(pixels[..., index, None], None, pedestal) for index in range(3))
    return [(red + green + blue) / 3, red, green, blue]


def lights_of(
    signals: Sequence[NDArray[np.float32]], source: Input, config: SegmentConfig, share: float = 1.0
) -> list[Light | None]:
    spacing, (low, high) = spacing_of(source.image, config), config.diameter_px
    largest = high / spacing if config.objects == "bright" else None
    return [
        measure_light(signal, low / spacing, share, source.region, largest_diameter=largest, lossy=source.image.lossy)
        for signal in signals
    ]


def levels_of(tiles: Sequence[Sequence[Light | None]], config: SegmentConfig) -> tuple[Levels | None, Levels | None]:
    """From the `lights_of` an image's tiles, give the levels of its grey and of its colours. A blank one has none."""
    grey, *colours = (choose_levels(each, dark_too=config.objects == "any") for each in zip(*tiles, strict=True))
    if not (lit := [levels for levels in colours if levels]):
        return grey, None
    # One scale for the three keeps their hues.
    shared = min(low for low, _ in lit), max(high for _, high in lit)
    return grey or shared, shared


def _choose_scale(
    signals: Sequence[NDArray[np.float32]], source: Input, config: SegmentConfig
) -> tuple[Levels | None, Levels | None]:
    exposure = source.exposure
    if exposure is not None and (config.evidence != "ready" or exposure.levels is None):
        return exposure.levels, exposure.colour_levels
    own = levels_of([lights_of(signals, source, config)], config)
    if own[0] is None and source.region is not None:  # It may hold objects and no ground.
        own = levels_of([lights_of(signals, replace(source, region=None), config)], config)
    # A tile takes the scale of its image, but a blank one is not worth the network's time.
    return (exposure.levels, exposure.colour_levels) if exposure and own[0] else own


def to_working(source: Input, config: SegmentConfig) -> WorkingImage | None:
    """Resample and scale an image, with a config whose inferred settings are filled in. Give None for a blank field."""
    check_fits(source.image, config)
    exposure, spacing, pixel = source.exposure, spacing_of(source.image, config), working_pixel(config)
    signal, *colours = signals = signals_of(source, config, exposure.pedestal if exposure else None)
    levels, colour_levels = _choose_scale(signals, source, config)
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
        np.stack([resize(apply_levels(each, colour_levels), shape) for each in colours]) if colour_levels else None,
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
