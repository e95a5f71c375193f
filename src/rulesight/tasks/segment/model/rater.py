"""What a candidate object is worth, by the rater and the user's rules, and how far an image can be trusted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rulesight.tasks.segment.arrays.native import logistic
from rulesight.tasks.segment.graph import Floats, Objects, RegionGraph
from rulesight.tasks.segment.model.weights import Arrays
from rulesight.tasks.segment.rules import Count, Rule, Size, Spacing
from rulesight.tasks.segment.rules.base import combine
from rulesight.tasks.segment.rules.reward import RuleReward
from rulesight.tasks.segment.rules.selection import with_defaults
from rulesight.tasks.segment.settings import LENGTH, Description

N_FEATURES = 27 + LENGTH


def object_features(objects: Objects, cuts: Floats, description: Description) -> NDArray[np.float32]:
    """Take each edge's chance of being cut. Give (K, N_FEATURES), with a spread of about 1 and no unit."""
    graph, (low, high) = objects._graph, objects.stated_diameters
    nodes, edges, (owner, node) = graph.nodes, graph.edges, objects._members.tocoo().coords
    to_ground = graph.to_background.astype(float)

    def mean(ends_inside: int, values: Floats, where: Floats | float = 1.0) -> Floats:
        return objects._along(ends_inside, values * where) / (objects._along(ends_inside, where) + 1e-6)

    peak, cross_section = np.zeros(len(objects)), objects.axes[:, 0] ** (objects.ndim - 1)
    np.maximum.at(peak, owner, nodes.peak[node])
    shape = [
        2 * np.log(objects.diameter / np.sqrt(low * high)),
        2 * np.log(objects.diameter / low),
        2 * np.log(objects.diameter / high),
        np.log(np.maximum(1 - objects.fill, 0) + 0.01) + 3,
        2 * np.log(objects.aspect) - 1,
        4 * np.log(objects.perimeter / (np.pi * objects.diameter ** (objects.ndim - 1))),
        4 * objects.cut_off,
        3 * objects.exposed - 2,
        1.5 * objects.excess,
        4 * objects.usual_excess - 1.5,
    ]
    inside = [
        np.log(1.01 - objects.foreground) + 2.5,
        np.log(objects._mean(nodes.boundary) + 0.005) + 3,
        8 * objects._mean(nodes.depth) - 3,
        5 * peak - 4,
        np.log(np.bincount(owner)),
        *(
            np.log(objects._along(2, each) / cross_section + 0.02) + 2
            for each in (cuts, graph.boundary_probability, edges.boundary)
        ),
        4 * mean(2, edges.saddle) - 1,
    ]
    outline = [
        *(
            np.log(objects._along(1, (1 - each) * (1 - to_ground)) / cross_section + 0.02) + 2
            for each in (cuts, graph.boundary_probability)
        ),
        4 * mean(1, edges.boundary, 1 - to_ground) - 1,
        6 * mean(1, edges.depth, 1 - to_ground) - 1,
        8 * mean(1, edges.boundary, to_ground),
        10 * mean(1, edges.depth, to_ground) - 1,
        np.log(mean(1, 1 - cuts, to_ground) + 0.01) + 3,
        3 * np.log((np.maximum(objects.intensity, 0) + 0.1) / (np.maximum(mean(1, edges.intensity), 0) + 0.1)),
    ]
    said = np.broadcast_to(description.encoded(), (len(objects), LENGTH))
    return np.column_stack([*shape, *inside, *outline, said]).clip(-5, 5).astype(np.float32)


def perceptron(weights: Arrays, features: Floats, prefix: str = "") -> Floats:
    """Do in NumPy what `policy.Perceptron` does, and give logits (K,)."""
    for layer in 0, 2:
        features = np.maximum(features @ weights[f"{prefix}{layer}.weight"].T + weights[f"{prefix}{layer}.bias"], 0)
    return features @ weights[f"{prefix}4.weight"][0] + weights[f"{prefix}4.bias"][0]


def shared_pixels(superpixels: NDArray[np.int32], labels: NDArray[np.integer]) -> sparse.csr_array:
    """Count the pixels that each superpixel shares with each label."""
    return sparse.csr_array((np.ones(labels.size), (superpixels.ravel(), labels.ravel())))


def best_ious(members: sparse.csr_array, shared_by_node: sparse.csr_array) -> Floats:
    """Give each of K groups of nodes (K, N) its IoU with the true object that it matches best."""
    shared = (members @ shared_by_node).tocoo()
    unions = shared.sum(1)[shared.row] + shared_by_node.sum(0)[shared.col] - shared.data
    best = np.zeros(shared.shape[0])
    np.maximum.at(best, shared.row, shared.data / unions * (shared.col > 0))
    return best


def true_ratings(ious: Floats) -> Floats:
    """Give 0 up to an IoU of 0.4, rising to 1 at 0.9."""
    return np.clip((ious - 0.4) / 0.5, 0, 1)


_TRUST_IN_SIZE = 0.75
USUAL_F1 = 0.75
_NUCLEI_ODDS = (0.3, 0.85, 1.2, 1.9), (-1.2, 1.2, 1.2, -1.5)  # numbers of nuclei, and log odds
_CERTAIN = 0.93  # the mean foreground of an object that is kept however odd it is
_REJECTED = 0.01  # the rating below which it is dropped all the same, as when the user has rejected its like
_SMALLEST_ODDITY = 0.75  # of the smallest diameter


def own_rules(reward: RuleReward, description: Description) -> list[Rule]:
    """Give the rules that score and are no defaults. The rater has learned what the defaults say, and more."""
    usual = with_defaults((), description.shape, tiled=description.objects == "tiled")
    scoring = (rule for rule in reward.rules if rule.weight > 0 and not rule.selects)
    return [rule for rule in scoring if rule not in usual and not isinstance(rule, Size)]


def _by_nuclei(objects: Objects) -> Floats:
    """Give log odds for holding one nucleus, as most cells do. That of a cell at the image's edge may lie beyond it."""
    held = objects._members @ objects._graph.nodes.nuclei
    return np.nan_to_num(np.interp(np.where(objects.cut_off > 0.15, np.maximum(held, 0.6), held), *_NUCLEI_ODDS))


class Verdicts(NamedTuple):
    features: NDArray[np.float32]
    ratings: Floats  # see `true_ratings`
    merits: Floats  # the ratings, lowered for a size outside the stated range


@dataclass(frozen=True)
class Judge:
    """Judges any groups of the superpixels of one graph."""

    graph: RegionGraph
    cut_chances: Floats
    rater: Arrays
    description: Description
    reward: RuleReward
    price: float = USUAL_F1 / 2  # the merit from which one more object is expected to raise the image's F1

    @property
    def is_tiled(self) -> bool:
        return self.description.objects == "tiled"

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
        ratings = logistic(perceptron(self.rater, features) + _by_nuclei(objects))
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

    def are_clear(self, objects: Objects, ratings: Floats) -> NDArray[np.bool_]:
        """An odd object that is clearly there is kept and flagged, as it may be the finding."""
        is_large = objects.diameter / objects.stated_diameters[0] >= _SMALLEST_ODDITY
        return (objects.foreground > _CERTAIN) & is_large & (ratings > _REJECTED) & (not self.is_tiled)
