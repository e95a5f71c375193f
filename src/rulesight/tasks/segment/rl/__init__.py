"""Graphs and rules enter, and a better policy leaves, by reinforcement learning.

The `environment` makes rollouts on `training_graphs`. Rewards are shared in `groups` of edges, such as `subgraphs`, and
come from the rules or from `dice`. The learners are `sac`, `a2c`, `object_sac` and `actor_only`, on a common `base`,
with `critics`. Those teach the edge policy, and `object_policy` teaches the one that acts on whole objects.
"""

from rulesight.tasks.segment.config.learner import Algorithm
from rulesight.tasks.segment.rl.a2c import AdvantageActorCritic
from rulesight.tasks.segment.rl.actor_only import ActorOnly
from rulesight.tasks.segment.rl.base import ReinforcementLearner
from rulesight.tasks.segment.rl.object_sac import ObjectSoftActorCritic
from rulesight.tasks.segment.rl.sac import SoftActorCritic

LEARNERS: dict[Algorithm, type[ReinforcementLearner]] = {
    "sac": SoftActorCritic,
    "a2c": AdvantageActorCritic,
    "object-sac": ObjectSoftActorCritic,
    "actor": ActorOnly,
}
