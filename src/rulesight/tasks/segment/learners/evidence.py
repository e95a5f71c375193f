"""Teaches the evidence network on scenes with known truth."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from rulesight.tasks.segment.learners.supervised import Supervised
from rulesight.tasks.segment.scenes.drawing import Scene
from rulesight.training import Validation

Batch = tuple[Tensor, Tensor]  # images (B, *sides) and targets (B, 3, *sides)


def stack(scenes: Sequence[Scene]) -> Batch:
    images, targets = np.stack([scene.image for scene in scenes]), np.stack([scene.targets for scene in scenes])
    return torch.from_numpy(images).float(), torch.from_numpy(targets) / 255


def varied_batch(scenes: Sequence[Scene], size: int, rng: np.random.Generator) -> Batch:
    """Draw scenes, mirrored, turned and a little brighter or dimmer."""
    images, targets = stack([scenes[index] for index in rng.integers(len(scenes), size=size)])
    images *= torch.from_numpy(np.exp(rng.normal(0, 0.15, (size,) + (1,) * (images.ndim - 1)))).float()
    mirrored = [-axis for axis in range(1, images.ndim) if rng.random() < 0.5]
    images, targets = images.flip(mirrored), targets.flip(mirrored)
    return (images.mT, targets.mT) if rng.random() < 0.5 else (images, targets)


class EvidenceLearner(Supervised[Batch]):
    """Fits foreground and boundary by cross-entropy, and depth by absolute error."""

    def __init__(self, network: nn.Module, rate: float, held_out: Sequence[Scene]) -> None:
        super().__init__(network, rate)
        self.held_out = [stack(held_out[start : start + 16]) for start in range(0, len(held_out), 16)]

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        images, targets = (part.to(self.runtime.device) for part in batch)
        foreground, boundary, depth = network(images).float().contiguous().unbind(1)
        is_foreground, is_boundary, true_depth = targets.unbind(1)
        # Boundaries are rare, and the depth matters only inside objects.
        return (
            cross_entropy(foreground, is_foreground)
            + 2 * cross_entropy(boundary, is_boundary, 1 + is_boundary)
            + 6 * ((depth - true_depth).abs() * (0.3 + 0.7 * is_foreground)).mean()
        )

    @torch.no_grad()
    def validate(self) -> Validation:
        return Validation(-float(np.mean([self.loss(self.network, batch).item() for batch in self.held_out])))
