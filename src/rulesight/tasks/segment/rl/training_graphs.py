"""Graphs prepared for training the policy."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.graph import Indices, RegionGraph, Regions, majority_labels
from rulesight.tasks.segment.model.observation import Observation, observe
from rulesight.tasks.segment.model.run_model import Model
from rulesight.tasks.segment.rules.reward import RuleReward

_EDGES_PER_SAMPLE = 256


@dataclass(frozen=True)
class TrainingGraph:
    """One batch for the policy: the graphs of one or more images."""

    graph: RegionGraph
    observation: Observation
    cuts: NDArray[np.float32]  # (E,): 1 where the truth cuts an edge, 0 where it merges, NaN without truth
    images: Sequence[Regions] = ()  # kept only where embeddings go on learning

    @classmethod
    def of(cls, graph: RegionGraph, reward: RuleReward, cuts: NDArray[np.float32]) -> "TrainingGraph":
        return cls(graph, observe(graph, reward), cuts)


def true_cuts(graph: RegionGraph, node_labels: Indices) -> NDArray[np.float32]:
    """Mark the edges (E,) whose ends have different labels."""
    return np.not_equal(*node_labels[graph.edges.ends].T).astype(np.float32)


def known_cuts(regions: Regions, reward: RuleReward) -> NDArray[np.float32]:
    """Give the true cuts (E,) of an image, or NaN if it has no labels. Specks count as background."""
    graph, labels = regions.graph, regions.image.labels
    if labels is None:
        return np.full(graph.n_edges, np.nan, np.float32)
    node_labels = majority_labels(regions.superpixels, labels)
    is_speck = np.bincount(node_labels, graph.nodes.size)[node_labels] < reward.speck_size(labels.ndim)
    return true_cuts(graph, np.where(is_speck, 0, node_labels))


def _bundles(images: Iterable[Regions]) -> Iterator[list[Regions]]:
    bundle: list[Regions] = []
    for regions in images:
        if regions.graph.n_edges:
            bundle.append(regions)
        if sum(member.graph.n_edges for member in bundle) >= _EDGES_PER_SAMPLE:
            yield bundle
            bundle = []
    if bundle:
        yield bundle


def training_graphs(images: Iterable[Regions], model: Model, *, keep_images: bool = False) -> Sequence[TrainingGraph]:
    """Join the graphs of small images into batches of a useful size."""
    samples = []
    for bundle in _bundles(images):
        joined = RegionGraph.join([regions.graph for regions in bundle])
        cuts = np.concatenate([known_cuts(regions, model.reward) for regions in bundle])
        samples.append(TrainingGraph(joined, model.observe(joined, bundle), cuts, bundle if keep_images else ()))
    return samples
