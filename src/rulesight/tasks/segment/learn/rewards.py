"""The stage in which the edge policy learns from rewards on the user's images."""

from contextlib import closing

import torch

from rulesight.tasks.segment.images.dataset import Dataset
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.learn.pictures import Illustrator
from rulesight.tasks.segment.learn.rl import LEARNERS
from rulesight.tasks.segment.learn.rl.environment import Environment, training_graphs
from rulesight.training import Engine, Stage


def learn_from_rewards(model: Model, dataset: Dataset, engine: Engine) -> None:
    config = model.config
    assert config.algorithm is not None
    tuning, through_critic = config.tuning, config.embeddings.use == "critic"
    stage = Stage("rewards", tuning.steps, validate_every=40, keep_start=True, threads=1)
    if (result := engine.finished(stage)) is None:
        with engine.status("Building graphs of the images"):
            samples, held_out = (
                training_graphs(map(model.regions, tiles), model, keep_images=through_critic)
                for tiles in (dataset.tiles, dataset.held_out)
            )
        if not samples:
            engine.note("rewards: left out, as the evidence shows no objects in the images; check --diameter")
            return
        torch.manual_seed(engine.seed_for("critic"))
        embedder = model.embedder if through_critic else None
        environment = Environment(samples, held_out or samples, model.reward, config.learner, embedder)
        pictures = Illustrator(model, dataset.held_out[0]) if config.tensorboard else None
        with closing(LEARNERS[config.algorithm](model.actor, environment, tuning, pictures)) as learner:
            result = engine.fit(stage, learner, lambda rng: int(rng.integers(len(samples))))
    model.load_state_dict(model.state_dict() | result.weights)
