"""Teaches the evidence network on scenes with known truth."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from rulesight.tasks.segment.scenes.drawing import SIDE, Scene
from rulesight.training import Validation
from rulesight.training.supervised import Supervised

Batch = tuple[Tensor, Tensor]  # images (B, C, *sides) and targets (B, 4, *sides)


def _stack(scenes: Sequence[Scene], rng: np.random.Generator) -> Batch:
    """Cut a piece of the usual size from each scene."""
    images, targets = [], []
    for scene in scenes:
        side = SIDE[scene.labels.ndim]
        window = [slice(start, start + side) for start in rng.integers(np.array(scene.labels.shape) - side + 1)]
        images.append(scene.channels[:, *window])
        targets.append(scene.targets[(slice(None), *window)])
    return torch.from_numpy(np.stack(np.broadcast_arrays(*images))).float(), torch.from_numpy(np.stack(targets)) / 255


def varied_batch(sources: Sequence[tuple[Sequence[Scene], int]], rng: np.random.Generator) -> Batch:
    """Draw the given number of scenes from each source, mirrored, turned and with a little more or less contrast."""
    images, targets = _stack([pool[int(rng.integers(len(pool)))] for pool, count in sources for _ in range(count)], rng)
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

    def __init__(self, network: nn.Module, rate: float, held_out: Sequence[Scene]) -> None:
        super().__init__(network, rate)
        rng = np.random.default_rng(0)
        self.held_out = [_stack(held_out[start : start + 16], rng) for start in range(0, len(held_out), 16)]

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        images, targets = (part.to(self.runtime.device) for part in batch)
        return evidence_loss(network(images), targets[:, :3], targets[:, 3])

    @torch.no_grad()
    def validate(self) -> Validation:
        return Validation(-float(np.mean([self.loss(self.network, batch).item() for batch in self.held_out])))
