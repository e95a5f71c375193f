"""The learned weight of the entropy bonus in soft actor-critic (Haarnoja et al., 2018)."""

import math

import torch
from torch import Tensor, nn


class Temperature(nn.Module):
    """Several positive weights. They live in a module so that parallel processes keep them equal."""

    def __init__(self, count: int, start: float) -> None:
        super().__init__()
        self.logarithm = nn.Parameter(torch.full((count,), math.log(start)))

    def forward(self) -> Tensor:
        return self.logarithm.exp()
