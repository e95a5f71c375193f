"""The learner's view of the engine: the device, the step, random numbers and guarded updates."""

import logging
import math
from collections import Counter
from typing import TypeVar, cast

import numpy as np
import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment
from torch import Tensor, nn
from torch.optim import Optimizer

from rulesight.errors import RunError

MAX_SKIPS = 25

M = TypeVar("M", bound=nn.Module)
Opt = TypeVar("Opt", bound=Optimizer)


class Runtime:
    """What a learner may use during one stage.

    Attributes:
        step: The steps done so far, which is 0 during the first.
        steps: The length of the stage.
        rng: A generator that is seeded anew for every step. Read it from here each time; do not keep it.
    """

    def __init__(self, device: torch.device, steps: int, bf16: bool = False) -> None:
        logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
        self._fabric = Fabric(
            accelerator=device.type,
            devices=1,
            precision="bf16-mixed" if bf16 else "32-true",
            plugins=LightningEnvironment(),  # Otherwise Fabric takes a SLURM job for a request for several processes.
        )
        self._skips = Counter[int]()
        self.device = self._fabric.device
        self.step = 0
        self.steps = steps
        self.rng = np.random.default_rng(0)

    def prepare(self, module: M, optimiser: Opt) -> tuple[M, Opt]:
        """Move a network to the device, in place, and return the wrappers to train it through."""
        return self._fabric.setup(module, optimiser)

    def prepare_module(self, module: M) -> M:
        """Like `prepare`, for a network without an optimiser of its own."""
        return cast(M, self._fabric.setup_module(module))

    def update(self, loss: Tensor, optimiser: Optimizer, clip: float | None = None) -> bool:
        """Take one step down `loss`, with the gradient's norm limited to `clip`.

        Returns:
            Whether the step was taken. It is skipped when the loss or the gradient is not finite.

        Raises:
            RunError: This optimiser has skipped `MAX_SKIPS` steps in a row.
        """
        optimiser.zero_grad()
        if not math.isfinite(loss.item()):
            return self._skip(optimiser)
        self._fabric.backward(loss)
        parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        norm = nn.utils.get_total_norm([parameter.grad for parameter in parameters if parameter.grad is not None])
        if not math.isfinite(norm.item()):
            return self._skip(optimiser)
        if clip is not None:
            nn.utils.clip_grads_with_norm_(parameters, clip, norm)
        optimiser.step()
        self._skips[id(optimiser)] = 0
        return True

    def reseed(self, seed: int) -> None:
        """Seed `rng` and torch's global generator."""
        self.rng = np.random.default_rng(seed)
        if self.device.type == "cpu":
            # `torch.manual_seed` also queues a seed for every kind of GPU, which is too slow for every step.
            torch.default_generator.manual_seed(seed)
        else:
            torch.manual_seed(seed)

    def _skip(self, optimiser: Optimizer) -> bool:
        self._skips[id(optimiser)] += 1
        if self._skips[id(optimiser)] >= MAX_SKIPS:
            raise RunError(
                f"Training stopped at step {self.step + 1}: the loss or its gradient was not finite {MAX_SKIPS} times "
                "in a row. Try a lower learning rate or another --seed."
            )
        return False
