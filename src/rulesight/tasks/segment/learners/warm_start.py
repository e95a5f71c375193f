"""Teaches the actor on graphs whose true cuts are known."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from rulesight.tasks.segment.networks import Actor
from rulesight.tasks.segment.observation import Observation
from rulesight.tasks.segment.samples import Sample
from rulesight.training import Validation
from rulesight.training.supervised import Supervised

_DOUBT = 0.015  # holds logits near 4, from where rewards can still move them


class WarmStart(Supervised[Sequence[Sample]]):
    """Fits the actor's mean action to the true cuts by cross-entropy."""

    def __init__(self, actor: Actor, rate: float, held_out: Sequence[Sample]) -> None:
        super().__init__(actor, rate)
        self.held_out = held_out

    def loss(self, network: nn.Module, batch: Sequence[Sample]) -> Tensor:
        device = self.runtime.device
        mean, spread, _ = network(Observation.join([sample.seen for sample in batch]).to(device))
        cuts = torch.from_numpy(np.concatenate([sample.cuts for sample in batch])).to(device)
        return cross_entropy(mean, _DOUBT + (1 - 2 * _DOUBT) * cuts) + 0.01 * spread.log().square().mean()

    @torch.no_grad()
    def validate(self) -> Validation:
        return Validation(-self.loss(self.network, self.held_out).item())
