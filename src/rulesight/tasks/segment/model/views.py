"""From a working image to evidence by the ready network, which reads planes. A stack is read along all three axes."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.graph import Evidence
from rulesight.tasks.segment.images.tiles import STRIDE
from rulesight.tiling import tiles_with_margins

_MOST_PIXELS = 2**21  # in one pass, which bounds the memory
_MARGIN = 3 * STRIDE
_TURNS = (0, 2, 1, 3)
_THINNEST = 10  # slices; from the side, a thinner stack shows no whole object

Maps = NDArray[np.float32]
Network = Callable[[Maps], Maps]
"""Maps grey or RGB planes (B, 1 or 3, H, W) to foreground, boundary and depth (B, 3, H, W)."""


def from_views(network: Network, count: int) -> Network:
    """Average a network over turned and mirrored views of its planes. It errs differently in each."""

    def one_view(planes: Maps, number: int) -> Maps:
        turns, step = _TURNS[number % 4], -1 if number >= 4 else 1
        maps = network(np.ascontiguousarray(np.rot90(planes, turns, (2, 3))[..., ::step]))
        return np.rot90(maps[..., ::step], -turns, (2, 3))

    def averaged(planes: Maps) -> Maps:
        return reduce(np.add, (one_view(planes, number) for number in range(count))) / np.float32(count)

    return averaged if count > 1 else network


def _padded(network: Network, planes: Maps) -> Maps:
    height, width = planes.shape[2:]
    padded = np.pad(planes, [(0, 0), (0, 0), (0, -height % STRIDE), (0, -width % STRIDE)], mode="symmetric")
    return network(padded)[..., :height, :width]


def _read_planes(network: Network, planes: Maps) -> Maps:
    sides = planes.shape[2:]
    maps = np.empty((len(planes), 3, *sides), np.float32)
    batch = max(_MOST_PIXELS // 8 // math.prod(sides), 1)
    core = sides if math.prod(sides) <= _MOST_PIXELS else (math.sqrt(_MOST_PIXELS) - 2 * _MARGIN,) * 2
    for tile in tiles_with_margins(sides, core, (_MARGIN, _MARGIN), STRIDE):
        for chosen in (slice(start, start + batch) for start in range(0, len(planes), batch)):
            read = _padded(network, planes[chosen, :, *tile.window])
            maps[chosen, :, *tile.core] = read[:, :, *tile.core_in_window]
    return maps


def read_evidence(network: Network, channels: Maps, *, inverted: bool, tiled: bool) -> Evidence:
    """Take the channels (1 or 3, *sides) of a working image, which is `inverted` if objects or walls are dark."""
    colours = 1 - channels if inverted else channels
    if colours.ndim == 3:
        maps = _read_planes(network, colours[None])[0]
    else:
        axes = (1, 2, 3) if colours.shape[1] >= _THINNEST else (1,)
        views = (np.moveaxis(_read_planes(network, np.moveaxis(colours, axis, 0)), 0, axis) for axis in axes)
        maps = next(views)
        # A plane that grazes an object, or passes through its haze, errs alone. So all views must agree.
        for foreground, boundary, depth in views:
            maps[0] *= foreground
            maps[1] += boundary
            np.minimum(maps[2], depth, out=maps[2])
        maps[1] /= len(axes)
    if tiled:
        maps[0] = 1
    return Evidence(*maps)
