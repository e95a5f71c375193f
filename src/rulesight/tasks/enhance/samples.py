"""The training images, each cut once to a bounded size, and how a camera would have taken them with other light."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from rulesight.errors import ConfigError
from rulesight.io.photos import IGNORE, Classes, Mask, Pair, Photo, read_photo
from rulesight.nn.resizing import resized
from rulesight.tasks.batch import Outcome, hold_out
from rulesight.tasks.enhance.config import EnhanceConfig
from rulesight.tiling import Window

_LARGEST_SHARE, _TRIES = 0.7, 10
_HELD_OUT_SHARE = 0.12


@dataclass(frozen=True)
class Sample:
    path: Path
    photo: Photo
    mask: Mask | None
    is_cropped: bool = False

    def image(self, device: torch.device) -> Tensor:
        """Give (1, 3, Y, X), from 0 to 1."""
        return torch.from_numpy(self.photo.rgb())[None].to(device)


@dataclass(frozen=True)
class Split:
    train: list[Sample]
    held_out: list[Sample]

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Split":
        return cls(*hold_out(samples, round(_HELD_OUT_SHARE * len(samples))))


def ignored_classes(classes: Classes, config: EnhanceConfig) -> list[int]:
    """Give the indices of the classes that `ignore` names."""
    indices = set()
    for name in config.ignore:
        if (index := classes.find(name)) is None:
            raise ConfigError(f"--ignore names {name!r}, which {config.classes} lacks. Choose one of its classes.")
        indices.add(index)
    if indices and len(classes) - len(indices) < 2:
        raise ConfigError("Fewer than two classes are left to tell apart. Ignore fewer; background is a class too.")
    return sorted(indices)


def read_pair(pair: Pair, classes: Classes, labelled: bool, ignored: Sequence[int] = ()) -> tuple[Photo, Mask | None]:
    """The pixels of ignored classes become unlabelled."""
    photo = read_photo(pair.image, may_be_dark=True)
    if not labelled:
        return photo, None
    mask = pair.read_mask(photo.shape, classes)
    return photo, np.where(np.isin(mask, ignored), np.uint8(IGNORE), mask)


def read_samples(
    pairs: Sequence[Pair], classes: Classes, ignored: Sequence[int], side: int, seed: int, outcome: Outcome
) -> list[Sample]:
    """If any image has a mask, those without one are failures."""
    rng, labelled, samples = np.random.default_rng(seed), any(pair.mask for pair in pairs), []
    for pair, (photo, mask) in outcome.each(pairs, lambda pair: read_pair(pair, classes, labelled, ignored)):
        outcome.warnings += photo.warnings
        window = varied_crop(photo.shape, mask, side, rng)
        cut = Photo(photo.pixels[window].copy(), photo.white)
        samples.append(Sample(pair.image, cut, None if mask is None else mask[window].copy(), cut.shape != photo.shape))
    return samples


def random_window(shape: Sequence[int], side: int, rng: np.random.Generator) -> Window:
    starts = (int(rng.integers(max(length - side, 0) + 1)) for length in shape)
    return tuple(slice(start, start + side) for start in starts)


def close_up(
    sample: Sample, shape: Sequence[int], least_share: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Resize a random part, with at least this share of each side. Give (1, 3, *shape) and its mask (1, *shape)."""
    share = rng.uniform(least_share, 1)
    sides = [math.ceil(share * length) for length in sample.photo.shape]
    starts = rng.integers(np.subtract(sample.photo.shape, sides) + 1)
    window = tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))
    # Skipping pixels first keeps the cost of a small result low.
    steps = tuple(slice(None, None, max(side // (2 * length), 1)) for side, length in zip(sides, shape, strict=True))
    image = torch.from_numpy(Photo(sample.photo.pixels[window][steps], sample.photo.white).rgb())
    mask = np.full((1, 1), IGNORE, np.uint8) if sample.mask is None else sample.mask[window][steps].copy()
    masks = functional.interpolate(torch.from_numpy(mask)[None, None], tuple(shape), mode="nearest-exact")
    return resized(image[None], shape), masks[0]


def varied_crop(shape: tuple[int, ...], mask: Mask | None, side: int, rng: np.random.Generator) -> Window:
    """Seek a crop in which no class has over 70%, as the score of one that is all sky tells nothing."""
    shares = []
    for window in (random_window(shape, side, rng) for _ in range(_TRIES)):
        if mask is None:
            return window
        counts = np.bincount(mask[window].ravel())[:IGNORE]
        shares.append((counts.max() / counts.sum() if counts.any() else 2, window))
        if shares[-1][0] <= _LARGEST_SHARE:
            break
    return min(shares, key=lambda each: each[0])[1]


DARKEST, _BRIGHTEST = -5.0, 1.0  # in stops
_FULL_WELLS = 500, 16_000  # the photons that make white, from a small sensor at a high ISO to a large one


def to_linear(values: NDArray[np.floating]) -> NDArray[np.floating]:
    """Turn sRGB values into amounts of light. Both run from 0 to 1."""
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def to_srgb(light: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


def retaken(photo: Photo, stops: float, rng: np.random.Generator | None = None, full_well: int | None = None) -> Photo:
    """Give a photograph 2 ** `stops` times its light.

    Args:
        rng: Draws the shot noise of a darker photograph. Without it there is none, nor any rounding.
        full_well: The photons that make a pixel white. Left out, it is drawn.
    """
    light = to_linear(np.clip(photo.pixels / np.float32(photo.white), 0, 1)) * 2**stops
    if rng is not None and stops < 0:
        photons = full_well or np.exp(rng.uniform(*np.log(_FULL_WELLS)))
        light = rng.poisson(light * photons) / photons
    values = photo.white * to_srgb(np.minimum(light, 1))
    if rng is None or photo.pixels.dtype.kind == "f":
        return Photo(values.astype(np.float32), photo.white)
    return Photo(np.rint(values).astype(photo.pixels.dtype), photo.white)


def at_mixed_exposures(samples: Sequence[Sample], rng: np.random.Generator) -> list[Sample]:
    """Give each its own exposure. They are spaced evenly, so that even a few images cover the range."""
    places = (rng.permutation(len(samples)) + 0.5) / len(samples)
    return [
        replace(sample, photo=retaken(sample.photo, DARKEST + (_BRIGHTEST - DARKEST) * float(place), rng))
        for sample, place in zip(samples, places, strict=True)
    ]
