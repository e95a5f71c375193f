"""The network that gives each pixel a vector, and the way from those to features of a graph's nodes and edges."""

from collections.abc import Sequence
from types import EllipsisType
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from rulesight.nn.graph import group_mean
from rulesight.nn.unet import UNet
from rulesight.tasks.segment.graph import Indices, RegionGraph, Regions
from rulesight.tasks.segment.settings.learner import Distance, EmbeddingSettings

APART = 0.8  # the distance from which two vectors have nothing in common


def distance(one: Tensor, other: Tensor, kind: Distance) -> Tensor:
    """Give the L2 distance, or 1 - cosine. For the cosine, the vectors must have length 1."""
    if kind == "cosine":
        return 1 - (one * other).sum(-1)
    return torch.linalg.vector_norm(one - other, dim=-1)


def affinity(distances: Tensor) -> Tensor:
    """Give 1 for equal vectors, falling to 0 at the distance `APART`."""
    return (1 - distances / APART).clamp(0, 1) ** 2


def normalised(vectors: Tensor, kind: Distance) -> Tensor:
    """Make vectors fit for `distance`."""
    return functional.normalize(vectors, dim=-1) if kind == "cosine" else vectors


Window = tuple[EllipsisType | slice, ...]


def along_axes(ndim: int, reaches: Sequence[int]) -> list[tuple[int, ...]]:
    """Give an offset of each length along each axis."""
    return [tuple(reach * (axis == along) for axis in range(ndim)) for reach in reaches for along in range(ndim)]


def paired(offset: Sequence[int]) -> tuple[Window, Window]:
    """Give two windows on the last axes that pair each pixel with the one `offset` further on.

    Pixels whose partner would lie outside are left out, so no pair wraps round the border.
    """
    return (..., *(slice(-step or None) for step in offset)), (..., *(slice(step, None) for step in offset))


def input_maps(regions: Regions) -> NDArray[np.float32]:
    """Give the image and its boundary evidence (2, *sides)."""
    return np.stack([2 * np.clip(regions.image.pixels, -0.5, 2) - 0.5, 2 * regions.evidence.boundary], dtype=np.float32)


class Embedder(nn.Module):
    """Maps `input_maps` (B, 2, *sides) to vectors (B, *sides, D), which have length 1 under the cosine distance."""

    def __init__(self, ndim: int, settings: EmbeddingSettings) -> None:
        super().__init__()
        self.distance = settings.distance
        self.unet = UNet(ndim, 2, settings.size, settings.widths)

    def forward(self, maps: Tensor) -> Tensor:
        return normalised(self.unet(maps).float().movedim(1, -1), self.distance)

    def embed(self, regions: Regions) -> Tensor:
        """Give the vectors (*sides, D) of one image, on the network's device and with gradients."""
        return self(torch.from_numpy(input_maps(regions)).to(next(self.parameters()).device)[None])[0]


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
