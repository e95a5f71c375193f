"""Fine-tuning on the base classes, and the learnable prompt of a new class."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rulesight.io.photos import IGNORE
from rulesight.metrics.semantic import ClassCounts
from rulesight.nn.resizing import panel
from rulesight.tasks.fewshot.config import Schedule
from rulesight.tasks.fewshot.seggpt.colours import paint, snap
from rulesight.tasks.fewshot.seggpt.model import BLACK_AND_WHITE, LearnedPrompt
from rulesight.tasks.fewshot.seggpt.painter import Painter, painting_loss
from rulesight.tasks.fewshot.seggpt.samples import Crops, Pairs, View, fixed_pairs, plain_crops
from rulesight.training import Validation
from rulesight.training.schedules import cosine_restarts
from rulesight.training.supervised import Supervised

_LOWEST_RATE = 1e-8

B = TypeVar("B")
Judged = tuple[Tensor, ClassCounts, list[Tensor]]  # the loss, the hidden pixels' counts, and columns of a panel


class _Painting(Supervised[B]):
    """A subclass defines `judge`, `stack` and `score`."""

    decay = 0.01

    def __init__(self, network: nn.Module, schedule: Schedule, names: Sequence[str], held_out: Sequence) -> None:
        super().__init__(network, schedule.rate)
        self.schedule, self.names, self.held_out = schedule, names, held_out

    def judge(self, network: nn.Module, batch: B) -> Judged:
        raise NotImplementedError

    def stack(self, samples: Sequence) -> B:
        raise NotImplementedError

    def score(self, counts: ClassCounts) -> float:
        return 100 * counts.mean_iou

    def current_rate(self) -> float:
        plan = self.schedule
        share = cosine_restarts(self.runtime.step, plan.cycle, plan.warm_up, plan.growth, plan.decay)
        return max(self.rate * share, _LOWEST_RATE)

    def loss(self, network: nn.Module, batch: B) -> Tensor:
        loss, counts, _ = self.judge(network, batch)
        self.scalars |= self._ious(counts)
        return loss

    @torch.no_grad()
    def validate(self) -> Validation:
        processes, size = self.runtime.processes, self.schedule.batch
        samples, counts, total = processes.share(self.held_out), ClassCounts.empty(len(self.names)), 0.0
        pictures: dict[str, NDArray[np.uint8]] = {}
        for start in range(0, len(samples), size):
            loss, more, columns = self.judge(self.network, self.stack(samples[start : start + size]))
            counts, total = counts + more, total + loss.item() * more.table[2].sum()
            pictures = pictures or {"panel": panel(list(zip(*columns, strict=True))[:4])}
        counts = ClassCounts(processes.total(counts.table))
        pixels = counts.table[2].sum()
        scalars = {"loss": float(processes.total(total) / max(pixels, 1)), "pixels": pixels, **self._ious(counts)}
        return Validation(self.score(counts), scalars, pictures)

    def _ious(self, counts: ClassCounts) -> dict[str, float]:
        by_class = {f"iou/{name}": 100 * iou for name, iou in counts.iou_by_name(self.names).items()}
        return {"miou": 100 * counts.mean_iou, **by_class}

    def _counts(self, predicted: Tensor, targets: Tensor) -> ClassCounts:
        return ClassCounts.between(predicted.cpu().numpy(), targets.cpu().numpy(), len(self.names))


class FineTuning(_Painting[Pairs]):
    """All weights learn to paint hidden patches in the colours that the visible ones show."""

    network: Painter

    def stack(self, samples: Sequence[tuple[View, View]]) -> Pairs:
        return fixed_pairs(samples, self.network.grid, len(self.names))

    def judge(self, network: nn.Module, batch: Pairs) -> Judged:
        images, targets, palettes, hidden = (part.to(self.runtime.device) for part in batch)
        colours, is_hidden = paint(targets, palettes), self.network.pixels_of(hidden)
        (prompts, queries), (prompt_colours, query_colours) = images.chunk(2, 2), colours.chunk(2, 2)
        painted = network(prompts, prompt_colours, queries, query_colours, hidden)
        # Visible pixels can be copied, and would flatter the score.
        asked, predicted = torch.where(is_hidden, targets, IGNORE), snap(painted.detach(), palettes)
        shown = torch.where(is_hidden[:, None], torch.rand_like(colours), colours)
        columns = [images, shown, colours, painted, paint(predicted, palettes)]
        return painting_loss(painted, colours, asked != IGNORE), self._counts(predicted, asked), columns


class PromptLearning(_Painting[Crops]):
    """Only the prompt learns, so that a frozen SegGPT paints one class white on black."""

    def __init__(
        self, prompt: LearnedPrompt, painter: Painter, schedule: Schedule, name: str, held_out: Sequence[View]
    ) -> None:
        super().__init__(prompt, schedule, (f"not {name}", name), held_out)
        self.painter = painter

    def stack(self, samples: Sequence[View]) -> Crops:
        return plain_crops(samples, self.painter.side)

    def score(self, counts: ClassCounts) -> float:
        return 100 * counts.iou_by_name(self.names).get(self.names[1], 0)

    def judge(self, network: nn.Module, batch: Crops) -> Judged:
        images, targets = (part.to(self.runtime.device) for part in batch)
        palettes = BLACK_AND_WHITE.to(images.device).expand(len(images), -1, -1)
        colours, painted = paint(targets, palettes), network(self.painter, images)
        predicted = snap(painted.detach(), palettes)
        columns = [images, colours, painted, paint(predicted, palettes)]
        return painting_loss(painted, colours, targets != IGNORE), self._counts(predicted, targets), columns
