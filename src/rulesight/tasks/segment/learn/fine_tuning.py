"""The stages that fit a model to the user's images and feedback, and the exams that decide what is kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from rulesight.metrics.instances import InstanceScores
from rulesight.runs.weights import snapshot
from rulesight.tasks.batch import counted
from rulesight.tasks.segment.graph import Regions, WorkingImage
from rulesight.tasks.segment.images.dataset import Dataset, first_pixels
from rulesight.tasks.segment.learn.evidence import Batch, EvidenceLearner
from rulesight.tasks.segment.learn.lessons import Crops, Lesson, found_labels, own_lessons
from rulesight.tasks.segment.learn.networks.evidence import EvidenceNetwork, ReadyEvidence
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.learn.plan import GENTLE_RATING_RATE, PlannedStage, stack_share
from rulesight.tasks.segment.learn.rating import RatingLearner, draw_candidates, pooled, rated_candidates
from rulesight.tasks.segment.learn.rl.object_policy import ObjectPolicyLearner, Problem
from rulesight.tasks.segment.model.rater import shared_pixels
from rulesight.tasks.segment.teaching.answers import best_answers
from rulesight.tasks.segment.teaching.candidates import bolder
from rulesight.tasks.segment.teaching.feedback import Example, Score, n_objects, score_of
from rulesight.tasks.segment.teaching.thresholds import fitted_shifts
from rulesight.training import Engine, Stage, Validation
from rulesight.training.optimisers import Muon, trapezoid

_FEWEST_OWN_OBJECTS = 5  # in the exams; fewer say nothing of the model's own labels
_HELD_OUT_EVERY = 6  # of the images with feedback; with fewer, holding one out costs more than it guards
_LEVELS_THAT_LEARN = 3
_VIEWS, _STEADY, _PIXELS_FOR_VIEWS = 4, 0.98, 600_000
_SHARES, _SHIFTS, _COST_OF_MOVING = (0.25, 0.6, 1.0), (0.0, 0.6, 1.2), 0.05


@dataclass(frozen=True)
class Exams:
    """What a model is judged by: the user's feedback or, without any, its own steadiest reading."""

    learned: Sequence[Example] = ()
    held_out: Sequence[Example] = ()
    are_own: bool = False

    @classmethod
    def of(cls, examples: Sequence[Example]) -> Self:
        learned = [each for number, each in enumerate(examples, 1) if number % _HELD_OUT_EVERY]
        if not any(each.feedback.marks_objects for each in learned):
            return cls(examples)
        return cls(learned, examples[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY])

    def scores(self, model: Model) -> tuple[Score, Score]:
        """Give the scores of all examples, and of those that are held out."""
        held_out = score_of(segmenter := model.segmenter(), self.held_out)
        return held_out + score_of(segmenter, self.learned), held_out

    def verdict(self, name: str, before: tuple[Score, Score], after: tuple[Score, Score], engine: Engine) -> bool:
        """Tell whether the model has gained, and tell the user how much and on what."""
        is_kept = after[0].beats(before[0]) and after[1].is_no_worse_than(before[1])
        lines = []
        if self.are_own:
            is_kept = after[0].closeness > before[0].closeness
            agreement = f"agreement with the steadiest reading of {before[0].n_judged:,} held-out objects"
            lines.append(f"The {agreement} went from {before[0].closeness:.3f} to {after[0].closeness:.3f}.")
        else:
            lines += _in_words(before[0], after[0], "your")
            if self.held_out:
                lines.append(f"{counted(len(self.held_out), 'image')} of these had no part in the learning.")
                lines += _in_words(before[1], after[1], "their" if len(self.held_out) > 1 else "its")
            elif is_kept:
                lines.append(
                    f"That is in the {counted(len(self.learned), 'image')} that it learned from; others will gain less."
                )
        engine.note(" ".join([f"{name}: {'kept' if is_kept else 'refused, so the model stays as it was'}.", *lines]))
        return is_kept


def _in_words(before: Score, after: Score, whose: str) -> list[str]:
    old, new, lines = before.matches[0], after.matches[0], []
    if before.n_judged:
        lines.append(
            f"The F1 on {before.n_judged:,} of {whose} objects went from {old.f1:.2f} to {new.f1:.2f}: "
            f"it got {new.true_positives:,} right ({old.true_positives:,} before), "
            f"and drew {counted(new.false_positives, 'wrong outline')} ({old.false_positives:,} before)."
        )
        if round(old.f1, 2) == round(new.f1, 2) and before.closeness != after.closeness:
            lines.append(f"At stricter overlaps, it went from {before.closeness:.2f} to {after.closeness:.2f}.")
    if before.counted or before.miscounted:
        lines.append(
            f"Against {whose} count of {counted(before.counted, 'object')}, the errors of the images add up to "
            f"{after.miscounted:,} ({before.miscounted:,} before)."
        )
    return lines


