"""What the learners with known answers share: one network, AdamW and a schedule of the learning rate."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from rulesight.training.learner import MadeOfParts
from rulesight.training.optimisers import one_cycle, set_rate
from rulesight.training.runtime import Runtime

B = TypeVar("B")


class Supervised(MadeOfParts, Generic[B]):
    """A subclass defines `loss` and `validate`. Outside `step`, the network is in eval mode."""

    decay = 0.02
    clip: float | None = 2.0

    def __init__(self, network: nn.Module, rate: float) -> None:
        self.network, self.rate = network, rate

    def setup(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.network.to(runtime.device)
        self.trained, self.optimiser = runtime.prepare(self.network, self.new_optimiser())
        self.network.eval()

    def new_optimiser(self) -> torch.optim.Optimizer:
        learned = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        return torch.optim.AdamW(learned, self.rate, weight_decay=self.decay, fused=True)

    def current_rate(self) -> float:
        return self.rate * one_cycle(self.runtime.step, self.runtime.steps)

    def loss(self, network: nn.Module, batch: B) -> Tensor:
        """Give the loss. What this puts in `self.scalars` is logged with it."""
        raise NotImplementedError

    def step(self, batch: B) -> dict[str, float]:
        self.scalars = {"rate": self.current_rate()}
        set_rate(self.optimiser, self.scalars["rate"])
        self.network.train()
        loss = self.loss(self.trained, batch)
        self.runtime.update(loss, self.optimiser, clip=self.clip)
        self.network.eval()
        return self.scalars | {"loss": loss.item()}

    def parts(self) -> Mapping[str, Any]:
        return {"network": self.network, "optimiser": self.optimiser}

    def export(self) -> dict[str, Tensor]:
        return self.network.state_dict()
