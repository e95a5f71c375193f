"""The size of tiles and margins that suits a run's objects, and the memory that they need."""

import math
from collections.abc import Sequence

import numpy as np

from rulesight.io.sources import Source
from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.ready.views import STRIDE
from rulesight.tasks.segment.rules import Rod
from rulesight.tasks.segment.working import spacing_of, working_pixel
from rulesight.tiling import Tile, size_of, tiles_with_margins

_MOST_WORKING_PIXELS = 4_500_000  # in one pass; this takes a camera's 2048 x 2048 whole
_MOST_INPUT_PIXELS = 2**25
_CORE = {2: 1280, 3: 128}  # working pixels
_LONGEST_CORE = {2: 3072, 3: 256}  # input pixels, unless objects are larger
_STRIDE = 16  # of the small U-Net: tiles that start on its multiples get the same evidence where they overlap
_BYTES_PER_WORKING_PIXEL, _BYTES_PER_INPUT_PIXEL, _BYTES_OF_PROCESS = 110, 30, 400e6


def working_size(source: Source, config: SegmentConfig, pixels: int) -> float:
    """Give how many working pixels some input pixels become."""
    return pixels * float(np.prod(spacing_of(source, config) / working_pixel(config)))


def plan_tiles(source: Source, config: SegmentConfig, side: int | None = None) -> list[Tile]:
    """Cover an image with cores of about `side` input pixels along x. By default, only a large one is divided."""
    shape, pixels = source.shape, math.prod(source.shape)
    if side is None and pixels <= _MOST_INPUT_PIXELS and working_size(source, config, pixels) <= _MOST_WORKING_PIXELS:
        return [Tile(tuple(slice(0, length) for length in shape), (0,) * len(shape), shape)]
    (low, high), spacing = config.diameter_px, spacing_of(source, config)
    is_long = config.shape == "rod" or any(isinstance(rule, Rod) for rule in config.rules)
    margin = (4 if is_long else 1.5) * high + math.sqrt(low * high)
    longest = max(_LONGEST_CORE[len(shape)] * spacing[-1], 2 * margin)
    core = side * spacing[-1] if side else min(_CORE[len(shape)] * working_pixel(config), longest)
    stride = STRIDE if config.evidence == "ready" else _STRIDE
    margins = tuple(stride * math.ceil(margin / step / stride) for step in spacing)
    return tiles_with_margins(shape, core / spacing, margins, stride)


def memory_need(source: Source, config: SegmentConfig, tiles: Sequence[Tile]) -> float:
    """Estimate the bytes that one worker needs."""
    pixels = max(size_of(tile.window) for tile in tiles)
    decoded = pixels if source.can_stream else math.prod(source.shape) * source.n_frames
    raw = decoded * source.n_channels * np.dtype(source.dtype).itemsize
    working = _BYTES_PER_WORKING_PIXEL * working_size(source, config, pixels)
    return _BYTES_OF_PROCESS + raw + _BYTES_PER_INPUT_PIXEL * pixels + working
