"""The working grid, on which objects have about one size whatever the camera, so that the cost stays the same."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import ConfigError, InputError
from rulesight.io.images.image import Image
from rulesight.io.images.lazy import LazyImage, channel_index, pick_channel
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.arrays.resampling import resize, resize_labels
from rulesight.tasks.segment.graph import Grid, WorkingImage
from rulesight.tasks.segment.images.exposure import (
    Exposure,
    IntensitySample,
    Levels,
    apply_levels,
    choose_levels,
    is_noise,
    sample_intensity,
    to_grey,
)
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.images.specimen import data_bar_of, mirrored_outwards, specimen_in
from rulesight.tasks.segment.settings import SegmentConfig, working_pixel

_MOST_RESCALING = 20  # beyond this, a pixel size is most likely in the wrong unit


def _spatial_shape(image: Image | LazyImage) -> tuple[int, ...]:
    return image.pixels.shape[:-1] if isinstance(image, Image) else image.shape


def spacing_of(image: Image | LazyImage, config: SegmentConfig) -> NDArray[np.float64]:
    """Give the side of an input pixel along each axis, in the run's pixels. Without both sizes, they match along x."""
    if image.pixel_size is None:
        return np.ones(len(_spatial_shape(image)))
    return np.array(image.pixel_size) / (config.pixel_um or image.pixel_size[-1])


def own_geometry(image: Image | LazyImage, config: SegmentConfig) -> SegmentConfig:
    """Suit a description to one image, whatever lies beside it. A run, which has an `ndim`, keeps its own geometry."""
    ndim = len(_spatial_shape(image))
    pixel_um = image.pixel_size[-1] if image.pixel_size and config.in_micrometres else config.pixel_um
    if config.ndim is not None or (ndim, pixel_um) == (2, config.pixel_um):
        return config
    try:
        return _in_geometry(config, ndim, pixel_um)
    except ConfigError as error:
        raise InputError(f"does not suit the description: {error}") from error


@lru_cache(maxsize=16)
def _in_geometry(config: SegmentConfig, ndim: int, pixel_um: float | None) -> SegmentConfig:
    return config.replace(ndim=ndim, pixel_um=pixel_um)


def check_fits(image: Image | LazyImage, config: SegmentConfig) -> None:
    """Raise an InputError, to be put after the image's name, unless the run can segment such an image."""
    config = own_geometry(image, config)
    if config.ndim == 2 and len(_spatial_shape(image)) == 3:
        raise InputError("is a stack, but the model is for 2D images. Add --project max, or work on stacks apart.")
    if config.ndim == 3 and len(_spatial_shape(image)) == 2:
        raise InputError("is a 2D image, but the model is for stacks. Work on 2D images apart.")
    if config.in_micrometres and image.pixel_size is None:
        raise InputError("has no pixel size, which diameters in micrometres need. Give --pixel-size.")
    if not 1 / _MOST_RESCALING <= (ratio := spacing_of(image, config)[-1]) <= _MOST_RESCALING:
        raise InputError(f"has pixels {ratio:.3g} times as wide as the run's. If they are not, give --pixel-size.")


def signal_of(loaded: LoadedImage, config: SegmentConfig, pedestal: float | None = None) -> NDArray[np.float32]:
    """Give the grey image in which objects, or the walls between tiled ones, are bright."""
    grey = to_grey(pick_channel(loaded.image, loaded.channel).pixels, config.colour, pedestal)
    return -grey if config.is_inverted else grey


def signals_of(loaded: LoadedImage, config: SegmentConfig, pedestal: float | None = None) -> list[NDArray[np.float32]]:
    """Give the grey signal and then, in the same polarity, any nuclear stain, or the colours if they are read."""
    if loaded.nuclei is not None:
        return [signal_of(each, config, pedestal) for each in (loaded, replace(loaded, channel=loaded.nuclei))]
    pixels = pick_channel(loaded.image, loaded.channel).pixels
    if config.evidence != "ready" or config.colour or pixels.shape[-1] != 3:
        return [signal_of(loaded, config, pedestal)]
    pedestal, sign = pixels.min() if pedestal is None else pedestal, np.float32(-1 if config.is_inverted else 1)
    red, green, blue = (sign * to_grey(pixels[..., index, None], None, pedestal) for index in range(3))
    return [(red + green + blue) / 3, red, green, blue]


def within_specimen(
    loaded: LoadedImage, signal: NDArray[np.float32], config: SegmentConfig
) -> tuple[LoadedImage, NDArray[np.bool_] | None]:
    """Narrow the image's region to the specimen, and give that too unless it is everything."""
    n_rows = (loaded.whole_shape or signal.shape)[-2]
    top, bar = loaded.origin[-2] if loaded.origin else 0, loaded.image.data_bar
    if not bar and signal.ndim == 2 and top + len(signal) == n_rows:
        bar = data_bar_of(signal)
    above = signal[..., : max(n_rows - bar - top, 0), :] if bar else signal
    specimen = specimen_in(above, config.diameter_px[1] / spacing_of(loaded.image, config))
    if above.shape != signal.shape:
        inner, specimen = specimen, np.zeros(signal.shape, bool)
        specimen[..., : above.shape[-2], :] = True if inner is None else inner
    if specimen is None:
        return loaded, None
    return replace(loaded, region=specimen if loaded.region is None else specimen & loaded.region), specimen


