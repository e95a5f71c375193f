"""The stage that teaches the ready network, on an endless stream of synthetic images of every kind."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from rulesight.tasks.segment.config.ready import PretrainConfig
from rulesight.tasks.segment.model.ready.network import ReadyNetwork
from rulesight.tasks.segment.stages.evidence import evidence_loss
from rulesight.tasks.segment.synthetic.painter import Painting, paintings
from rulesight.training import Engine, Stage, Validation
from rulesight.training.muon import Muon
from rulesight.training.schedules import trapezoid
from rulesight.training.seeds import derive_seed
from rulesight.training.supervised import Supervised

_CROP = 128
# Painting an image costs twice as much as learning from it, so each is used about four times, in other crops.
_STEPS_PER_BLOCK, _BATCHES_PER_BLOCK, _BLOCKS_KEPT = 16, 4, 24
_HELD_OUT_BATCHES, _SETTLING_BATCHES = 12, 20

Batch = tuple[Tensor, Tensor, Tensor]  # colours, targets and descriptions


def _cropped(chosen: Sequence[Painting], rng: np.random.Generator) -> Batch:
    colours, targets = [], []
    for painting in chosen:
        window = (
            slice(None),
            *(slice(start, start + _CROP) for start in rng.integers(len(painting.labels) - _CROP + 1, size=2)),
        )
        turns, mirrored = int(rng.integers(4)), [2] * int(rng.integers(2))
        image = painting.colours[window].rot90(turns, (1, 2)).flip(mirrored).float()
        colours.append((image - 0.3) * np.exp(rng.normal(0, 0.1)) + 0.3 + rng.normal(0, 0.01))
        targets.append(painting.targets[window].rot90(turns, (1, 2)).flip(mirrored))
    descriptions = torch.from_numpy(np.stack([painting.description.encoded() for painting in chosen]))
    return torch.stack(colours), torch.stack(targets) / 255, descriptions.to(colours[0].device)


class Stream:
    """Blocks of paintings that follow from the seed and the step alone, so that a resumed run sees the same."""

    def __init__(self, seed: int, batch: int, device: torch.device) -> None:
        self.seed, self.batch, self.device = seed, batch, device
        self.blocks: dict[int, list[Painting]] = {}

    def paint(self, name: str, batches: int) -> list[Painting]:
        rng = np.random.default_rng(derive_seed(self.seed, name))
        return list(islice(paintings(rng, device=self.device, batch=max(self.batch // 4, 1)), batches * self.batch))

    def draw(self, step: int, rng: np.random.Generator) -> Batch:
        newest = step // _STEPS_PER_BLOCK
        numbers = range(max(newest + 1 - _BLOCKS_KEPT, 0), newest + 1)
        self.blocks = {n: self.blocks.get(n) or self.paint(str(n), _BATCHES_PER_BLOCK) for n in numbers}
        pool = [painting for block in self.blocks.values() for painting in block]
        return _cropped([pool[index] for index in rng.choice(len(pool), self.batch, replace=False)], rng)


class Pretraining(Supervised[Batch]):
    """Fits the evidence by Muon, which gains several times as much from a step as AdamW does here."""

    decay, clip = 0.1, 1.0

    def __init__(self, network: ReadyNetwork, config: PretrainConfig, held_out: Sequence[Painting]) -> None:
        super().__init__(network, config.network.rate)
        self.bf16, batch, rng = config.bf16, config.network.batch, np.random.default_rng(0)
        self.held_out = [_cropped(held_out[start : start + batch], rng) for start in range(0, len(held_out), batch)]

    def new_optimiser(self) -> Muon:
        kernels, others = list[nn.Parameter](), list[nn.Parameter]()
        for name, parameter in self.network.named_parameters():
            is_hidden = parameter.ndim == 4 and not name.startswith(("unet.stem", "unet.head"))
            (kernels if is_hidden else others).append(parameter)
        return Muon(kernels, others, self.rate, self.decay, self.bf16)

    def current_rate(self) -> float:
        return self.rate * trapezoid(self.runtime.step, self.runtime.steps)

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        colours, targets, descriptions = batch
        return evidence_loss(network(colours, descriptions), targets, torch.ones_like(targets[:, 0]))

    @torch.no_grad()
    def validate(self) -> Validation:
        return Validation(-float(np.mean([self.loss(self.trained, batch).item() for batch in self.held_out])))


def pretrain_network(network: ReadyNetwork, config: PretrainConfig, engine: Engine) -> None:
    stage = Stage("evidence", config.network.steps, validate_every=500)
    if (result := engine.finished(stage)) is None:
        batch, rank = config.network.batch, engine.processes.rank
        stream = Stream(engine.seed_for(f"paintings/{rank}"), batch, engine.device)
        with engine.status("Painting images to validate on"):
            held_out = stream.paint("held out", min(_HELD_OUT_BATCHES, config.steps or stage.steps))
        learner = Pretraining(network, config, held_out)
        result = engine.fit(stage, learner, lambda rng: stream.draw(learner.runtime.step, rng))
    network.load_state_dict(result.weights)


def settle(network: ReadyNetwork, config: PretrainConfig, engine: Engine) -> Tensor:
    """Measure the norm layers' statistics on many images, and give the range (R, 2) of each layer's output.

    The running statistics of training follow the last few batches, each of which holds only a few looks.
    """
    rng, count = (
        np.random.default_rng(engine.seed_for("statistics")),
        min(_SETTLING_BATCHES, config.steps or _SETTLING_BATCHES),
    )
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    with engine.status("Measuring the network's layers"), torch.no_grad():
        images = paintings(rng, device=engine.device, batch=1)
        batches = [_cropped(list(islice(images, 2 * config.network.batch)), rng) for _ in range(count)]
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None  # a plain mean over the batches
        for colours, _, descriptions in batches:
            network.train()(colours, descriptions)
        ends = torch.cat([network.eval().output_ranges(colours, descriptions) for colours, _, descriptions in batches])
    # A rare outlier is clipped, so that it does not coarsen the steps for all other images.
    return torch.stack(
        [ends[..., 0].quantile(0.1, dim=0).clamp(max=0), ends[..., 1].quantile(0.9, dim=0).clamp(min=0)], 1
    )
