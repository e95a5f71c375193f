"""Sub-graph soft actor-critic, after Hilt et al., "Reinforcement learning for instance segmentation with high-level
priors" (ICCV Workshops 2023).

Besides the departures that `reinforcement` names, the critic is nearly linear in the actions, and entropy is a mean
over a sub-graph's edges rather than a sum, so that one first temperature suits every size.
"""

import torch
from torch import nn

from rulesight.rl.temperature import Temperature
from rulesight.tasks.segment.environment import Tries
from rulesight.tasks.segment.learners.reinforcement import ReinforcementLearner, subgraph_error
from rulesight.tasks.segment.networks import SubgraphCritic


class SoftActorCritic(ReinforcementLearner):
    """The actor climbs the gradient of a critic of sub-graphs, with one learned temperature per size."""

    def build(self) -> dict[str, nn.Module]:
        sizes = self.settings.subgraph_sizes
        return {
            "critic": SubgraphCritic(self.actor.width, self.actor.depth, sizes, self.actor.embedding),
            "temperature": Temperature(len(sizes), self.settings.temperature),
        }

    def learn(self, tries: Tries) -> None:
        covers = tries.subgraphs(self.settings.subgraph_sizes, self.runtime.rng)
        values, side_loss = self.trained["critic"](self.critic_view(tries), tries.actions, covers)
        self.update_critic(subgraph_error(values, tries, covers), side_loss)
        if not self.critic_is_ready:
            return

        policy, penalty = self.policy(tries)
        logits, alphas = policy.sample_logits(self.settings.samples), self.trained["temperature"]()
        log_density = policy.log_density(logits)
        values, _ = self.targets["critic"](tries.seen, logits.sigmoid(), covers)
        # The temperature is detached, or the actor's loss would simply drive it to 0.
        losses = [
            (alpha.detach() * cover.mean(log_density) - value).mean()
            for alpha, value, cover in zip(alphas, values, covers, strict=True)
        ]
        self.update_actor(torch.stack(losses).mean() + penalty)

        surplus = self.entropy_surplus(policy, tries)
        self.update_temperature(alphas, torch.stack([surplus[cover.edges].mean() for cover in covers]))
