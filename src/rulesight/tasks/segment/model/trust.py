"""How far the objects of one image can be trusted."""

from rulesight.tasks.segment.graph import Regions
from rulesight.tasks.segment.model.choice import Choice
from rulesight.tasks.segment.rules.reward import RuleReward

LOWEST_TRUST = 0.55


def trust_in(regions: Regions, choice: Choice, reward: RuleReward) -> float:
    return float(choice.ratings.mean()) if choice.count else 0.0
