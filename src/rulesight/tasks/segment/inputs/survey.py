"""What a few images say: which colours count, what stands out from what, and whether the stated size fits."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.filters import threshold_otsu

from rulesight.io.images.image import Image
from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.arrays.resampling import resize
from rulesight.tasks.segment.config.training import Arrangement, Polarity, SegmentConfig, working_pixel
from rulesight.tasks.segment.graph.objects import UNIT_BALL
from rulesight.tasks.segment.inputs.entries import LoadedImage
from rulesight.tasks.segment.inputs.exposure import to_grey
from rulesight.tasks.segment.inputs.sizing import contradicts, estimate_diameter
from rulesight.tasks.segment.inputs.working import signal_of, spacing_of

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


def _skew(values: NDArray) -> float:
    """From -1 to 1: how much further the bright tail reaches than the dark one."""
    low, middle, high = np.percentile(values, [0.5, 50, 99.5])
    return float((high + low - 2 * middle) / max(high - low, 1e-12))


def _islands(mask: NDArray[np.bool_], diameters: tuple[float, float]) -> float:
    """Give the share of the image in parts of the mask that have the size of an object, or of a few."""
    sizes = np.bincount(native.components(mask).ravel())[1:]
    diameter = 2 * (sizes / UNIT_BALL[mask.ndim]) ** (1 / mask.ndim)
    return float(sizes[(diameter > 0.7 * diameters[0]) & (diameter < 1.5 * diameters[1])].sum() / mask.size)


def _brightness_vote(plane: View, diameters: tuple[float, float]) -> float:
    """From -1 to 1: objects are what stands out and, in crowded images, what forms islands."""
    smooth, side = native.smooth(plane, 1.0), int(1.5 * diameters[1]) | 1
    # Openings and closings follow a step, such as the rim of a well, where a blur would ring.
    above, below = smooth - ndimage.grey_opening(smooth, side), ndimage.grey_closing(smooth, side) - smooth
    bright, dark = (
        _islands(rise > threshold_otsu(rise), diameters) * float(np.percentile(rise, 99)) for rise in (above, below)
    )
    spots = smooth - native.smooth(plane, np.sqrt(np.prod(diameters)) / 4)
    lopsided = np.tanh(np.mean(spots**3) / max(spots.std() ** 3, 1e-30))
    return float((bright - dark) / max(bright + dark, 1e-12) + _skew(above - below) + lopsided) / 3


def infer_walls(planes: Sequence[View]) -> Polarity:
    """Walls are the thin lines, which a fine filter leaves as its longer tail."""
    skews = [np.mean((native.smooth(plane, 1.0) - native.smooth(plane, 4.0)) ** 3) for plane in planes]
    return "bright" if np.sign(skews).sum() > 0 else "dark"


def _is_tiled(plane: View, walls: Polarity, diameter: float) -> bool:
    """Whether the walls form one net that leaves no open ground, and shuts in most of the rest."""
    detail = _detail(plane if walls == "bright" else -plane, diameter)
    in_walls = detail > threshold_otsu(detail)
    net, cells = (np.bincount(native.components(mask).ravel(), minlength=2)[1:] for mask in (in_walls, ~in_walls))
    return bool(
        in_walls.mean() < 0.42
        and net.max() > 0.6 * net.sum()
        and cells.max() < 0.5 * cells.sum()
        and np.percentile(native.distance_to_zero(in_walls), 98) < 0.2 * diameter
    )


def infer_objects(planes: Sequence[View], diameters: tuple[float, float]) -> Arrangement:
    """Tell from grey views whether the objects are bright, dark or tiled. Diameters are in working pixels."""
    walls, diameter = infer_walls(planes), float(np.sqrt(np.prod(diameters)))
    if np.mean([_is_tiled(plane, walls, diameter) for plane in planes]) > 0.5:
        return "tiled"
    return "bright" if sum(_brightness_vote(plane, diameters) for plane in planes) >= 0 else "dark"


def with_look(config: SegmentConfig, images: Iterable[Image]) -> SegmentConfig:
    """Fill in what the images say: what stands out from what and, unless the network reads colour, their best grey."""
    views = [view_of(image, config) for image in images]
    low, high = (diameter / working_pixel(config) for diameter in config.diameter_px)
    colour = config.colour or (None if config.evidence == "ready" else infer_colour(views, np.sqrt(low * high)))
    planes = [to_grey(np.moveaxis(view, 0, -1), colour) for view in views]
    objects = config.objects or infer_objects(planes, (low, high))
    walls = config.walls or (infer_walls(planes) if objects == "tiled" else None)
    return config.replace(colour=colour, objects=objects, walls=walls)


def inferences(given: SegmentConfig, inferred: SegmentConfig) -> Iterator[str]:
    """Tell the user what `with_look` decided."""
    if given.objects is None:
        yield f"The objects look {inferred.objects}. If they do not, give --objects."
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
