"""The stages of `train`, in their order."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch

from rulesight.io.images.image import Image
from rulesight.runs.folder import INFO, RunFolder
from rulesight.runs.weights import below, snapshot
from rulesight.tasks.segment.images.dataset import Dataset, read_dataset
from rulesight.tasks.segment.images.survey import inferences, range_warning
from rulesight.tasks.segment.learn.adaptation import adapt
from rulesight.tasks.segment.learn.calibration import calibrate
from rulesight.tasks.segment.learn.embeddings import embedding_loss, fit_embeddings
from rulesight.tasks.segment.learn.evidence import fit_evidence
from rulesight.tasks.segment.learn.fine_tuning import choose_views, fine_tune, undo_unless_better
from rulesight.tasks.segment.learn.lessons import Course
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.learn.rewards import learn_from_rewards, rewards_are_asked_for
from rulesight.tasks.segment.learn.starting import choose_start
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
    begun = engine.folder.info.stages if config.resume and (config.out / INFO).exists() else ()
    model = Model(config, with_embedder="embeddings" in begun)  # Every run of format 1 has that stage.
    if ready is not None:
        model.start_from(ready)
    elif config.init is not None:
        _take_earlier_run(model, config.init, engine)
    engine.start(config, dataset.fingerprint)
    model.to(engine.device)

    (_go_on_from_ready if config.evidence == "ready" else _learn_everything)(model, dataset, engine)
    if ready is not None:
        model.equal_find_if_unchanged(ready)
    return model, wrong_range


def _take_earlier_run(model: Model, init: Path, engine: Engine) -> None:
    if not below("object_policy", RunFolder(init).read_weights()):  # A run of format 2 has none.
        model.object_policy = None
    for name, network in model.named_children():
        if name != "embedder" or model.actor.embedding:  # Otherwise the earlier run may have none.
            engine.load_init(network, name)


def _learn_everything(model: Model, dataset: Dataset, engine: Engine) -> None:
    fit_evidence(model, dataset, engine)
    fit_embeddings(model, dataset, engine)
    warm_start(model, dataset, engine)
    if model.config.evidence == "network":
        adapt(model, dataset, engine)
    learn_from_rewards(model, dataset, engine)


def _go_on_from_ready(model: Model, dataset: Dataset, engine: Engine) -> None:
    # Only `fine_tune` knows which labels are held out, and what partial ones leave open.
    unlabelled = dataset.without_labels()
    complete = unlabelled if model.config.partial else dataset
    start, untouched = snapshot(model.state_dict()), model.digest()
    fit_evidence(model, unlabelled, engine)
    fit_embeddings(model, complete, engine)
    warm_start(model, unlabelled, engine)
    # Embeddings would go back to random weights.
    if model.config.labels is not None and model.embedder is None and model.digest() != untouched:
        undo_unless_better("synthetic images", model, start, Course.of(model, dataset), engine)
    calibrate(model, dataset, engine)
    course = fine_tune(model, dataset, engine)
    if rewards_are_asked_for(model):
        start = snapshot(model.state_dict())
        learn_from_rewards(model, complete, engine)
        learned_from = {id(tile) for tile in complete.tiles if tile.labels is not None}
        is_held_out = course.is_held_out and not any(id(exam.tile) in learned_from for exam in course.exams)
        undo_unless_better("rewards", model, start, replace(course, is_held_out=is_held_out), engine)
    choose_views(model, dataset, engine)
