"""What the learners with known answers share: one network, AdamW and one cycle of the learning rate."""

from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from rulesight.training import Runtime
from rulesight.training.schedules import one_cycle, set_rate

B = TypeVar("B")


class Supervised(Generic[B]):
    """A subclass defines `loss` and `validate`."""

    def __init__(self, network: nn.Module, rate: float) -> None:
        self.network, self.rate = network, rate

    def setup(self, runtime: Runtime) -> None:
        self.runtime = runtime
        optimiser = torch.optim.AdamW(self.network.parameters(), self.rate, weight_decay=0.02, fused=True)
        self.trained, self.optimiser = runtime.prepare(self.network, optimiser)

    def loss(self, network: nn.Module, batch: B) -> Tensor:
        raise NotImplementedError

    def step(self, batch: B) -> dict[str, float]:
        set_rate(self.optimiser, self.rate * one_cycle(self.runtime.step, self.runtime.steps))
        self.network.train()
        loss = self.loss(self.trained, batch)
        self.runtime.update(loss, self.optimiser, clip=2.0)
        self.network.eval()
        return {"loss": loss.item()}

    def state_dict(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "optimiser": self.optimiser.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])

    def export(self) -> dict[str, Tensor]:
        return self.network.state_dict()
