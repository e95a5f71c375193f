"""Training: evidence from drawn scenes, a warm start of the policy on them, then rewards on the user's images."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch

from rulesight.errors import RunError
from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment.batch import write_results
from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.dataset import Dataset, read_dataset
from rulesight.tasks.segment.environment import Environment
from rulesight.tasks.segment.graph import Frame
from rulesight.tasks.segment.learners.evidence import EvidenceLearner, varied_batch
from rulesight.tasks.segment.learners.sac import SoftActorCritic
from rulesight.tasks.segment.learners.warm_start import WarmStart
from rulesight.tasks.segment.model import Model
from rulesight.tasks.segment.networks import SubgraphCritic
from rulesight.tasks.segment.predictor import SegmentPredictor
from rulesight.tasks.segment.samples import Sample, majority_labels, make_samples
from rulesight.tasks.segment.scenes.drawing import Scene, draw_scenes
from rulesight.tasks.segment.working import WorkingImage, working_diameters, working_pixel
from rulesight.training import Engine, Stage


def train(config: SegmentConfig, engine: Engine) -> None:
    """Run every stage, then segment the training images into the run folder."""
    config = config.with_default_rules()
    with engine.status("Reading images"):
        dataset = read_dataset(config, engine.fail)
    torch.manual_seed(engine.seed_for("model"))
    model = Model(config)
    if config.init is not None:
        try:
            model.load_state_dict(RunFolder(config.init).read_weights())
        except RuntimeError:
            raise RunError(f"The networks of {config.init} have other sizes. Use its config.toml too.") from None
    engine.start(config, dataset.fingerprint)
    model.to(engine.device)

    _fit_evidence(model, engine)
    _warm_start(model, engine)
    _reinforce(model, dataset, engine)

    engine.save_model(model.state_dict())
    with engine.status("Segmenting the training images"):
        results = write_results(SegmentPredictor(model, engine.folder), dataset.listing, engine.folder.path)
    for failure in results.failures:
        if failure not in engine.failures:
            engine.fail(failure)


def _scenes(config: SegmentConfig, count: int, steps: int, seed: int) -> list[Scene]:
    """Draw `count` scenes, or fewer when training is too short to use them."""
    count = min(count, 32 + 4 * (config.steps or steps))
    return list(islice(draw_scenes(np.random.default_rng(seed), 2, working_diameters(config)), count))


def _fit_evidence(model: Model, engine: Engine) -> None:
    settings = model.config.evidence
    stage = Stage("evidence", settings.steps, validate_every=500)
    if (result := engine.finished(stage)) is None:
        with engine.status("Drawing scenes"):
            scenes = _scenes(model.config, settings.scenes, settings.steps, engine.seed_for("evidence scenes"))
        held_out = min(len(scenes) // 8 * 2, 96)
        learner = EvidenceLearner(model.evidence, settings.rate, scenes[:held_out])
        result = engine.fit(stage, learner, lambda rng: varied_batch(scenes[held_out:], settings.batch, rng))
    model.evidence.load_state_dict(result.weights)


def _scene_samples(model: Model, scenes: Sequence[Scene]) -> Sequence[Sample]:
    pixel, graphs = working_pixel(model.config), []
    for scene in scenes:
        frame = Frame(pixel, tuple(side * pixel for side in scene.image.shape))
        regions = model.regions(WorkingImage(scene.image.astype(np.float32), frame))
        labels = majority_labels(regions.superpixels, scene.labels)
        sizes = np.bincount(labels, regions.graph.nodes.size)
        graphs.append((regions.graph, np.where(sizes[labels] < model.judge.speck_size(scene.image.ndim), 0, labels)))
    return make_samples(graphs, model.judge)


def _warm_start(model: Model, engine: Engine) -> None:
    settings = model.config.policy
    stage = Stage("warm-start", settings.steps, validate_every=100)
    if (result := engine.finished(stage)) is None:
        with engine.status("Building graphs of new scenes"):
            scenes = _scenes(model.config, settings.scenes, settings.steps, engine.seed_for("policy scenes"))
            samples = _scene_samples(model, scenes)
        if not samples:
            engine.note("warm-start: left out, as the evidence shows no objects yet; train for more steps")
            return
        held_out, samples = samples[: len(samples) // 10 + 1], samples[len(samples) // 10 + 1 :] or samples
        learner = WarmStart(model.actor, settings.rate, held_out)
        result = engine.fit(stage, learner, lambda rng: [samples[i] for i in rng.integers(len(samples), size=2)])
    model.actor.load_state_dict(result.weights)


def _reinforce(model: Model, dataset: Dataset, engine: Engine) -> None:
    config = model.config
    stage = Stage("rewards", config.learner.steps, validate_every=40, keep_start=True)
    if (result := engine.finished(stage)) is None:
        with engine.status("Building graphs of the images"):
            samples, held_out = (
                make_samples(((model.regions(tile).graph, None) for tile in tiles), model.judge)
                for tiles in (dataset.tiles, dataset.held_out)
            )
        if not samples:
            engine.note("rewards: left out, as the evidence shows no objects in the images; check --diameter")
            return
        torch.manual_seed(engine.seed_for("critic"))
        critic = SubgraphCritic(config.policy.width, config.policy.depth, config.learner.subgraph_sizes)
        environment = Environment(samples, held_out or samples, model.judge, config.learner)
        learner = SoftActorCritic(model.actor, critic, environment)
        result = engine.fit(stage, learner, lambda rng: int(rng.integers(len(samples))))
    model.actor.load_state_dict(result.weights)
