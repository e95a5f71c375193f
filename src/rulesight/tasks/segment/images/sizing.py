"""Estimate the objects' size from the pixels alone. A model cannot check its own range: it cuts objects to fit.

Rays start at strong edges and run inwards to the opposite edge, as in the stroke width transform. Only slopes count,
so uneven light does not matter, and a median ignores the few rays that pass on into a touching object.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.arrays.resampling import resize
from rulesight.tasks.segment.graph import UNIT_BALL
from rulesight.tasks.segment.settings import Arrangement

TOLERANCE = 1.4  # the factor by which an estimate may miss the range

_SEARCHED = {2: 2**20, 3: 2**21}  # pixels; a larger image is judged by a part
_DETAIL_SIDE = {2: 128, 3: 40}  # of the part in which the smallest objects are measured
_N_BLOCKS, _N_RAYS = 400, 64
_RESOLVED = 4.5  # pixels; blur widens a shorter chord
_SPECK = 3.2  # pixels; noise and hot pixels give chords up to this
_CROWDED = 11.0  # pixels; a shorter chord may span objects whose gap was blurred away
_LONGEST_RAY = 200  # pixels; longer chords are left to a coarser level
_STEEPER = 1.3
_NOISE_SPREADS = 6.0
_MEDIAN_DEVIATION = 0.6745  # of a standard normal variable

Pixels = NDArray[np.float32]


class _Chords(NamedTuple):
    length: float  # the typical one, in the pixels that were searched
    short: float  # the lower quartile
    slope: float  # of the edges at which they start
    place: NDArray[np.intp]  # where a typical one starts


def contradicts(estimate: float | None, diameters: tuple[float, float]) -> bool:
    """Tell whether an estimate lies clearly outside the stated range."""
    return estimate is not None and not diameters[0] / TOLERANCE <= estimate <= diameters[1] * TOLERANCE


def estimate_diameter(
    grey: Pixels, spacing: Sequence[float] | NDArray, objects: Arrangement, shape: str
) -> float | None:
    """Give the typical diameter of a circle or ball of an object's size, in pixels along x, or None if unsure.

    Args:
        grey: A 2D or 3D image in which the objects are bright or, if they are tiled, their walls.
        spacing: The side of a pixel along each axis, in units of its side along x.
        objects: How the objects are arranged.
        shape: The stated shape. Round and convex objects are about as long as they are wide.
    """
    steps = np.asarray(spacing, np.float64)
    grey = _middle(grey, steps)
    extent = steps * grey.shape
    if min(extent.min(), grey.shape[-1]) < 8 or not np.isfinite(grey.sum()):
        return None
    halved = resize(grey, _grid(extent / 2))
    width = _width(grey, halved, steps, -1 if objects == "tiled" else 1)
    if width is None or objects == "tiled" or shape in ("round", "convex"):
        return width
    return _diameter_of_parts(halved, extent, width)


def _width(grey: Pixels, halved: Pixels, steps: NDArray, sign: int) -> float | None:
    """Go to coarser grids while the edges grow steeper. Noise and texture fade there, and soft edges sharpen."""
    # A slope is the difference of two pixels, each the mean of several. Each halving averages more noise away.
    image, least_slope = halved, 0.75 * _NOISE_SPREADS * _noise(grey)
    width, slope = None, 0.0
    while True:
        chords = _measure(image, sign, least_slope)
        if image is halved and chords and (fine := _fine_width(grey, steps, sign, chords)):
            return fine
        if chords and chords.length > (_RESOLVED if width else _SPECK) and chords.slope > _STEEPER * slope:
            width, slope = chords.length * grey.shape[-1] / image.shape[-1], chords.slope
        elif width:
            return width
        elif chords:  # Specks may hide the objects, but what is far fainter than they are is only their blur.
            slope = max(slope, 0.2 * chords.slope)
        if min(image.shape) < 32:
            return width or _fine_width(grey, steps, sign, None)
        image, least_slope = resize(image, _grid(np.array(image.shape) / 2)), least_slope / 2 ** (grey.ndim / 2)


def _grid(sides: NDArray) -> tuple[int, ...]:
    return tuple(max(round(side), 1) for side in sides.tolist())


def _around(image: Pixels, centre: NDArray, sides: NDArray) -> Pixels:
    kept = np.minimum(np.ceil(sides), image.shape).astype(int)
    starts = np.clip(centre - kept / 2, 0, image.shape - kept).astype(int)
    return image[tuple(slice(start, start + side) for start, side in zip(starts, kept, strict=True))]


def _middle(grey: Pixels, steps: NDArray) -> Pixels:
    """Cut out as much as may be searched. What a short axis does not use goes to the others."""
    extent, room = steps * grey.shape, float(_SEARCHED[grey.ndim])
    for n_left, axis in zip(range(grey.ndim, 0, -1), np.argsort(extent), strict=True):
        extent[axis] = min(extent[axis], room ** (1 / n_left))
        room /= extent[axis]
    return _around(grey, np.array(grey.shape) / 2, extent / steps)


def _noise(grey: Pixels) -> float:
    """Give the spread of pixel noise, from second differences along a few rows."""
    plane = _plane(grey)
    rows = plane[:: max(plane.size // 4000, 1)]
    bends = rows[:, :-4] - 2 * rows[:, 2:-2] + rows[:, 4:]  # neighbours share noise after compression
    return _quantile(np.abs(bends).ravel(), 0.5) / (_MEDIAN_DEVIATION * np.sqrt(6))


def _plane(grey: Pixels) -> Pixels:
    return grey if grey.ndim == 2 else grey[len(grey) // 2]


def _fine_width(grey: Pixels, steps: NDArray, sign: int, coarse: _Chords | None) -> float | None:
    """Measure a small part at full resolution, since halving blurs small objects and joins those that touch."""
    if coarse and coarse.length > _CROWDED:
        return None
    centre = 2 * coarse.place / steps if coarse else np.array(grey.shape) / 2
    detail = _around(grey, centre, _DETAIL_SIDE[grey.ndim] / steps)
    # Densely packed objects would pass for noise in `_noise`. A difference along both axes sees little of them.
    grain = np.abs(np.diff(np.diff(_plane(detail)[:48], 2, axis=0), 2, axis=1))
    noise = _quantile(grain.ravel(), 0.5) / (_MEDIAN_DEVIATION * 6) if grain.size else 0
    fine = _measure(resize(detail, _grid(steps * detail.shape)), sign, 0.65 * coarse.slope if coarse else 0)
    if fine is None or fine.length <= _SPECK or fine.slope <= _NOISE_SPREADS * noise:
        return None
    # Texture gives short chords too, but of all lengths, and from edges that are weaker than an object's.
    if coarse and coarse.length > _RESOLVED and (fine.slope < coarse.slope or fine.short < 0.7 * fine.length):
        return None
    return fine.length


def _measure(image: Pixels, sign: int, least_slope: float) -> _Chords | None:
    """Cross objects that are bright (`sign` 1) or dark (-1), on square pixels. Slopes are taken over two pixels."""
    if min(image.shape) < 4:
        return None
    inner = [slice(1, -1)] * image.ndim
    slopes = [
        image[(*inner[:axis], slice(2, None), *inner[axis + 1 :])]
        - image[(*inner[:axis], slice(None, -2), *inner[axis + 1 :])]
        for axis in range(image.ndim)
    ]
    energy = slopes[0] * slopes[0]
    for slope in slopes[1:]:
        energy += slope * slope
    starts = _block_maxima(energy)
    rise = np.sqrt(energy[tuple(starts)])
    starts, rise = starts[:, rise > least_slope], rise[rise > least_slope]
    heading = np.array([slope[tuple(starts)] for slope in slopes]) / rise
    # Uneven ground has a slope too, but one that goes on.
    is_edge = _along(slopes, starts, heading, sign * np.array([-2.5]))[:, 0] < 0.5 * rise
    if not is_edge.any():
        return None
    strong = np.flatnonzero(is_edge & (rise >= 0.4 * _quantile(rise[is_edge], 0.9)))
    rays = strong[:: len(strong) // _N_RAYS + 1]
    profiles = _along(slopes, starts[:, rays], heading[:, rays], sign * np.arange(min(max(image.shape), _LONGEST_RAY)))
    falling = profiles[:, :-1] < -0.5 * rise[rays, None]
    ends = falling & (profiles[:, 1:] > profiles[:, :-1])
    crossed = ends.any(axis=1)
    if crossed.mean() < 0.3:
        return None
    lengths, rays = ends.argmax(axis=1)[crossed], rays[crossed]
    order = np.argsort(lengths)
    # A little above the median, because most rays cross an oval the short way.
    middle = order[int(0.45 * len(order)) : int(0.7 * len(order)) + 1]
    typical, usual_slope = float(lengths[middle].mean()), _quantile(rise[rays], 0.5)
    return _Chords(typical, _quantile(lengths, 0.25), usual_slope, starts[:, rays[middle[0]]])


def _quantile(values: NDArray, share: float) -> float:
    return float(np.sort(values)[int(share * len(values))])


def _block_maxima(values: Pixels) -> NDArray[np.intp]:
    """Give the place (axes, blocks) of each block's largest value, so that no one bright object gets all the rays."""
    sides = np.minimum(max(round((values.size / _N_BLOCKS) ** (1 / values.ndim)), 3), values.shape)
    counts, axes = values.shape // sides, np.arange(values.ndim)
    blocks = values[tuple(map(slice, counts * sides))].reshape(np.column_stack([counts, sides]).ravel())
    within = blocks.transpose(*2 * axes, *2 * axes + 1).reshape(counts.prod(), -1).argmax(axis=1)
    return np.indices(counts.tolist()).reshape(values.ndim, -1) * sides[:, None] + np.unravel_index(within, sides)


