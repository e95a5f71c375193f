"""What a few images say: which colours count, how walls look, and whether the stated size fits."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rulesight.io.images.image import Image
from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.arrays.resampling import resize
from rulesight.tasks.segment.images.exposure import to_grey
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.images.sizing import contradicts, estimate_diameter
from rulesight.tasks.segment.images.specimen import mirrored_outwards, specimen_in
from rulesight.tasks.segment.images.working import signal_of, spacing_of
from rulesight.tasks.segment.settings import Polarity, SegmentConfig, working_pixel

_LONGEST_SIDE = {2: 512, 3: 72}  # in working pixels

View = NDArray[np.float32]


def view_of(image: Image, config: SegmentConfig) -> View:
    """Give the middle of an image on the working grid, as (channels, *sides)."""
    steps = spacing_of(image, config) / working_pixel(config)
    kept = np.minimum(image.pixels.shape[:-1], np.ceil(_LONGEST_SIDE[len(steps)] / steps)).astype(int)
    starts = (image.pixels.shape[:-1] - kept) // 2
    middle = image.pixels[tuple(slice(start, start + side) for start, side in zip(starts, kept, strict=True))]
    shape = tuple(max(round(side), 1) for side in (kept * steps).tolist())
    middle = np.subtract(middle, middle.min(), dtype=np.float64).astype(np.float32)
    return np.stack([resize(channel, shape) for channel in np.moveaxis(middle, -1, 0)])


def _detail(plane: View, diameter: float) -> View:
    """Remove noise and uneven light."""
    return native.smooth(plane, 0.8) - native.smooth(plane, 1.5 * diameter)


def infer_colour(views: Sequence[View], diameter: float) -> tuple[float, float, float] | None:
    """Give the mix of red, green and blue with the most contrast, or None if no image has colour."""
    spreads = [
        np.cov([_detail(channel, diameter).ravel() for channel in view], bias=True) for view in views if len(view) == 3
    ]
    spreads = [spread / np.trace(spread) for spread in spreads if np.trace(spread) > 0]
    if not spreads:
        return None
    weights = np.linalg.eigh(np.mean(spreads, axis=0))[1][:, -1]
    red, green, blue = (weights / np.abs(weights).sum() * (1 if weights.sum() >= 0 else -1)).round(3).tolist()
    return red, green, blue


def infer_walls(planes: Sequence[View]) -> Polarity:
    """Walls are the thin lines, which a fine filter leaves as its longer tail."""
    skews = [np.mean((native.smooth(plane, 1.0) - native.smooth(plane, 4.0)) ** 3) for plane in planes]
    return "bright" if np.sign(skews).sum() > 0 else "dark"


def with_colour(config: SegmentConfig, images: Sequence[Image]) -> SegmentConfig:
    """Fill in the best grey, unless the network reads colour."""
    if config.colour or config.evidence == "ready":
        return config
    diameter = np.sqrt(np.prod(config.diameter_px)) / working_pixel(config)
    return config.replace(colour=infer_colour([view_of(image, config) for image in images], diameter))


def with_walls(config: SegmentConfig, images: Sequence[Image]) -> SegmentConfig:
    if config.objects != "tiled" or config.walls:
        return config
    planes = [to_grey(np.moveaxis(view_of(image, config), 0, -1), config.colour) for image in images]
    largest = np.divide(config.diameter_px[1:] * 2, working_pixel(config))
    masks = (specimen_in(plane, largest) for plane in planes)
    planes = [
        plane if mask is None else mirrored_outwards(plane, mask) for plane, mask in zip(planes, masks, strict=True)
    ]
    return config.replace(walls=infer_walls(planes))


def inferences(given: SegmentConfig, inferred: SegmentConfig) -> Iterator[str]:
    """Tell the user what was inferred."""
    if given.objects is None:
        if inferred.objects == "any":
            yield "The objects look neither clearly bright nor dark. If they are, give --objects bright or dark."
        else:
            yield f"The objects look {inferred.objects}. If that is wrong, give --objects."
    if given.walls is None and inferred.walls is not None:
        yield f"The walls look {inferred.walls}. If they do not, give --objects tiled and --walls."


def typical_diameter(loaded: LoadedImage, config: SegmentConfig) -> float:
    """Estimate the objects' size in the run's pixels from the image alone. Give NaN where that is unclear."""
    if config.objects == "any":  # Rays could not tell the inside of an edge from its outside.
        return math.nan
    spacing = spacing_of(loaded.image, config)
    estimate = estimate_diameter(
        signal_of(loaded, config), spacing / spacing[-1], config.objects or "bright", config.shape
    )
    return math.nan if estimate is None else estimate * float(spacing[-1])


def range_warning(estimates: list[float], config: SegmentConfig) -> str | None:
    """Say so if the typical size in most images, in the run's pixels, is at odds with the stated range."""
    if not estimates or not contradicts(typical := float(np.median(estimates)), config.diameter_px):
        return None
    low, high = config.diameter_px
    in_micrometres = f" ({typical * config.pixel_um:.3g} µm)" if config.pixel_um else ""
    return (
        f"The objects look about {typical:.0f} pixels{in_micrometres} across, but the stated diameters are {low:.3g} "
        f"to {high:.3g} pixels. Check with --preview 4, and give the right --diameter."
    )
