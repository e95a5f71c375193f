"""What a candidate object is worth: the rater's verdict together with the user's rules."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from rulesight.tasks.segment.config import Description
from rulesight.tasks.segment.graph import Floats, Objects, RegionGraph
from rulesight.tasks.segment.model.rating import object_features, perceptron
from rulesight.tasks.segment.model.ready.weights import Arrays
from rulesight.tasks.segment.rules import Count, Rule, Size, Spacing
from rulesight.tasks.segment.rules.base import combine
from rulesight.tasks.segment.rules.reward import RuleReward
from rulesight.tasks.segment.rules.selection import with_defaults

_TRUST_IN_SIZE = 0.75
_WORTH_KEEPING = 0.3  # the merit from which an object is expected to raise F1
_PRICE_OF_A_CELL = 0.9  # tiled objects cannot be dropped, so this only holds their number down
_CERTAIN = 0.93  # the mean foreground of an object that is kept however odd it is
_SMALLEST_ODDITY = 0.75  # of the smallest diameter


def own_rules(reward: RuleReward, description: Description) -> list[Rule]:
    """Give the rules that score and are no defaults. The rater has learned what the defaults say, and more."""
    usual = with_defaults((), description.shape, tiled=description.objects == "tiled")
    scoring = (rule for rule in reward.rules if rule.weight > 0 and not rule.selects)
    return [rule for rule in scoring if rule not in usual and not isinstance(rule, Size)]


class Verdicts(NamedTuple):
    features: NDArray[np.float32]
    ratings: Floats  # see `true_ratings`
    merits: Floats  # the ratings, lowered for a size outside the stated range


@dataclass(frozen=True)
class Judge:
    """Judges any groups of the superpixels of one graph. Its constants decide the results of stored runs."""

    graph: RegionGraph
    cut_chances: Floats
    rater: Arrays
    description: Description
    reward: RuleReward

    @property
    def is_tiled(self) -> bool:
        return self.description.objects == "tiled"

    @property
    def price(self) -> float:
        """The merit below which an object counts as a loss."""
        return _PRICE_OF_A_CELL if self.is_tiled else _WORTH_KEEPING

    @cached_property
    def own_rules(self) -> list[Rule]:
        return own_rules(self.reward, self.description)

    def of_single_objects(self) -> Self:
        """Leave out the rules on number, under which every object would suffer for one too many."""
        rules = [rule for rule in self.reward.rules if not isinstance(rule, Count | Spacing)]
        return replace(self, reward=replace(self.reward, rules=rules))

    def objects(self, members: sparse.csr_array) -> Objects:
        """Take the matrix (K, N) of the nodes in each candidate."""
        owner, node = members.tocoo().coords
        return Objects(self.graph, owner, node, self.reward.diameters)

    def verdicts(self, objects: Objects) -> Verdicts:
        features = object_features(objects, self.cut_chances, self.description)
        ratings = expit(perceptron(self.rater, features))
        return Verdicts(features, ratings, ratings * self.size_fits(objects))

    def size_fits(self, objects: Objects) -> Floats:
        """The rater knows sizes too, but learned them from ranges that were only guessed."""
        return combine([rule for rule in self.reward.rules if isinstance(rule, Size)], objects) ** _TRUST_IN_SIZE

    def with_own_rules(self, objects: Objects, merits: Floats) -> Floats:
        """The user's own rules may ask for objects that the rater doubts, so a good fit to all rules is enough."""
        if not self.own_rules:
            return merits
        scoring = [rule for rule in self.reward.rules if not rule.selects]
        return np.maximum(merits * combine(self.own_rules, objects), combine(scoring, objects))

    def weights(self, objects: Objects) -> Floats:
        """By count alone, two doubtful halves would outweigh their whole."""
        return (objects.diameter / objects.stated_diameters[0]) ** 1.4

    def are_clear(self, objects: Objects) -> NDArray[np.bool_]:
        """An odd object that is clearly there is kept and flagged, as it may be the finding."""
        is_large = objects.diameter / objects.stated_diameters[0] >= _SMALLEST_ODDITY
        return (objects.foreground > _CERTAIN) & is_large & (not self.is_tiled)
