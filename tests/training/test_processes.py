import sys
from pathlib import Path
from typing import ClassVar

import torch
from torch import nn

from rulesight.config import TrainConfig
from rulesight.runs import RunFolder
from rulesight.training import Engine, Stage, Validation
from rulesight.training.supervised import Supervised


class ToyConfig(TrainConfig):
    task: ClassVar[str] = "toy"


class Line(Supervised):
    """Each process sees only one of two inputs, and the second process has one NaN loss."""

    def loss(self, network, batch):
        rank = self.runtime.processes.rank
        inputs = batch * torch.eye(2)[rank]
        error = (network(inputs) - inputs @ torch.tensor([[2.0], [-1.0]])).square().mean()
        return error * (torch.nan if (rank, self.runtime.step) == (1, 3) else 1)

    def validate(self):
        processes = self.runtime.processes
        return Validation(self.runtime.step, {"sum": processes.total(sum(processes.share([1, 10, 100])))})


def train(root):
    config = ToyConfig(out=root / "run", device="cpu", tensorboard=False)
    with Engine(config) as engine:
        engine.start(config, "data")
        torch.manual_seed(engine.processes.rank)
        network = nn.Linear(2, 1, bias=False)
        network.unused = nn.Parameter(torch.randn(1))
        learner = Line(network, 0.2)
        engine.save_model(engine.fit(Stage("line", 100, 50), learner, lambda rng: torch.randn(8, 1)).weights)
        torch.save(network.state_dict(), root / f"{engine.processes.rank}.pt")


def test_two_processes_learn_from_both_and_end_with_equal_weights(torchrun, tmp_path):
    torchrun(__file__, tmp_path)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert all(torch.equal(first[name], second[name]) for name in first)
    assert torch.allclose(first["weight"], torch.tensor([[2.0, -1.0]]), atol=0.1)
    assert RunFolder(tmp_path / "run").read_curves()["line"]["val/sum"] == [(0, 111), (50, 111), (100, 111)]


if __name__ == "__main__":
    train(Path(sys.argv[1]))
