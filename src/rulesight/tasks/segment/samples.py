"""Graphs prepared for training the policy."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rulesight.tasks.segment.features import Observation, observe
from rulesight.tasks.segment.graph import Indices, RegionGraph
from rulesight.tasks.segment.rewards import Judge

_EDGES_PER_SAMPLE = 256


@dataclass(frozen=True)
class Sample:
    """One batch for the policy: the graphs of one or more images."""

    graph: RegionGraph
    seen: Observation
    cuts: NDArray[np.float32]  # (E,): 1 where the truth cuts an edge, 0 where it merges, NaN without truth


def majority_labels(superpixels: NDArray[np.int32], labels: NDArray[np.integer]) -> Indices:
    """Give each node (N,) the true label that covers most of it. The background node keeps 0."""
    inside = superpixels > 0
    shape = (int(superpixels.max()) + 1, int(labels.max()) + 1)
    counts = sparse.csr_array((np.ones(inside.sum()), (superpixels[inside], labels[inside])), shape=shape)
    return counts.argmax(axis=1).astype(np.int64)


def true_cuts(graph: RegionGraph, node_labels: Indices) -> NDArray[np.float32]:
    """Mark the edges (E,) whose ends have different labels."""
    return np.not_equal(*node_labels[graph.edges.ends].T).astype(np.float32)


def _bundles(graphs: Iterable[tuple[RegionGraph, Indices | None]]) -> Iterator[list[tuple[RegionGraph, NDArray]]]:
    bundle: list[tuple[RegionGraph, NDArray]] = []
    for graph, node_labels in graphs:
        if graph.n_edges:
            unknown = np.full(graph.n_edges, np.nan, np.float32)
            bundle.append((graph, unknown if node_labels is None else true_cuts(graph, node_labels)))
        if sum(member.n_edges for member, _ in bundle) >= _EDGES_PER_SAMPLE:
            yield bundle
            bundle = []
    if bundle:
        yield bundle


def make_samples(graphs: Iterable[tuple[RegionGraph, Indices | None]], judge: Judge) -> Sequence[Sample]:
    """Join small graphs, each with its nodes' true labels if they are known, into batches of a useful size."""
    samples = []
    for bundle in _bundles(graphs):
        joined = RegionGraph.join([graph for graph, _ in bundle])
        samples.append(Sample(joined, observe(joined, judge), np.concatenate([cuts for _, cuts in bundle])))
    return samples
