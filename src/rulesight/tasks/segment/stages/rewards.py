"""The stage in which the policy learns from rewards on the user's images."""

from contextlib import closing

import torch

from rulesight.tasks.segment.dataset import Dataset
from rulesight.tasks.segment.environment import Environment
from rulesight.tasks.segment.learners.a2c import AdvantageActorCritic
from rulesight.tasks.segment.learners.actor_only import ActorOnly
from rulesight.tasks.segment.learners.object_sac import ObjectSoftActorCritic
from rulesight.tasks.segment.learners.reinforcement import Extras, ReinforcementLearner
from rulesight.tasks.segment.learners.sac import SoftActorCritic
from rulesight.tasks.segment.learners.settings import Algorithm
from rulesight.tasks.segment.model import Model
from rulesight.tasks.segment.samples import make_samples
from rulesight.training import Engine, Stage

LEARNERS: dict[Algorithm, type[ReinforcementLearner]] = {
    "sac": SoftActorCritic,
    "a2c": AdvantageActorCritic,
    "object-sac": ObjectSoftActorCritic,
    "actor": ActorOnly,
}


def learn_from_rewards(model: Model, dataset: Dataset, engine: Engine, extras: Extras | None = None) -> None:
    config = model.config
    warm = config.evidence == "network" or config.labels is not None or config.init is not None
    tuning = config.learner.tuning(config.algorithm, warm=warm)
    stage = Stage("rewards", tuning.steps, validate_every=40, keep_start=True)
    if (result := engine.finished(stage)) is None:
        with engine.status("Building graphs of the images"):
            samples, held_out = (
                make_samples(map(model.regions, tiles), model.judge) for tiles in (dataset.tiles, dataset.held_out)
            )
        if not samples:
            engine.note("rewards: left out, as the evidence shows no objects in the images; check --diameter")
            return
        torch.manual_seed(engine.seed_for("critic"))
        environment = Environment(samples, held_out or samples, model.judge, config.learner)
        with closing(LEARNERS[config.algorithm](model.actor, environment, tuning, extras)) as learner:
            result = engine.fit(stage, learner, lambda rng: int(rng.integers(len(samples))))
    model.actor.load_state_dict(result.weights)
