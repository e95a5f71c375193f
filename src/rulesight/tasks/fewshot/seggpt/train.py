"""SegGPT's stages: fine-tuning on the base classes, or two phases for each new class."""

import math
from collections.abc import Sequence
from functools import partial

import torch

from rulesight.tasks.batch import spread
from rulesight.tasks.fewshot.config import Schedule, SegGptSettings
from rulesight.tasks.fewshot.seggpt.learners import FineTuning, PromptLearning
from rulesight.tasks.fewshot.seggpt.model import LearnedPrompt, PromptedSegGpt
from rulesight.tasks.fewshot.seggpt.samples import (
    View,
    overviews_of,
    random_crops,
    random_pairs,
    sliding_crops,
    validation_pairs,
)
from rulesight.tasks.fewshot.supports import Plan, Support
from rulesight.training import Engine, Stage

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
