"""Carry out the plan of `train`: read the images, build the model, and run one stage after the other."""

import hashlib
from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch

from rulesight.runs.folder import RunFolder
from rulesight.runs.weights import snapshot
from rulesight.tasks.segment.images.dataset import Dataset, read_dataset, some_images, with_geometry
from rulesight.tasks.segment.images.listed import list_inputs
from rulesight.tasks.segment.images.survey import inferences, range_warning
from rulesight.tasks.segment.learn import fine_tuning
from rulesight.tasks.segment.learn.embeddings import embedding_loss, fit_embeddings
from rulesight.tasks.segment.learn.evidence import fit_evidence
from rulesight.tasks.segment.learn.fine_tuning import Exams, choose_views, undo_unless_better
from rulesight.tasks.segment.learn.networks.evidence import ReadyEvidence
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.learn.plan import PlannedStage, choose_start, earlier_config, plan, teaching_stages
from rulesight.tasks.segment.learn.rewards import learn_from_rewards
from rulesight.tasks.segment.learn.warm_start import warm_start
from rulesight.tasks.segment.model.describe import with_look
from rulesight.tasks.segment.model.segmenter import Segmenter
from rulesight.tasks.segment.model.weights import ReadyWeights, read_ready
from rulesight.tasks.segment.settings import SegmentConfig
from rulesight.tasks.segment.teaching.feedback import Example, read_examples
from rulesight.tasks.segment.teaching.thresholds import marker_rule
from rulesight.training import Engine

_SURVEYED_IMAGES = 9

Stages = dict[str, PlannedStage]


def learn(given: SegmentConfig, engine: Engine) -> tuple[Model, str | None]:
    """Give the trained model, and any warning about the range of diameters that the user has been given."""
    given, ready = choose_start(given, engine.note)
    with engine.status("Reading images"):
        inputs = list_inputs(given.images, given, labels=given.labels, rejected=given.rejected, some_labels=True)
        config = with_geometry(given, inputs)
        surveyed = list(islice(some_images(inputs, config), _SURVEYED_IMAGES))
        config = with_look(config, surveyed, ready or read_ready()).completed()
        examples = read_examples(inputs, config, engine.note)
        start = Segmenter.ready(config, config.init if ready else None) if config.evidence == "ready" else None
        if examples and start and (rule := marker_rule(start, examples, engine.note)):
            config = config.replace(rules=(*config.rules, rule))
            examples = read_examples(inputs, config, lambda _: None)
        stages = {stage.name: stage for stage in plan(config, earlier_config(config))}
        if examples and len(stages) == len(teaching_stages(config)):  # The other images only give the views.
            dataset = read_dataset(config, inputs, engine.fail, _SURVEYED_IMAGES)
        else:
            dataset = read_dataset(config, inputs, engine.fail)
    embedding_loss(dataset)  # A loss that needs labels is refused now, before anything is trained or written.
    for line in inferences(given, config):
        engine.note(line)
    if wrong_range := range_warning(dataset.typical_diameters, config):
        engine.note(f"Warning: {wrong_range}")
    model = _first_model(config, ready, engine)
    engine.start(config, _fingerprint(dataset, examples))
    model.to(engine.device)
    if examples and config.has_ready_policy:
        _teach(stages, model, dataset, Exams.of(examples), ready, engine)
    else:
        _run(stages, model, dataset, Exams.of(examples), engine)
        model.settle(dataset.tiles, ready)
    return model, wrong_range


def _first_model(config: SegmentConfig, ready: ReadyWeights | None, engine: Engine) -> Model:
    torch.manual_seed(engine.seed_for("model"))
    model = Model(config)
    if ready is not None:
        model.start_from(ready)
        return model
    for name, network in model.named_children():
        if name != "embedder" or model.actor.embedding:  # Otherwise the earlier run may have none.
            engine.load_init(network, name)
    if config.init is not None and isinstance(model.evidence, ReadyEvidence):
        model.evidence.views = config.views or int(RunFolder(config.init).read_weights()["views"])
    return model


def _fingerprint(dataset: Dataset, examples: Sequence[Example]) -> str:
    digest = hashlib.sha256(dataset.fingerprint.encode())
    for image, feedback, _ in (vars(each).values() for each in examples):
        for values in image.pixels, feedback.labels, feedback.dots, feedback.rejected, np.array(feedback.count or 0):
            digest.update(values.tobytes())
    return digest.hexdigest()


def _teach(
    stages: Stages, model: Model, dataset: Dataset, exams: Exams, ready: ReadyWeights | None, engine: Engine
) -> None:
    """Compare the model at its start and its end, just as `find` and `predict` would compute, and keep the better."""
    config, network = model.config, model.evidence
    assert isinstance(network, ReadyEvidence)
    model.settle(dataset.tiles, ready)
    start, views, in_bytes = snapshot(model.state_dict()), network.views, network.in_bytes
    before, network.in_bytes, network.views = exams.scores(model), None, config.views or 1
    _run(stages, model, dataset, exams, engine)
    model.settle(dataset.tiles, ready)
    if not exams.verdict("teaching", before, exams.scores(model), engine):
        model.load_state_dict(start | {name: each for name, each in model.state_dict().items() if "embedder" in name})
        network.views, network.in_bytes = views, in_bytes


def _run(stages: Stages, model: Model, dataset: Dataset, exams: Exams, engine: Engine) -> None:
    config, is_ready = model.config, model.config.evidence == "ready"
    # The labels judge the ready model's stages on synthetic images, and so must not teach in them.
    prepared_on = dataset.without_labels() if is_ready else dataset
    start = snapshot(model.state_dict())
    if "evidence" in stages:
        fit_evidence(stages["evidence"], model, prepared_on, engine)
    if "embeddings" in stages:
        fit_embeddings(stages["embeddings"].steps, model, dataset, engine)
    if "warm-start" in stages:
        warm_start(stages["warm-start"], stages.get("rating"), model, prepared_on, engine)
    # Embeddings would go back to random weights.
    if is_ready and config.has_feedback and model.embedder is None and {"evidence", "warm-start"} & stages.keys():
        undo_unless_better("synthetic images", model, start, exams, engine)
    start, images = snapshot(model.state_dict()), [*dataset.held_out, *dataset.tiles * dataset.holds_out]
    if config.evidence != "filters" and config.has_feedback:
        fine_tuning.teach([stages[each.name] for each in teaching_stages(config)], model, exams, engine)
        choose_views(model, images, engine)
        if config.counts:
            fine_tuning.fit_thresholds(model, exams, engine)
        if not config.has_ready_policy:  # It began at random, so `_teach` would have nothing to go back to.
            undo_unless_better("teaching", model, start, exams, engine)
    elif config.evidence != "filters":
        rounds = [stage for name, stage in stages.items() if name.startswith("adaptation")]
        exams = fine_tuning.adapt(rounds, model, dataset, engine)
        choose_views(model, images, engine)
    if "objects" in stages:
        start = snapshot(model.state_dict())
        fine_tuning.fit_object_policy(stages["objects"], model, dataset, engine)
        undo_unless_better("objects", model, start, exams, engine)
    if "rewards" in stages:
        start = snapshot(model.state_dict())
        learn_from_rewards(model, dataset, engine)
        if is_ready:
            undo_unless_better("rewards", model, start, exams, engine)
