"""Sub-graph soft actor-critic, after Hilt et al., "Reinforcement learning for instance segmentation with high-level
priors" (ICCV Workshops 2023).

Besides the departures that `reinforcement` names, the critic is nearly linear in the actions, and entropy is a mean
over a sub-graph's edges rather than a sum, so that one first temperature suits every size.
"""

import torch
from torch import nn

from rulesight.rl.entropy import Temperature
from rulesight.tasks.segment.learn.rl.base import ReinforcementLearner
from rulesight.tasks.segment.learn.rl.critics import SubgraphCritic
from rulesight.tasks.segment.learn.rl.environment import Rollouts


class SoftActorCritic(ReinforcementLearner):
    """The actor climbs the gradient of a critic of sub-graphs, with one learned temperature per size.

    As in Haarnoja et al. (ICML 2018), but with episodes of one step, it minimises the mean over sub-graphs g of
    alpha log p(a_g) - Q(a_g), for fresh actions a (S, E) that carry gradients.
    """

    def build(self) -> dict[str, nn.Module]:
        sizes = self.settings.subgraph_sizes
        return {
            "critic": SubgraphCritic(self.actor.width, self.actor.depth, sizes, self.actor.embedding),
            "temperature": Temperature(len(sizes), self.settings.temperature),
        }

    def learn(self, rollouts: Rollouts) -> None:
        covers = self.teach_subgraph_critic(rollouts)
        if not self.critic_is_ready:
            return

        policy, penalty = self.policy(rollouts)
        logits, alphas = policy.sample_logits(self.settings.samples), self.trained["temperature"]()
        log_density = policy.log_density(logits)
        values, _ = self.targets["critic"](rollouts.observation, logits.sigmoid(), covers)
        # The temperature is detached, or the actor's loss would simply drive it to 0.
        losses = [
            (alpha.detach() * cover.mean(log_density) - value).mean()
            for alpha, value, cover in zip(alphas, values, covers, strict=True)
        ]
        self.update_actor(torch.stack(losses).mean() + penalty)

        surplus = self.entropy_surplus(policy, rollouts)
        self.update_temperature(alphas, torch.stack([surplus[cover.edges].mean() for cover in covers]))
