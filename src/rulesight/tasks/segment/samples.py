"""Graphs prepared for training the policy."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rulesight.tasks.segment.graph import Indices, RegionGraph
from rulesight.tasks.segment.model import Model
from rulesight.tasks.segment.observation import Observation
from rulesight.tasks.segment.regions import Regions
from rulesight.tasks.segment.rewards import Judge

_EDGES_PER_SAMPLE = 256


@dataclass(frozen=True)
class Sample:
    """One batch for the policy: the graphs of one or more images."""

    graph: RegionGraph
    seen: Observation
    cuts: NDArray[np.float32]  # (E,): 1 where the truth cuts an edge, 0 where it merges, NaN without truth
    images: Sequence[Regions] = ()  # kept only where embeddings go on learning


def majority_labels(superpixels: NDArray[np.int32], labels: NDArray[np.integer]) -> Indices:
    """Give each node (N,) the true label that covers most of it. The background node keeps 0."""
    inside = superpixels > 0
    shape = (int(superpixels.max()) + 1, int(labels.max()) + 1)
    counts = sparse.csr_array((np.ones(inside.sum()), (superpixels[inside], labels[inside])), shape=shape)
    return counts.argmax(axis=1).astype(np.int64)


def true_cuts(graph: RegionGraph, node_labels: Indices) -> NDArray[np.float32]:
    """Mark the edges (E,) whose ends have different labels."""
    return np.not_equal(*node_labels[graph.edges.ends].T).astype(np.float32)


def known_cuts(regions: Regions, judge: Judge) -> NDArray[np.float32]:
    """Give the true cuts (E,) of an image, or NaN if it has no labels. Specks count as background."""
    graph, labels = regions.graph, regions.image.labels
    if labels is None:
        return np.full(graph.n_edges, np.nan, np.float32)
    node_labels = majority_labels(regions.superpixels, labels)
    is_speck = np.bincount(node_labels, graph.nodes.size)[node_labels] < judge.speck_size(labels.ndim)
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


def make_samples(images: Iterable[Regions], model: Model, *, keep_images: bool = False) -> Sequence[Sample]:
    """Join the graphs of small images into batches of a useful size."""
    samples = []
    for bundle in _bundles(images):
        joined = RegionGraph.join([regions.graph for regions in bundle])
        cuts = np.concatenate([known_cuts(regions, model.judge) for regions in bundle])
        samples.append(Sample(joined, model.observe(joined, bundle), cuts, bundle if keep_images else ()))
    return samples
