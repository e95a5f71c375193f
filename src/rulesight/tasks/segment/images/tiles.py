"""Tiles and excerpts: parts of an image whose cost does not grow with it."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.io.images.lazy import LazyImage
from rulesight.parallel import Workers
from rulesight.tasks.segment.arrays.saturation import highest_values
from rulesight.tasks.segment.graph import WorkingImage
from rulesight.tasks.segment.images.exposure import Exposure, IntensitySample
from rulesight.tasks.segment.images.listed import ListedImage, naming, survived
from rulesight.tasks.segment.images.working import (
    intensity_samples,
    levels_of,
    own_geometry,
    signals_of,
    spacing_of,
    within_specimen,
)
from rulesight.tasks.segment.rules import Rod, Spacing
from rulesight.tasks.segment.settings import SegmentConfig, working_pixel
from rulesight.tiling import Tile, Window, size_of, tiles_with_margins

_MOST_WORKING_PIXELS = 4_500_000  # in one pass; this takes a camera's 2048 x 2048 whole
MOST_INPUT_PIXELS = 2**25
_CORE = {2: 1280, 3: 128}  # working pixels
_LONGEST_CORE = {2: 3072, 3: 256}  # input pixels, unless objects are larger
STRIDE = 32  # of the ready network: windows that start on its multiples get the same evidence where they overlap
_STRIDE = 16  # of the small network
_BYTES_PER_WORKING_PIXEL, _BYTES_PER_INPUT_PIXEL, _BYTES_OF_PROCESS = 110, 30, 400e6


def working_size(source: LazyImage, config: SegmentConfig, pixels: int) -> float:
    """Give how many working pixels some input pixels become."""
    config = own_geometry(source, config)
    return pixels * float(np.prod(spacing_of(source, config) / working_pixel(config)))


def plan_tiles(source: LazyImage, config: SegmentConfig, side: int | None = None, reach: float = 0.0) -> list[Tile]:
    """Cover an image with cores of about `side` input pixels along x. By default, only a large one is divided.

    `reach` is how far beyond its objects a tile must see, in the run's pixels.
    """
    shape, pixels, config = source.shape, math.prod(source.shape), own_geometry(source, config)
    if side is None and pixels <= MOST_INPUT_PIXELS and working_size(source, config, pixels) <= _MOST_WORKING_PIXELS:
        return [Tile.whole(shape)]
    (low, high), spacing = config.diameter_px, spacing_of(source, config)
    is_long = config.shape == "rod" or any(isinstance(rule, Rod) for rule in config.rules)
    margin = (4 if is_long else 1.5) * high + math.sqrt(low * high)
    margin += reach + max((rule.distance for rule in config.rules if isinstance(rule, Spacing)), default=0)
    longest = max(_LONGEST_CORE[len(shape)] * spacing[-1], 2 * margin)
    core = side * spacing[-1] if side else min(_CORE[len(shape)] * working_pixel(config), longest)
    stride = STRIDE if config.evidence == "ready" else _STRIDE
    margins = tuple(stride * math.ceil(margin / step / stride) for step in spacing)
    return tiles_with_margins(shape, core / spacing, margins, stride)


def memory_need(source: LazyImage, config: SegmentConfig, tiles: Sequence[Tile]) -> float:
    """Estimate the bytes that one worker needs."""
    pixels = max(size_of(tile.window) for tile in tiles)
    decoded = pixels if source.can_stream else math.prod(source.shape) * source.n_time_points
    raw = decoded * source.n_channels * np.dtype(source.dtype).itemsize
    working = _BYTES_PER_WORKING_PIXEL * working_size(source, config, pixels)
    return _BYTES_OF_PROCESS + raw + _BYTES_PER_INPUT_PIXEL * pixels + working


def _look(
    config: SegmentConfig, entry: ListedImage, t: int, pedestal: float, total: int, core: Window
) -> tuple[list[IntensitySample | None], tuple[float, ...]]:
    loaded = entry.read(t, core)
    with naming(entry):
        signals = signals_of(loaded, config, pedestal)
        lights = intensity_samples(
            signals, within_specimen(loaded, signals[0], config)[0], config, size_of(core) / total
        )
    return lights, highest_values(loaded.image.pixels)


def expose(
    config: SegmentConfig, entry: ListedImage, t: int, tiles: Sequence[Tile], workers: Workers
) -> Exposure | None:
    """Find one scale for the tiles of a time point. A time point that is not divided needs none."""
    if tiles[0].is_whole:
        return None
    pedestal = entry.source.read(t, (slice(0, 1),) * len(entry.source.shape)).pixels.min().item()
    cores = [tile.core for tile in tiles]
    look = partial(_look, own_geometry(entry.source, config), entry, t, pedestal, sum(map(size_of, cores)))
    lights, highest = zip(*(survived(each, entry) for each in workers.map(look, cores)), strict=True)
    maps = (entry.maps["boundaries"].values(t, core) for core in cores if "boundaries" in entry.maps)
    ends = [float(end) for each in maps for end in (each.min(), each.max())]
    boundary_range = (min(ends), max(ends)) if ends else None
    return Exposure(pedestal, *levels_of(lights, config), tuple(np.max(highest, axis=0).tolist()), boundary_range)


def busiest_window(pixels: NDArray[Any], sides: Sequence[int]) -> Window:
    """Choose at most `sides`: of up to three places along each axis, the one with the most contrast."""
    spans = [
        [
            slice(start, min(start + side, length))
            for start in np.unique(np.linspace(0, max(length - side, 0), 3).astype(int))
        ]
        for length, side in zip(pixels.shape, sides, strict=True)
    ]
    return max(itertools.product(*spans), key=lambda window: float(pixels[window].std()))


def excerpt(image: WorkingImage, sides: Sequence[int]) -> WorkingImage:
    # Clipping keeps one bright speck from outweighing a field of objects.
    return image.crop(busiest_window(image.pixels.clip(0, 1), sides))
