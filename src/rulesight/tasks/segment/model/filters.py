"""Evidence from plain filters, for objects that cannot be drawn."""

from typing import Self

import numpy as np
import scipy
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.graph import Evidence
from rulesight.tasks.segment.settings import SegmentConfig, working_pixel

Map = NDArray[np.float32]

_BLUR = 0.8  # pixels
_FAINTEST = 0.3  # the contrast that still counts as foreground, as a share of Otsu's threshold
_OUTLINE = 0.5  # where an outline lies, as a share of the contrast of the objects nearby
_SEAM = (0.04, 0.2)  # the curvature of a valley, over that contrast, from which it counts and at which it is certain


def _ramp(values: NDArray, low: float, high: float) -> Map:
    return np.clip((values - np.float32(low)) / np.float32(high - low), 0, 1)


def _otsu(values: Map) -> float:
    """Give the threshold that parts the values into the two most distinct classes."""
    counts, borders = np.histogram(values, 128)
    below, sums = np.cumsum(counts), np.cumsum(counts * borders[1:].astype(float))
    between = (sums[-1] * below / below[-1] - sums) ** 2 / np.maximum(below * (below[-1] - below), 1)
    return float(borders[1 + between.argmax()])


def _ground(image: Map, largest: float, *, vignetted: bool) -> Map:
    """Remove all that is narrower than 1.5 times `largest`, by an opening, which follows slopes of any steepness."""
    reach = max(round(0.75 * largest), 1)
    window = 2 * reach + 1
    # A ground that rises towards the image's edge would count as an object, unless it goes on beyond the edge.
    if vignetted:
        # This follows any rise, at the cost of an object that covers a corner.
        eroded = scipy.ndimage.minimum_filter(np.pad(image, reach, mode="edge"), window, mode="nearest")
    else:
        eroded = np.pad(scipy.ndimage.minimum_filter(image, window), reach, mode="reflect", reflect_type="odd")
    return np.minimum(scipy.ndimage.maximum_filter(eroded, window)[(slice(reach, -reach),) * image.ndim], image)


def _some(values: Map) -> Map:
    """Give enough of the values for statistics."""
    return values.ravel()[:: 1 + 2 * (values.size // 100_000)]


def _contrast(image: Map, largest: float, *, vignetted: bool = False) -> tuple[Map, float]:
    """Blur a little and subtract the ground. Give the rest, and the value above which it is not noise or haze."""
    blurred = native.smooth(image, _BLUR)
    contrast = blurred - _ground(blurred, largest, vignetted=vignetted)
    # Of pixel noise, about half as much is left by the blur as is taken away.
    noise = 0.75 * float(np.median(np.abs(_some(image - blurred))))
    some = _some(contrast)
    # In an empty field, Otsu's threshold parts the noise itself.
    threshold = max(_otsu(some), 6 * noise, float(some.min()))
    # The opening runs along the troughs of the noise, below the ground's middle.
    low, middle = np.percentile(some[some <= threshold], [16, 50]).tolist()
    faintest = max(_FAINTEST * (threshold - middle), 4 * max(middle - low, noise), 0.01)
    return contrast - np.float32(middle), faintest


def _small_holes(mask: NDArray[np.bool_], size: float) -> NDArray[np.bool_]:
    gaps = native.components(~mask)
    return (np.bincount(gaps.ravel()) < size)[gaps] & ~mask


def _depth(inside: NDArray[np.bool_], smallest: float, largest: float) -> Map:
    """Give the distance to the outline, over its greatest value in each connected piece."""
    distance, pieces = native.distance_to_zero(inside), native.components(inside)
    deepest = np.full(pieces.max() + 1, max(smallest / 4, 1), np.float32)
    np.maximum.at(deepest, pieces[inside], distance[inside])
    return np.divide(distance, np.minimum(deepest, largest)[pieces], dtype=np.float32)


class FilterEvidence:
    """Stands in for the evidence network, and has no weights. Diameters are in working pixels."""

    def __init__(self, diameters: tuple[float, float], objects: str) -> None:
        self.diameters, self.objects = diameters, objects
        self.typical = float(np.sqrt(diameters[0] * diameters[1]))

    @classmethod
    def of(cls, config: SegmentConfig) -> Self:
        (low, high), pixel = config.diameter_px, working_pixel(config)
        return cls((low / pixel, high / pixel), config.objects or "bright")

    def read(self, channels: Map, views: int | None = None) -> Evidence:
        """Give the evidence of one working image (1, *sides), in which objects, or else their walls, are bright."""
        (image,) = channels
        foreground, boundary = self._walls(image) if self.objects == "tiled" else self._objects(image)
        depth = _depth((foreground > 0.5) & (boundary < 0.5), *self.diameters)
        return Evidence(foreground, boundary, np.minimum(depth, 1))

    def _objects(self, image: Map) -> tuple[Map, Map]:
        # Vignetting darkens the corners, which only dark objects can be confused with.
        contrast, faintest = _contrast(image, self.diameters[1], vignetted=self.objects == "dark")
        # Each outline is set by the objects near it, so that dim ones are found and bright ones do not swell.
        weight, reach = np.maximum(contrast - np.float32(faintest), 0) ** 0.5, self.typical / 5
        level = native.smooth(weight * contrast, reach) / (native.smooth(weight, reach) + np.float32(1e-6))
        level = np.maximum(level, np.float32(faintest / _OUTLINE))
        foreground = _ramp(contrast / level, _OUTLINE - 0.12, _OUTLINE + 0.12)
        foreground[_small_holes(foreground > 0.5, (self.diameters[0] / 2) ** image.ndim)] = 1
        sigma = max(self.typical / 15, 1.0)
        bends = native.curvatures(image, sigma) * np.float32(sigma**2)
        # A seam bends upwards across itself only. A dark spot in an object does so in every direction.
        valley = (bends[..., 0] - np.maximum(bends[..., 1], 0)) / level
        return foreground, _ramp(valley, *_SEAM) * foreground

    def _walls(self, image: Map) -> tuple[Map, Map]:
        contrast, _ = _contrast(image, self.typical / 2)
        ridge = np.maximum(-native.curvatures(image, 2.2)[..., -1], 0)
        # Height alone takes blobs for walls, and curvature alone takes texture for them.
        wall = np.sqrt(np.maximum(contrast, 0) * native.smooth(ridge, 0.8))
        faintest = max(_otsu(_some(wall)), 0.005)
        # In a clean image even the strongest walls lie little above the threshold.
        certain = float(np.clip(np.percentile(_some(wall), 98), 1.2 * faintest, 2.4 * faintest))
        boundary = _ramp(wall, faintest, certain)
        # Walls hang together. A lone spot lies inside a tile, and would break up its depth.
        boundary[_small_holes(boundary < 0.2, (self.typical / 3) ** image.ndim)] = 0
        return np.ones_like(boundary), boundary