def intensity_samples(
    signals: Sequence[NDArray[np.float32]], loaded: LoadedImage, config: SegmentConfig, share: float = 1.0
) -> list[IntensitySample | None]:
    spacing, (low, high) = spacing_of(loaded.image, config), config.diameter_px
    largest = high / spacing if config.objects == "bright" else None
    return [
        sample_intensity(
            signal, low / spacing, share, loaded.region, largest_diameter=largest, lossy=loaded.image.lossy
        )
        for signal in signals
    ]


def levels_of(
    tiles: Sequence[Sequence[IntensitySample | None]], config: SegmentConfig
) -> tuple[Levels | None, Levels | None]:
    """From the `intensity_samples` of all tiles, give the levels of the grey and of the colours, or None if blank."""
    grey, *colours = (choose_levels(each, objects=config.objects or "bright") for each in zip(*tiles, strict=True))
    if not (lit := [levels for levels in colours if levels]):
        return grey, None
    # One scale for the three keeps their hues.
    shared = min(low for low, _ in lit), max(high for _, high in lit)
    return grey or shared, shared


def _choose_scale(
    signals: Sequence[NDArray[np.float32]],
    loaded: LoadedImage,
    config: SegmentConfig,
    specimen: NDArray[np.bool_] | None,
) -> tuple[Levels | None, Levels | None]:
    exposure = loaded.exposure
    if exposure is not None and (config.evidence != "ready" or exposure.levels is None):
        return exposure.levels, exposure.colour_levels
    own = levels_of([intensity_samples(signals, loaded, config)], config)
    if own[0] is None and loaded.region is not None:  # It may hold objects and no ground.
        own = levels_of([intensity_samples(signals, replace(loaded, region=specimen), config)], config)
    # A tile takes the scale of its image, but a blank one is not worth the network's time.
    return (exposure.levels, exposure.colour_levels) if exposure and own[0] else own


def to_working(loaded: LoadedImage, config: SegmentConfig) -> WorkingImage | None:
    """Resample and scale an image, with a config whose inferred settings are filled in. Give None for a blank field."""
    check_fits(loaded.image, config := own_geometry(loaded.image, config))
    exposure, spacing, pixel = loaded.exposure, spacing_of(loaded.image, config), working_pixel(config)
    signal, *colours = signals = signals_of(loaded, config, exposure.pedestal if exposure else None)
    loaded, specimen = within_specimen(loaded, signal, config)
    levels, colour_levels = _choose_scale(signals, loaded, config, specimen)
    if levels is None or (signal.ndim == 2 and all(map(is_noise, signals))):
        return None
    shape = tuple(max(round(side / pixel), 1) for side in (spacing * signal.shape).tolist())
    extent, origin = (
        tuple((spacing * each).tolist()) for each in (loaded.whole_shape or signal.shape, loaded.origin or 0)
    )

    def on_grid(ids: NDArray[np.integer] | None) -> NDArray[np.int32] | None:
        return None if ids is None else resize_labels(renumbered(ids), shape)

    def scaled(planes: Sequence[NDArray[np.float32]], ends: Levels) -> NDArray[np.float32]:
        image = np.stack([resize(apply_levels(each, ends), shape) for each in planes])
        return image if specimen is None else mirrored_outwards(image, resize(specimen.astype(np.float32), shape) > 0.5)

    grey, planes = scaled([signal], levels), scaled(colours, colour_levels) if colour_levels else None
    if loaded.nuclei is not None:
        blank = np.full_like(grey, config.is_inverted)
        planes = np.concatenate([grey, grey, blank if planes is None else planes])
    return WorkingImage(
        grey[0],
        Grid(pixel, extent, origin),
        None if loaded.boundaries is None else resize(_from_0_to_1(loaded.boundaries, exposure), shape),
        on_grid(loaded.superpixels),
        on_grid(loaded.labels),
        None if loaded.region is None else resize(loaded.region.astype(np.float32), shape) > 0.25,
        planes,
        markers=markers_of(loaded.image, {name for rule in config.rules for name in rule.channels}, shape),
        specimen=specimen,
    )


def markers_of(image: Image, channels: Iterable[str], shape: tuple[int, ...]) -> dict[str, NDArray[np.float32]]:
    names, count = image.channel_names, image.pixels.shape[-1]
    planes = {name: image.pixels[..., channel_index(names, count, name, "the rule's channel")] for name in channels}
    return {name: resize(plane.astype(np.float32), shape) for name, plane in planes.items()}


def _from_0_to_1(values: NDArray, exposure: Exposure | None) -> NDArray[np.float32]:
    """Leave chances as they are, and stretch any other scale."""
    values = values.astype(np.float32)
    low, high = (exposure and exposure.boundary_range) or (float(values.min()), float(values.max()))
    return values if low >= 0 and high <= 1 else (values - low) / (high - low or 1)
