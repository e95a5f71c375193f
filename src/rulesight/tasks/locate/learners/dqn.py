"""Deep Q-learning (Mnih et al., 2015), and double Q-learning (van Hasselt et al., 2016) as an option.

It departs from Jie et al. in its short episodes, in Adam, and in keeping the imitation loss after an imitation start.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rulesight.rl.collector import Collector
from rulesight.rl.replay import Experience, UniformReplay
from rulesight.rl.targets import follow, frozen_copy
from rulesight.tasks.locate.actions import GROUPS, NAMES, hits, rewards
from rulesight.tasks.locate.agent import QNetwork, States
from rulesight.tasks.locate.config import LocateConfig
from rulesight.tasks.locate.examples import Examples
from rulesight.tasks.locate.learners.imitation import imitation_loss, judge_trees, teacher_values
from rulesight.training import Runtime, Validation
from rulesight.training.learner import MadeOfParts

EPISODES = 8  # in each step, side by side
_EXPLORING_SHARE = 0.8  # of the steps, over which epsilon falls
_IMITATION_WEIGHT = 3.0


def targets(earned: Tensor, is_last: Tensor, valued: Tensor, choosing: Tensor, discount: float) -> Tensor:
    """Add to each reward the value, by `valued`, of the next action that is best by `choosing`."""
    return earned + discount * ~is_last * valued.gather(1, choosing.argmax(1, keepdim=True))[:, 0]


class QLearning(MadeOfParts):
    """One step plays a few episodes, and learns from one batch of replayed moves."""

    def __init__(self, agent: QNetwork, config: LocateConfig, examples: Examples, held_out: Examples) -> None:
        self.agent, self.settings, self.levels = agent, config.q, config.levels
        self.examples, self.held_out, self.imitates = examples, held_out, config.imitation.steps > 0
        self.target, self.replay = frozen_copy(agent), UniformReplay(config.q.replay)
        self.collector = Collector(self.play)

    def setup(self, runtime: Runtime) -> None:
        self.runtime = runtime
        optimiser = torch.optim.Adam(self.agent.parameters(), self.settings.rate, weight_decay=1e-4)
        self.trained, self.optimiser = runtime.prepare(self.agent, optimiser)
        self.target.to(runtime.device)

    @property
    def epsilon(self) -> float:
        last, first = self.settings.epsilon or ((0.05, 0.3) if self.imitates else (0.1, 1))
        return first + (last - first) * min(self.runtime.step / (_EXPLORING_SHARE * self.runtime.steps), 1)

    @torch.no_grad()
    def play(self, agent: QNetwork, images: Tensor, rng: np.random.Generator) -> Experience:
        """Move at random with the chance epsilon. Otherwise a coin picks the group, and its best action is taken."""
        states, objects, steps = States.start(images, agent.history), self.examples.objects_of(images), []
        found, count = hits(states.windows, objects), len(images)
        for step in range(self.settings.episode):
            values = agent(self.examples.maps, states)
            scaling, translation = (group.start + values[:, group].argmax(1).numpy() for group in GROUPS)
            best = np.where(rng.random(count) < 0.5, scaling, translation)
            actions = torch.from_numpy(
                np.where(rng.random(count) < self.epsilon, rng.integers(len(NAMES), size=count), best)
            )
            moved = states.after(actions)
            steps.append(
                states._asdict()
                | {"actions": actions, "rewards": rewards(states.windows, moved.windows, objects, found)}
            )
            if self.imitates:
                steps[-1]["taught"] = teacher_values(states.windows, objects, found, max(self.levels - 1 - step, 1))
            states, found = moved, found | hits(moved.windows, objects)
        return {name: torch.cat([step[name] for step in steps]) for name in steps[0]}

    def step(self, images: Tensor) -> dict[str, float]:
        runtime, settings = self.runtime, self.settings
        self.replay.add(played := self.collector.collect(self.agent, images, runtime.rng))
        scalars = {"epsilon": self.epsilon, "episode_reward": played["rewards"].sum().item() / len(images)}
        if self.replay.added < settings.head_start:
            return scalars

        batch, views = self.replay.draw(settings.batch, runtime.rng), self.examples.maps
        states, actions = States(*(batch[name] for name in States._fields)), batch["actions"]
        with torch.no_grad():
            valued = self.target(views, moved := states.after(actions))
            choosing = self.agent(views, moved) if settings.double else valued
        wanted = targets(batch["rewards"], moved.steps == settings.episode, valued, choosing, settings.discount)
        values = self.trained(views, states)
        loss = error = functional.huber_loss(values.gather(1, actions[:, None])[:, 0], wanted)
        if self.imitates:
            loss = error + _IMITATION_WEIGHT * imitation_loss(values, batch["taught"])
        runtime.update(loss, self.optimiser, clip=1, by_value=True)
        if (runtime.step + 1) % settings.target_every == 0:
            follow(self.target, self.agent, rate=1)
        return scalars | {"loss": error.item()}

    def validate(self) -> Validation:
        return judge_trees(self.agent, self.held_out, self.levels, self.runtime)

    def parts(self) -> Mapping[str, Any]:
        return {name: getattr(self, name) for name in ("agent", "target", "optimiser", "replay")}

    def export(self) -> dict[str, Tensor]:
        return self.agent.state_dict()
