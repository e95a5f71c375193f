"""The stage that warms up the pixel embeddings on the user's images."""

from collections.abc import Sequence

import numpy as np

from rulesight.tasks.segment.dataset import Dataset
from rulesight.tasks.segment.embeddings.settings import Loss
from rulesight.tasks.segment.embeddings.warm_up import EmbeddingLearner, Lesson, draw_patches
from rulesight.tasks.segment.excerpts import excerpt
from rulesight.tasks.segment.model import Model
from rulesight.tasks.segment.stages.evidence import stack_share
from rulesight.tasks.segment.working import WorkingImage
from rulesight.training import Engine, Stage

# A short warm-up sees few pixels, and the evidence of every tile would cost more than all its steps.
_EXCERPT = {2: (160, 160), 3: (40, 40, 40)}
_MOST_EXCERPTS = 16


def _lessons(model: Model, tiles: Sequence[WorkingImage], loss: Loss, most: int) -> list[Lesson]:
    usable = [tile for tile in tiles if loss != "labels" or tile.labels is not None]
    chosen = [usable[index] for index in np.linspace(0, len(usable) - 1, min(most, len(usable))).astype(int)]
    return [Lesson.of(model.regions(excerpt(tile, _EXCERPT[tile.pixels.ndim])), loss) for tile in chosen]


def embedding_loss(dataset: Dataset) -> Loss:
    """Give the loss that the stage will use, or raise a ConfigError if the data cannot serve it."""
    return dataset.config.embeddings.chosen_loss(has_labels=any(tile.labels is not None for tile in dataset.tiles))


def fit_embeddings(model: Model, dataset: Dataset, engine: Engine) -> None:
    config, settings = model.config, model.config.embeddings
    steps = stack_share(config, settings.steps)
    stage = Stage("embeddings", steps, validate_every=max(steps // 3, 40))
    if (result := engine.finished(stage)) is None:
        loss, most = embedding_loss(dataset), max(_MOST_EXCERPTS, (config.steps or steps) // 8)
        lessons = _lessons(model, dataset.tiles, loss, most)
        held_out = _lessons(model, dataset.held_out, loss, _MOST_EXCERPTS // 4)
        learner = EmbeddingLearner(model.embedder, settings.rate, loss, held_out or lessons)
        result = engine.fit(stage, learner, lambda rng: draw_patches(lessons, settings.batch, rng))
    model.embedder.load_state_dict(result.weights)
