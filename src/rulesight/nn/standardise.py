"""A fixed scaling of features."""

import torch
from torch import Tensor, nn


class Standardise(nn.Module):
    """Gives each feature, along the last axis, the mean 0 and the spread 1 that it had in the samples of `fit`."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, samples: Tensor) -> None:
        spread, mean = torch.std_mean(samples.float(), 0, correction=0)
        self.mean.copy_(mean)
        self.spread.copy_(spread.clamp(min=1e-3))  # a feature that never varied must not explode when it does

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.spread
