"""Graphs and rules enter, and a better policy leaves, by reinforcement learning.

The `environment` makes rollouts, whose rewards are shared in `groups` of edges. The learners are `sac`, `a2c`,
`object_sac` and `actor_only`, on a common `base`, with `critics`. Those teach the edge policy, and `object_policy`
teaches the one that acts on whole objects.
"""

from rulesight.tasks.segment.learn.rl.a2c import AdvantageActorCritic
from rulesight.tasks.segment.learn.rl.actor_only import ActorOnly
from rulesight.tasks.segment.learn.rl.base import ReinforcementLearner
from rulesight.tasks.segment.learn.rl.object_sac import ObjectSoftActorCritic
from rulesight.tasks.segment.learn.rl.sac import SoftActorCritic
from rulesight.tasks.segment.settings.learner import Algorithm

LEARNERS: dict[Algorithm, type[ReinforcementLearner]] = {
    "sac": SoftActorCritic,
    "a2c": AdvantageActorCritic,
    "object-sac": ObjectSoftActorCritic,
    "actor": ActorOnly,
}
