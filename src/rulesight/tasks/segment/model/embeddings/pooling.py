"""From the vectors of pixels to features of a graph's nodes and edges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rulesight.nn.graph import group_mean
from rulesight.tasks.segment.config.embeddings import Distance
from rulesight.tasks.segment.graph import Indices, RegionGraph, Regions
from rulesight.tasks.segment.model.embeddings.distances import affinity, distance
from rulesight.tasks.segment.model.embeddings.network import Embedder
from rulesight.tasks.segment.model.embeddings.pairs import along_axes, paired

_REACHES = (1, 2, 4, 16)


class EmbeddingFeatures(NamedTuple):
    """What embeddings add to the description of a graph."""

    nodes: Tensor  # (N, D): the mean vector; for a background node, that of the background
    edges: Tensor  # (E, 1): one minus the mean affinity of pixel pairs that join the edge's two ends


def edges_between(graph: RegionGraph, one: NDArray[np.integer], other: NDArray[np.integer]) -> Indices:
    """Give the edge that joins each pair of nodes, or -1 if they do not touch."""
    wanted = np.minimum(one, other).astype(np.int64) * graph.n_nodes + np.maximum(one, other)
    if graph.n_edges == 0:
        return np.full_like(wanted, -1)
    keys = graph.edges.ends @ np.array([graph.n_nodes, 1])
    order = np.argsort(keys)
    found = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
    return np.where(keys[found] == wanted, found, -1)


def pool(vectors: Tensor, superpixels: NDArray[np.int32], graph: RegionGraph, kind: Distance) -> EmbeddingFeatures:
    """Average one image's vectors (*sides, D) over its graph, keeping their gradients."""

    def on_device(indices: NDArray) -> Tensor:
        return torch.from_numpy(indices).to(vectors.device, torch.int64)

    pixels, flat = vectors.flatten(0, -2), np.arange(superpixels.size).reshape(superpixels.shape)
    affinities, edges = [], []
    for first, second in map(paired, along_axes(superpixels.ndim, _REACHES)):
        differs = superpixels[first] != superpixels[second]
        edge = edges_between(graph, superpixels[first][differs], superpixels[second][differs])
        one, other = (pixels.index_select(0, on_device(flat[side][differs][edge >= 0])) for side in (first, second))
        affinities.append(affinity(distance(one, other, kind)))
        edges.append(edge[edge >= 0])
    return EmbeddingFeatures(
        group_mean(pixels, on_device(superpixels.ravel()), graph.n_nodes),
        1 - group_mean(torch.cat(affinities), on_device(np.concatenate(edges)), graph.n_edges)[:, None],
    )


def embedding_features(embedder: Embedder, images: Regions | Sequence[Regions]) -> EmbeddingFeatures:
    """Embed and pool, with gradients. The rows of several images follow the order of `RegionGraph.join`."""
    parts = [
        pool(embedder.embed(regions), regions.superpixels, regions.graph, embedder.distance)
        for regions in ([images] if isinstance(images, Regions) else images)
    ]
    return EmbeddingFeatures(*(torch.cat(column) for column in zip(*parts, strict=True)))
