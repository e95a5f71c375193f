"""Carry out the plan of `train`: read the images, build the model, and run one stage after the other."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch

from rulesight.io.images.image import Image
from rulesight.runs.weights import snapshot
from rulesight.tasks.segment.images.dataset import Dataset, read_dataset
from rulesight.tasks.segment.images.survey import inferences, range_warning
from rulesight.tasks.segment.learn.embeddings import embedding_loss, fit_embeddings
from rulesight.tasks.segment.learn.evidence import fit_evidence
from rulesight.tasks.segment.learn.fine_tuning import choose_views, fine_tune, undo_unless_better
from rulesight.tasks.segment.learn.lessons import Course
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.learn.plan import PlannedStage, choose_start, earlier_config, plan
from rulesight.tasks.segment.learn.rewards import learn_from_rewards
from rulesight.tasks.segment.learn.warm_start import warm_start
from rulesight.tasks.segment.model.describe import with_look
from rulesight.tasks.segment.model.weights import read_ready
from rulesight.tasks.segment.settings import SegmentConfig
from rulesight.training import Engine

_SURVEYED_IMAGES = 9


def learn(given: SegmentConfig, engine: Engine) -> tuple[Model, str | None]:
    """Give the trained model, and any warning about the range of diameters that the user has been given."""
    given, ready = choose_start(given, engine.note)

    def surveyed(config: SegmentConfig, images: Iterator[Image]) -> SegmentConfig:
        return with_look(config, list(islice(images, _SURVEYED_IMAGES)), ready or read_ready())

    with engine.status("Reading images"):
        dataset = read_dataset(given, engine.fail, surveyed)
    config = dataset.config
    embedding_loss(dataset)  # A loss that needs labels is refused now, before anything is trained or written.
    for line in inferences(given, config):
        engine.note(line)
    if wrong_range := range_warning(dataset.typical_diameters, config):
        engine.note(f"Warning: {wrong_range}")
    torch.manual_seed(engine.seed_for("model"))
    model = Model(config)
    if ready is not None:
        model.start_from(ready)
    else:
        for name, network in model.named_children():
            if name != "embedder" or model.actor.embedding:  # Otherwise the earlier run may have none.
                engine.load_init(network, name)
    engine.start(config, dataset.fingerprint)
    model.to(engine.device)
    _run({stage.name: stage for stage in plan(config, earlier_config(config))}, model, dataset, engine)
    model.settle(dataset.tiles, ready)
    return model, wrong_range


def _run(stages: dict[str, PlannedStage], model: Model, dataset: Dataset, engine: Engine) -> None:
    config, is_ready = model.config, model.config.evidence == "ready"
    # The labels judge the ready model's stages on synthetic images, and so must not teach in them.
    prepared_on = dataset.without_labels() if is_ready else dataset
    complete = dataset.without_labels() if config.partial else dataset
    start = snapshot(model.state_dict())
    if "evidence" in stages:
        fit_evidence(stages["evidence"], model, prepared_on, engine)
    if "embeddings" in stages:
        fit_embeddings(stages["embeddings"].steps, model, complete, engine)
    if "warm-start" in stages:
        warm_start(stages["warm-start"], stages.get("rating"), model, prepared_on, engine)
    # Embeddings would go back to random weights.
    if is_ready and config.has_feedback and model.embedder is None and {"evidence", "warm-start"} & stages.keys():
        undo_unless_better("synthetic images", model, start, Course.of(model, dataset), engine)
    course = None if config.evidence == "filters" else fine_tune(stages, model, dataset, engine)
    if "rewards" in stages:
        start = snapshot(model.state_dict())
        learn_from_rewards(model, complete, engine)
        if is_ready and course is not None:
            learned_from = {id(tile) for tile in complete.tiles if tile.labels is not None}
            is_held_out = course.is_held_out and not any(id(exam.tile) in learned_from for exam in course.exams)
            undo_unless_better("rewards", model, start, replace(course, is_held_out=is_held_out), engine)
    if is_ready:
        choose_views(model, dataset, engine)
