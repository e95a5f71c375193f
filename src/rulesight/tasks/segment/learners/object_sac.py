"""Soft actor-critic on objects, after Hilt et al., "Reinforcement learning for instance segmentation with high-level
priors" (ICCV Workshops 2023).

Besides the departures that `reinforcement` names, an object earns the mean reward of the edges that touch it, and so
answers for what it does to its neighbours. The critics pass no messages inside objects. And the actor keeps the
stored partition but draws fresh actions, since the stored ones are partly random and say nothing of its spread.
"""

from torch import nn

from rulesight.rl.temperature import Temperature
from rulesight.tasks.segment.environment import Tries
from rulesight.tasks.segment.learners.reinforcement import ReinforcementLearner, centred
from rulesight.tasks.segment.networks import TwinObjectCritics


class ObjectSoftActorCritic(ReinforcementLearner):
    """The actor climbs the gradient of the lower of two critics of objects, with one learned temperature."""

    def build(self) -> dict[str, nn.Module]:
        return {
            "critic": TwinObjectCritics(self.actor.width, self.actor.depth, self.actor.embedding),
            "temperature": Temperature(1, self.settings.temperature),
        }

    def learn(self, tries: Tries) -> None:
        objects, usual = tries.objects(), tries.actions.mean(0)
        # Each try has its own objects, so the tries are compared on the edges, which they share.
        gains = objects.mean(centred(objects.to_edges(tries.rewards(objects))))
        weights = objects.sizes / objects.sizes.sum()  # or else cutting an object in two would double its say
        values, side_loss = self.trained["critic"](self.critic_view(tries), tries.actions - usual, objects)
        self.update_critic((weights * (values - gains).square()).sum(), side_loss)
        if not self.critic_is_ready:
            return

        policy, penalty = self.policy(tries)
        logits, alpha = policy.sample_logits(len(tries.logits)), self.trained["temperature"]()
        values, _ = self.targets["critic"](tries.seen, logits.sigmoid() - usual, objects)
        # The temperature is detached, or the actor's loss would simply drive it to 0.
        losses = alpha.detach() * objects.mean(policy.log_density(logits)) - values.amin(0)
        self.update_actor((weights * losses).sum() + penalty)

        self.update_temperature(alpha, self.entropy_surplus(policy, tries).mean())
