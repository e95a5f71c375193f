"""Greedy search for the partition that the rules reward most, with no learning."""

import numpy as np
from scipy import sparse

from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.graph import Floats, Indices, Objects, RegionGraph
from rulesight.tasks.segment.rules.base import combine
from rulesight.tasks.segment.rules.reward import RuleReward, partition


def greedy_search(graph: RegionGraph, reward: RuleReward) -> Indices:
    """Merge neighbours while the reward rises, then drop the objects that earn more as background.

    An object of many pieces may lie beyond merges that each lose. So the search starts twice, from single
    superpixels and from the cuts that the evidence shows, and the higher reward wins.
    """
    # The reward is a mean over edges, in which a superpixel counts once for each of its own.
    weights = graph.incidence @ np.where(graph.to_background, 1, 0.5)
    found = []
    for objects in singletons(graph), foreground_multicut(graph, graph.boundary_probability):
        while (merged := _merge_for_reward(graph, reward, objects, weights)) is not None:
            objects = merged
        gains = reward.node_rewards(graph, np.zeros_like(objects)) - reward.node_rewards(graph, objects)
        found += [objects, renumbered(np.where(np.bincount(objects, weights * gains)[objects] > 0, 0, objects))]
    return max(found, key=lambda objects: _total(graph, reward, objects))


def singletons(graph: RegionGraph) -> Indices:
    return np.where(graph.nodes.is_background, 0, np.cumsum(~graph.nodes.is_background))


def foreground_multicut(graph: RegionGraph, cuts: Floats) -> Indices:
    """Partition the foreground, and leave the background as the evidence has it."""
    return partition(graph, np.where(graph.to_background, 1, cuts))


def _total(graph: RegionGraph, reward: RuleReward, objects: Indices) -> float:
    return float(reward.edge_rewards(graph, objects).sum())


def touching_pairs(graph: RegionGraph, objects: Indices) -> Indices:
    """Give the pairs (M, 2) of objects that touch, the lower first."""
    one, other = np.sort(objects[graph.edges.ends], axis=1).T
    count = objects.max() + 1
    return np.stack(np.divmod(np.unique((one * count + other)[(one > 0) & (one != other)]), count), axis=1)


def first_choice_rows(pairs: Indices, merits: Floats) -> Indices:
    """Give the rows of the pairs of positive merit that are the best of both their objects, best first.

    They share no object, so one round can merge them all, where one pair at a time would take thousands of rounds.
    """
    ranked = np.argsort(-merits, kind="stable")[: np.count_nonzero(merits > 0)]
    is_first = np.zeros(2 * len(ranked), bool)
    is_first[np.unique(pairs[ranked], return_index=True)[1]] = True
    return ranked[is_first.reshape(-1, 2).all(1)]


def first_choices(pairs: Indices, merits: Floats) -> Indices:
    return pairs[first_choice_rows(pairs, merits)]


def after_merging(objects: Indices, pairs: Indices) -> Indices:
    renamed = np.arange(objects.max() + 1)
    renamed[pairs[:, 1]] = pairs[:, 0]
    return renumbered(renamed[objects])


def membership(objects: Indices) -> sparse.csr_array:
    """Give the (K + 1, N) matrix with a 1 where an object, or the background, holds a node."""
    return sparse.csr_array((np.ones(len(objects)), (objects, np.arange(len(objects)))))


def _merge_for_reward(graph: RegionGraph, reward: RuleReward, objects: Indices, weights: Floats) -> Indices | None:
    """Do one round of merges, or give None if none raises the reward."""
    pairs, members = touching_pairs(graph, objects), membership(objects)
    if len(pairs) == 0:
        return None
    unions = (members[pairs[:, 0]] + members[pairs[:, 1]]).tocoo()
    scores = combine(reward.rules, Objects(graph, unions.row, unions.col, reward.diameters))
    earned = members @ (weights * reward.node_rewards(graph, objects))
    chosen = first_choices(pairs, scores * (unions @ weights) - earned[pairs].sum(1))
    # Gains do not add up under a rule that looks beyond one object, so the whole partition has the last word.
    before = _total(graph, reward, objects)
    while len(chosen):
        if _total(graph, reward, merged := after_merging(objects, chosen)) > before:
            return merged
        chosen = chosen[: len(chosen) // 2]
    return None
