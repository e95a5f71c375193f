"""The stage in which the policy learns from rewards on the user's images."""

import torch

from rulesight.tasks.segment.dataset import Dataset
from rulesight.tasks.segment.environment import Environment
from rulesight.tasks.segment.learners.sac import SoftActorCritic
from rulesight.tasks.segment.model import Model
from rulesight.tasks.segment.networks import SubgraphCritic
from rulesight.tasks.segment.samples import make_samples
from rulesight.training import Engine, Stage


def learn_from_rewards(model: Model, dataset: Dataset, engine: Engine) -> None:
    config = model.config
    stage = Stage("rewards", config.learner.steps, validate_every=40, keep_start=True)
    if (result := engine.finished(stage)) is None:
        with engine.status("Building graphs of the images"):
            samples, held_out = (
                make_samples(map(model.regions, tiles), model.judge) for tiles in (dataset.tiles, dataset.held_out)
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
