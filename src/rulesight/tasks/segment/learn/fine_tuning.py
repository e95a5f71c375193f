"""The stages that fit a model to the user's images. Each is kept only if it does better in held-out exams."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
from torch import Tensor, nn

from rulesight.metrics.instances import InstanceScores
from rulesight.runs.weights import snapshot
from rulesight.tasks.batch import counted
from rulesight.tasks.segment.graph import Regions
from rulesight.tasks.segment.images.dataset import Dataset, first_pixels
from rulesight.tasks.segment.learn.evidence import EvidenceLearner
from rulesight.tasks.segment.learn.lessons import Course, Crops, Lesson, draw_batch, found_labels
from rulesight.tasks.segment.learn.networks.evidence import ReadyEvidence
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.learn.plan import PlannedStage, stack_share
from rulesight.tasks.segment.learn.rating import RatingLearner, draw_candidates, pooled, rated_candidates
from rulesight.tasks.segment.learn.rl.object_policy import ObjectPolicyLearner, Problem
from rulesight.tasks.segment.model.rater import shared_pixels
from rulesight.training import Engine, Stage, Validation
from rulesight.training.learner import Learner

_FEWEST_OWN_OBJECTS = 5  # in the exams; fewer say nothing of the model's own labels
_LESSONS_TO_COUNT = 8
_VIEWS, _STEADY, _PIXELS_FOR_VIEWS = 4, 0.98, 600_000

B = TypeVar("B")


class _Examined(EvidenceLearner):
    def __init__(self, model: Model, rate: float, course: Course) -> None:
        super().__init__(model.evidence, rate, [])
        self.model, self.course = model, course

    def loss(self, network: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        self.network.eval()  # The statistics of a few crops must not replace those in the norm layers.
        return super().loss(network, batch)

    def validate(self) -> Validation:
        return Validation(self.course.score(self.model))


def _tell_verdict(name: str, course: Course, before: float, after: float, engine: Engine) -> None:
    count = course.n_examined
    if not course.has_users_objects:
        measure = f"agreement with the steadiest reading of {count:,} held-out objects"
    elif course.is_held_out:
        measure = f"F1 on {count:,} of your objects, which were held out,"
    else:
        measure = f"F1 on {count:,} of your objects, which could not be held out,"
    verdict = "kept" if after > before else "refused, so the model stays as it was"
    engine.note(f"{name}: {verdict}. The {measure} went from {before:.3f} to {after:.3f}.")


def undo_unless_better(name: str, model: Model, start: dict[str, Tensor], course: Course, engine: Engine) -> None:
    """Judge what has been learned since the weights were `start`."""
    learned, after = snapshot(model.state_dict()), course.score(model)
    model.load_state_dict(start)
    _tell_verdict(name, course, before := course.score(model), after, engine)
    if after > before:
        model.load_state_dict(learned)


def _fit_if_better(
    name: str,
    steps: int,
    network: nn.Module,
    learner: Learner[B],
    batches: Callable[[np.random.Generator], B],
    course: Course,
    engine: Engine,
) -> bool:
    # Choosing among many validations would choose the exams' luck.
    stage = Stage(name, steps, validate_every=2**62, keep_start=True)
    result = engine.fit(stage, learner, batches)
    network.load_state_dict(result.weights)
    if engine.processes.is_main:
        scores = engine.folder.read_curves()[name]["val/score"]
        _tell_verdict(name, course, scores[0][1], scores[-1][1], engine)
    return result.step > 0


def _fit_evidence(stage: PlannedStage, model: Model, course: Course, engine: Engine) -> bool:
    name, steps, rate, _ = stage
    # Lessons of its own keep the network from forgetting the images that have no labels.
    given, own = Crops(course.given or course.own), Crops(course.own or course.given)
    sources = [given, own, given][: stack_share(model.config, 3)]
    learner = _Examined(model, rate, course)
    return _fit_if_better(name, steps, model.evidence, learner, lambda rng: draw_batch(sources, rng), course, engine)


def _taught_regions(model: Model, lesson: Lesson) -> Regions:
    """Leave out what is held out or unknown."""
    return model.regions(lesson.tile.within(lesson.targets[3] > 0))


class _ExaminedRating(RatingLearner):
    def __init__(self, model: Model, rate: float, course: Course, seen: tuple[Tensor, Tensor]) -> None:
        assert model.rater is not None
        super().__init__(model.rater, rate, seen)
        self.model, self.course = model, course

    def validate(self) -> Validation:
        return Validation(self.course.score(self.model))


def _fit_rater(stage: PlannedStage, model: Model, course: Course, engine: Engine) -> None:
    """Teach what the user counts as one object, which no evidence can tell a rater that expects another shape."""
    rated = [
        rated_candidates(model.judge(regions), shared_pixels(regions.superpixels, lesson.labels))
        for lesson in course.given
        if (regions := _taught_regions(model, lesson)).graph.n_edges
    ]
    if rated:
        learner = _ExaminedRating(model, stage.rate, course, pool := pooled(rated))
        batches = partial(draw_candidates, [pool])
        _fit_if_better(stage.name, stage.steps, learner.network, learner, batches, course, engine)


def _fit_object_policy(stage: PlannedStage, model: Model, course: Course, engine: Engine) -> None:
    """Reward the policy by the user's labels or, without any, by the rater and the user's rules."""
    problems = []
    for lesson in course.given or course.own:
        regions = _taught_regions(model, lesson) if course.given else model.regions(lesson.tile)
        judge = model.judge(regions).of_single_objects()
        if regions.graph.n_edges and (course.given or judge.own_rules):
            shared = shared_pixels(regions.superpixels, lesson.labels) if course.given else None
            problems.append(Problem(judge, shared))
    if problems and (policy := model.object_policy) is not None:
        learner = ObjectPolicyLearner(policy, stage.rate, lambda: course.score(model))

        def batch(rng: np.random.Generator) -> list[Problem]:
            return [problems[rng.integers(len(problems))]]

        _fit_if_better(stage.name, stage.steps, policy, learner, batch, course, engine)


def _warn_of_sparse_labels(model: Model, course: Course, engine: Engine) -> None:
    lessons = course.given[:_LESSONS_TO_COUNT] * (not model.config.partial)
    labelled = sum(np.count_nonzero(np.unique(each.labels)) for each in lessons)
    found = sum(int(found_labels(model, each.tile).max()) for each in lessons)
    if found > 2 * labelled + 2:
        engine.note(
            f"Warning: The labels hold {counted(int(labelled), 'object')} where the model finds {found:,}, and the "
            "others are taught as background. If you outlined only some, add --partial."
        )


def fine_tune(stages: dict[str, PlannedStage], model: Model, dataset: Dataset, engine: Engine) -> Course:
    """Learn from the labels, or else adapt in rounds until one is refused. Give the last course."""
    with engine.status("Making lessons from your images"):
        course = Course.of(model, dataset)
    if course.given:
        _warn_of_sparse_labels(model, course, engine)
        _fit_evidence(stages["labels"], model, course, engine)
        if "label-rating" in stages:
            _fit_rater(stages["label-rating"], model, course, engine)
    elif course.n_examined < _FEWEST_OWN_OBJECTS or not course.is_held_out:
        engine.note(f"adaptation: left out, as fewer than {_FEWEST_OWN_OBJECTS} objects can be held out to judge it by")
        return course
    for number, stage in enumerate(stage for stage in stages.values() if stage.name.startswith("adaptation")):
        course = Course.of(model, dataset) if number else course
        if not _fit_evidence(stage, model, course, engine):
            break
    if "objects" in stages:
        _fit_object_policy(stages["objects"], model, course, engine)
    return course


def choose_views(model: Model, dataset: Dataset, engine: Engine) -> None:
    """More views cost time in every prediction, so take them only where one view is unsteady."""
    assert isinstance(model.evidence, ReadyEvidence)
    if model.config.views is not None:
        return
    agreement = InstanceScores()
    for tile in first_pixels([*dataset.held_out, *dataset.tiles * dataset.holds_out], _PIXELS_FOR_VIEWS):
        agreement.add(found_labels(model, tile), found_labels(model, tile, _VIEWS))
    model.evidence.views = 1 if agreement.f1(0.5) >= _STEADY else _VIEWS
    found = f"One view of an image and {_VIEWS} turned ones agree on {agreement.f1(0.5):.0%} of the objects."
    verdict = "one is enough" if model.evidence.views == 1 else f"{_VIEWS} are kept; --views 1 is about twice as fast"
    engine.note(f"views: {verdict}. {found}")
