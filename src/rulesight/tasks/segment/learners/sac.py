"""Sub-graph soft actor-critic, after Hilt et al., "Reinforcement learning for instance segmentation with high-level
priors" (ICCV Workshops 2023).

It departs from the paper in two ways. Rewards are centred over several tries on one graph, since most of a raw
reward tells only which objects happen to be there. And the logits are tied to where they started, so that
what the warm start learned gives way only to a clear gain in reward.
"""

from typing import Any

import torch
from torch import Tensor

from rulesight.rl.distributions import SigmoidNormal
from rulesight.rl.replay import Replay
from rulesight.rl.targets import follow, frozen_copy
from rulesight.rl.temperature import Temperature
from rulesight.tasks.segment.environment import Environment
from rulesight.tasks.segment.networks import Actor, SubgraphCritic
from rulesight.training import Runtime, Validation

_CRITIC_HEAD_START = 0.2  # the share of the steps before the actor listens to the critic


def centred(values: Tensor) -> Tensor:
    """Subtract the mean over the tries, which run along the first axis."""
    return values - values.mean(0)


class SoftActorCritic:
    """Each step explores one graph, then updates critic, actor and temperature on a replayed one."""

    def __init__(self, actor: Actor, critic: SubgraphCritic, environment: Environment) -> None:
        self.actor, self.critic, self.environment = actor, critic, environment
        self.settings = settings = environment.settings
        self.start, self.target = frozen_copy(actor), frozen_copy(critic)
        self.temperature = Temperature(len(settings.subgraph_sizes), settings.temperature)
        self.replay = Replay(settings.replay)

    def setup(self, runtime: Runtime) -> None:
        self.runtime = runtime
        rates = {"actor": self.settings.actor_rate, "critic": self.settings.critic_rate, "temperature": 0.01}
        self.trained, self.optimisers = {}, {}
        for name, rate in rates.items():
            network = getattr(self, name)
            optimiser = torch.optim.Adam(network.parameters(), rate, fused=True)
            self.trained[name], self.optimisers[name] = runtime.prepare(network, optimiser)
        self.start.to(runtime.device)
        self.target.to(runtime.device)

    def step(self, index: int) -> dict[str, float]:
        runtime, settings = self.runtime, self.settings
        self.replay.add(self.environment.explore(self.actor, index, runtime.rng))
        entry = self.replay.draw(runtime.rng)
        index = int(entry.experience["index"])
        seen = self.environment.samples[index].seen.to(runtime.device)
        actions, rewards = (entry.experience[name].to(runtime.device) for name in ("actions", "rewards"))
        subgraphs = [edges.to(runtime.device) for edges in self.environment.subgraphs(index, runtime.rng)]

        values, _ = self.trained["critic"](seen, actions, subgraphs)
        # A mean over n edges varies n times less, so n makes the sizes count alike.
        errors = [
            edges.shape[1] * centred(value - rewards[:, edges].mean(2)).square().mean()
            for value, edges in zip(values, subgraphs, strict=True)
        ]
        critic_loss = torch.stack(errors).mean()
        runtime.update(critic_loss, self.optimisers["critic"], clip=1.0)
        self.replay.report(entry, critic_loss.item())
        follow(self.target, self.critic, settings.target_rate)
        scalars = {"loss": critic_loss.item(), "reward": rewards.mean().item()}
        if runtime.step < _CRITIC_HEAD_START * runtime.steps:
            return scalars

        mean, spread, _ = self.trained["actor"](seen)
        policy, alphas = SigmoidNormal(mean, spread), self.trained["temperature"]()
        logits = policy.sample_logits(settings.samples)
        log_density = policy.log_density(logits).mean(0)
        values, _ = self.target(seen, logits.sigmoid(), subgraphs)
        # The temperature is detached, or the actor's loss would simply drive it to 0.
        losses = [
            alpha.detach() * log_density[edges].mean() - value.mean()
            for alpha, value, edges in zip(alphas, values, subgraphs, strict=True)
        ]
        drift = (mean - self.start.distribution(seen).mean).square().mean()
        actor_loss = torch.stack(losses).mean() + settings.anchor * drift
        runtime.update(actor_loss, self.optimisers["actor"], clip=1.0)

        # The better the reward, the less the policy needs to explore.
        target_entropy = 0.05 + 0.95 * (1 - rewards.mean())
        surplus = torch.stack([policy.entropy().detach()[edges].mean() for edges in subgraphs]) - target_entropy
        runtime.update((alphas * surplus).mean(), self.optimisers["temperature"])
        return scalars | {"actor_loss": actor_loss.item(), "drift": drift.item(), "temperature": alphas.mean().item()}

    def validate(self) -> Validation:
        return Validation(self.environment.held_out_reward(self.actor))

    def _parts(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("actor", "critic", "target", "temperature", "replay")}
        return parts | {f"{name}_optimiser": optimiser for name, optimiser in self.optimisers.items()}

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def export(self) -> dict[str, Tensor]:
        return self.actor.state_dict()