def undo_unless_better(name: str, model: Model, start: dict[str, Tensor], exams: Exams, engine: Engine) -> None:
    """Judge what has been learned since the weights were `start`."""
    learned, after = snapshot(model.state_dict()), exams.scores(model)
    model.load_state_dict(start)
    if exams.verdict(name, exams.scores(model), after, engine):
        model.load_state_dict(learned)


class _FineTuning(EvidenceLearner):
    """Fits the evidence by Muon, which gains more than AdamW does from so few steps."""

    decay, clip = 0.1, 1.0

    def new_optimiser(self) -> Muon:
        kernels, others = list[nn.Parameter](), list[nn.Parameter]()
        for name, parameter in (each for each in self.network.named_parameters() if each[1].requires_grad):
            is_hidden = parameter.ndim > 1 and not name.startswith(("unet.stem", "unet.head"))
            (kernels if is_hidden else others).append(parameter)
        return Muon(kernels, others, self.rate, self.decay, bf16=False)

    def current_rate(self) -> float:
        step, steps = self.runtime.step, self.runtime.steps
        return self.rate * min(trapezoid(step, steps), (step + 1) / (0.1 * steps))

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        self.network.eval()  # The statistics of a few crops must not replace those in the norm layers.
        return super().loss(network, batch)

    def validate(self) -> Validation:
        """A network that has diverged ends its stage too, and is then refused by the exams."""
        return Validation(float(np.nan_to_num(super().validate().score, nan=-1e9, neginf=-1e9)))


