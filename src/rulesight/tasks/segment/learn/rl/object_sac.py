"""Soft actor-critic on objects, after Hilt et al., "Reinforcement learning for instance segmentation with high-level
priors" (ICCV Workshops 2023).

Besides the departures that `reinforcement` names, an object earns the mean reward of the edges that touch it, and so
answers for what it does to its neighbours. The critics pass no messages inside objects. And the actor keeps the
stored partition but draws fresh actions, since the stored ones are partly random and say nothing of its spread.
"""

from torch import nn

from rulesight.rl.entropy import Temperature
from rulesight.tasks.segment.learn.rl.base import ReinforcementLearner, centred
from rulesight.tasks.segment.learn.rl.critics import TwinObjectCritics
from rulesight.tasks.segment.learn.rl.environment import Rollouts


class ObjectSoftActorCritic(ReinforcementLearner):
    """The actor climbs the gradient of the lower of two critics of objects, with one learned temperature.

    It minimises alpha log p(a_k) - min(Q1, Q2)(a_k) for fresh actions a (S, E), with objects k weighed by their edges.
    """

    def build(self) -> dict[str, nn.Module]:
        return {
            "critic": TwinObjectCritics(self.actor.width, self.actor.depth, self.actor.embedding),
            "temperature": Temperature(1, self.settings.temperature),
        }

    def learn(self, rollouts: Rollouts) -> None:
        objects, usual = rollouts.objects(), rollouts.actions.mean(0)
        # Each rollout has its own objects, so the rollouts are compared on the edges, which they share.
        gains = objects.mean(centred(objects.to_edges(rollouts.rewards(objects))))
        weights = objects.sizes / objects.sizes.sum()  # or else cutting an object in two would double its say
        values, side_loss = self.trained["critic"](self.critic_view(rollouts), rollouts.actions - usual, objects)
        self.update_critic((weights * (values - gains).square()).sum(), side_loss)
        if not self.critic_is_ready:
            return

        policy, penalty = self.policy(rollouts)
        logits, alpha = policy.sample_logits(len(rollouts.logits)), self.trained["temperature"]()
        values, _ = self.targets["critic"](rollouts.observation, logits.sigmoid() - usual, objects)
        # The temperature is detached, or the actor's loss would simply drive it to 0.
        losses = alpha.detach() * objects.mean(policy.log_density(logits)) - values.amin(0)
        self.update_actor((weights * losses).sum() + penalty)

        self.update_temperature(alpha, self.entropy_surplus(policy, rollouts).mean())
