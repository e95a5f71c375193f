"""From actions to objects, and from objects to rewards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.graph import UNIT_BALL, Floats, Indices, Objects, RegionGraph
from rulesight.tasks.segment.rules.base import Rule, combine
from rulesight.tasks.segment.rules.context import Count, Spacing


def partition(graph: RegionGraph, actions: NDArray) -> Indices:
    """Turn actions (E,), the chance of cutting each edge, into each node's object (N,), with 0 for background."""
    cut = np.clip(actions.astype(np.float64), 0.001, 0.999)
    parts = native.multicut(graph.n_nodes, graph.edges.ends, np.log((1 - cut) / cut))
    is_object = np.ones(parts.max() + 1, bool)
    is_object[parts[graph.nodes.is_background]] = False
    return renumbered(parts + 1, is_object)


@dataclass(frozen=True)
class RuleReward:
    """The user's rules, applied to partitions of a graph with N nodes and E edges. Rewards run from 0 to 1.

    An object earns the product of its rules' scores, r = prod(score ** weight), and an edge the mean of its ends.
    Hilt et al. (ICCV Workshops 2023) take the maximum of the ends instead.

    Attributes:
        diameters: The stated range, in the run's pixels.

    Examples:
        Two halves of a square earn less than the square, whose diameter of 11.3 is in the range.

        >>> from rulesight.rules import Size
        >>> graph = Objects.from_labels(np.pad(np.tile(np.repeat([1, 2], 5), (10, 1)), 1))._graph
        >>> reward = RuleReward([Size(whole=0)], (11, 12))
        >>> [reward.edge_rewards(graph, np.array(objects)).mean().round(2).item() for objects in ([0, 1, 2], [0, 1, 1])]
        [0.4, 1.0]
    """

    rules: Sequence[Rule]
    diameters: tuple[float, float]

    def objects(self, graph: RegionGraph, node_objects: Indices) -> Objects:
        return Objects.from_partition(graph, node_objects, self.diameters)

    def speck_size(self, ndim: int) -> float:
        """Give the size below which a spot is debris: that of a ball of half the smallest diameter."""
        return UNIT_BALL[ndim] * (self.diameters[0] / 4) ** ndim

    def unselective(self) -> Self:
        """Give the same without the rules that leave objects out."""
        kept = [rule for rule in self.rules if not rule.selects and not isinstance(rule, Count | Spacing)]
        return replace(self, rules=kept)

    def unwanted(self, objects: Objects) -> NDArray[np.bool_]:
        return combine([rule for rule in self.rules if rule.selects], objects) < 0.5

    def final_objects(self, graph: RegionGraph, actions: NDArray) -> Indices:
        """Partition as for a result: a speck joins the neighbour it is least cut from, and unwanted objects go."""
        node_objects = partition(graph, actions)
        objects, sides = self.objects(graph, node_objects), node_objects[graph.edges.ends]
        is_speck = np.append(False, (objects.size < self.speck_size(objects.ndim)) & (objects.cut_off == 0))
        parts_objects = sides.all(1) & (sides[:, 0] != sides[:, 1])
        edge, end = np.nonzero(is_speck[sides] & parts_objects[:, None])
        if len(edge):
            closest_first = np.argsort((actions[edge] - 1) * graph.edges.length[edge], kind="stable")
            first_of_speck = np.unique(sides[edge, end][closest_first], return_index=True)[1]
            joined = sides[edge[closest_first][first_of_speck]]
            node_objects = native.linked(len(is_speck), joined)[node_objects]
        return renumbered(node_objects, ~self.unwanted(self.objects(graph, node_objects)))

    def node_rewards(self, graph: RegionGraph, node_objects: Indices) -> Floats:
        """Give each superpixel (N,) its object's score or, if it joined the background, the evidence for that."""
        objects = self.objects(graph, node_objects)
        # An unwanted object will be left out. If that earned nothing, it would gain by joining a wanted neighbour.
        scores = np.append(0, np.maximum(combine(self.rules, objects), 0.7 * self.unwanted(objects)))[node_objects]
        doubt = 1 - graph.nodes.foreground / np.maximum(graph.nodes.size, 1e-9)
        is_speck = graph.clump_size < self.speck_size(graph.nodes.first.shape[1])
        # Only specks and weak evidence pay for dropping. An odd object is kept and flagged, as it may be the finding.
        return np.where(node_objects > 0, scores, np.clip(2 * doubt - 0.1 + 0.4 * is_speck, 0, 0.7))

    def edge_rewards(self, graph: RegionGraph, node_objects: Indices) -> Floats:
        """Give each edge (E,) the mean reward of the superpixels at its ends."""
        # The maximum of the two ends would let a crumb be cut off a good object for free.
        at_ends = self.node_rewards(graph, node_objects)[graph.edges.ends]
        return np.where(graph.to_background, at_ends[:, 1], at_ends.mean(1))
