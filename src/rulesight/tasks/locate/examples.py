"""The training images: as feature maps for the votes, and as guesses for the agent. The backbone runs once for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rulesight.tasks.batch import spread_indices
from rulesight.tasks.locate.agent import N_GUESSES
from rulesight.tasks.locate.annotations import Entry
from rulesight.tasks.locate.features import cropped, patch_tokens
from rulesight.tasks.locate.model import Model
from rulesight.tasks.locate.votes import Guesses, Voter, merged, poll
from rulesight.training import Engine

_FITTED_IMAGES = 64
_VIEWS, _MOST_VIEWS_EACH = 1500, 8
_BATCH = 16

Marked = tuple[Entry, Tensor]  # with its objects
Seen = TypeVar("Seen", Tensor, Guesses)


@dataclass(frozen=True)
class Examples(Generic[Seen]):
    seen: Seen  # guesses, or maps (N, CHANNELS, GRID, GRID) in half precision
    objects: Sequence[Tensor]  # (K, 4) each

    def __len__(self) -> int:
        return len(self.objects)

    def objects_of(self, images: Tensor) -> Tensor:
        """Give (B, K, 4), padded with empty boxes."""
        return pad_sequence([self.objects[index] for index in images.tolist()], batch_first=True)

    def draw(self, count: int, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(rng.integers(len(self), size=count))


def make_examples(model: Model, marked: Sequence[Marked], engine: Engine, *, fit: bool = False) -> Examples[Tensor]:
    """With `fit`, some of the images first set the model's reduction."""

    def tokens(index: int) -> Tensor:
        on_progress(next(done), len(marked))
        return patch_tokens(model.backbone, marked[index][0].photo())

    done, kept = iter(range(2 * len(marked))), {}
    with engine.bar("Computing features") as on_progress:
        if fit:
            kept = {index: tokens(index) for index in spread_indices(len(marked), _FITTED_IMAGES)}
            model.reduction.fit(list(kept.values()))
            engine.processes.copy_from_main(model.reduction.buffers())
        own = engine.processes.share(range(len(marked)))
        maps = [
            (index, model.reduction(kept.pop(index) if index in kept else tokens(index)).half().cpu()) for index in own
        ]
    by_index = dict(engine.processes.gather(maps))
    return Examples(torch.cat([by_index[index] for index in range(len(marked))]), [boxes for _, boxes in marked])


def guessed(voter: Voter, examples: Examples[Tensor]) -> Examples[Guesses]:
    """Give the guesses that a prediction would make."""
    parts = [merged(poll(voter, maps), N_GUESSES) for maps in examples.seen.split(_BATCH)]
    return Examples(Guesses.join(parts), examples.objects)


def guessed_with_noise(voter: Voter, examples: Examples[Tensor]) -> Examples[Guesses]:
    """Guess at several crops of each image, with dropout, so that a few images give the agent many problems."""
    parts, objects = [], []
    views = min(max(_VIEWS // len(examples), 1), _MOST_VIEWS_EACH)
    voter.train()
    for images in torch.arange(len(examples)).repeat(views).split(_BATCH):
        maps, boxes = cropped(examples.seen[images], examples.objects_of(images))
        parts.append(merged(poll(voter, maps), N_GUESSES))
        objects += [own[: len(examples.objects[image])] for own, image in zip(boxes, images.tolist(), strict=True)]
    voter.eval()
    return Examples(Guesses.join(parts), objects)
