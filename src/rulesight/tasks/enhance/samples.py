"""The training images, each cut once to a size that keeps memory and time in bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rulesight.io.photos import IGNORE, Classes, Mask, Pair, Photo, read_photo
from rulesight.tasks.batch import Outcome, hold_out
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


def read_pair(pair: Pair, classes: Classes, labelled: bool) -> tuple[Photo, Mask | None]:
    photo = read_photo(pair.image, may_be_dark=True)
    return photo, pair.read_mask(photo.shape, classes) if labelled else None


def read_samples(pairs: Sequence[Pair], classes: Classes, side: int, seed: int, outcome: Outcome) -> list[Sample]:
    """If any image has a mask, those without one are failures."""
    rng, labelled, samples = np.random.default_rng(seed), any(pair.mask for pair in pairs), []
    for pair, (photo, mask) in outcome.each(pairs, lambda pair: read_pair(pair, classes, labelled)):
        outcome.warnings += photo.warnings
        window = varied_crop(photo.shape, mask, side, rng)
        cut = Photo(photo.pixels[window].copy(), photo.white)
        samples.append(Sample(pair.image, cut, None if mask is None else mask[window].copy(), cut.shape != photo.shape))
    return samples


def random_window(shape: Sequence[int], side: int, rng: np.random.Generator) -> Window:
    starts = (int(rng.integers(max(length - side, 0) + 1)) for length in shape)
    return tuple(slice(start, start + side) for start in starts)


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
