"""Training: the patches' votes, the agent's imitation of a teacher, and then Q-learning."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from rulesight.errors import InputError
from rulesight.io.photos import digest_files
from rulesight.nn.pretrained import DINOV2_KINDS, load_pretrained
from rulesight.runs.folder import REPORT
from rulesight.tasks.batch import Outcome, hold_out, spread
from rulesight.tasks.locate import learners
from rulesight.tasks.locate.agent import QNetwork
from rulesight.tasks.locate.annotations import list_entries
from rulesight.tasks.locate.config import Lesson, LocateConfig, Sources
from rulesight.tasks.locate.examples import Examples, Marked, guessed, guessed_with_noise, make_examples
from rulesight.tasks.locate.model import Model
from rulesight.tasks.locate.predictor import LocatePredictor
from rulesight.tasks.locate.scoring import TEST_SPLITS, write_training_report
from rulesight.tasks.locate.votes import Guesses, Voter
from rulesight.training import Engine, Stage

_TRAINING_SPLITS = "trainval", "train"
_MOST_HELD_OUT, _MOST_REPORTED = 300, 60


def train(config: LocateConfig, engine: Engine) -> None:
    with engine.status("Reading images and boxes"):
        marked = _read(config.data, config, _TRAINING_SPLITS[:: -1 if config.val else 1], engine)
        held_out = (
            _read([config.val], Sources(image_folder=config.image_folder), TEST_SPLITS[::-1], engine)
            if config.val
            else []
        )
    if not held_out:
        marked, held_out = split(marked)

    torch.manual_seed(engine.seed_for("model"))
    with engine.status("Loading the model"):
        model = Model(load_pretrained(config.backbone, "--backbone", *DINOV2_KINDS), config)
        has_init = engine.load_init(model.own_parts(), "own", "agent")
    files = dict.fromkeys(path for entry, _ in marked + held_out for path in (entry.image, entry.annotation))
    engine.start(config, digest_files(files))
    model.to(engine.device)
    if not (config.votes.steps or has_init):
        engine.note("Without votes, the agent cannot see the objects. Raise --votes.steps, or give --init.")
    examples, exams = make_examples(model, marked, engine, fit=not has_init), make_examples(model, held_out, engine)
    fit_votes(model.voter, config.votes, examples, exams, engine)
    with engine.status("Collecting the votes"):
        torch.manual_seed(engine.seed_for("crops"))
        guesses = guessed_with_noise(model.voter, examples), guessed(model.voter, exams)
    fit_agent(model.agent, config, *guesses, engine)

    engine.save_model(model.weights())
    if engine.processes.is_main:
        with engine.status("Writing the report"):
            entries = [entry for entry, _ in spread(held_out, _MOST_REPORTED)]
            write_training_report(LocatePredictor(model, config, engine.folder), entries, config.out / REPORT)


def split(marked: list[Marked]) -> tuple[list[Marked], list[Marked]]:
    return hold_out(marked, min(len(marked) // 10, _MOST_HELD_OUT))


def fit_votes(
    voter: Voter, lesson: Lesson, examples: Examples[Tensor], held_out: Examples[Tensor], engine: Engine
) -> None:
    if lesson.steps:
        learner = learners.VoteLearner(voter, lesson.rate, examples, held_out)
        result = engine.fit(Stage("votes", lesson.steps, 200), learner, partial(examples.draw, learners.VOTING_BATCH))
        voter.load_state_dict(result.weights)


def fit_agent(
    agent: QNetwork, config: LocateConfig, examples: Examples[Guesses], held_out: Examples[Guesses], engine: Engine
) -> None:
    if config.imitation.steps:
        stage = Stage("imitation", config.imitation.steps, 200)
        pupil = learners.Imitation(agent, config.imitation.rate, config.levels, examples, held_out)
        agent.load_state_dict(engine.fit(stage, pupil, partial(examples.draw, learners.IMITATION_BATCH)).weights)
    if config.q.steps:
        stage = Stage("q-learning", config.q.steps, 200, keep_start=config.imitation.steps > 0)
        player = learners.QLearning(agent, config, examples, held_out)
        agent.load_state_dict(engine.fit(stage, player, partial(examples.draw, learners.EPISODES)).weights)


def _read(sources: Sequence[Path], options: Sources, usual_splits: Sequence[str], engine: Engine) -> list[Marked]:
    """Check every image before any long work, and keep those that have objects."""
    entries, outcome = list_entries(sources, options, usual_splits), Outcome()
    marked = list(outcome.each(entries, lambda entry: entry.read(outcome.warnings.append)[1]))
    outcome.tell(engine)
    if not any(len(objects) for _, objects in marked):
        raise InputError(f"{sources[0]} has no object that is not marked difficult or as a crowd. Add boxes.")
    return [(entry, objects) for entry, objects in marked if len(objects)]
