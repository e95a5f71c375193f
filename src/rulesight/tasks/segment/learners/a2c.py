"""Advantage actor-critic on sub-graphs, after Hilt et al., "Reinforcement learning for instance segmentation with
high-level priors" (ICCV Workshops 2023).

Besides the departures that `reinforcement` names, the baseline is the critic's mean over many fresh actions, and the
entropy is held near its target edge by edge, not as a sum over each sub-graph.
"""

import torch
from torch import nn

from rulesight.tasks.segment.environment import Tries
from rulesight.tasks.segment.learners.reinforcement import ReinforcementLearner, centred, subgraph_error
from rulesight.tasks.segment.networks import SubgraphCritic

_DRAWS_PER_TRY = 4  # asking the critic is cheaper than a multicut, and each draw lowers the gradient's noise
_ENTROPY_WEIGHT = 0.05


class AdvantageActorCritic(ReinforcementLearner):
    """The actor makes those actions likelier that a critic of sub-graphs rates above the others."""

    def build(self) -> dict[str, nn.Module]:
        actor = self.actor
        return {"critic": SubgraphCritic(actor.width, actor.depth, self.settings.subgraph_sizes, actor.embedding)}

    def learn(self, tries: Tries) -> None:
        covers = tries.subgraphs(self.settings.subgraph_sizes, self.runtime.rng)
        values, side_loss = self.trained["critic"](self.critic_view(tries), tries.actions, covers)
        self.update_critic(subgraph_error(values, tries, covers), side_loss)
        if not self.critic_is_ready:
            return

        policy, penalty = self.policy(tries)
        with torch.no_grad():
            logits = policy.sample_logits(_DRAWS_PER_TRY * self.settings.samples)
            values, _ = self.targets["critic"](tries.seen, logits.sigmoid(), covers)
        log_density = policy.log_density(logits)
        losses = [
            -(centred(value) * cover.total(log_density)).mean() for value, cover in zip(values, covers, strict=True)
        ]
        entropy_loss = self.entropy_surplus(policy, tries).square().mean()
        self.update_actor(torch.stack(losses).mean() + _ENTROPY_WEIGHT * entropy_loss + penalty)
