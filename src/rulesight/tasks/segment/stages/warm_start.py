"""The stage that teaches the policy on graphs whose truth is known: of synthetic images, and of any labelled ones."""

from collections.abc import Sequence
from functools import cache
from itertools import islice

import numpy as np

from rulesight.tasks.segment.dataset import Dataset
from rulesight.tasks.segment.graph import Frame
from rulesight.tasks.segment.learners.warm_start import WarmStart
from rulesight.tasks.segment.model import Model
from rulesight.tasks.segment.ready.rating import RatedCandidates, shared_pixels
from rulesight.tasks.segment.regions import Regions
from rulesight.tasks.segment.samples import make_samples
from rulesight.tasks.segment.scenes.drawing import Scene, draw_scenes
from rulesight.tasks.segment.scenes.recipe import Recipe
from rulesight.tasks.segment.stages.evidence import fine_tuning, has_news_for_ready, scene_count
from rulesight.tasks.segment.stages.rating import fit_rater
from rulesight.tasks.segment.working import WorkingImage, working_pixel
from rulesight.training import Engine, Stage


def _regions_of(model: Model, scene: Scene) -> Regions:
    pixel, channels = working_pixel(model.config), scene.channels.astype(np.float32)
    frame = Frame(pixel, tuple(side * pixel for side in scene.labels.shape))
    return model.regions(WorkingImage(channels.mean(0), frame, labels=scene.labels.astype(np.int32), colours=channels))


def _rated(model: Model, images: Sequence[Regions]) -> list[RatedCandidates]:
    return [
        model.candidates(each).rated(model.description, shared_pixels(each.superpixels, each.image.labels))
        for each in images
        if each.image.labels is not None and each.graph.n_edges
    ]


def warm_start(model: Model, dataset: Dataset, engine: Engine) -> None:
    """Teach the policy, and then any rater. Those of the ready model learn only where there is something new."""
    config, settings = model.config, model.config.policy
    is_ready = config.evidence == "ready" and model.fits_ready_policy
    if config.evidence == "filters" and config.labels is None:
        return
    if is_ready and not has_news_for_ready(config):
        return
    steps, rate = fine_tuning(config, settings.steps, settings.rate, 3 if is_ready else 1)

    @cache
    def graphs() -> tuple[list[Regions], ...]:
        """Of synthetic images, of labelled ones, and of those that are held out."""
        recipe, rng = Recipe.of(config), np.random.default_rng(engine.seed_for("policy scenes"))
        # The policy sees a scene whole, and a stack holds many times the superpixels of an image.
        count = scene_count(config, settings.scenes * (3 if recipe.ndim == 2 else 1), steps)
        scenes = islice(draw_scenes(rng, recipe, wide=True), 0 if config.evidence == "filters" else count)
        labelled = ([tile for tile in tiles if tile.labels is not None] for tiles in (dataset.tiles, dataset.held_out))
        return [_regions_of(model, scene) for scene in scenes], *(list(map(model.regions, each)) for each in labelled)

    stage = Stage("warm-start", steps, validate_every=100, keep_start=is_ready, threads=1)
    if (result := engine.finished(stage)) is None:
        with engine.status("Building graphs for the warm start"):
            drawn, real, real_held_out = (make_samples(images, model) for images in graphs())
        if not drawn and not real:
            engine.note("warm-start: left out, as the evidence shows no objects yet; train for more steps")
            return
        held_out, drawn = drawn[: len(drawn) // 10 + 1], drawn[len(drawn) // 10 + 1 :] or drawn
        pools = (drawn or real, real or drawn)
        learner = WarmStart(model.actor, rate, real_held_out or held_out or real)
        result = engine.fit(stage, learner, lambda rng: [pool[int(rng.integers(len(pool)))] for pool in pools])
    model.actor.load_state_dict(result.weights)
    if model.rater is not None:
        fit_rater(model.rater, lambda: [_rated(model, images) for images in graphs()[:2]], 2 * steps, rate, engine)
