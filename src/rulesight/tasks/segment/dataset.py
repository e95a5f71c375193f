"""The user's images as training sees them: a bounded, seeded sample of tiles."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rulesight.errors import InputError
from rulesight.io.discovery import ImageFile, Listing, find_images
from rulesight.io.images import errors_naming, read_image
from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.working import WorkingImage, to_working

_MOST_IMAGES = 64
_MOST_TILES = 192
_TILE_SIDE = {2: 384, 3: 96}
_HELD_OUT_EVERY = 4


@dataclass(frozen=True)
class Dataset:
    """Tiles to learn on and tiles to judge by, with a digest of both."""

    listing: Listing
    tiles: list[WorkingImage]
    held_out: list[WorkingImage]
    fingerprint: str


def _tiles(image: WorkingImage) -> Iterator[WorkingImage]:
    side = _TILE_SIDE[image.pixels.ndim]
    cuts = [np.linspace(0, length, -(-length // side) + 1).astype(int).tolist() for length in image.pixels.shape]
    for spans in itertools.product(*map(itertools.pairwise, cuts)):
        origin = tuple(start * image.frame.pixel for start, _ in spans)
        yield WorkingImage(image.pixels[tuple(slice(*span) for span in spans)], replace(image.frame, origin=origin))


def _sample(
    files: Sequence[ImageFile], config: SegmentConfig, on_failure: Callable[[str], None]
) -> list[list[WorkingImage]]:
    """Give the tiles of each usable image in a random choice of the files."""
    rng = np.random.default_rng(config.seed)
    quota = _MOST_TILES // min(len(files), _MOST_IMAGES)
    images, failures = [], []
    for index in rng.permutation(len(files)):
        try:
            image = read_image(files[index].path)
            with errors_naming(f"{files[index].path}:"):
                working = to_working(image, config)
        except InputError as error:
            failures.append(str(error))
            continue
        if working is not None:
            tiles = list(_tiles(working))
            # Copies let the rest of a large image go.
            images.append(
                [replace(tiles[i], pixels=tiles[i].pixels.copy()) for i in rng.permutation(len(tiles))[:quota]]
            )
        if len(images) == _MOST_IMAGES:
            break
    if not images and len(failures) == len(files):
        raise InputError(failures[0] + (f" None of the {len(files)} images can be read." if len(files) > 1 else ""))
    if not images:
        place = files[0].path if len(files) == 1 else f"Every readable image, such as {files[0].path},"
        raise InputError(f"{place} is blank or only noise. Train on images that show objects.")
    for failure in failures:
        on_failure(failure)
    return images


def read_dataset(config: SegmentConfig, on_failure: Callable[[str], None]) -> Dataset:
    """Read a sample of the images. Without `val`, every fourth is held out; with too few, all serve both ends."""
    listing = find_images(config.images)
    images = _sample(listing.files, config, on_failure)
    if config.val is not None:
        held_out = _sample(find_images([Path(config.val)]).files, config, on_failure)
    elif len(images) >= _HELD_OUT_EVERY:
        held_out = images[::_HELD_OUT_EVERY]
        del images[::_HELD_OUT_EVERY]
    else:
        held_out = images
    digest = hashlib.sha256(repr([file.id for file in listing.files]).encode())
    for tile in itertools.chain(*images, *held_out):
        digest.update(tile.pixels.tobytes())
    return Dataset(listing, list(itertools.chain(*images)), list(itertools.chain(*held_out)), digest.hexdigest())
