"""The training images as feature maps, each also mirrored. The backbone runs once for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rulesight.tasks.batch import spread_indices
from rulesight.tasks.locate.annotations import Entry
from rulesight.tasks.locate.features import patch_tokens, square
from rulesight.tasks.locate.model import Model
from rulesight.training import Engine

_FITTED_IMAGES = 200

Marked = tuple[Entry, Tensor]  # with its objects


@dataclass(frozen=True)
class Examples:
    maps: Tensor  # (N, channels, GRID, GRID), in half precision
    objects: Sequence[Tensor]  # (K, 4) each

    def __len__(self) -> int:
        return len(self.maps)

    def with_maps(self, maps: Tensor) -> Self:
        return replace(self, maps=maps)

    def objects_of(self, images: Tensor) -> Tensor:
        """Give (B, K, 4), padded with empty boxes."""
        return pad_sequence([self.objects[index] for index in images.tolist()], batch_first=True)

    def draw(self, count: int, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(rng.integers(len(self), size=count))


def make_examples(
    model: Model, marked: Sequence[Marked], engine: Engine, *, mirror: bool, fit: bool = False
) -> Examples:
    """With `fit`, some of the images first set the model's reduction."""

    def tokens(index: int) -> Tensor:
        image = square(marked[index][0].photo(), model.backbone)
        on_progress(next(done), len(marked))
        return patch_tokens(model.backbone, torch.cat([image, image.flip(3)]) if mirror else image)

    done, kept = iter(range(2 * len(marked))), {}
    with engine.bar("Computing features") as on_progress:
        if fit:
            kept = {index: tokens(index) for index in spread_indices(len(marked), _FITTED_IMAGES)}
            model.reduction.fit(each[0] for each in kept.values())
            engine.processes.copy_from_main(model.reduction.buffers())
        own = engine.processes.share(range(len(marked)))
        maps = [(index, model.reduction(kept[index] if index in kept else tokens(index)).half().cpu()) for index in own]
    by_index = dict(engine.processes.gather(maps))
    objects = [each for _, boxes in marked for each in [boxes, *[_mirrored(boxes)] * mirror]]
    return Examples(torch.cat([by_index[index] for index in range(len(marked))]), objects)


def _mirrored(boxes: Tensor) -> Tensor:
    return torch.stack([1 - boxes[:, 2], boxes[:, 1], 1 - boxes[:, 0], boxes[:, 3]], 1)
