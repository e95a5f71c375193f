"""Pixels drawn from the labelled images, with their features. Their number is fixed, and so is their memory."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rulesight.io.photos import IGNORE
from rulesight.tasks.fewshot.dinov2.model import PromptedDino
from rulesight.tasks.fewshot.dinov2.pixels import pixel_features
from rulesight.tasks.fewshot.supports import Support
from rulesight.training import Engine

_PATCHES = 100_000  # while the images hold fewer, they are also seen turned and mirrored
_CELL, _CELLS_PER_SPARE = 32, 12


class Samples(NamedTuple):
    patches: Tensor  # (N, channels), in half precision
    pixels: Tensor  # (N, 15)
    targets: Tensor  # (N,)
    is_spare: Tensor  # (N,): in one of the scattered squares that may be held out

    def pick(self, which: Tensor | slice) -> Self:
        return type(self)(*(part[which] for part in self))


def draw_samples(
    model: PromptedDino, supports: Sequence[Support], count: int, engine: Engine, *, turn: bool
) -> Samples:
    """Draw about `count` pixels. A class gets its share by the root of its area, so that rare ones are learned too."""
    areas = sum(np.bincount(support.targets.ravel(), minlength=256) for support in supports) * (
        np.arange(256) != IGNORE
    )
    n_views = int(np.clip(_PATCHES * (model.patch / model.zoom) ** 2 // max(areas.sum(), 1), 1, 4)) if turn else 1
    chances = (areas > 0) * np.maximum(areas, 1) ** -0.5 * count / max(np.sqrt(areas).sum(), 1) / n_views
    tiles = [(each, window) for each in supports for window in model.tiling.windows(each.targets.shape)]
    jobs = engine.processes.share(list(enumerate((*tile, view) for tile in tiles for view in range(n_views))))
    parts = []
    with engine.bar("Computing features") as on_progress:
        for done, (number, (support, window, view)) in enumerate(jobs):
            on_progress(done, len(jobs))
            targets, rng = support.targets[window], np.random.default_rng(engine.seed_for(f"tile/{number}"))
            y, x = np.nonzero(rng.random(targets.shape) < chances[targets])
            if len(y):
                features = _features_at(
                    model, torch.from_numpy(support.photo.rgb(window)).to(engine.device), view, y, x
                )
                cells = 5 * ((y + window[0].start) // _CELL) + (x + window[1].start) // _CELL
                labels = torch.from_numpy(targets[y, x]).long(), torch.from_numpy(cells % _CELLS_PER_SPARE == 1)
                parts.append((*features, *labels))
    return Samples(*map(torch.cat, zip(*engine.processes.gather(parts), strict=True)))


def _features_at(model: PromptedDino, image: Tensor, view: int, y: np.ndarray, x: np.ndarray) -> tuple[Tensor, Tensor]:
    mirrored = [-1] * (view % 2)
    patches = model.patch_features(image.flip(mirrored).rot90(view, (1, 2))).rot90(-view, (1, 2)).flip(mirrored)
    places = torch.from_numpy(2 * (np.stack([x, y], 1) + 0.5) / image.shape[:0:-1] - 1).float()
    between = functional.grid_sample(
        patches[None].cpu(), places[None, None], padding_mode="border", align_corners=False
    )
    return between[0, :, 0].T.half().contiguous(), pixel_features(image).cpu()[:, y, x].T
