"""The stage that teaches the ready network, on an endless stream of synthetic images and of crops of real ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rulesight.parallel import ProcessPool, Workers
from rulesight.tasks.segment.learn.evidence import evidence_loss
from rulesight.tasks.segment.learn.networks.ready import ReadyNetwork
from rulesight.tasks.segment.learn.pretraining.crops import RealCrops
from rulesight.tasks.segment.learn.pretraining.kinds import Kind
from rulesight.tasks.segment.learn.synthetic.camera import relit
from rulesight.tasks.segment.learn.synthetic.stream import Batch, Stream
from rulesight.tasks.segment.settings.pretraining import PretrainConfig
from rulesight.threads import keep_to_one_thread, usable_cores
from rulesight.training import Engine, Stage, Validation
from rulesight.training.optimisers import Muon, trapezoid
from rulesight.training.runtime import Runtime
from rulesight.training.supervised import Supervised

_HELD_OUT_BATCHES, _SETTLING_BATCHES = 12, 40
_AVERAGED_STEPS = 250

Draw = Callable[[int, np.random.Generator], Batch]  # takes the step


@contextmanager
def _batches(name: str, real: RealCrops, config: PretrainConfig, engine: Engine) -> Iterator[Draw]:
    settings = config.network
    n_real = min(round(settings.batch * settings.real_share), settings.batch - 1) if real.kinds else 0
    # While a GPU learns, the cores are free to draw layouts.
    spare = 0 if engine.device.type == "cpu" else usable_cores() // engine.processes.count - 1
    with ProcessPool(spare, keep_to_one_thread) if spare > 0 else Workers() as workers:
        stream = Stream(engine.seed_for(name), settings.batch - n_real, engine.device, workers)

        def draw(step: int, rng: np.random.Generator) -> Batch:
            batch = stream.draw(step, rng)
            if n_real:
                crops = real.draw(n_real, batch.colours.shape[-1], rng)
                batch = Batch(*(torch.cat([own, more.to(own.device)]) for own, more in zip(batch, crops, strict=True)))
            for colours, description in zip(batch.colours, batch.descriptions, strict=True):
                relit(colours, description, rng)
            return batch

        yield draw


def _sample(name: str, most: int, real: RealCrops, config: PretrainConfig, engine: Engine) -> list[Batch]:
    """Give batches that share few paintings, and fewer of them for a short trial."""
    rng, count = np.random.default_rng(engine.seed_for(f"{name}/crops")), min(most, config.steps or most)
    with _batches(name, real, config, engine) as draw:
        return [draw(4 * count + number, rng) for number in range(count)]


class Pretraining(Supervised[Batch]):
    """Fits the evidence by Muon, which gains several times as much from a step as AdamW does here.

    Its result is a moving average of the weights. Those of one step lean towards the kinds of the last few batches.
    """

    decay, clip = 0.1, 1.0

    def __init__(self, network: ReadyNetwork, config: PretrainConfig, held_out: Sequence[Batch]) -> None:
        super().__init__(network, config.network.rate)
        self.bf16, self.held_out, self.goes_on = config.bf16, held_out, config.init is not None

    def setup(self, runtime: Runtime) -> None:
        self.average = deepcopy(self.network).to(runtime.device).eval()
        super().setup(runtime)

    def new_optimiser(self) -> Muon:
        kernels, others = list[nn.Parameter](), list[nn.Parameter]()
        for name, parameter in self.network.named_parameters():
            is_hidden = parameter.ndim == 4 and not name.startswith(("unet.stem", "unet.head"))
            (kernels if is_hidden else others).append(parameter)
        return Muon(kernels, others, self.rate, self.decay, self.bf16)

    def current_rate(self) -> float:
        return self.rate * trapezoid(self.runtime.step, self.runtime.steps)

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        if self.goes_on:
            # The norm layers keep their statistics. Those of a few images of many kinds would only add noise.
            self.network.eval()
        colours, targets, descriptions = batch
        return evidence_loss(network(colours, descriptions), targets[:, :3], targets[:, 3])

    def step(self, batch: Batch) -> dict[str, float]:
        scalars = super().step(batch)
        share = 1 / min(1 + self.runtime.step / 5, _AVERAGED_STEPS)
        for mean, latest in zip(self.export().values(), self.network.state_dict().values(), strict=True):
            if mean.is_floating_point():
                mean.lerp_(latest, share)
        return scalars

    @torch.no_grad()
    def validate(self) -> Validation:
        return Validation(-float(np.mean([self.loss(self.average, batch).item() for batch in self.held_out])))

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), "average": self.average}

    def export(self) -> dict[str, Tensor]:
        return self.average.state_dict()


def pretrain_network(network: ReadyNetwork, kinds: Sequence[Kind], config: PretrainConfig, engine: Engine) -> None:
    stage = Stage("evidence", config.network.steps, validate_every=500)
    if (result := engine.finished(stage)) is None:
        with engine.status("Making images to validate on"):
            held_out = _sample("held out", _HELD_OUT_BATCHES, RealCrops(kinds, held_out=True), config, engine)
        learner = Pretraining(network, config, held_out)
        with _batches(f"paintings/{engine.processes.rank}", RealCrops(kinds), config, engine) as draw:
            result = engine.fit(stage, learner, lambda rng: draw(learner.runtime.step, rng))
    network.load_state_dict(result.weights)


def settle(network: ReadyNetwork, kinds: Sequence[Kind], config: PretrainConfig, engine: Engine) -> Tensor:
    """Give the range (R, 2) of each layer's output on many images.

    After a training from random weights, the norm layers' statistics are first measured on those images, as they
    follow the last few batches and so are noisy.
    """
    with engine.status("Measuring the network's layers"), torch.no_grad():
        batches = _sample("statistics", _SETTLING_BATCHES, RealCrops(kinds), config, engine)
        if config.init is None:
            for norm in (module for module in network.modules() if isinstance(module, nn.BatchNorm2d)):
                norm.reset_running_stats()
                norm.momentum = None  # a plain mean over the batches
            for colours, _, descriptions in batches:
                network.train()(colours, descriptions)
        ends = torch.cat([network.eval().output_ranges(colours, descriptions) for colours, _, descriptions in batches])
    # A rare outlier is clipped, so that it does not coarsen the steps for all other images.
    return torch.stack(
        [ends[..., 0].quantile(0.1, dim=0).clamp(max=0), ends[..., 1].quantile(0.9, dim=0).clamp(min=0)], 1
    )
