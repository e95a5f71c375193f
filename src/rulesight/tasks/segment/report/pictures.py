"""Copy the pixels, outlines and rows of one time point into parts that the page can draw.

Each plane is one *sheet*. A large plane is cut into several, and gets a reduced one as its overview. The page sets
contrast and colours itself, so a sheet holds each channel apart, with the values that its greys stand for.
"""

import base64
import io
import itertools
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.listing.companions import companions
from rulesight.tasks.segment.batch.jobs import files_stamp
from rulesight.tasks.segment.images.listed import ListedImage
from rulesight.tasks.segment.measuring.compartments import Vicinity
from rulesight.tasks.segment.report.parts import Parts
from rulesight.tasks.segment.report.rows import Rows
from rulesight.tiling import Window

WHOLE_SIDE, TILE_SIDE = 1600, 1024
_PIXELS_AT_ONCE, _SAMPLED = 2**23, 50_000
_MOST_IN_AN_OVERVIEW = 4000  # rows or spots
_QUALITY = 88


def grid_of(shape: Sequence[int]) -> tuple[int, int]:
    """Give the pixels that one of the overview stands for, and a sheet's side. With 1, there is only one sheet."""
    longest = max(shape[-2:])
    step = math.ceil(longest / (1.25 * TILE_SIDE))
    return (1, longest) if longest <= WHOLE_SIDE else (step, step * math.ceil(TILE_SIDE / step))


@dataclass(frozen=True)
class ImageFiles:
    """What there is to see of an image."""

    entry: ListedImage
    stamp: str | None  # of its files, when they were measured
    label_files: Mapping[str, Path]
    ring: float | None
    spot_channels: Sequence[int]

    def pixels(self, t: int, window: Window | None) -> NDArray[Any] | None:
        """Give none if the files are no longer those that were measured."""
        try:
            return self.entry.source.read(t, window).pixels if files_stamp(self.entry) == self.stamp else None
        except (InputError, OSError):
            return None


class TimePoint(NamedTuple):
    """All that a worker needs to draw a time point."""

    number: int  # of the image
    t: int
    image: ImageFiles | None  # An image that is out of reach has only its rows.
    objects: Rows
    spots: Rows | None


class Drawn(NamedTuple):
    numbers: dict[str, NDArray[np.float64]]  # the objects' columns
    spots: dict[str, NDArray[np.float64]]
    levels: Sequence[Sequence[float]] = ()  # of each channel, the values to show as black and white; none if no pixels
    is_colour: bool = False
    busiest_slice: int = 0


class _Block(NamedTuple):
    window: Window  # ZYX
    pixels: NDArray[Any] | None  # ZYXC
    layers: dict[str, NDArray[np.integer]]  # ZYX


def _reader(read: Callable[[Window | None], Any], *, can_stream: bool) -> Callable[[Window], Any]:
    """A file that gives no window without decoding all is decoded only once."""
    if can_stream:
        return read
    whole = read(None)
    return lambda window: None if whole is None else whole[window]


