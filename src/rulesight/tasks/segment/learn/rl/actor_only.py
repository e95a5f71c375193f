"""A policy gradient on objects with no critic, after the actor-only variant of Hilt et al., "Reinforcement learning
for instance segmentation with high-level priors" (ICCV Workshops 2023).

The original fits each stored action's probability to the raw reward by cross-entropy. Here, besides the departures
that `reinforcement` names, the loss is that of REINFORCE (Williams, 1992), with importance weights for actions that
were random or came from an older policy. An object earns the mean reward of the edges that touch it.
"""

from rulesight.tasks.segment.learn.rl.base import ReinforcementLearner, centred
from rulesight.tasks.segment.learn.rl.environment import Rollouts

_LARGEST_WEIGHT = 2.0  # a little bias, so that no single lucky action decides a step
_ENTROPY_WEIGHT = 0.05


class ActorOnly(ReinforcementLearner):
    """The actor makes those actions likelier whose objects earned more than in the other rollouts.

    It minimises the mean of -w A log p(a) over stored actions a (S, E), with advantage A and w = min(p / p_then, 2).
    """

    def learn(self, rollouts: Rollouts) -> None:
        objects = rollouts.objects()
        # Each rollout has its own objects, so the rollouts are compared on the edges, which they share.
        gains = centred(objects.to_edges(rollouts.rewards(objects)))
        # An action answers for all the edges of the objects at its ends.
        advantages = objects.to_edges(objects.total(gains))
        self.prioritise(gains.square().mean())

        policy, penalty = self.policy(rollouts)
        log_density = policy.log_density(rollouts.logits)
        weights = (log_density.detach() - rollouts.log_density).exp().clamp(max=_LARGEST_WEIGHT)
        entropy_loss = self.entropy_surplus(policy, rollouts).square().mean()
        self.update_actor(-(weights * advantages * log_density).mean() + _ENTROPY_WEIGHT * entropy_loss + penalty)
