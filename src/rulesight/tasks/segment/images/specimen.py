"""Telling the specimen from what else a picture holds: a data bar, padding, gaps, the unlit rest of a round field.

All but the first are featureless, wider than any object, and clearly darker or brighter than all of the specimen.
"""

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.arrays.resampling import resize

Plane = NDArray[np.float32]
Mask = NDArray[np.bool_]

_WIDE = 1.5  # in largest diameters
_COARSE_SIDE = 200
_LEAST_STEP, _MOST_TEXTURE = 0.15, 0.3  # of the specimen's range, and of that step
_FAINTEST = 0.01  # of the step
_THINNEST_BAR = 8  # rows
_MOST_LOOSE = 0.25  # the share of the specimen in parts that are no wider than objects


def _with_seeds(mask: Mask, seeds: Mask) -> Mask:
    parts = native.components(mask)
    return np.isin(parts, parts[seeds & mask]) & mask


def _shows_objects(plane: Plane, outside: Mask, wide: int, step: float) -> bool:
    """Tell whether anything rises out of the place's noise, however faint it is beside the step."""
    if not (core := native.eroded(outside, 5)).any():
        return False
    # A slope towards the specimen is no object, so only what is a peak on every side counts.
    smooth = native.smooth(plane, 0.8)
    rise = plane - native.opening(plane, wide)
    peaks = core & (smooth == native.dilated(smooth, wide))
    return bool(rise[peaks].max(initial=0) > 6 * np.median(rise[core]) + _FAINTEST * step)


def _dark_surround(plane: Plane, wide: int) -> Mask | None:
    """Take a coarse plane and the width of the largest object in it, with some room."""
    wide = min(wide, max(min(plane.shape) // 5, 3))
    ceiling = native.dilated(plane, wide)
    # A frame of padding may be thin, but runs along much of an edge.
    along_edges = (native.dilated(edge, len(edge) // 2 + 1) for edge in (*plane[[0, -1]], *plane.T[[0, -1]]))
    floor = min(ceiling.min(), *(each.min() for each in along_edges))
    above = plane[plane > floor + 0.1 * (np.quantile(plane, 0.98) - floor)]
    if not above.size:
        return None
    is_dark = plane <= (floor + np.quantile(above, 0.1)) / 2
    seeds = (ceiling <= floor + 0.25 * (np.quantile(above, 0.1) - floor)) | (plane <= floor)
    outside = _with_seeds(is_dark, seeds)
    inside = native.eroded(~outside, 5)
    if not inside.any():
        return None
    low, high = np.quantile(plane[inside], (0.005, 0.998))
    core = native.eroded(outside, 3)
    step, texture = low - floor, np.ptp(np.quantile(plane[core], (0.1, 0.9))) if core.any() else 0
    # Objects that lie in the dark place, or that are all there is beside it, show that it is their ground.
    broad = native.dilated(native.eroded(~outside, 2 * wide - 1), 2 * wide + 1)
    is_whole = _with_seeds(~outside, broad)[inside].all() and broad[inside].mean() > 1 - _MOST_LOOSE
    is_plain = texture < _MOST_TEXTURE * min(step, high - low)
    is_apart = is_whole and is_plain and step > _LEAST_STEP * (high - low)
    return outside if is_apart and not _shows_objects(plane, outside, wide, step) else None


def _has_a_step(plane: Plane) -> bool:
    """Tell quickly whether a gap parts the darkest pixels from the rest, but for the few that lie on a rim."""
    values = np.sort(plane[:: len(plane) // 100 + 1, :: plane.shape[1] // 100 + 1], axis=None)
    rim, top = len(values) // 40 + 1, values[-1 - len(values) // 500]
    below, above = values[len(values) // 300 : -4 * rim], values[len(values) // 300 + rim : -3 * rim]
    return bool((above - below > 0.7 * _LEAST_STEP * (top - above)).any())


def _is_no_clump(plane: Plane, outside: Mask) -> bool:
    """A bright place may be objects, packed tight. Those are not quite flat, and seldom line the picture's edge."""
    lining = max(each.mean() for each in (*outside[[0, -1]], *outside.T[[0, -1]]))
    core, rest = native.eroded(outside, 3), plane[native.eroded(~outside, 5)]
    return bool(lining > 0.5 and (not core.any() or plane[core].std() <= 0.3 * rest.std()))


def data_bar_of(plane: Plane) -> int:
    """Count the bottom rows in which a microscope printed its settings: flat ones, right below grainy ones."""
    lower = plane[-(len(plane) // 4) - _THINNEST_BAR :]
    if len(plane) < 8 * _THINNEST_BAR or np.mean(lower[-1, 1:] == lower[-1, :-1]) < 0.6:
        return 0
    flatness = np.mean(lower[:, 1:] == lower[:, :-1], axis=1)
    if not (grainy := np.flatnonzero(flatness < 0.45)).size:
        return 0
    above, bar = np.split(flatness, grainy[-1:] + 1)
    is_abrupt = len(bar) >= _THINNEST_BAR and bar[0] > 0.9 and above[-_THINNEST_BAR:].max() < 0.45
    return len(bar) if is_abrupt else 0


def specimen_in(signal: NDArray[np.float32], largest: NDArray[np.float64]) -> Mask | None:
    """Mark the specimen in an image or stack, or give None if it is everything. `largest` is in pixels, by axis."""
    sides = np.array(signal.shape[-2:])
    if sides.min() < 3 * largest[-2:].min():
        return None
    shrink = max(min(sides.max() / _COARSE_SIDE, sides.min() / 20, largest[-1] / 6), 1)
    shape, wide = tuple(np.rint(sides / shrink).astype(int).tolist()), int(_WIDE * largest[-1] / shrink) | 1
    planes = signal.reshape(-1, *sides)
    for sign, plane in (1, planes.max(0)), (-1, -planes.min(0)):
        if not _has_a_step(plane):
            continue
        coarse = resize(plane, shape)
        outside = _dark_surround(coarse, wide)
        if outside is not None and (sign == 1 or _is_no_clump(coarse, outside)):
            near, within = (
                resize(each(outside, 3).astype(np.float32), plane.shape) for each in (native.dilated, native.eroded)
            )
            level = (np.median(coarse[outside]) + np.quantile(coarse[native.eroded(~outside, 5)], 0.005)) / 2
            rest = (within > 0.99) | (near > 0) & (plane < level)
            # A line along the edge may be a wall between cells, which looks paler elsewhere in the coarse plane.
            is_thick = native.eroded(rest, 5).any()
            if is_thick and np.quantile(plane[near == 0], 0.01) > np.median(plane[rest]):
                return np.broadcast_to(~rest, signal.shape)
    return None


def mirrored_outwards(image: NDArray[np.float32], specimen: Mask) -> NDArray[np.float32]:
    """Fill the rest of an image (..., *sides) with the specimen's mirror image, as is done beyond its edges."""
    # The outermost pixels are mixed with what lies beyond them.
    if not (pure := native.eroded(specimen, (1, 5, 5)[-specimen.ndim :])).any():
        return image
    nearest = native.nearest_zero(~pure, np.ones(pure.ndim))[1]
    last = np.reshape(pure.shape, (-1,) + (1,) * pure.ndim) - 1
    mirror = np.clip(2 * nearest - np.indices(pure.shape, np.int32), 0, last)
    return np.ascontiguousarray(image[..., *np.where(pure[*mirror], mirror, nearest)])
