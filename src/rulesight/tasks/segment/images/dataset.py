"""The user's images as training sees them: a bounded, seeded sample of tiles."""

import hashlib
import itertools
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rulesight.errors import InputError
from rulesight.io.images.image import Image
from rulesight.parallel import Workers
from rulesight.tasks.segment.graph import WorkingImage
from rulesight.tasks.segment.images.listed import ImageList, ListedImage, LoadedImage, list_inputs, naming
from rulesight.tasks.segment.images.survey import typical_diameter
from rulesight.tasks.segment.images.tiles import expose, plan_tiles
from rulesight.tasks.segment.images.working import check_fits, spacing_of, to_working
from rulesight.tasks.segment.settings import SegmentConfig
from rulesight.tiling import Tile

_SURVEYED_TILES, _TILES_OF_A_SLIDE = 16, 4
_MOST_IMAGES = 64
_MOST_TILES = {2: 192, 3: 48}
_TILE_SIDE = {2: 448, 3: 72}
_HELD_OUT_EVERY = 4


@dataclass(frozen=True)
class Dataset:
    """Tiles to learn on and tiles to judge by, with a digest of both."""

    config: SegmentConfig  # with the inferred settings filled in
    tiles: list[WorkingImage]
    held_out: list[WorkingImage]
    fingerprint: str
    typical_diameters: list[float]  # in the run's pixels, judged without the stated range

    @property
    def holds_out(self) -> bool:
        """Whether there were images enough for the held-out tiles to be others."""
        return self.held_out[0] is not self.tiles[0]

    def without_labels(self) -> Self:
        tiles, held_out = ([replace(tile, labels=None) for tile in each] for each in (self.tiles, self.held_out))
        return replace(self, tiles=tiles, held_out=held_out if self.holds_out else tiles)


def first_pixels(tiles: Sequence[WorkingImage], count: int) -> list[WorkingImage]:
    """Give the first tiles, until they hold `count` pixels."""
    return list(tiles[: int(np.searchsorted(np.cumsum([tile.pixels.size for tile in tiles]), count)) + 1])


