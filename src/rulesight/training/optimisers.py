"""Learning rates, by the step or lowered when progress stalls, and the optimiser Muon.

Muon (Jordan et al., 2024): momentum whose steps are orthogonalised. torch's own takes no convolution kernels.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

WARM_UP_SHARE = 0.1
PLATEAU_WINDOW = 50
PLATEAU_GAIN = 0.01
LOWEST_RATE = 1e-5


def one_cycle(step: int, steps: int) -> float:
    """Return the rate's multiplier for `step`, counted from 0, of `steps`.

    It rises in a line to 1 over the first tenth, then falls along a cosine. It reaches 0 only after the last step.
    """
    warm_up = max(1, round(WARM_UP_SHARE * steps))
    if step < warm_up:
        return (step + 1) / warm_up
    return (1 + math.cos(math.pi * min(1, (step + 1 - warm_up) / (steps + 1 - warm_up)))) / 2


def trapezoid(step: int, steps: int) -> float:
    """Return the rate's multiplier for a long training: a short rise, 1 until half way, and then a line down to 0."""
    return min((step + 1) / max(0.02 * steps, 1), 1, 2 * (steps - step) / steps)


def cosine_restarts(step: int, length: int, warm_up: int, growth: float, decay: float) -> float:
    """Return the rate's multiplier for `step`, counted from 0.

    In each cycle it rises in a line from 0 over `warm_up` steps, then falls along a cosine. The first cycle has
    `length` steps and the peak 1. Each later one falls `growth` times as long, from a peak `decay` times as high.
    """
    peak = 1.0
    while step >= length:
        step, length, peak = step - length, math.floor((length - warm_up) * growth) + warm_up, peak * decay
    if step < warm_up:
        return peak * step / warm_up
    return peak * (1 + math.cos(math.pi * (step - warm_up) / (length - warm_up))) / 2


def set_rate(optimiser: Optimizer, rate: float) -> None:
    """Give every parameter group this learning rate."""
    for group in optimiser.param_groups:
        group["lr"] = rate


class Plateau:
    """Multiplies a rate by `factor` whenever a smoothed loss has not fallen by 1% for `patience` steps.

    To watch a reward, pass its negative.
    """

    def __init__(self, rate: float, patience: int, factor: float) -> None:
        self.rate, self.patience, self.factor = rate, patience, factor
        self.recent: list[float] = []
        self.best, self.waited = math.inf, 0

    def step(self, loss: float) -> float:
        """Take one step's loss, and return the rate to use."""
        if math.isfinite(loss):
            self.recent = [*self.recent, loss][-PLATEAU_WINDOW:]
        # A mean of a few values could set a record by luck, which no later mean would beat.
        if len(self.recent) < PLATEAU_WINDOW:
            return self.rate
        smoothed = float(np.average(self.recent, weights=np.linspace(0.1, 1, PLATEAU_WINDOW)))
        self.waited += 1
        if smoothed + PLATEAU_GAIN * abs(smoothed) < self.best:
            self.best, self.waited = smoothed, 0
        elif self.waited >= self.patience:
            self.rate, self.waited = max(self.rate * self.factor, min(self.rate, LOWEST_RATE)), 0
        return self.rate

    def state_dict(self) -> dict[str, Any]:
        return {"rate": self.rate, "recent": self.recent, "best": self.best, "waited": self.waited}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rate, self.recent, self.best, self.waited = (state[key] for key in ("rate", "recent", "best", "waited"))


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
