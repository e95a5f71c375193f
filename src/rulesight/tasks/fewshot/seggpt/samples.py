"""What SegGPT learns from: pairs of crops for the base classes, and single crops for a new class."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from rulesight.io.photos import IGNORE, resized_mask
from rulesight.nn.resizing import resized
from rulesight.tasks.fewshot.seggpt.painter import Painter, fixed_palette, half_mask, random_mask
from rulesight.tasks.fewshot.supports import Support
from rulesight.tiling import Tiling

_SMALL_SHARE = 0.01  # of the pixels: a class below it gets closer crops too


@dataclass(frozen=True)
class View:
    """A square of 8-bit colours (3, Y, X) with its targets (Y, X). Crops share its memory."""

    image: Tensor
    targets: Tensor

    @property
    def classes(self) -> set[int]:
        return set(self.targets.unique().tolist()) - {IGNORE}

    def crop(self, top: int, left: int, side: int) -> "View":
        window = ..., slice(top, top + side), slice(left, left + side)
        return View(self.image[window], self.targets[window])

    def at(self, side: int) -> "View":
        if side == len(self.targets):
            return self
        targets = torch.from_numpy(resized_mask(self.targets.cpu().numpy(), (side, side))).to(self.image.device)
        return View(resized(self.image[None].float(), (side, side))[0].round().byte(), targets)

    def flipped(self, rng: np.random.Generator) -> "View":
        axes = [axis for axis in (-2, -1) if rng.random() < 0.5]
        return View(self.image.flip(axes), self.targets.flip(axes))

    def quarters(self, side: int) -> list["View"]:
        whole = self.at(2 * side)
        return [whole.crop(top, left, side) for top, left in itertools.product((0, side), repeat=2)]


class Pairs(NamedTuple):
    """Canvases with the prompt above the query."""

    images: Tensor  # (B, 3, 2 side, side), from 0 to 1
    targets: Tensor  # (B, 2 side, side)
    palettes: Tensor  # (B, C, 3)
    hidden: Tensor  # (B, 2 grid, grid)


class Crops(NamedTuple):
    images: Tensor  # (B, 3, side, side), from 0 to 1
    targets: Tensor  # (B, side, side): 1 for the class, 0 for any other, or IGNORE


def overviews_of(supports: Sequence[Support], span: int, side: int) -> Iterator[View]:
    """Cut the images into pieces of at most `span`, and resize each that has a label to `side`."""
    for support in supports:
        for window in Tiling(span).windows(support.photo.shape):
            if (support.targets[window] != IGNORE).any():
                image = resized(torch.from_numpy(support.photo.rgb(window))[None], (side, side))[0]
                targets = resized_mask(support.targets[window], (side, side))
                yield View((255 * image).round().byte(), torch.from_numpy(targets))


def random_pairs(
    overviews: Sequence[View], painter: Painter, n_classes: int, count: int, rng: np.random.Generator
) -> Pairs:
    """Each pair has its own palette, so that only the prompt can tell which colour a class has."""

    def crop() -> View:
        top, left = rng.integers(painter.overview - painter.side + 1, size=2)
        return overviews[int(rng.integers(len(overviews)))].crop(top, left, painter.side).flipped(rng)

    pairs = [(crop(), crop()) for _ in range(count)]
    hidden = [half_mask(painter.grid) if a.classes == b.classes else random_mask(painter.grid, rng) for a, b in pairs]
    return Pairs(
        *_canvases(pairs), torch.from_numpy(rng.random((count, n_classes, 3), np.float32)), torch.stack(hidden)
    )


def validation_pairs(prompts: Sequence[View], queries: Sequence[View], side: int, most: int) -> list[tuple[View, View]]:
    """Pair quarters, as prediction sees them, that hold the same classes. Failing that, any will do."""
    above, below = (
        [each for overview in overviews for each in overview.quarters(side)] for overviews in (prompts, queries)
    )
    sets = [[each.classes for each in views] for views in (above, below)]
    all_pairs = list(itertools.product(range(len(above)), range(len(below))))
    chosen = [(a, b) for a, b in all_pairs if sets[0][a] == sets[1][b]] or all_pairs
    picks = np.random.default_rng(0).permutation(len(chosen))[:most]
    return [(above[chosen[pick][0]], below[chosen[pick][1]]) for pick in picks]


def fixed_pairs(pairs: Sequence[tuple[View, View]], grid: int, n_classes: int) -> Pairs:
    palettes, hidden = fixed_palette(n_classes), half_mask(grid)
    return Pairs(*_canvases(pairs), palettes.expand(len(pairs), -1, -1), hidden.expand(len(pairs), -1, -1))


def sliding_crops(overviews: Sequence[View], number: int) -> list[View]:
    """Give crops of a half and a quarter of each overview's side, with targets for one class alone."""
    marked = [
        View(each.image, torch.where(each.targets == IGNORE, IGNORE, each.targets == number).byte())
        for each in overviews
    ]
    length = len(overviews[0].targets)
    is_small = np.mean([(each.targets == 1).float().mean() for each in marked]) < _SMALL_SHARE
    return [
        overview.crop(top, left, side)
        for overview, side in itertools.product(marked, [length // 2, length // 4, *[length // 8] * bool(is_small)])
        for top, left in itertools.product(range(0, length - side + 1, max(side // 4, 1)), repeat=2)
    ]


def plain_crops(crops: Sequence[View], side: int) -> Crops:
    views = [crop.at(side) for crop in crops]
    return Crops(torch.stack([view.image for view in views]) / 255, torch.stack([view.targets for view in views]))


def random_crops(crops: Sequence[View], side: int, count: int, rng: np.random.Generator) -> Crops:
    images, targets = plain_crops([crops[index].flipped(rng) for index in rng.integers(len(crops), size=count)], side)
    varied = [gaussian_filter(each, rng.random(), axes=(1, 2)) * rng.uniform(0.9, 1.1) for each in images.numpy()]
    return Crops(torch.from_numpy(np.stack(varied)).clamp(max=1), targets)


def _canvases(pairs: Sequence[tuple[View, View]]) -> tuple[Tensor, Tensor]:
    images = torch.stack([torch.cat([prompt.image, query.image], 1) for prompt, query in pairs])
    return images / 255, torch.stack([torch.cat([prompt.targets, query.targets]) for prompt, query in pairs])
