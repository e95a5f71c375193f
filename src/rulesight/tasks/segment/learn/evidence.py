"""The stage that teaches the evidence network, on synthetic images and on any labelled images."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from rulesight.tasks.segment.images.dataset import Dataset
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.learn.plan import PlannedStage, stack_share
from rulesight.tasks.segment.learn.synthetic.images import SIDE, TrainingImage, synthetic_images
from rulesight.tasks.segment.settings import Recipe, SegmentConfig
from rulesight.training import Engine, Stage, Validation
from rulesight.training.supervised import Supervised

_WIDE = 160  # On small crops, the ready network learns to lean on their padding, which a whole image lacks.

Batch = tuple[Tensor, Tensor]  # images (B, C, *sides) and targets (B, 4, *sides)


def _stack(chosen: Sequence[TrainingImage], rng: np.random.Generator, wide: bool) -> Batch:
    """Cut a piece of the usual size from each image or, if `wide`, the largest square that all of them hold."""
    images, targets = [], []
    side = min(_WIDE, *(min(each.labels.shape) for each in chosen)) if wide else SIDE[chosen[0].labels.ndim]
    for image in chosen:
        window = [slice(start, start + side) for start in rng.integers(np.array(image.labels.shape) - side + 1)]
        images.append(image.channels[:, *window])
        targets.append(image.targets[(slice(None), *window)])
    return torch.from_numpy(np.stack(np.broadcast_arrays(*images))).float(), torch.from_numpy(np.stack(targets)) / 255


def varied_batch(
    sources: Sequence[tuple[Sequence[TrainingImage], int]], rng: np.random.Generator, wide: bool = False
) -> Batch:
    """Draw the given number of images from each source, mirrored, turned and with a little more or less contrast."""
    chosen = [pool[int(rng.integers(len(pool)))] for pool, count in sources for _ in range(count)]
    images, targets = _stack(chosen, rng, wide)
    gain = torch.from_numpy(np.exp(rng.normal(0, 0.15, (len(images),) + (1,) * (images.ndim - 1)))).float()
    mirrored = [-axis for axis in range(1, images.ndim - 1) if rng.random() < 0.5]
    images, targets = (images * gain).flip(mirrored), targets.flip(mirrored)
    return (images.mT, targets.mT) if rng.random() < 0.5 else (images, targets)


def evidence_loss(maps: Tensor, targets: Tensor, known: Tensor) -> Tensor:
    """Compare maps (B, 3, *sides) with their targets where `known`: logits by cross-entropy, depth by its error."""
    foreground, boundary, depth = maps.float().contiguous().unbind(1)
    is_foreground, is_boundary, true_depth = targets.unbind(1)
    # Boundaries are rare, and the depth matters only inside objects.
    return (
        cross_entropy(foreground, is_foreground, known)
        + 2 * cross_entropy(boundary, is_boundary, known * (1 + is_boundary))
        + 6 * ((depth - true_depth).abs() * known * (0.3 + 0.7 * is_foreground)).mean()
    )


class EvidenceLearner(Supervised[Batch]):
    """Fits foreground and boundary by cross-entropy, and depth by absolute error."""

    def __init__(self, network: nn.Module, rate: float, held_out: Sequence[Batch]) -> None:
        super().__init__(network, rate)
        self.held_out = held_out

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        images, targets = (part.to(self.runtime.device) for part in batch)
        return evidence_loss(network(images), targets[:, :3], targets[:, 3])

    @torch.no_grad()
    def validate(self) -> Validation:
        return Validation(-float(np.mean([self.loss(self.network, batch).item() for batch in self.held_out])))


def image_count(config: SegmentConfig, count: int, steps: int) -> int:
    """Give a third of `count`, as an image holds some three crops, or less when training is too short for that many."""
    return max(stack_share(config, min(count, 16 + 4 * steps) // 3), 8)


def fit_evidence(planned: PlannedStage, model: Model, dataset: Dataset, engine: Engine) -> None:
    config, settings, steps, rate = model.config, model.config.network, planned.steps, planned.rate
    assert isinstance(model.evidence, nn.Module)
    stage = Stage("evidence", steps, validate_every=500)
    if (result := engine.finished(stage)) is None:
        recipe, rng = Recipe.of(config), np.random.default_rng(engine.seed_for("evidence scenes"))
        with engine.status("Making synthetic images"):
            drawn = list(islice(synthetic_images(rng, recipe), image_count(config, settings.scenes, steps)))
        held_out = min(len(drawn) // 8 * 2, 48)
        real = [TrainingImage.of(tile.channels, tile.labels) for tile in dataset.tiles if tile.labels is not None]
        wide = config.evidence == "ready" and config.ndim == 2
        batch = stack_share(config, settings.batch) // (1 + wide)
        # The fewer the labelled images, the more the synthetic ones must keep the network from learning them by heart.
        n_real = round(batch * min(0.75, 0.25 + len(real) / 32)) if real else 0
        sources = [(drawn[held_out:], batch - n_real), (real, n_real)]
        exams = drawn[:held_out] + real[:8]
        batches = [_stack(exams[start : start + 16], rng, wide) for start in range(0, len(exams), 16)]
        learner = EvidenceLearner(model.evidence, rate, batches)
        result = engine.fit(stage, learner, lambda rng: varied_batch(sources, rng, wide))
    model.evidence.load_state_dict(result.weights)
