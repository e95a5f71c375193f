"""Advantage actor-critic on sub-graphs, after Hilt et al., "Reinforcement learning for instance segmentation with
high-level priors" (ICCV Workshops 2023).

Besides the departures that `reinforcement` names, the baseline is the critic's mean over many fresh actions, and the
entropy is held near its target edge by edge, not as a sum over each sub-graph.
"""

import torch
from torch import nn

from rulesight.tasks.segment.learn.rl.base import ReinforcementLearner, centred
from rulesight.tasks.segment.learn.rl.critics import SubgraphCritic
from rulesight.tasks.segment.learn.rl.environment import Rollouts

_DRAWS_PER_ROLLOUT = 4  # asking the critic is cheaper than a multicut, and each draw lowers the gradient's noise
_ENTROPY_WEIGHT = 0.05


class AdvantageActorCritic(ReinforcementLearner):
    """The actor makes those actions likelier that a critic of sub-graphs rates above the others.

    It minimises the mean over sub-graphs g of -(Q(a_g) - mean Q) log p(a_g), for fresh actions a (4 S, E).
    """

    def build(self) -> dict[str, nn.Module]:
        actor = self.actor
        return {"critic": SubgraphCritic(actor.width, actor.depth, self.settings.subgraph_sizes, actor.embedding)}

    def learn(self, rollouts: Rollouts) -> None:
        covers = self.teach_subgraph_critic(rollouts)
        if not self.critic_is_ready:
            return

        policy, penalty = self.policy(rollouts)
        with torch.no_grad():
            logits = policy.sample_logits(_DRAWS_PER_ROLLOUT * self.settings.samples)
            values, _ = self.targets["critic"](rollouts.observation, logits.sigmoid(), covers)
        log_density = policy.log_density(logits)
        losses = [
            -(centred(value) * cover.total(log_density)).mean() for value, cover in zip(values, covers, strict=True)
        ]
        entropy_loss = self.entropy_surplus(policy, rollouts).square().mean()
        self.update_actor(torch.stack(losses).mean() + _ENTROPY_WEIGHT * entropy_loss + penalty)
