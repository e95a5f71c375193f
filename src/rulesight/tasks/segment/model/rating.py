"""Rating whole candidate objects, and choosing among them. The policy sees only pairs of superpixels."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from rulesight.tasks.segment.arrays.numbering import renumbered
from rulesight.tasks.segment.config import LENGTH, Description
from rulesight.tasks.segment.graph import Floats, Hierarchy, Indices, Objects, RegionGraph
from rulesight.tasks.segment.model.ready.weights import Arrays
from rulesight.tasks.segment.rules import Size
from rulesight.tasks.segment.rules.base import combine
from rulesight.tasks.segment.rules.reward import RuleReward
from rulesight.tasks.segment.rules.selection import with_defaults

N_FEATURES = 27 + LENGTH
_TRUST_IN_SIZE = 0.75
_WORTH_KEEPING = 0.3  # the merit from which an object is expected to raise F1
_PRICE_OF_A_CELL = 0.9  # tiled objects cannot be dropped, so this only holds their number down
_CERTAIN = 0.93  # the mean foreground of an object that is kept however odd it is
_SMALLEST_ODDITY = 0.75  # of the smallest diameter


class RatedCandidates(NamedTuple):
    features: NDArray[np.float32]
    ratings: NDArray[np.float32]  # 0 up to an IoU of 0.4 with the best true object, rising to 1 at 0.9


def shared_pixels(superpixels: NDArray[np.int32], labels: NDArray[np.integer]) -> sparse.csr_array:
    """Count the pixels that each superpixel shares with each label."""
    return sparse.csr_array((np.ones(labels.size), (superpixels.ravel(), labels.ravel())))


@dataclass(frozen=True)
class Candidates:
    graph: RegionGraph
    cut_chances: Floats
    hierarchy: Hierarchy
    objects: Objects

    @classmethod
    def of(cls, graph: RegionGraph, cut_chances: Floats, diameters: tuple[float, float]) -> Self:
        hierarchy = Hierarchy.of(graph, cut_chances)
        return cls(graph, cut_chances, hierarchy, Objects(graph, *hierarchy.members(), diameters))

    def features(self, description: Description) -> NDArray[np.float32]:
        """Give (K, N_FEATURES), with a spread of about 1 and no unit of length or intensity."""
        graph, objects, cuts, (low, high) = self.graph, self.objects, self.cut_chances, self.objects.stated_diameters
        nodes, edges, (owner, node) = graph.nodes, graph.edges, self.hierarchy.members()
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

    def rated(self, description: Description, shared_by_node: sparse.csr_array) -> RatedCandidates:
        """Give the features with what the rater should say, from the `shared_pixels` of the graph's nodes."""
        shared = (self.objects._members @ shared_by_node).tocoo()
        unions = shared.sum(1)[shared.row] + shared_by_node.sum(0)[shared.col] - shared.data
        best = np.zeros(len(self.objects))
        np.maximum.at(best, shared.row, shared.data / unions * (shared.col > 0))
        return RatedCandidates(self.features(description), np.clip((best - 0.4) / 0.5, 0, 1).astype(np.float32))


def rate(rater: Arrays, features: Floats) -> Floats:
    """Do in NumPy what `networks.Rater` does, and give ratings (K,) from 0 to 1."""
    for layer in 0, 2:
        features = np.maximum(features @ rater[f"{layer}.weight"].T + rater[f"{layer}.bias"], 0)
    return expit(features @ rater["4.weight"][0] + rater["4.bias"][0])


def _gains(candidates: Candidates, merits: Floats, is_tiled: bool) -> Floats:
    objects = candidates.objects
    relative_diameter = objects.diameter / objects.stated_diameters[0]
    # By count alone, two doubtful halves would outweigh their whole.
    gains = (merits - (_PRICE_OF_A_CELL if is_tiled else _WORTH_KEEPING)) * relative_diameter**1.4
    # An odd object that is clearly there is kept and flagged, as it may be the finding.
    is_clear = (objects.foreground > _CERTAIN) & (relative_diameter >= _SMALLEST_ODDITY) & (not is_tiled)
    is_clear &= np.bincount(candidates.hierarchy.policy_level, minlength=len(objects)) > 0
    return np.where(is_clear, np.maximum(gains, 1e-3), gains)


def choose_objects(
    candidates: Candidates, rater: Arrays, description: Description, reward: RuleReward
) -> tuple[Indices, Floats]:
    """Give each node its object (N,), with 0 for the background, and each object its rating."""
    objects, hierarchy, is_tiled = candidates.objects, candidates.hierarchy, description.objects == "tiled"
    if not len(objects):
        return np.zeros(1, np.int64), np.zeros(0)
    ratings = rate(rater, candidates.features(description))
    # The rater has learned what the default rules say, and more, but from ranges of size that were only guessed.
    sizes = [rule for rule in reward.rules if isinstance(rule, Size)]
    merits = ratings * combine(sizes, objects) ** _TRUST_IN_SIZE
    chosen = hierarchy.best_partition(_gains(candidates, merits, is_tiled), may_drop=not is_tiled)

    usual = (*with_defaults((), description.shape, tiled=is_tiled), *sizes)
    scoring = [rule for rule in reward.rules if not rule.selects]
    if own := [rule for rule in scoring if rule not in usual and rule.weight > 0]:
        # The user's own rules may ask for objects that the rater doubts. They regroup what it kept, and drop nothing.
        merits = np.maximum(merits * combine(own, objects), combine(scoring, objects))
        kept = objects._members @ (candidates.graph.nodes.size * np.append(False, chosen >= 0))
        chosen = hierarchy.best_partition(np.where(2 * kept > objects.size, (merits + 1e-6) * kept, 0))
    chosen = np.append(-1, chosen)
    node_objects = reward.wanted_only(candidates.graph, renumbered(chosen + 1))
    return node_objects, ratings[chosen[np.unique(node_objects, return_index=True)[1][1:]]]
