"""The stage that teaches the policy on graphs whose truth is known: of synthetic images, and of any labelled ones."""

from collections.abc import Sequence
from functools import cache
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from rulesight.tasks.segment.graph import Grid, Regions, WorkingImage
from rulesight.tasks.segment.images.dataset import Dataset
from rulesight.tasks.segment.learn.evidence import image_count
from rulesight.tasks.segment.learn.networks.policies import Actor, Observation
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.learn.plan import PlannedStage
from rulesight.tasks.segment.learn.rating import RatedCandidates, fit_rater, rated_candidates
from rulesight.tasks.segment.learn.rl.environment import TrainingGraph, training_graphs
from rulesight.tasks.segment.learn.synthetic.images import TrainingImage, synthetic_images
from rulesight.tasks.segment.model.rater import shared_pixels
from rulesight.tasks.segment.settings import Recipe, working_pixel
from rulesight.training import Engine, Stage, Validation
from rulesight.training.supervised import Supervised

_DOUBT = 0.015  # holds logits near 4, from where rewards can still move them


class WarmStart(Supervised[Sequence[TrainingGraph]]):
    """Fits the actor's mean action to the true cuts by cross-entropy."""

    def __init__(self, actor: Actor, rate: float, held_out: Sequence[TrainingGraph]) -> None:
        super().__init__(actor, rate)
        self.held_out = held_out

    def loss(self, network: nn.Module, batch: Sequence[TrainingGraph]) -> Tensor:
        device = self.runtime.device
        mean, spread, _ = network(Observation.join([sample.observation for sample in batch]).to(device))
        cuts = torch.from_numpy(np.concatenate([sample.cuts for sample in batch])).to(device)
        return cross_entropy(mean, _DOUBT + (1 - 2 * _DOUBT) * cuts) + 0.01 * spread.log().square().mean()

    @torch.no_grad()
    def validate(self) -> Validation:
        return Validation(-self.loss(self.network, self.held_out).item())


def _regions_of(model: Model, image: TrainingImage) -> Regions:
    pixel, channels = working_pixel(model.config), image.channels.astype(np.float32)
    grid = Grid(pixel, tuple(side * pixel for side in image.labels.shape))
    return model.regions(WorkingImage(channels.mean(0), grid, labels=image.labels.astype(np.int32), colours=channels))


def _rated(model: Model, images: Sequence[Regions]) -> list[RatedCandidates]:
    return [
        rated_candidates(model.judge(each), shared_pixels(each.superpixels, each.image.labels))
        for each in images
        if each.image.labels is not None and each.graph.n_edges
    ]


def warm_start(
    planned: PlannedStage, rating: PlannedStage | None, model: Model, dataset: Dataset, engine: Engine
) -> None:
    """Teach the policy, and then any rater on the same graphs."""
    config, settings, steps, rate = model.config, model.config.policy, planned.steps, planned.rate

    @cache
    def graphs() -> tuple[list[Regions], ...]:
        """Of synthetic images, of labelled ones, and of those that are held out."""
        recipe, rng = Recipe.of(config), np.random.default_rng(engine.seed_for("policy scenes"))
        count = image_count(config, 3 * settings.scenes, steps)  # The policy sees each image whole, not in crops.
        synthetic = islice(synthetic_images(rng, recipe), 0 if config.evidence == "filters" else count)
        labelled = ([tile for tile in tiles if tile.labels is not None] for tiles in (dataset.tiles, dataset.held_out))
        return [_regions_of(model, image) for image in synthetic], *(
            list(map(model.regions, each)) for each in labelled
        )

    stage = Stage("warm-start", steps, validate_every=100, keep_start=config.has_ready_policy, threads=1)
    if (result := engine.finished(stage)) is None:
        with engine.status("Building graphs for the warm start"):
            drawn, real, real_held_out = (training_graphs(images, model) for images in graphs())
        if not drawn and not real:
            engine.note("warm-start: left out, as the evidence shows no objects yet; train for more steps")
            return
        held_out, drawn = drawn[: len(drawn) // 10 + 1], drawn[len(drawn) // 10 + 1 :] or drawn
        pools = (drawn or real, real or drawn)
        learner = WarmStart(model.actor, rate, real_held_out or held_out or real)
        result = engine.fit(stage, learner, lambda rng: [pool[int(rng.integers(len(pool)))] for pool in pools])
    model.actor.load_state_dict(result.weights)
    if rating is not None and model.rater is not None:
        fit_rater(
            model.rater, lambda: [_rated(model, each) for each in graphs()[:2]], rating.steps, rating.rate, engine
        )