def _blocks(image: ImageFiles, t: int, side: int) -> Iterator[_Block]:
    """Give a few slices of one tile at a time, and all the tiles of these slices before the next."""
    source, ndim = image.entry.source, len(image.entry.source.shape)
    shape = (1, *source.shape)[-3:]
    spacing = np.divide(source.pixel_size, source.pixel_size[-1]) if source.pixel_size else np.ones(ndim)
    margins = (0, *np.ceil((image.ring or 0) / spacing).astype(int).tolist())[-3:]
    sides = max(_PIXELS_AT_ONCE // (min(side, shape[1]) * min(side, shape[2])), 1), side, side
    is_whole = all(length <= each for length, each in zip(shape, sides, strict=True))
    files = {kind: companions([source], path, "labels")[source.id] for kind, path in image.label_files.items()}
    read = _reader(partial(image.pixels, t), can_stream=source.can_stream and not is_whole)
    for corner in itertools.product(*(range(0, length, each) for length, each in zip(shape, sides, strict=True))):
        window = tuple(slice(at, min(at + each, end)) for at, each, end in zip(corner, sides, shape, strict=True))
        # An object beyond the window may have a part of its ring within.
        wide = tuple(slice(max(at.start - by, 0), at.stop + by) for at, by in zip(window, margins, strict=True))
        inner = tuple(slice(at.start - to.start, at.stop - to.start) for at, to in zip(window, wide, strict=True))
        box = None if is_whole else wide[-ndim:]
        layers = {kind: file.labels(t, box, split=False) for kind, file in files.items()}
        if image.ring:
            rings = Vicinity.of(layers["labels"].astype(np.int32), spacing).rings(image.ring)
            layers["rings"] = rings * (rings == layers["cells"]) if "cells" in layers else rings
        pixels = read(window[-ndim:])
        yield _Block(
            window,
            None if pixels is None else pixels.reshape(-1, *pixels.shape[-3:]),
            {kind: each.reshape(-1, *each.shape[-2:])[inner] for kind, each in layers.items()},
        )


def _sample(pixels: NDArray[Any]) -> NDArray[np.float32]:
    """Give some of the pixels, as (C, N)."""
    flat = pixels.reshape(-1, pixels.shape[-1])
    stride = max(len(flat) // _SAMPLED, 1)
    while math.gcd(stride, pixels.shape[-2]) > 1:  # Else only some of the columns would be seen.
        stride += 1
    return flat[::stride].T.astype(np.float32)


def _levels(values: NDArray[np.float32], brightest: float = 1e-3) -> tuple[float, float]:
    """Leave out the darkest thousandth, and this share of the brightest."""
    if not len(ordered := np.sort(values[np.isfinite(values)])):
        return 0, 1
    low, high = float(ordered[len(ordered) // 1000]), float(ordered[-1 - int(brightest * len(ordered))])
    return (low, high) if high > low else (float(ordered[0]), max(float(ordered[-1]), float(ordered[0]) + 1))


def _jpeg(picture: NDArray[np.uint8]) -> str:
    PIL.Image.fromarray(picture).save(content := io.BytesIO(), "jpeg", quality=_QUALITY, subsampling=0)
    return base64.b64encode(content.getvalue()).decode()


def _channel(plane: NDArray[Any]) -> dict[str, Any]:
    """Store the root of the brightness, so that 256 greys keep both a dim cytoplasm and bright foci."""
    values = plane.astype(np.float32)
    if plane.dtype.kind == "f" and not (is_known := np.isfinite(values)).all():
        values[~is_known] = values[is_known].min() if is_known.any() else 0
    least, most = float(values.min()), float(values.max())
    low, high = _levels(_sample(values[..., None])[0])
    # A few dead or hot pixels must not use up the greys.
    low, high = max(least, low - (high - low)), min(most, high + 6 * (high - low)) if high - low > 1 else most
    values -= low
    values *= 255**2 / ((high - low) or 1)
    np.sqrt(np.clip(values, 0, 255**2, out=values), out=values)
    return {"jpeg": _jpeg(np.rint(values, out=values).astype(np.uint8)), "low": low, "high": high}


def _is_bright_field(pixels: NDArray[Any]) -> bool:
    """A JPEG in colour is small, but leaks between channels, which shows when dim fluorescence is stretched."""
    return pixels.shape[-1] == 3 and pixels.dtype == np.uint8 and pixels[::8, ::8].mean() > 80


def _runs(labels: NDArray[np.integer]) -> tuple[str, NDArray[np.integer]]:
    """Code a plane as the lengths of its runs and then their labels. Give also the labels that it has."""
    flat = labels.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    runs = np.array([np.diff(starts, append=len(flat)), flat[starts]], "<u4")
    return base64.b64encode(zlib.compress(runs.tobytes(), 2)).decode(), np.unique(runs[1])


def _reduced(pixels: NDArray[Any], step: int) -> NDArray[Any]:
    planes = [PIL.Image.fromarray(each.astype(np.float32)).reduce(step) for each in np.moveaxis(pixels, -1, 0)]
    return np.stack([np.asarray(each) for each in planes], -1).astype(pixels.dtype)


class _Sheets:
    def __init__(self, parts: Parts, point: TimePoint, image: ImageFiles) -> None:
        source = image.entry.source
        self._parts, self._prefix, self._is_rgb = parts, f"{point.number}-{point.t}", source.rgb
        self._lines, self.numbers = point.objects.read()
        self._row_of = {label: row for row, label in enumerate(self.numbers["label"].astype(int).tolist())}
        self.spot_numbers = spots = point.spots.read()[1] if point.spots else {}
        names = "x_px", "y_px", "z_px", "diameter_px", "channel"
        self._spots = np.nan_to_num(np.column_stack([spots[name] for name in names])) if spots else np.zeros((0, 5))
        self.n_objects = np.zeros((1, *source.shape)[-3])  # in each slice
        self._slice_height = (steps[0] / steps[-1]) if (steps := source.pixel_size) else 1

    def write(
        self,
        name: str,
        z: int,
        corner: Sequence[int],
        step: int,
        pixels: NDArray[Any] | None,
        layers: Mapping[str, Any],
    ) -> None:
        (height, width), (top, left) = layers["labels"].shape, corner
        coded = {kind: _runs(each) for kind, each in layers.items()}
        present = np.unique(np.concatenate([labels for _, labels in coded.values()])).tolist()
        rows = [self._lines[self._row_of[label]] for label in present if label in self._row_of]
        self.n_objects[z] += len(rows) if step == 1 else 0
        x, y, depth, diameter, _ = self._spots.T
        is_near = np.abs(depth - 0.5 - z) <= np.maximum(diameter / self._slice_height, 1)
        spots = self._spots[is_near & (x >= left) & (x < left + width * step) & (y >= top) & (y < top + height * step)]
        sheet = {"x": left, "y": top, "width": width, "height": height, "step": step, "channels": []}
        if pixels is not None and self._is_rgb and _is_bright_field(pixels):
            sheet["colour"] = _jpeg(np.ascontiguousarray(pixels))
        elif pixels is not None:
            sheet["channels"] = [_channel(each) for each in np.moveaxis(pixels, -1, 0)]
        sheet["layers"] = {kind: runs for kind, (runs, _) in coded.items()}
        sheet["rows"] = rows if step == 1 or len(rows) <= _MOST_IN_AN_OVERVIEW else []
        sheet["spots"] = spots.round(2).tolist() if step == 1 or len(spots) <= _MOST_IN_AN_OVERVIEW else []
        self._parts.write(f"{self._prefix}-{name}", sheet)


def _joined(tiles: Mapping[tuple[int, int], NDArray[Any]]) -> NDArray[Any]:
    rows = itertools.groupby(tiles.items(), lambda tile: tile[0][0])
    return np.concatenate([np.concatenate([each for _, each in row], 1) for _, row in rows])


def _write_sheets(sheets: _Sheets, image: ImageFiles, t: int) -> list[NDArray[np.float32]]:
    """Give samples of the pixels."""
    (step, side), samples = grid_of(image.entry.source.shape), []
    for _, blocks in itertools.groupby(_blocks(image, t, side), lambda block: block.window[0].start):
        reduced: dict[int, dict[str, dict[tuple[int, int], Any]]] = {}  # by slice, layer and tile
        for window, pixels, layers in blocks:
            samples += [] if pixels is None else [_sample(pixels)]
            corner = window[1].start, window[2].start
            for index, z in enumerate(range(window[0].start, window[0].stop)):
                plane, flat = (
                    None if pixels is None else pixels[index],
                    {kind: each[index] for kind, each in layers.items()},
                )
                name = f"{z}-{corner[0] // side}-{corner[1] // side}" if step > 1 else f"{z}"
                sheets.write(name, z, corner, 1, plane, flat)
                if step > 1:
                    small = {kind: each[::step, ::step].copy() for kind, each in flat.items()}
                    for kind, each in (small | {"pixels": None if plane is None else _reduced(plane, step)}).items():
                        reduced.setdefault(z, {}).setdefault(kind, {})[corner] = each
        for z, tiles in reduced.items():
            planes = tiles.pop("pixels")
            overview = None if any(each is None for each in planes.values()) else _joined(planes)
            sheets.write(f"{z}", z, (0, 0), step, overview, {kind: _joined(each) for kind, each in tiles.items()})
    return samples


def draw(parts: Parts, point: TimePoint) -> Drawn:
    if (image := point.image) is None:
        return Drawn(point.objects.read()[1], point.spots.read()[1] if point.spots else {})
    sheets = _Sheets(parts, point, image)
    try:
        samples = _write_sheets(sheets, image, point.t)
    except InputError:  # A label file was taken away. The page says that the picture is missing.
        samples = []
    # Of slices with equally many objects, the one nearest to the middle.
    from_middle = np.abs(np.arange(depth := len(sheets.n_objects)) - depth // 2) / depth
    busiest = int(np.argmax(sheets.n_objects - from_middle))
    if not samples:
        return Drawn(sheets.numbers, sheets.spot_numbers, busiest_slice=busiest)
    channels = np.hstack([each[:, :: len(samples) // 16 + 1] for each in samples])
    is_colour = image.entry.source.rgb and len(channels) == 3
    if is_colour and not image.spot_channels:
        return Drawn(sheets.numbers, sheets.spot_numbers, [_levels(channels.ravel())] * 3, True, busiest)
    # Spots cover so few pixels that the usual contrast would burn them out, together with their nuclei.
    levels = [_levels(each, 1e-4 if at in image.spot_channels else 1e-3) for at, each in enumerate(channels)]
    return Drawn(sheets.numbers, sheets.spot_numbers, levels, is_colour, busiest)
