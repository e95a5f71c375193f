"""The learner's view of the engine: the device, the step, seeded random numbers and updates."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins import MixedPrecision, Precision
from lightning_fabric.plugins.environments import LightningEnvironment
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

from rulesight.errors import RunError
from rulesight.training.processes import Processes


def derive_seed(seed: int, name: str) -> int:
    """Return a seed of 63 bits for the purpose that `name` stands for."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{name}".encode()).digest()[:8], "big") >> 1


MAX_SKIPS = 25

M = TypeVar("M", bound=nn.Module)
Opt = TypeVar("Opt", bound=Optimizer)


class _Autocast(MixedPrecision):
    def convert_input(self, data: Any) -> Any:
        return data  # Positions and boxes would lose too many digits in bfloat16.


class Runtime:
    """What a learner may use during one stage.

    Attributes:
        processes: Those that train together. `prepare` and `update` keep their weights equal.
        step: The steps done so far, which is 0 during the first.
        steps: The length of the stage.
        rng: A generator that is seeded anew for every step. Read it from here each time; do not keep it.
        gradients: While this is not None, `update` puts each parameter's gradient in it, before any clipping.
    """

    def __init__(
        self, device: torch.device, steps: int, bf16: bool = False, processes: Processes | None = None
    ) -> None:
        self.processes = processes or Processes()
        logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
        self._fabric = Fabric(
            accelerator=device.type,
            devices=[self.processes.local_rank] if device.type == "cuda" else 1,
            # Without an environment, Fabric takes a SLURM job for a request for several processes.
            plugins=[LightningEnvironment(), _Autocast("bf16-mixed", device.type) if bf16 else Precision()],
        )
        self._skips = Counter[int]()
        self._networks: list[nn.Module] = []
        self.device = self._fabric.device
        self.step = 0
        self.steps = steps
        self.rng = np.random.default_rng(0)
        self.gradients: dict[str, NDArray[np.float32]] | None = None

    def prepare(self, module: M, optimiser: Opt) -> tuple[M, Opt]:
        """Move a network to the device, in place, and return the wrappers to train it through."""
        prepared = self._fabric.setup(module, optimiser)
        self._networks.append(module)
        self.processes.copy_from_main(module.state_dict().values())
        return prepared

    def update(self, loss: Tensor, optimiser: Optimizer, clip: float | None = None, *, by_value: bool = False) -> bool:
        """Take one step down `loss`, with the gradient's norm, or else each of its values, limited to `clip`.

        Returns:
            Whether the step was taken. It is skipped when the loss or the gradient is not finite in any process.

        Raises:
            RunError: This optimiser has skipped `MAX_SKIPS` steps in a row.
        """
        optimiser.zero_grad()
        if self.processes.any(not math.isfinite(loss.item())):
            return self._skip(optimiser)
        self._fabric.backward(loss)
        parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        self.average_gradients(parameters)
        norm = nn.utils.get_total_norm([parameter.grad for parameter in parameters if parameter.grad is not None])
        if not math.isfinite(norm.item()):
            return self._skip(optimiser)
        self._keep_gradients(parameters)
        if clip is not None and by_value:
            nn.utils.clip_grad_value_(parameters, clip)
        elif clip is not None:
            nn.utils.clip_grads_with_norm_(parameters, clip, norm)
        optimiser.step()
        self._skips[id(optimiser)] = 0
        return True

    def average_gradients(self, parameters: Iterable[Tensor]) -> None:
        """Give all processes the mean gradient.

        DistributedDataParallel would need each forward pass to be followed by one backward pass through all
        parameters. Critics, discriminators and recurrent policies do not keep to that.
        """
        if self.processes.count > 1:
            parameters = list(parameters)
            used = self.processes.total([parameter.grad is not None for parameter in parameters])
            for parameter, users in zip(parameters, used, strict=True):
                if users and parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
            self.processes.average(parameter.grad for parameter in parameters if parameter.grad is not None)

    def align_buffers(self) -> None:
        """Give all processes the main one's running statistics, which each has gathered from its own batches."""
        self.processes.copy_from_main(buffer for network in self._networks for buffer in network.buffers())

    def reseed(self, seed: int) -> None:
        """Seed `rng` and torch's global generator."""
        self.rng = np.random.default_rng(seed)
        if self.device.type == "cpu":
            # `torch.manual_seed` also queues a seed for every kind of GPU, which is too slow for every step.
            torch.default_generator.manual_seed(seed)
        else:
            torch.manual_seed(seed)

    def _keep_gradients(self, parameters: Iterable[Tensor]) -> None:
        if self.gradients is not None:
            updated = set(parameters)
            for number, network in enumerate(self._networks):
                for name, parameter in network.named_parameters(f"{number}-{type(network).__name__}"):
                    if parameter in updated and parameter.grad is not None:
                        self.gradients[name] = parameter.grad.float().cpu().numpy().flatten()

    def _skip(self, optimiser: Optimizer) -> bool:
        self._skips[id(optimiser)] += 1
        if self._skips[id(optimiser)] >= MAX_SKIPS:
            raise RunError(
                f"Training stopped at step {self.step + 1}: the loss or its gradient was not finite {MAX_SKIPS} times "
                "in a row. Try a lower learning rate or another --seed."
            )
        return False
