"""The user's images as training sees them: a bounded, seeded sample of tiles."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rulesight.errors import InputError
from rulesight.io.discovery import ImageFile, Listing, find_images
from rulesight.io.images import errors_naming
from rulesight.tasks.segment import survey
from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.exposure import to_grey
from rulesight.tasks.segment.inputs import Input, Reader
from rulesight.tasks.segment.working import WorkingImage, to_working, working_pixel

_SURVEYED_IMAGES = 9
_MOST_IMAGES = 64
_MOST_TILES = {2: 192, 3: 48}
_TILE_SIDE = {2: 448, 3: 72}
_HELD_OUT_EVERY = 4


@dataclass(frozen=True)
class Dataset:
    """Tiles to learn on and tiles to judge by, with a digest of both."""

    config: SegmentConfig  # with the inferred settings filled in
    listing: Listing
    tiles: list[WorkingImage]
    held_out: list[WorkingImage]
    fingerprint: str


def _windows(shape: tuple[int, ...], tiled: bool) -> list[tuple[slice, ...]]:
    # Where superpixels fill the image, a smaller tile makes a graph of the same size.
    side = _TILE_SIDE[len(shape)] // (2 if tiled else 1)
    cuts = [np.linspace(0, length, -(-length // side) + 1).astype(int).tolist() for length in shape]
    return [tuple(slice(*span) for span in spans) for spans in itertools.product(*map(itertools.pairwise, cuts))]


def _readable(
    files: Sequence[ImageFile], reader: Reader, seed: int, failures: list[str]
) -> Iterator[tuple[ImageFile, Input]]:
    """Read the files in a random order, those with labels first."""
    shuffled = [files[index] for index in np.random.default_rng(seed).permutation(len(files))]
    for file in sorted(shuffled, key=lambda file: file.id not in reader.label_paths):
        try:
            yield file, reader.read(file)
        except InputError as error:
            if file.id in reader.label_paths:
                raise  # Labels are scarce, and training without them is not what was asked for.
            failures.append(str(error))
    if len(failures) == len(files):
        raise InputError(failures[0] + (f" None of the {len(files)} images can be used." if len(files) > 1 else ""))


def _with_inferred(config: SegmentConfig, files: Sequence[ImageFile], reader: Reader) -> SegmentConfig:
    views: dict[int, list[survey.View]] = {}
    for _, source in itertools.islice(_readable(files, reader, config.seed, []), _SURVEYED_IMAGES):
        ndim = source.image.pixels.ndim - 1
        views.setdefault(ndim, []).append(survey.view_of(source.image, config.replace(ndim=ndim)))
    ndim = max(views, key=lambda ndim: (ndim == config.ndim, len(views[ndim])))
    config = config.replace(ndim=config.ndim or ndim)
    low, high = (diameter / working_pixel(config) for diameter in config.diameter)
    colour = config.colour or survey.infer_colour(views[ndim], np.sqrt(low * high))
    planes = [to_grey(np.moveaxis(view, 0, -1), colour) for view in views[ndim]]
    objects = config.objects or survey.infer_objects(planes, (low, high))
    walls = config.walls or (survey.infer_walls(planes) if objects == "tiled" else None)
    return config.replace(colour=colour, objects=objects, walls=walls).completed()


def _sample(
    files: Sequence[ImageFile], reader: Reader, config: SegmentConfig, on_failure: Callable[[str], None]
) -> list[list[WorkingImage]]:
    """Give the tiles of each usable image in a random choice of the files."""
    rng = np.random.default_rng(config.seed)
    most_tiles = _MOST_TILES[config.ndim or 2]
    most_images = min(len(files), _MOST_IMAGES, most_tiles)
    images, failures = [], list[str]()
    for file, source in _readable(files, reader, config.seed, failures):
        try:
            with errors_naming(f"{file.path}:"):
                working = to_working(source, config)
        except InputError as error:
            failures.append(str(error))
            continue
        if working is not None:
            windows = _windows(working.pixels.shape, config.objects == "tiled")
            images.append(
                [working.crop(windows[i]) for i in rng.permutation(len(windows))[: most_tiles // most_images]]
            )
        if len(images) == most_images:
            break
    if not images:
        place = files[0].path if len(files) == 1 else f"Every readable image, such as {files[0].path},"
        raise InputError(f"{place} is blank or only noise. Train on images that show objects.")
    for failure in failures:
        on_failure(failure)
    return images


def read_dataset(config: SegmentConfig, on_failure: Callable[[str], None]) -> Dataset:
    """Read a sample of the images. Without `val`, every fourth is held out; with too few, all serve both ends."""
    listing = find_images(config.images)
    reader = Reader(listing.files, config, config.labels, some_labels=True)
    config = _with_inferred(config, listing.files, reader)
    images = _sample(listing.files, reader, config, on_failure)
    if config.val is not None:
        files = find_images([Path(config.val)]).files
        held_out = _sample(files, Reader(files, config), config, on_failure)
    else:
        # Labelled images come first, so that up to three of them are all learned from.
        held_out = images[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY] or images
        del images[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
    digest = hashlib.sha256(repr([file.id for file in listing.files]).encode())
    for tile in itertools.chain(*images, *held_out):
        for values in tile.pixels, tile.boundaries, tile.superpixels, tile.labels:
            digest.update(b"" if values is None else values.tobytes())
    tiles, held_out_tiles = (list(itertools.chain(*group)) for group in (images, held_out))
    return Dataset(config, listing, tiles, held_out_tiles, digest.hexdigest())
