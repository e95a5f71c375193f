"""The stage that teaches the evidence network, on drawn scenes and on any labelled images."""

from itertools import islice

import numpy as np

from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.dataset import Dataset
from rulesight.tasks.segment.learners.evidence import EvidenceLearner, varied_batch
from rulesight.tasks.segment.model import Model
from rulesight.tasks.segment.scenes.drawing import Scene, draw_scenes
from rulesight.tasks.segment.scenes.recipe import Recipe
from rulesight.training import Engine, Stage


def stack_share(config: SegmentConfig, amount: int) -> int:
    """Give a stack its smaller share of an amount, so that it trains in about the time of an image."""
    return -(-amount // 2) if config.ndim == 3 else amount


def scene_count(config: SegmentConfig, count: int, steps: int) -> int:
    """Give a third of `count`, as a scene holds some three crops, or less when training is too short for that many."""
    return max(min(count, 16 + 4 * (config.steps or steps)) // 3, 8)


def fine_tuning(config: SegmentConfig, steps: int, rate: float, divisor: int) -> tuple[int, float]:
    """Give the ready network its smaller share of the steps and the rate, as it has little left to learn."""
    return (-(-steps // divisor), rate / divisor) if config.evidence == "ready" else (steps, rate)


def has_news_for_ready(config: SegmentConfig) -> bool:
    """Tell whether labels or rules show the ready model more of the objects than their description does."""
    recipe = Recipe.of(config)
    return config.labels is not None or recipe.shape == "box" or bool(recipe.outlines or recipe.aspects)


def fit_evidence(model: Model, dataset: Dataset, engine: Engine) -> None:
    config, settings = model.config, model.config.network
    if config.evidence == "filters" or (config.evidence == "ready" and not has_news_for_ready(config)):
        return
    steps, rate = fine_tuning(config, settings.steps, settings.rate, 10)
    stage = Stage("evidence", steps, validate_every=500)
    if (result := engine.finished(stage)) is None:
        recipe, rng = Recipe.of(config), np.random.default_rng(engine.seed_for("evidence scenes"))
        with engine.status("Making synthetic images"):
            drawn = list(islice(draw_scenes(rng, recipe), scene_count(config, settings.scenes, steps)))
        held_out = min(len(drawn) // 8 * 2, 48)
        real = [Scene.of(tile.channels, tile.labels) for tile in dataset.tiles if tile.labels is not None]
        batch = stack_share(config, settings.batch)
        # The fewer the labelled images, the more the drawn scenes must keep the network from learning them by heart.
        n_real = round(batch * min(0.75, 0.25 + len(real) / 32)) if real else 0
        sources = [(drawn[held_out:], batch - n_real), (real, n_real)]
        learner = EvidenceLearner(model.evidence, rate, drawn[:held_out] + real[:8])
        result = engine.fit(stage, learner, lambda rng: varied_batch(sources, rng))
    model.evidence.load_state_dict(result.weights)
