"""Deep Q-learning (Mnih et al., 2015), and double Q-learning (van Hasselt et al., 2016) as an option.

It departs from Jie et al. in its episodes, which are whole trees, in its reward, in Adam, and in keeping the imitation
loss after an imitation start.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rulesight.rl.replay import Experience, UniformReplay
from rulesight.rl.targets import follow, frozen_copy
from rulesight.tasks.locate.agent import QNetwork, States
from rulesight.tasks.locate.config import LocateConfig
from rulesight.tasks.locate.examples import Examples
from rulesight.tasks.locate.guesses import Guesses
from rulesight.tasks.locate.learners.imitation import MOST_FORKS, imitation_loss, judge_trees
from rulesight.tasks.locate.learners.rewards import rewards, teacher_values
from rulesight.tasks.locate.search import Forest, search
from rulesight.training import Runtime, Validation
from rulesight.training.learner import MadeOfParts

EPISODES = 8  # in each step, side by side
_EXPLORING_SHARE = 0.8  # of the steps, over which epsilon falls
_IMITATION_WEIGHT = 3.0


def targets(earned: Tensor, is_last: Tensor, valued: Tensor, choosing: Tensor, discount: float) -> Tensor:
    """Add to each reward the value, by `valued`, of the next action that is best by `choosing`."""
    return earned + discount * ~is_last * valued.gather(1, choosing.argmax(1, keepdim=True))[:, 0]


def transitions(forest: Forest, earned: Tensor) -> Experience:
    """Give a row for each move that ends its episode, or that leads to a fork, whose state follows it."""
    cues, histories = forest.states
    images, nodes = torch.arange(len(cues))[:, None], torch.arange(1, forest.windows.shape[1])
    parents, matches = (nodes - 1) // 2, nodes[:, None] == forest.forks
    is_last, following = forest.moves_left[parents] == 0, matches.int().argmax(1)
    rows = {
        "cues": cues[images, parents, forest.actions, None].half(),
        "histories": histories[:, parents],
        "actions": forest.actions[..., None],
        "rewards": earned,
        "is_last": is_last.expand_as(earned),
        "next_cues": cues[:, following].half(),
        "next_histories": histories[:, following],
    }
    return {name: part[:, is_last | matches.any(1)].flatten(0, 1) for name, part in rows.items()}


class QLearning(MadeOfParts):
    """One step grows a few trees, and learns from one batch of replayed moves."""

    def __init__(
        self, agent: QNetwork, config: LocateConfig, examples: Examples[Guesses], held_out: Examples[Guesses]
    ) -> None:
        self.agent, self.settings, self.levels = agent, config.q, config.levels
        self.examples, self.held_out, self.imitates = examples, held_out, config.imitation.steps > 0
        self.target, self.replay = frozen_copy(agent), UniformReplay(config.q.replay)

    def setup(self, runtime: Runtime) -> None:
        self.runtime = runtime
        optimiser = torch.optim.Adam(self.agent.parameters(), self.settings.rate, weight_decay=1e-4)
        self.trained, self.optimiser = runtime.prepare(self.agent, optimiser)
        self.target.to(runtime.device)

    @property
    def epsilon(self) -> float:
        last, first = self.settings.epsilon or ((0.05, 0.3) if self.imitates else (0.1, 1))
        return first + (last - first) * min(self.runtime.step / (_EXPLORING_SHARE * self.runtime.steps), 1)

    def explore(self, states: States) -> Tensor:
        """With the chance epsilon, value the actions at random."""
        values = self.agent(states)
        return torch.where(torch.rand(len(values), 1) < self.epsilon, torch.rand_like(values), values)

    def step(self, images: Tensor) -> dict[str, float]:
        runtime, settings, objects = self.runtime, self.settings, self.examples.objects_of(images)
        guesses = self.examples.seen.of(images)
        forest = search(self.explore, guesses, settings.episode + 1, self.agent.history, MOST_FORKS)
        self.replay.add(transitions(forest, earned := rewards(forest, objects)))
        scalars = {"epsilon": self.epsilon, "episode_reward": earned.sum().item() / len(images)}
        if self.replay.added < settings.head_start:
            return scalars

        batch = self.replay.draw(settings.batch, runtime.rng)
        with torch.no_grad():
            valued = self.target(moved := States(batch["next_cues"], batch["next_histories"]))
            choosing = self.agent(moved) if settings.double else valued
        wanted = targets(batch["rewards"], batch["is_last"], valued, choosing, settings.discount)
        values = self.trained(States(batch["cues"], batch["histories"]), batch["actions"])[:, 0]
        # Most moves earn nothing, and the Huber loss would take the rare hits for outliers.
        loss = error = functional.mse_loss(values, wanted)
        if self.imitates:
            taught = teacher_values(forest, objects)
            loss = error + _IMITATION_WEIGHT * imitation_loss(self.trained(forest.states), taught)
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
