"""SegGPT's stages and their learners: fine-tuning on the base classes, or two phases for each new class."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rulesight.io.photos import IGNORE
from rulesight.metrics.semantic import ClassCounts
from rulesight.nn.resizing import panel
from rulesight.tasks.batch import spread
from rulesight.tasks.fewshot.config import Schedule, SegGptSettings
from rulesight.tasks.fewshot.seggpt.model import BLACK_AND_WHITE, LearnedPrompt, PromptedSegGpt
from rulesight.tasks.fewshot.seggpt.painter import Painter, paint, painting_loss, snap
from rulesight.tasks.fewshot.seggpt.samples import (
    Crops,
    Pairs,
    View,
    fixed_pairs,
    overviews_of,
    plain_crops,
    random_crops,
    random_pairs,
    sliding_crops,
    validation_pairs,
)
from rulesight.tasks.fewshot.supports import Plan, Support
from rulesight.training import Engine, Stage, Validation
from rulesight.training.optimisers import cosine_restarts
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


_MOST_PROMPTS = 128  # labelled overviews that a run keeps
_SECOND_PHASE_SHARE = 0.01  # of the first phase's rate


def fit_seggpt(
    model: PromptedSegGpt,
    plan: Plan,
    supports: Sequence[Support],
    held_out: Sequence[Support],
    settings: SegGptSettings,
    engine: Engine,
) -> None:
    model.settings = settings
    model.span = model.span or min(
        max(max(each.photo.shape) for each in supports), round(1.25 * model.painter.overview)
    )
    overviews, val = (list(overviews_of(each, model.span, model.painter.overview)) for each in (supports, held_out))
    if plan.n_old:
        for number in range(plan.n_old, len(plan.learned)):
            _learn_prompt(model, number, plan.learned[number], overviews, val, engine)
        return
    model.n_base = len(plan.learned)
    if settings.base.epochs:
        _fine_tune(model, plan, *_split(overviews, val, set(range(model.n_base)), engine), engine)
    model.remember(spread(overviews, _MOST_PROMPTS))


def epoch_stage(name: str, schedule: Schedule, samples: int, processes: int) -> Stage:
    """An epoch is rounded up to equal stretches between validations, so that the last one falls on its end."""
    stretch = math.ceil(samples / (schedule.batch * processes * schedule.validations))
    return Stage(name, schedule.epochs * schedule.validations * stretch, validate_every=stretch, keep_start=True)


def _split(overviews: list[View], val: list[View], needed: set[int], engine: Engine) -> tuple[list[View], list[View]]:
    """Hold out a tenth of the overviews that show a needed class, if the rest still shows them all."""
    if val:
        return overviews, val
    shown, kept = [overview.classes & needed for overview in overviews], set(range(len(overviews)))
    for index in reversed(range(len(overviews))):
        rest = set().union(*(shown[other] for other in kept - {index}))
        if shown[index] and rest == needed and len(overviews) - len(kept) < len(overviews) / 10:
            kept.remove(index)
    if len(kept) == len(overviews):
        engine.note("Warning: no image can be spared for validation, so the training images choose the best weights.")
    held_out = [overview for index, overview in enumerate(overviews) if index not in kept]
    return [overviews[index] for index in sorted(kept)], held_out or overviews


def _fine_tune(model: PromptedSegGpt, plan: Plan, overviews: list[View], val: list[View], engine: Engine) -> None:
    painter, schedule = model.painter, model.settings.base
    painter.thaw()
    result = engine.fit(
        epoch_stage("base", schedule, len(overviews) ** 2, engine.processes.count),
        FineTuning(
            painter,
            schedule,
            plan.learned,
            validation_pairs(overviews, val, painter.side, model.settings.validation_samples),
        ),
        partial(random_pairs, overviews, painter, model.n_base, schedule.batch),
    )
    painter.load_state_dict(result.weights)
    painter.eval().requires_grad_(False)


def _learn_prompt(
    model: PromptedSegGpt, number: int, name: str, overviews: list[View], val: list[View], engine: Engine
) -> None:
    side, schedule = model.painter.side, model.settings.novel
    examples = [model.embed(overview.image / 255) for overview in overviews if number in overview.classes]
    torch.manual_seed(engine.seed_for(f"prompt-{number}"))
    prompt = LearnedPrompt(side, torch.stack(examples or [model.embeddings[0]]).mean(0)).to(engine.device)
    crops, held_out = (sliding_crops(each, number) for each in _split(overviews, val, {number}, engine))
    held_out = spread(held_out, model.settings.validation_samples)
    showing = [crop for crop in crops if (crop.targets == 1).any()] or crops
    # The first phase finds the class. The second also sees crops without it, which cuts false alarms.
    for phase, pool, rate in (1, showing, schedule.rate), (2, crops, schedule.rate * _SECOND_PHASE_SHARE):
        result = engine.fit(
            epoch_stage(f"prompt-{number}-phase-{phase}", schedule, len(pool), engine.processes.count),
            PromptLearning(prompt, model.painter, schedule.replace(rate=rate), name, held_out),
            partial(random_crops, pool, side, schedule.batch),
        )
        prompt.load_state_dict(result.weights)
    model.novel.append(prompt)
