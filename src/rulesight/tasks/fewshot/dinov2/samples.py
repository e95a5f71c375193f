"""Pixels drawn from the labelled images, with their features. Their number is fixed, and so is their memory."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rulesight.io.photos import IGNORE
from rulesight.tasks.fewshot.dinov2.model import PromptedDino
from rulesight.tasks.fewshot.supports import Support
from rulesight.tiling import size_of
from rulesight.training import Engine

_PATCHES, _MOST_VIEWS = 120_000, 8  # while the labelled tiles hold fewer patches, they are seen in further views
_CELL, _CELLS_PER_SPARE = 32, 12
# Rare classes are favoured only a little: with equal shares, they would spill over their neighbours.
_AREA_POWER = 0.75


class Samples(NamedTuple):
    patches: Tensor  # (N, channels), in half precision
    pixels: Tensor  # (N, looks)
    targets: Tensor  # (N,)
    is_spare: Tensor  # (N,): in one of the scattered squares that may be held out

    def pick(self, which: Tensor | slice) -> Self:
        return type(self)(*(part[which] for part in self))


def draw_samples(
    model: PromptedDino, supports: Sequence[Support], count: int, engine: Engine, *, vary: bool
) -> Samples:
    """Draw about `count` labelled pixels. Tiles without any cost nothing, so scribbles on a large image are cheap."""
    areas = sum(np.bincount(support.targets.ravel(), minlength=256) for support in supports) * (
        np.arange(256) != IGNORE
    )
    windows = ((each, window) for each in supports for window in model.tiling.windows(each.targets.shape))
    tiles = [(at, each, window) for at, (each, window) in enumerate(windows) if (each.targets[window] != IGNORE).any()]
    n_patches = sum(size_of(window) for *_, window in tiles) * (model.zoom / model.patch) ** 2
    n_views = int(np.clip(_PATCHES // n_patches, 1, _MOST_VIEWS)) if vary else 1
    shares = areas**_AREA_POWER / (areas**_AREA_POWER).sum()
    chances = shares * count / np.maximum(areas, 1) / n_views
    jobs = engine.processes.share([(*tile, view) for tile in tiles for view in range(n_views)])
    parts = []
    with engine.bar("Computing features") as on_progress:
        for done, (number, support, window, view) in enumerate(jobs):
            on_progress(done, len(jobs))
            targets, rng = support.targets[window], np.random.default_rng(engine.seed_for(f"tile/{number}/{view}"))
            y, x = np.nonzero(rng.random(targets.shape) < chances[targets])
            if len(y):
                image = torch.from_numpy(support.photo.channels(window)).to(engine.device)
                features = (_at(maps, targets.shape, y, x) for maps in _features(model, image, view, rng))
                cells = 5 * ((y + window[0].start) // _CELL) + (x + window[1].start) // _CELL
                labels = torch.from_numpy(targets[y, x]).long(), torch.from_numpy(cells % _CELLS_PER_SPARE == 1)
                parts.append((next(features).half(), next(features), *labels))
    return Samples(*map(torch.cat, zip(*engine.processes.gather(parts), strict=True)))


def _features(model: PromptedDino, image: Tensor, view: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """View 0 is the image itself. The others are turned, mirrored, a little larger or smaller, and in other light."""
    image, factor = (_relit(image, rng), np.exp(rng.uniform(-0.2, 0.2))) if view else (image, 1)
    mirrored = [-1] * ((view + view // 4) % 2)
    patches = model.tokens(model.enlarged(image.flip(mirrored).rot90(view, (1, 2)), factor))
    return patches.rot90(-view, (1, 2)).flip(mirrored), model.pixel_features(image)


def _relit(image: Tensor, rng: np.random.Generator) -> Tensor:
    def factors(shared: float, own: float = 0) -> Tensor:
        logs = rng.uniform(-shared, shared) + rng.uniform(-own, own, (len(image), 1, 1))
        return image.new_tensor(np.exp(logs))

    grey = torch.cat([image[:3].mean(0).expand(3, -1, -1), image[3:]])
    relit = (torch.lerp(grey, image, factors(0.5)).clamp(0, 1) ** factors(0.25, 0.08) * factors(0.15, 0.04)).clamp(0, 1)
    if torch.equal(image[:3].amax(0), image[:3].amin(0)):  # Grey images are never tinted.
        relit[1:3] = relit[0]
    return relit


def _at(maps: Tensor, shape: tuple[int, ...], y: np.ndarray, x: np.ndarray) -> Tensor:
    """Read maps that cover an image of this shape at N of its pixels: (N, channels)."""
    places = torch.from_numpy(2 * (np.stack([x, y], 1) + 0.5) / shape[::-1] - 1).float()
    between = functional.grid_sample(maps[None].cpu(), places[None, None], padding_mode="border", align_corners=False)
    return between[0, :, 0].T.contiguous()