def _fit_network(planned: PlannedStage, model: Model, lessons: Sequence[Lesson], engine: Engine) -> None:
    assert isinstance(model.evidence, EvidenceNetwork)
    stage = Stage(planned.name, planned.steps, validate_every=None)
    crops, size = Crops(lessons), stack_share(model.config, model.config.network.batch // 2)
    # The deepest levels hold most of the weights, which a few images could only spoil.
    model.evidence.unet.down[_LEVELS_THAT_LEARN:].requires_grad_(False)
    learner = _FineTuning(model.evidence, planned.rate, [crops.batch(size, np.random.default_rng(0))])
    result = engine.fit(stage, learner, partial(crops.batch, size))
    model.evidence.load_state_dict(result.weights)


class _ExaminedRating(RatingLearner):
    examine: Callable[[], float]

    def validate(self) -> Validation:
        return Validation(self.examine())


def _fit_rater(stage: PlannedStage, model: Model, lessons: Sequence[Lesson], exams: Exams, engine: Engine) -> None:
    """Teach what the user counts as one object, which no evidence can tell a rater that expects another shape."""
    graphs = [model.regions(lesson.image) for lesson in lessons]
    rated = [
        rated_candidates(model.judge(known), shared_pixels(known.superpixels, lesson.labels))
        for lesson, regions in zip(lessons, graphs, strict=True)
        if (known := Regions.of(lesson.image.within(lesson.targets[3] > 0), regions.evidence)).graph.n_edges
    ]

    def score() -> Score:
        return sum(map(Example.score, exams.learned, repeat(model.segmenter()), graphs), Score())

    if rated and model.rater is not None:
        learner = _ExaminedRating(model.rater, stage.rate, pool := pooled(rated))
        learner.examine, start = lambda: score().value, snapshot(model.rater.state_dict())
        sized = Stage(stage.name, stage.steps, validate_every=None, keep_start=True, threads=1)
        model.rater.load_state_dict(
            bold := snapshot(engine.fit(sized, learner, partial(draw_candidates, [pool])).weights)
        )
        if (share := GENTLE_RATING_RATE / stage.rate) < 1:
            # A bold change that mends only a few errors has learned those by heart, and harms other images.
            bold_errors = 1 - score().f1
            model.rater.load_state_dict(
                {name: start[name].lerp(end.to(start[name]), share) for name, end in bold.items()}
            )
            if bold_errors < (1 - score().f1) / 2:
                model.rater.load_state_dict(bold)


def fit_object_policy(stage: PlannedStage, model: Model, dataset: Dataset, engine: Engine) -> None:
    """Reward the policy by the rater and the user's rules."""
    first, *others = map(model.regions, first_pixels(dataset.tiles, 2 * _PIXELS_FOR_VIEWS))
    judges = [model.judge(each).of_single_objects() for each in (first, *others) if each.graph.n_edges]
    if (problems := [Problem(judge) for judge in judges if judge.own_rules]) and model.object_policy is not None:
        learner = ObjectPolicyLearner(model.object_policy, stage.rate, lambda: float(model.choose(first).ratings.sum()))
        sized = Stage(stage.name, stage.steps, validate_every=None, threads=1)
        result = engine.fit(sized, learner, lambda rng: [problems[rng.integers(len(problems))]])
        model.object_policy.load_state_dict(result.weights)


def _warn_of_sparse_marks(model: Model, examples: Sequence[Example], engine: Engine) -> None:
    complete = [each for each in examples if each.feedback.is_complete]
    complete = complete[: len(first_pixels([each.image for each in complete], _PIXELS_FOR_VIEWS))]
    marked = sum(n_objects(each.feedback.labels) + len(each.feedback.dots) for each in complete)
    if (found := sum(int(found_labels(model, each.image).max()) for each in complete)) > 2 * marked + 2:
        engine.note(
            f"Warning: You marked {counted(marked, 'object')} where the model finds {found:,}, and the "
            "others are taught as background. If you marked only some of those that you want, add --partial."
        )


def teach(stages: Sequence[PlannedStage], model: Model, exams: Exams, engine: Engine) -> None:
    """Learn from feedback. Each round finds the best rewarded outlines anew, with the network as it is by then."""
    _warn_of_sparse_marks(model, exams.learned, engine)
    lessons, start = list[Lesson](), snapshot(model.state_dict())
    for stage in (stage for stage in stages if stage.name != "label-rating"):
        with engine.status("Making lessons from your feedback"):
            answers = best_answers(model.segmenter(), exams.learned)
            lessons = [Lesson.of(each.image, answer) for each, answer in zip(exams.learned, answers, strict=True)]
        _fit_network(stage, model, lessons, engine)
    with engine.status("Choosing how much to change"):
        _temper(model, start, lessons)
    if stages[-1].name == "label-rating":
        _fit_rater(stages[-1], model, lessons, exams, engine)


def _temper(model: Model, start: dict[str, Tensor], lessons: Sequence[Lesson]) -> None:
    """Go back part of the way to the first weights where that costs little, so that less is forgotten.

    The idea is that of Wortsman et al. (2022). A short training also leaves the foreground too timid, so it is shifted.
    """
    assert isinstance(model.evidence, EvidenceNetwork)
    count = len(first_pixels([each.image for each in lessons], _PIXELS_FOR_VIEWS))
    examples, learned, worths = [each.excerpt() for each in lessons[:count]], snapshot(model.state_dict()), {}

    def go(share: float) -> None:
        moved = {name: start[name].lerp(end, share) for name, end in learned.items() if end.is_floating_point()}
        model.load_state_dict(learned | moved)

    for share in _SHARES:
        go(share)
        evidence = [(segmenter := model.segmenter()).evidence(each.image) for each in examples]
        for shift in _SHIFTS[: 1 if model.config.objects == "tiled" else None]:
            graphs = (
                Regions.of(each.image, bolder(maps, np.exp(shift)))
                for each, maps in zip(examples, evidence, strict=True)
            )
            score = sum(map(Example.score, examples, repeat(segmenter), graphs), Score())
            worths[share, shift] = (score.f1 + score.closeness) / 2 - _COST_OF_MOVING * share
    share, shift = max(worths, key=worths.__getitem__)
    go(share)
    model.evidence.shift_foreground(shift)


@torch.no_grad()
def fit_thresholds(model: Model, exams: Exams, engine: Engine) -> None:
    """Make the model as strict or as lenient as the user's counts ask."""
    assert model.rater is not None
    assert isinstance(model.evidence, EvidenceNetwork)
    with engine.status("Fitting thresholds to your counts"):
        shifts = fitted_shifts(model.segmenter(), exams.learned)
    model.evidence.shift_foreground(shifts.foreground)
    model.rater.get_parameter("4.bias").add_(shifts.rating)


def adapt(stages: Sequence[PlannedStage], model: Model, dataset: Dataset, engine: Engine) -> Exams:
    """Learn from the model's own reading in rounds, until one is refused. Give the last exams."""
    exams = Exams(are_own=True)
    for number in range(max(len(stages), 1)):  # Later stages need the exams, even without any round.
        with engine.status("Making lessons from your images"):
            lessons, held_out = own_lessons(model, dataset)
        exams = replace(exams, held_out=held_out)
        if not stages:
            break
        if (before := exams.scores(model))[0].n_judged < _FEWEST_OWN_OBJECTS:
            engine.note(f"adaptation: left out, as fewer than {_FEWEST_OWN_OBJECTS} objects can be held out")
            break
        start = snapshot(model.state_dict())
        _fit_network(stages[number], model, lessons, engine)
        if not exams.verdict(stages[number].name, before, exams.scores(model), engine):
            model.load_state_dict(start)
            break
    return exams


def choose_views(model: Model, images: Sequence[WorkingImage], engine: Engine) -> None:
    """More views cost time in every prediction, so take them only where one view is unsteady."""
    if not isinstance(model.evidence, ReadyEvidence) or model.config.views is not None:
        return
    agreement = InstanceScores()
    for image in first_pixels(images, _PIXELS_FOR_VIEWS):
        agreement.add(found_labels(model, image), found_labels(model, image, _VIEWS))
    model.evidence.views = 1 if agreement.f1(0.5) >= _STEADY else _VIEWS
    found = f"One view of an image and {_VIEWS} turned ones agree on {agreement.f1(0.5):.0%} of the objects."
    verdict = "one is enough" if model.evidence.views == 1 else f"{_VIEWS} are kept; --views 1 is about twice as fast"
    engine.note(f"views: {verdict}. {found}")
