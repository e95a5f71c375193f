"""What measuring must know of the light beyond one window: the flat field of a batch, and the glass of a slide."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import ConfigError, InputError
from rulesight.io.images.image import arrange, errors_naming, read_stored
from rulesight.io.images.lazy import LazyImage, absent_channels
from rulesight.tasks.segment.measuring.flat_field import SMALLEST_SIDE, Blocks, FlatField, estimate
from rulesight.tasks.segment.measuring.intensities import full_scale
from rulesight.tasks.segment.measuring.padding import padding_in
from rulesight.tasks.segment.measuring.stains import patch_colours

_FEWEST_FIELDS, _MOST_FIELDS, _LARGEST_FIELD = 4, 64, 2**26
_GLIMPSES, _GLIMPSE = 10, 256  # along an axis of a slide, and their side
_MIDDLE = 1024  # pixels to either side


def _blocks_of(source: LazyImage) -> list[Blocks]:
    pixels = source.read(0).pixels
    plane = pixels.mean(0, np.float32) if pixels.ndim == 4 else pixels
    return [Blocks.of(plane[..., min(index, plane.shape[-1] - 1)]) for index in range(source.n_channels)]


def estimated_flat_fields(sources: Sequence[LazyImage]) -> list[dict[str, Any]]:
    """Estimate a flat field for each size of image, from fields all over the batch."""
    groups, found = defaultdict(list), []
    for source in sources:
        groups[*source.shape[-2:], source.n_channels].append(source)
    for (height, width, n_channels), alike in sorted(groups.items()):
        fields, kind = [], f"images of {width} x {height} pixels, such as {alike[0].paths[0]}"
        if min(height, width) < SMALLEST_SIDE or height * width > _LARGEST_FIELD:
            raise InputError(
                f"No flat field can be estimated for {kind}. Give --flat-field a picture of an even sample."
            )
        whole = [each for each in alike if not absent_channels(each.channel_names)] or alike
        for source in whole[:: -(-len(whole) // _MOST_FIELDS)]:
            with suppress(InputError):  # The image fails when its turn comes.
                fields.append(_blocks_of(source))
        if len(fields) < _FEWEST_FIELDS:
            raise InputError(
                f"To estimate a flat field takes {_FEWEST_FIELDS} fields or more, but the batch has {len(fields)} "
                f"{kind}. Add more, or give --flat-field a picture of an even sample."
            )
        gains, offsets = zip(*map(estimate, zip(*fields, strict=True)), strict=True)
        found.append({"kind": [height, width, n_channels], "gain": np.stack(gains, -1), "offset": list(offsets)})
    return found


def full_scales(sources: Sequence[LazyImage]) -> dict[str, float]:
    """Give one scale to all images of a number type, or their profiles could not be compared."""
    found = {}
    for dtype in sorted({each.dtype for each in sources}):
        alike, highest = [each for each in sources if each.dtype == dtype], 0.0
        for source in alike[:: -(-len(alike) // _GLIMPSES)] if np.dtype(dtype).itemsize > 1 else ():
            middle = tuple(slice(max(side // 2 - _MIDDLE, 0), min(side // 2 + _MIDDLE, side)) for side in source.shape)
            with suppress(InputError):
                highest = max(highest, float(source.read(0, middle if source.can_stream else None).pixels.max()))
        found[dtype] = full_scale(np.dtype(dtype), highest)
    return found


def checked_flat_field(pixels: NDArray[Any], name: str) -> FlatField:
    if pixels.ndim != 3 or min(pixels.shape[:2]) < 2 or not 0 < pixels.mean((0, 1)).min() <= pixels.max() < np.inf:
        raise ConfigError(f"{name} is no flat field. Give one plane of an even sample, with light in every channel.")
    return FlatField.from_picture(pixels)


@lru_cache(maxsize=1)
def _read_flat_field(path: Path, _state: tuple[int, int]) -> FlatField:
    with errors_naming(path):
        stored = read_stored(path)
        pixels = arrange(stored).pixels
    # A plain file of several planes does not say that they are channels.
    return checked_flat_field(np.moveaxis(pixels[..., 0], 0, -1) if pixels.shape[3:] == (1,) else pixels, str(path))


def check_suits(flat_field: FlatField, shape: Sequence[int], n_channels: int) -> None:
    """The errors are to be put after the image's name."""
    height, width, count = flat_field.gain.shape
    if (height, width) != tuple(shape[-2:]):
        raise InputError(f"has {shape[-1]} x {shape[-2]} pixels, but the flat field has {width} x {height}.")
    if count not in (1, n_channels):
        raise InputError(
            f"has {n_channels} channels, but the flat field has {count}. Give one for all, or one for each."
        )


def flat_field_for(
    asked: Path | str | None, estimated: Sequence[Mapping[str, Any]], shape: Sequence[int], n_channels: int
) -> FlatField | None:
    if asked is None:
        return None
    if isinstance(asked, Path):
        if not asked.is_file():
            raise ConfigError(f"--flat-field names {asked}, which is no file. To estimate it, give --flat-field auto.")
        flat_field = _read_flat_field(asked.absolute(), (asked.stat().st_mtime_ns, asked.stat().st_size))
        check_suits(flat_field, shape, n_channels)
        return flat_field
    for each in estimated:
        if list(each["kind"]) == [*shape[-2:], n_channels]:
            return FlatField(np.asarray(each["gain"], np.float32), np.asarray(each["offset"], np.float32))
    raise InputError("has no batch of its size to estimate a flat field from. Give the picture of an even sample.")


def slide_patches(source: LazyImage, t: int, flat_field: FlatField | None) -> NDArray[np.float64]:
    """Give the `patch_colours` of windows all over a slide, which need not fit in memory."""
    along = [
        [slice(start, min(start + _GLIMPSE, side)) for start in range(0, side, max(side // _GLIMPSES, _GLIMPSE))]
        for side in source.shape[-2:]
    ]
    middle = [[slice(side // 2, side // 2 + 1)] for side in source.shape[:-2]]
    whole, found = None if source.can_stream else source.read(t).pixels, []
    for window in itertools.product(*middle, *along):
        pixels = source.read(t, window).pixels if whole is None else whole[window]
        padding = padding_in(pixels, np.zeros(pixels.shape[:-1], np.int32), 0)
        is_blank = not np.ptp(pixels.reshape(-1, pixels.shape[-1]), axis=0).any()
        light = flat_field.corrected(pixels, source.shape, [part.start for part in window]) if flat_field else pixels
        found.append((is_blank, patch_colours(light, None if padding is None else ~padding)))
    # A scanner fills what it has not scanned with one colour, which need not be that of the glass.
    scanned = np.vstack([np.zeros((0, 3)), *(each for is_blank, each in found if not is_blank)])
    return scanned if len(scanned) else np.vstack([each for _, each in found])