def _along(slopes: list[Pixels], starts: NDArray[np.intp], heading: NDArray, distances: NDArray) -> Pixels:
    """Give the slope (rays, distances) in each ray's heading. It is 0 outside the image."""
    places = np.rint(starts[..., None] + heading[..., None] * distances).astype(np.intp)
    inside = ((places >= 0) & (places < np.array(slopes[0].shape)[:, None, None])).all(axis=0)
    flat = np.ravel_multi_index(tuple(places), slopes[0].shape, mode="clip")
    return inside * sum(slope.take(flat) * part[:, None] for slope, part in zip(slopes, heading, strict=True))


def _diameter_of_parts(grey: Pixels, extent: NDArray, width: float) -> float | None:
    """Measure long objects, whose chords give only their width, as the connected parts that stand above the ground."""
    pixel = max(width / 2, 2.0)
    image = resize(grey, _grid(extent / pixel))
    rise = image - native.opening(image, int(2.5 * width / pixel) | 1)
    top = _quantile(rise[tuple(_block_maxima(rise))], 0.98)
    sizes = np.bincount(native.components(rise > 0.4 * top, corners=True).ravel())[1:]
    diameters = 2 * pixel * (sizes / UNIT_BALL[grey.ndim]) ** (1 / grey.ndim)
    diameters = np.sort(diameters[diameters > 0.7 * width])
    if not len(diameters):
        return None
    # By count, specks would decide, and by area, clumps.
    total = np.cumsum(diameters)
    return float(diameters[np.searchsorted(total, total[-1] / 2)])
