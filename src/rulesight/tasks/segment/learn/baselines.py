"""Other ways from a region graph to objects, which `evaluate --compare` sets the model beside.

Like `Model.decide`, each gives every superpixel (N,) its object, counted from 1, with 0 for the background.
"""

import numpy as np
import torch

from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.graph import Indices, Joins, RegionGraph, Regions, majority_labels
from rulesight.tasks.segment.learn.networks.embedder import EmbeddingFeatures, distance, normalised
from rulesight.tasks.segment.rules import greedy_merging as search
from rulesight.tasks.segment.rules.reward import RuleReward
from rulesight.tasks.segment.settings.learner import Distance


def superpixel_ceiling(regions: Regions, reach: float = 0.0) -> Indices:
    """Do what a policy that knew the truth could: join the superpixels of a true object, where the graph lets it.

    That is where they touch or, within `reach`, lie on either side of another. Of what stays apart, the largest counts.
    """
    graph, labels = regions.graph, regions.image.labels
    assert labels is not None
    owners, objects = majority_labels(regions.superpixels, labels), search.singletons(graph)
    while objects.any():
        owner = np.zeros(objects.max() + 1, np.int64)
        owner[objects] = owners
        pairs = Joins.of(graph, objects, reach).pairs
        pairs = pairs[(owner[pairs[:, 0]] == owner[pairs[:, 1]]) & (owner[pairs[:, 0]] > 0)]
        if not len(pairs):
            by_size = np.argsort(-np.bincount(objects, graph.nodes.size), kind="stable")
            largest = by_size[np.unique(owner[by_size], return_index=True)[1]]
            return renumbered(objects * (np.isin(objects, largest) & (owners > 0)))
        objects = search.after_merging(objects, search.first_choices(pairs, np.ones(len(pairs))))
    return objects


def boundary_multicut(graph: RegionGraph, reward: RuleReward) -> Indices:
    """Cut where the evidence shows a seam or a dip in depth. Of the rules, only the size of a speck is used."""
    return _without_specks(graph, reward, search.foreground_multicut(graph, graph.boundary_probability))


def embedding_multicut(
    graph: RegionGraph, reward: RuleReward, features: EmbeddingFeatures, limit: float = 0.4
) -> Indices:
    """Favour a cut where one minus the mean affinity is above `limit`, and a merge where it is below."""
    unlike = features.edges.detach().cpu().numpy()[:, 0]
    return _without_specks(graph, reward, search.foreground_multicut(graph, unlike / (unlike + limit)))


def embedding_clustering(
    graph: RegionGraph, reward: RuleReward, features: EmbeddingFeatures, kind: Distance, limit: float = 0.4
) -> Indices:
    """Join the neighbours with the closest mean embeddings, again and again, while those lie within `limit`."""
    integrals, objects = features.nodes.detach().cpu().numpy() * graph.nodes.size[:, None], search.singletons(graph)
    while True:
        pairs, members = search.touching_pairs(graph, objects), search.membership(objects)
        means = members @ integrals / np.maximum(members @ graph.nodes.size, 1e-9)[:, None]
        one, other = normalised(torch.from_numpy(means[pairs]), kind).unbind(1)
        chosen = search.first_choices(pairs, limit - distance(one, other, kind).numpy())
        if len(chosen) == 0:
            return _without_specks(graph, reward, objects)
        objects = search.after_merging(objects, chosen)


def _without_specks(graph: RegionGraph, reward: RuleReward, objects: Indices) -> Indices:
    is_speck = np.bincount(objects, graph.nodes.size) < reward.speck_size(graph.nodes.first.shape[1])
    return renumbered(np.where(is_speck[objects], 0, objects))
