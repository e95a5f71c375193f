"""The stage that teaches the policy on graphs whose truth is known: of drawn scenes, and of any labelled images."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from rulesight.tasks.segment.dataset import Dataset
from rulesight.tasks.segment.graph import Frame
from rulesight.tasks.segment.learners.warm_start import WarmStart
from rulesight.tasks.segment.model import Model
from rulesight.tasks.segment.samples import Sample, make_samples
from rulesight.tasks.segment.scenes.drawing import SIDE, Scene, draw_scenes
from rulesight.tasks.segment.scenes.recipe import Recipe
from rulesight.tasks.segment.stages.evidence import scene_count
from rulesight.tasks.segment.working import WorkingImage, working_pixel
from rulesight.training import Engine, Stage

_WIDER = {2: 2.0, 3: 1.5}  # than the evidence's scenes, since rules speak of whole objects


def scene_samples(model: Model, scenes: Iterable[Scene]) -> Sequence[Sample]:
    pixel = working_pixel(model.config)

    def as_image(scene: Scene) -> WorkingImage:
        frame = Frame(pixel, tuple(side * pixel for side in scene.image.shape))
        return WorkingImage(scene.image.astype(np.float32), frame, labels=scene.labels.astype(np.int32))

    return make_samples((model.regions(as_image(scene)) for scene in scenes), model)


def warm_start(model: Model, dataset: Dataset, engine: Engine) -> None:
    config, settings = model.config, model.config.policy
    if config.evidence == "filters" and config.labels is None:
        return
    stage = Stage("warm-start", settings.steps, validate_every=100)
    if (result := engine.finished(stage)) is None:
        with engine.status("Building graphs for the warm start"):
            drawn: Sequence[Sample] = []
            if config.evidence == "network":
                recipe, rng = Recipe.of(config), np.random.default_rng(engine.seed_for("policy scenes"))
                scenes = draw_scenes(rng, recipe, int(_WIDER[recipe.ndim] * SIDE[recipe.ndim]), looks_per_layout=1)
                drawn = scene_samples(model, islice(scenes, scene_count(config, settings.scenes, settings.steps)))
            real, real_held_out = (
                make_samples((model.regions(tile) for tile in tiles if tile.labels is not None), model)
                for tiles in (dataset.tiles, dataset.held_out)
            )
        if not drawn and not real:
            engine.note("warm-start: left out, as the evidence shows no objects yet; train for more steps")
            return
        held_out, drawn = drawn[: len(drawn) // 10 + 1], drawn[len(drawn) // 10 + 1 :] or drawn
        pools = (drawn or real, real or drawn)
        learner = WarmStart(model.actor, settings.rate, real_held_out or held_out or real)
        result = engine.fit(stage, learner, lambda rng: [pool[int(rng.integers(len(pool)))] for pool in pools])
    model.actor.load_state_dict(result.weights)
