"""Muon (Jordan et al., 2024): momentum whose steps are orthogonalised. torch's own takes no convolution kernels."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # the paper's polynomial
_ROUNDS = 5
_MOMENTUM = 0.95
_STEP_SIZE = 0.2  # the root mean square of AdamW's steps, so that one rate serves both (Liu et al., 2025)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1, and keep the singular vectors."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(torch.optim.AdamW):
    """Steps `kernels` by Muon, with weight decay, and the `others` by AdamW, without."""

    def __init__(
        self, kernels: Iterable[nn.Parameter], others: Iterable[nn.Parameter], rate: float, decay: float, bf16: bool
    ) -> None:
        groups = [{"params": list(kernels), "weight_decay": decay}, {"params": list(others), "weight_decay": 0.0}]
        super().__init__(groups, rate, betas=(0.9, 0.98), fused=True)
        self.precision = torch.bfloat16 if bf16 else torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        for kernel in group["params"]:
            # AdamW's loader expects a count of steps in every state.
            state = self.state[kernel] = self.state[kernel] or {"step": torch.zeros(()), "mean": 0 * kernel.grad}
            ahead = kernel.grad.lerp(state["mean"].lerp_(kernel.grad, 1 - _MOMENTUM), _MOMENTUM)
            direction = orthogonalised(ahead.flatten(1).to(self.precision))
            length = group["lr"] * _STEP_SIZE * max(direction.shape) ** 0.5
            kernel.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction.reshape(kernel.shape), alpha=length)
            kernel.grad = None  # so that AdamW passes it by
        return super().step(closure)
