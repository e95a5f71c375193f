"""What the reinforcement learners share: exploration and replay, optimisers, the anchor, validation and state.

All of them depart from Hilt et al. in two ways. Rewards are centred over several rollouts on one graph, since most of a
raw reward tells only which objects happen to be there. And the logits are tied to where they started, so that they
do not saturate, and what a warm start learned gives way only to a clear gain in reward.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rulesight.rl.collector import Collector, follow, frozen_copy
from rulesight.rl.entropy import SigmoidNormal
from rulesight.rl.replay import Replay
from rulesight.tasks.segment.learn.networks.embedder import embedding_features
from rulesight.tasks.segment.learn.networks.policies import Actor, Observation
from rulesight.tasks.segment.learn.rl.environment import Environment, Rollouts
from rulesight.tasks.segment.learn.rl.groups import Subgraphs
from rulesight.tasks.segment.settings.learner import Tuning
from rulesight.training import Runtime, Validation
from rulesight.training.learner import MadeOfParts
from rulesight.training.optimisers import Plateau, set_rate

Extras = Callable[[], tuple[Mapping[str, float], Mapping[str, NDArray[np.uint8]]]]
"""Gives further scalars and pictures to log at a validation. They have no part in the score."""

_TEMPERATURE_RATE = 0.01
_EMBEDDER_RATE = 3e-4
_CRITIC_HEAD_START = 80  # steps before the actor listens to the critic, but at most a fifth of the stage


def centred(values: Tensor) -> Tensor:
    """Subtract the mean over the rollouts, which run along the first axis."""
    return values - values.mean(0)


class ReinforcementLearner(MadeOfParts):
    """A subclass defines `learn`, and `build` if it trains more than the actor. Close it to stop explorer threads.

    Examples:
        One step of each learner, on a graph of two superpixels without labels.

        >>> from rulesight.rules import Objects, Size
        >>> from rulesight.tasks.segment.settings.learner import LearnerSettings
        >>> from rulesight.tasks.segment.learn.rl import LEARNERS
        >>> from rulesight.tasks.segment.learn.rl.environment import TrainingGraph
        >>> from rulesight.tasks.segment.rules.reward import RuleReward
        >>> graph, reward = Objects.from_labels([[0, 1, 2]])._graph, RuleReward([Size()], (1, 2))
        >>> graphs = [TrainingGraph.of(graph, reward, np.full(graph.n_edges, np.nan))]
        >>> environment = Environment(graphs, graphs, reward, settings := LearnerSettings())
        >>> for name, kind in LEARNERS.items():
        ...     learner = kind(Actor(8, 1), environment, settings.tuning(name, warm=False))
        ...     learner.setup(Runtime(torch.device("cpu"), steps=1))
        ...     print(name, "critic_loss" in learner.step(0), end="; ")
        sac True; a2c True; object-sac True; actor False;
    """

    def __init__(self, actor: Actor, environment: Environment, tuning: Tuning, extras: Extras | None = None) -> None:
        self.actor, self.environment, self.tuning, self.extras = actor, environment, tuning, extras
        self.settings = environment.settings
        self.networks: dict[str, nn.Module] = {"actor": actor, **self.build()}
        self.start = frozen_copy(actor)
        self.targets = nn.ModuleDict({name: frozen_copy(self.networks[name]) for name in {"critic"} & {*self.networks}})
        # The critic trains a copy of the embeddings. The actor reads the environment's, which follow as a target.
        self.embedder = copy.deepcopy(environment.embedder)
        self.replay = Replay(tuning.replay)
        self.collector = Collector(environment.explore, self.settings.explorers)

    def build(self) -> dict[str, nn.Module]:
        """Make the algorithm's "critic" and "temperature", if it has them."""
        return {}

    def learn(self, rollouts: Rollouts) -> None:
        """Update the networks on replayed rollouts."""
        raise NotImplementedError

    def setup(self, runtime: Runtime) -> None:
        self.runtime, settings = runtime, self.settings
        rates = {"actor": self.tuning.actor_rate, "critic": settings.critic_rate, "temperature": _TEMPERATURE_RATE}
        patience = min(settings.patience, max(runtime.steps // 2, 1))  # or else a short stage would end first
        self.trained, self.optimisers, self.plateaus = {}, {}, {}
        for name, network in self.networks.items():
            optimiser = torch.optim.Adam(network.parameters(), rates[name], fused=True)
            self.trained[name], self.optimisers[name] = runtime.prepare(network, optimiser)
            if name != "temperature":
                self.plateaus[name] = Plateau(rates[name], patience, settings.rate_drop)
        if self.embedder is not None:
            self.optimisers["embedder"] = torch.optim.Adam(self.embedder.parameters(), _EMBEDDER_RATE)
        self.start.to(runtime.device)
        self.targets.to(runtime.device)

    def step(self, index: int) -> dict[str, float]:
        """Explore one graph, then learn from a replayed one."""
        runtime = self.runtime
        experience = self.collector.collect(self.actor, index, runtime.rng)
        self.replay.add(experience)
        self._entry = self.replay.draw(runtime.rng)
        self._scalars = {"reward": experience["rule_rewards"].mean().item()}
        self.learn(self.environment.recall(self._entry.experience, runtime.step / runtime.steps, runtime.device))
        return self._scalars

    def prioritise(self, surprise: Tensor) -> None:
        """Tell the replay how much the rollouts of this step still have to teach."""
        self.replay.report(self._entry, surprise.item())

    def policy(self, rollouts: Rollouts) -> tuple[SigmoidNormal, Tensor]:
        """Give the policy with its gradients, and the penalty to add to the actor's loss."""
        mean, spread, side_loss = self.trained["actor"](rollouts.observation)
        drift = (mean - self.start.distribution(rollouts.observation).mean).square().mean()
        self._scalars |= {"drift": drift.item(), "mean_logit": mean.mean().item(), "spread": spread.mean().item()}
        return SigmoidNormal(mean, spread), self.tuning.anchor * drift + self.settings.side_loss * side_loss

    def entropy_surplus(self, policy: SigmoidNormal, rollouts: Rollouts) -> Tensor:
        """Give each edge's entropy (E,) less its target. The better the reward, the less there is to explore."""
        target = self.tuning.entropy + 0.95 * (1 - rollouts.rule_rewards.mean())
        self._scalars["target_entropy"] = target.item()
        return policy.entropy() - target

    @property
    def critic_is_ready(self) -> bool:
        return self.runtime.step >= min(_CRITIC_HEAD_START, self.runtime.steps / 5)

    def critic_view(self, rollouts: Rollouts) -> Observation:
        """Give what the critic learns from. Its gradients reach embeddings that are trained."""
        if self.embedder is None:
            return rollouts.observation
        self.embedder.zero_grad()
        return rollouts.observation.with_embeddings(*embedding_features(self.embedder, rollouts.images))

    def teach_subgraph_critic(self, rollouts: Rollouts) -> list[Subgraphs]:
        """Fit a `SubgraphCritic` to what sets the rollouts apart, on fresh sub-graphs of each size, and give those."""
        covers = rollouts.subgraphs(self.settings.subgraph_sizes, self.runtime.rng)
        values, side_loss = self.trained["critic"](self.critic_view(rollouts), rollouts.actions, covers)
        # A mean over n edges varies n times less, so n makes the sizes count alike.
        errors = [
            (cover.sizes * centred(value - rollouts.rewards(cover)).square()).mean()
            for value, cover in zip(values, covers, strict=True)
        ]
        self.update_critic(torch.stack(errors).mean(), side_loss)
        return covers

    def update_critic(self, error: Tensor, side_loss: Tensor) -> None:
        updated = self._update("critic", error + self.settings.side_loss * side_loss, watched=error.item())
        if updated and self.embedder is not None and self.environment.embedder is not None:
            self.runtime.average_gradients(self.embedder.parameters())
            self.optimisers["embedder"].step()
            follow(self.environment.embedder, self.embedder, self.settings.target_rate)
        self.prioritise(error)
        follow(self.targets["critic"], self.networks["critic"], self.settings.target_rate)

    def update_actor(self, loss: Tensor) -> None:
        # The actor's loss moves with the critic, so only the reward tells of progress.
        self._update("actor", loss, watched=-self._scalars["reward"])

    def update_temperature(self, alphas: Tensor, surplus: Tensor) -> None:
        """Lower each temperature whose entropy is above the target, and raise the others."""
        self.runtime.update((alphas * surplus.detach()).mean(), self.optimisers["temperature"])
        self._scalars["temperature"] = alphas.mean().item()

    def _update(self, name: str, loss: Tensor, watched: float) -> bool:
        rate = self.plateaus[name].step(self.runtime.processes.mean(watched))
        set_rate(self.optimisers[name], rate)
        self._scalars |= {f"{name}_loss": loss.item(), f"{name}_rate": rate}
        return self.runtime.update(loss, self.optimisers[name], clip=1.0)

    def validate(self) -> Validation:
        judged = self.environment.validate(self.actor)
        scalars, pictures = self.extras() if self.extras else ({}, {})
        return Validation(judged.score, {**scalars, **judged.scalars}, dict(pictures))

    def parts(self) -> dict[str, Any]:
        return {
            **self.networks,
            **{f"{name}_optimiser": optimiser for name, optimiser in self.optimisers.items()},
            **{f"{name}_plateau": plateau for name, plateau in self.plateaus.items()},
            **({"embedder": self.embedder, "target_embedder": self.environment.embedder} if self.embedder else {}),
            "start": self.start,
            "targets": self.targets,
            "replay": self.replay,
        }

    def export(self) -> dict[str, Tensor]:
        embedder = self.environment.embedder
        return self.actor.state_dict(prefix="actor.") | (embedder.state_dict(prefix="embedder.") if embedder else {})

    def close(self) -> None:
        self.collector.close()
