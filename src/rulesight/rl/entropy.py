"""Distributions over actions, and the learned weight of their entropy in soft actor-critic (Haarnoja et al., 2018).

The learned weight of the entropy bonus in soft actor-critic (Haarnoja et al., 2018).
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class SigmoidNormal:
    """The distribution of sigmoid(y) for normal y. Methods take y, the logit, which does not round to 0 or 1."""

    mean: Tensor
    spread: Tensor

    def cpu(self) -> "SigmoidNormal":
        return SigmoidNormal(self.mean.cpu(), self.spread.cpu())

    def mode(self) -> Tensor:
        """Give the action to take when not exploring."""
        return self.mean.sigmoid()

    def sample_logits(self, count: int) -> Tensor:
        """Draw (count, ...) logits, through which gradients reach the mean and the spread."""
        return self.mean + self.spread * torch.randn(count, *self.mean.shape, device=self.mean.device)

    def log_density(self, logits: Tensor) -> Tensor:
        """Give the log density of the actions sigmoid(logits)."""
        normal = -0.5 * ((logits - self.mean) / self.spread).square() - self.spread.log() - _HALF_LOG_TAU
        return normal + functional.softplus(logits) + functional.softplus(-logits)

    def entropy(self) -> Tensor:
        """Give the entropy of the logit. That of the action is at most 0, and could never reach a positive target."""
        return self.spread.log() + _HALF_LOG_TAU + 0.5


class Temperature(nn.Module):
    """Several positive weights. They live in a module so that parallel processes keep them equal."""

    def __init__(self, count: int, start: float) -> None:
        super().__init__()
        self.logarithm = nn.Parameter(torch.full((count,), math.log(start)))

    def forward(self) -> Tensor:
        return self.logarithm.exp()
