"""Other ways from a region graph to objects, to set the policy beside.

Like `Model.decide`, each gives every superpixel (N,) its object, counted from 1, with 0 for the background.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from rulesight.tasks.segment.embeddings.distances import distance, normalised
from rulesight.tasks.segment.embeddings.pooling import EmbeddingFeatures
from rulesight.tasks.segment.embeddings.settings import Distance
from rulesight.tasks.segment.graph import Floats, Indices, RegionGraph
from rulesight.tasks.segment.objects import Objects
from rulesight.tasks.segment.rewards import Judge, partition
from rulesight.tasks.segment.rules.base import combine
from rulesight.tasks.segment.samples import majority_labels


def superpixel_ceiling(superpixels: NDArray[np.int32], labels: NDArray[np.integer]) -> Indices:
    """Give each superpixel the true object that covers most of it: what a policy that knew the truth would do."""
    return _without_gaps(majority_labels(superpixels, labels))


def boundary_multicut(graph: RegionGraph, judge: Judge) -> Indices:
    """Cut where the evidence shows a seam or a dip in depth. Of the rules, only the size of a speck is used."""
    return _without_specks(graph, judge, _multicut(graph, graph.seen))


def greedy_search(graph: RegionGraph, judge: Judge) -> Indices:
    """Merge neighbours while the reward rises, then drop the objects that earn more as background.

    An object of many pieces may lie beyond merges that each lose. So the search starts twice, from single
    superpixels and from the cuts that the evidence shows, and the higher reward wins.
    """
    # The reward is a mean over edges, in which a superpixel counts once for each of its own.
    weights = graph.incidence @ np.where(graph.to_background, 1, 0.5)
    found = []
    for objects in _singletons(graph), _multicut(graph, graph.seen):
        while (merged := _merge_for_reward(graph, judge, objects, weights)) is not None:
            objects = merged
        gains = judge.node_rewards(graph, np.zeros_like(objects)) - judge.node_rewards(graph, objects)
        found += [objects, _without_gaps(np.where(np.bincount(objects, weights * gains)[objects] > 0, 0, objects))]
    return max(found, key=lambda objects: _reward(graph, judge, objects))


def embedding_multicut(graph: RegionGraph, judge: Judge, features: EmbeddingFeatures, limit: float = 0.4) -> Indices:
    """Favour a cut where one minus the mean affinity is above `limit`, and a merge where it is below."""
    unlike = features.edges.detach().cpu().numpy()[:, 0]
    return _without_specks(graph, judge, _multicut(graph, unlike / (unlike + limit)))


def embedding_clustering(
    graph: RegionGraph, judge: Judge, features: EmbeddingFeatures, kind: Distance, limit: float = 0.4
) -> Indices:
    """Join the neighbours with the closest mean embeddings, again and again, while those lie within `limit`."""
    integrals, objects = features.nodes.detach().cpu().numpy() * graph.nodes.size[:, None], _singletons(graph)
    while True:
        pairs, members = _neighbours(graph, objects), _membership(objects)
        means = members @ integrals / np.maximum(members @ graph.nodes.size, 1e-9)[:, None]
        one, other = normalised(torch.from_numpy(means[pairs]), kind).unbind(1)
        chosen = _first_choices(pairs, limit - distance(one, other, kind).numpy())
        if len(chosen) == 0:
            return _without_specks(graph, judge, objects)
        objects = _merged(objects, chosen)


def _singletons(graph: RegionGraph) -> Indices:
    return np.where(graph.nodes.is_background, 0, np.cumsum(~graph.nodes.is_background))


def _without_gaps(objects: Indices) -> Indices:
    """Renumber. The background node ensures that 0 is present, and so stays 0."""
    return np.unique(objects, return_inverse=True)[1]


def _without_specks(graph: RegionGraph, judge: Judge, objects: Indices) -> Indices:
    is_speck = np.bincount(objects, graph.nodes.size) < judge.speck_size(graph.nodes.first.shape[1])
    return _without_gaps(np.where(is_speck[objects], 0, objects))


def _multicut(graph: RegionGraph, cuts: Floats) -> Indices:
    """Partition the foreground, and leave the background as the evidence has it."""
    return partition(graph, np.where(graph.to_background, 1, cuts))


def _reward(graph: RegionGraph, judge: Judge, objects: Indices) -> float:
    return float(judge.edge_rewards(graph, objects).sum())


def _neighbours(graph: RegionGraph, objects: Indices) -> Indices:
    """Give the pairs (M, 2) of objects that touch, the lower first."""
    one, other = np.sort(objects[graph.edges.ends], axis=1).T
    count = objects.max() + 1
    return np.stack(np.divmod(np.unique((one * count + other)[(one > 0) & (one != other)]), count), axis=1)


def _first_choices(pairs: Indices, merits: Floats) -> Indices:
    """Give the pairs of positive merit that are the best of both their objects, best first.

    They share no object, so one round can merge them all, where one pair at a time would take thousands of rounds.
    """
    ranked = pairs[np.argsort(-merits, kind="stable")[: np.count_nonzero(merits > 0)]]
    is_first = np.zeros(ranked.size, bool)
    is_first[np.unique(ranked, return_index=True)[1]] = True
    return ranked[is_first.reshape(-1, 2).all(1)]


def _merged(objects: Indices, pairs: Indices) -> Indices:
    renamed = np.arange(objects.max() + 1)
    renamed[pairs[:, 1]] = pairs[:, 0]
    return _without_gaps(renamed[objects])


def _membership(objects: Indices) -> sparse.csr_array:
    """Give the (K + 1, N) matrix with a 1 where an object, or the background, holds a node."""
    return sparse.csr_array((np.ones(len(objects)), (objects, np.arange(len(objects)))))


def _merge_for_reward(graph: RegionGraph, judge: Judge, objects: Indices, weights: Floats) -> Indices | None:
    """Do one round of merges, or give None if none raises the reward."""
    pairs, members = _neighbours(graph, objects), _membership(objects)
    if len(pairs) == 0:
        return None
    unions = (members[pairs[:, 0]] + members[pairs[:, 1]]).tocoo()
    scores = combine(judge.rules, Objects(graph, unions.row, unions.col, judge.diameters))
    earned = members @ (weights * judge.node_rewards(graph, objects))
    chosen = _first_choices(pairs, scores * (unions @ weights) - earned[pairs].sum(1))
    # Gains do not add up under a rule that looks beyond one object, so the whole partition has the last word.
    reward = _reward(graph, judge, objects)
    while len(chosen):
        if _reward(graph, judge, merged := _merged(objects, chosen)) > reward:
            return merged
        chosen = chosen[: len(chosen) // 2]
    return None
