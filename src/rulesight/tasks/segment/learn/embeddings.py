"""The stage that warms up the pixel embeddings on the user's images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.graph import Regions, WorkingImage
from rulesight.tasks.segment.images.dataset import Dataset
from rulesight.tasks.segment.images.tiles import excerpt
from rulesight.tasks.segment.learn.embedding_losses import LOSSES
from rulesight.tasks.segment.learn.networks.embedder import Embedder, input_maps
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.settings.learner import Loss
from rulesight.training import Engine, Stage, Validation
from rulesight.training.supervised import Supervised

# A short warm-up sees few pixels, and the evidence of every tile would cost more than all its steps.
_EXCERPT = {2: (160, 160), 3: (40, 40, 40)}
_MOST_EXCERPTS = 16
_PATCH_SIDE = {2: 64, 3: 24}
_BLUR = 1.2

Batch = tuple[Tensor, Tensor]  # input maps (B, 2, *sides) and what the loss compares with (B, *sides)


class EmbeddingExample(NamedTuple):
    """One image, prepared for one loss."""

    maps: NDArray[np.float32]
    target: NDArray

    @classmethod
    def of(cls, regions: Regions, loss: Loss) -> "EmbeddingExample":
        if loss == "affinity":
            return cls(input_maps(regions), native.smooth(regions.image.pixels, _BLUR))
        ids = regions.image.labels if loss == "labels" else regions.superpixels
        return cls(input_maps(regions), np.asarray(ids, np.int64))


def draw_patches(examples: Sequence[EmbeddingExample], count: int, rng: np.random.Generator) -> Batch:
    """Cut patches at random, as large as the smallest of the chosen images allows."""
    chosen = [examples[index] for index in rng.integers(len(examples), size=count)]
    sides = np.min([example.target.shape for example in chosen], axis=0).clip(max=_PATCH_SIDE[chosen[0].target.ndim])
    maps, targets = [], []
    for example in chosen:
        starts = rng.integers(example.target.shape - sides + 1)
        window = (..., *map(slice, starts, starts + sides))
        maps.append(example.maps[window])
        targets.append(example.target[window])
    return torch.from_numpy(np.stack(maps)), torch.from_numpy(np.stack(targets))


class EmbeddingLearner(Supervised[Batch]):
    """Lowers one of the three losses, and is judged by it on fixed patches of held-out images."""

    def __init__(self, embedder: Embedder, rate: float, loss: Loss, held_out: Sequence[EmbeddingExample]) -> None:
        super().__init__(embedder, rate)
        self.criterion, self.distance = LOSSES[loss], embedder.distance
        self.held_out = draw_patches(held_out, 8, np.random.default_rng(0))

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        maps, target = (part.to(self.runtime.device) for part in batch)
        return self.criterion(network(maps), target, self.distance)

    @torch.no_grad()
    def validate(self) -> Validation:
        return Validation(-self.loss(self.network, self.held_out).item())


def _examples(model: Model, tiles: Sequence[WorkingImage], loss: Loss, most: int) -> list[EmbeddingExample]:
    usable = [tile for tile in tiles if loss != "labels" or tile.labels is not None]
    chosen = [usable[index] for index in np.linspace(0, len(usable) - 1, min(most, len(usable))).astype(int)]
    return [EmbeddingExample.of(model.regions(excerpt(tile, _EXCERPT[tile.pixels.ndim])), loss) for tile in chosen]


def embedding_loss(dataset: Dataset) -> Loss:
    """Give the loss that the stage will use, or raise a ConfigError if the data cannot serve it."""
    return dataset.config.embeddings.chosen_loss(has_labels=any(tile.labels is not None for tile in dataset.tiles))


def fit_embeddings(steps: int, model: Model, dataset: Dataset, engine: Engine) -> None:
    assert model.embedder is not None
    settings = model.config.embeddings
    stage = Stage("embeddings", steps, validate_every=max(steps // 3, 40))
    if (result := engine.finished(stage)) is None:
        loss, most = embedding_loss(dataset), max(_MOST_EXCERPTS, steps // 8)
        examples = _examples(model, dataset.tiles, loss, most)
        held_out = _examples(model, dataset.held_out, loss, _MOST_EXCERPTS // 4)
        learner = EmbeddingLearner(model.embedder, settings.rate, loss, held_out or examples)
        result = engine.fit(stage, learner, lambda rng: draw_patches(examples, settings.batch, rng))
    model.embedder.load_state_dict(result.weights)
