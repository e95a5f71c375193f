"""Teaches the embedder on patches of the user's images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rulesight.tasks.segment import native
from rulesight.tasks.segment.embeddings.losses import LOSSES
from rulesight.tasks.segment.embeddings.network import Embedder, input_maps
from rulesight.tasks.segment.embeddings.settings import Loss
from rulesight.tasks.segment.regions import Regions
from rulesight.training import Validation
from rulesight.training.supervised import Supervised

Batch = tuple[Tensor, Tensor]  # input maps (B, 2, *sides) and what the loss compares with (B, *sides)

_PATCH_SIDE = {2: 64, 3: 24}
_BLUR = 1.2


class Lesson(NamedTuple):
    """One image, prepared for one loss."""

    maps: NDArray[np.float32]
    target: NDArray

    @classmethod
    def of(cls, regions: Regions, loss: Loss) -> "Lesson":
        if loss == "affinity":
            return cls(input_maps(regions), native.smooth(regions.image.pixels, _BLUR))
        ids = regions.image.labels if loss == "labels" else regions.superpixels
        return cls(input_maps(regions), np.asarray(ids, np.int64))


def draw_patches(lessons: Sequence[Lesson], count: int, rng: np.random.Generator) -> Batch:
    """Cut patches at random, as large as the smallest of the chosen images allows."""
    chosen = [lessons[index] for index in rng.integers(len(lessons), size=count)]
    sides = np.min([lesson.target.shape for lesson in chosen], axis=0).clip(max=_PATCH_SIDE[chosen[0].target.ndim])
    maps, targets = [], []
    for lesson in chosen:
        starts = rng.integers(lesson.target.shape - sides + 1)
        window = (..., *map(slice, starts, starts + sides))
        maps.append(lesson.maps[window])
        targets.append(lesson.target[window])
    return torch.from_numpy(np.stack(maps)), torch.from_numpy(np.stack(targets))


class EmbeddingLearner(Supervised[Batch]):
    """Lowers one of the three losses, and is judged by it on fixed patches of held-out images."""

    def __init__(self, embedder: Embedder, rate: float, loss: Loss, held_out: Sequence[Lesson]) -> None:
        super().__init__(embedder, rate)
        self.criterion, self.distance = LOSSES[loss], embedder.distance
        self.held_out = draw_patches(held_out, 8, np.random.default_rng(0))

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        maps, target = (part.to(self.runtime.device) for part in batch)
        return self.criterion(network(maps), target, self.distance)

    @torch.no_grad()
    def validate(self) -> Validation:
        return Validation(-self.loss(self.network, self.held_out).item())