def _windows(shape: tuple[int, ...], tiled: bool) -> list[tuple[slice, ...]]:
    # Where superpixels fill the image, a smaller tile makes a graph of the same size.
    side = _TILE_SIDE[len(shape)] // (2 if tiled else 1)
    cuts = [np.linspace(0, length, -(-length // side) + 1).astype(int).tolist() for length in shape]
    return [tuple(slice(*span) for span in spans) for spans in itertools.product(*map(itertools.pairwise, cuts))]


def shuffled_time_points(entries: Sequence[ListedImage], seed: int) -> list[tuple[ListedImage, int]]:
    """Give all time points in a random order that visits every well, or else image, before it returns to one."""
    time_points = [(entry, t) for entry in entries for t in range(entry.source.n_time_points)]
    visits, ranked = Counter[object](), list[tuple[bool, int, int, int]]()
    for index in np.random.default_rng(seed).permutation(len(time_points)):
        source = time_points[index][0].source
        visits[place := (source.plate, source.well or source.id)] += 1
        ranked.append(("labels" not in time_points[index][0].maps, visits[place], len(ranked), index))
    return [time_points[index] for *_, index in sorted(ranked)]


def with_geometry(config: SegmentConfig, inputs: ImageList, *, check_diameter: bool = True) -> SegmentConfig:
    """Fill in what the headers say: whether most images are stacks, and their usual pixel size."""
    if not inputs.entries:
        raise _nothing_usable(inputs.failures)
    sources = [entry.source for entry in inputs.entries]
    sizes = [source.pixel_size[-1] for source in sources if source.pixel_size]
    if config.in_micrometres and not sizes:
        raise InputError(
            f"{sources[0].paths[0]} has no pixel size, which diameters in micrometres need. Give --pixel-size."
        )
    steps = [source.pixel_size[0] for source in sources if source.pixel_size and len(source.pixel_size) == 3]
    config = config.replace(
        z_step_um=config.z_step_um or (statistics.median_low(steps) if steps else None),
        ndim=config.ndim or statistics.mode(len(source.shape) for source in sources),
        pixel_um=config.pixel_um or (statistics.median_low(sizes) if sizes else None),
    )
    longest = max((spacing_of(source, config) * source.shape).max() for source in sources)
    if check_diameter and config.diameter_px[0] > longest:
        raise InputError(
            f"The smallest --diameter exceeds the longest image side, {longest:,.0f} pixels. Check its unit."
        )
    return config


def _nothing_usable(failures: Sequence[str]) -> InputError:
    return InputError(failures[0] + (f" None of the {len(failures)} images can be used." if len(failures) > 1 else ""))


def _readable(
    inputs: ImageList, config: SegmentConfig, failures: dict[str, str]
) -> Iterator[tuple[ListedImage, list[LoadedImage]]]:
    """Read time points in a random order, those with labels first. Of a large time point, read a few tiles."""
    rng = np.random.default_rng(config.seed)
    time_points = shuffled_time_points(inputs.entries, config.seed)
    n_failed = 0
    for entry, t in time_points:
        try:
            with naming(entry):
                check_fits(entry.source, config)
            tiles = plan_tiles(entry.source, config)
            parts = [entry.read(t, with_labels=True)] if len(tiles) == 1 else _some_tiles(entry, t, tiles, config, rng)
            # Partial labels are no truth, and a frame of a time-lapse without any was not labelled.
            if config.partial or (entry.source.n_time_points > 1 and not any(np.any(part.labels) for part in parts)):
                parts = [replace(part, labels=None) for part in parts]
            yield entry, parts
        except InputError as error:
            failures[entry.source.id] = str(error)
            n_failed += 1
    if n_failed == len(time_points):
        raise _nothing_usable([*failures.values(), *inputs.failures])


def _some_tiles(
    entry: ListedImage, t: int, tiles: list[Tile], config: SegmentConfig, rng: np.random.Generator
) -> list[LoadedImage]:
    """Give tiles with much contrast, since most of a slide is glass."""
    looked_at = [tiles[index] for index in rng.permutation(len(tiles))[:_SURVEYED_TILES]]
    contrast = [float(entry.source.read(t, tile.core).pixels[..., ::4, :].std(dtype=np.float32)) for tile in looked_at]
    exposure = expose(config, entry, t, looked_at, Workers())
    chosen = [looked_at[index] for index in np.argsort(contrast)[::-1][:_TILES_OF_A_SLIDE]]
    return [entry.read(t, tile.core, exposure, with_labels=True) for tile in chosen]


def some_images(inputs: ImageList, config: SegmentConfig) -> Iterator[Image]:
    """Give the chosen channel of images that are not blank, in a random order. Of a large one, give a tile."""
    readable, in_colour = (
        itertools.islice(_readable(inputs, config, {}), _MOST_IMAGES),
        config.replace(evidence="ready", rules=()),
    )
    return (first.picked().image for _, (first, *_) in readable if to_working(first, in_colour) is not None)


def _sample(
    inputs: ImageList, config: SegmentConfig, on_failure: Callable[[str], None], most: int
) -> tuple[list[list[WorkingImage]], list[float]]:
    """Give the tiles of each usable image in a random choice, and the typical diameters that the images show."""
    if not inputs.entries:
        raise _nothing_usable(inputs.failures)
    rng = np.random.default_rng(config.seed)
    most_tiles = _MOST_TILES[config.ndim or 2]
    most_images = min(sum(entry.source.n_time_points for entry in inputs.entries), most, most_tiles)
    images, estimates, failures = list[list[WorkingImage]](), [], dict[str, str]()
    for entry, parts in _readable(inputs, config, failures):
        with naming(entry):
            lit = [working for part in parts if (working := to_working(part, config)) is not None]
        tiles = [(each, window) for each in lit for window in _windows(each.pixels.shape, config.objects == "tiled")]
        tiles = [(each, window) for each, window in tiles if each.region is None or each.region[window].any()]
        if tiles:
            chosen = rng.permutation(len(tiles))[: most_tiles // most_images]
            images.append([tiles[index][0].crop(tiles[index][1]) for index in chosen])
            estimates.append(typical_diameter(parts[0], config))
        if len(images) == most_images:
            break
    if not images:
        name = inputs.entries[0].name
        place = name if len(inputs.items) == 1 else f"Every readable image, such as {name},"
        raise InputError(f"{place} is blank or only noise. Train on images that show objects.")
    for failure in *inputs.failures, *failures.values():
        on_failure(failure)
    return images, [estimate for estimate in estimates if np.isfinite(estimate)]


def _check_own_maps(val: ImageList, training: ImageList) -> None:
    """Maps pair by name alone, so two images of one name would share theirs."""
    named = {entry.source.id: entry.source.paths[0] for entry in training.entries}
    for entry in val.entries:
        other = named.get(entry.source.id)
        if other and not other.samefile(entry.source.paths[0]) and entry.maps.keys() & {"boundaries", "superpixels"}:
            raise InputError(f"{entry.name} would get the maps of {other}. Rename it, and add maps of that name.")


def read_dataset(
    config: SegmentConfig, inputs: ImageList, on_failure: Callable[[str], None], most_images: int = _MOST_IMAGES
) -> Dataset:
    """Read a sample of the images. Without `val`, every fourth is held out; with too few, all serve both ends."""
    images, typical_diameters = _sample(inputs, config, on_failure, most_images)
    if config.val is not None:
        val = list_inputs([config.val], config)
        _check_own_maps(val, inputs)
        held_out, _ = _sample(val, config, on_failure, most_images)
    else:
        # Labelled images come first, so that up to three of them are all learned from.
        held_out = images[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY] or images
        del images[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
    digest = hashlib.sha256(repr([entry.source.id for entry in inputs.entries]).encode())
    for tile in itertools.chain(*images, *held_out):
        for values in tile.pixels, tile.boundaries, tile.superpixels, tile.labels, tile.region, tile.colours:
            digest.update(b"" if values is None else values.tobytes())
    tiles, held_out_tiles = (list(itertools.chain(*group)) for group in (images, held_out))
    return Dataset(config, tiles, held_out_tiles, digest.hexdigest(), typical_diameters)
