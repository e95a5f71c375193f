"""The features of a region graph as tensors, for the policy and the critics."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rulesight.tasks.segment.graph import RegionGraph
from rulesight.tasks.segment.model.features import EDGE_FEATURES, NODE_FEATURES, graph_features
from rulesight.tasks.segment.rules.reward import RuleReward


class Observation(NamedTuple):
    """A graph as tensors. Features have a spread of about 1 and depend on no unit of length or intensity."""

    nodes: Tensor  # (N, NODE_FEATURES)
    edges: Tensor  # (E, EDGE_FEATURES)
    ends: Tensor  # (E, 2)
    is_background: Tensor  # (N,)

    def to(self, device: torch.device) -> "Observation":
        return Observation(*(part.to(device) for part in self))

    def with_embeddings(self, nodes: Tensor, edges: Tensor) -> "Observation":
        """Add what embeddings say of nodes (N, D) and edges (E, 1), in place of what they said before."""
        here = self.to(nodes.device)
        return here._replace(
            nodes=torch.cat([here.nodes[:, :NODE_FEATURES], nodes], dim=1),
            edges=torch.cat([here.edges[:, :EDGE_FEATURES], 4 * edges - 1], dim=1),
        )

    @staticmethod
    def join(parts: Sequence["Observation"]) -> "Observation":
        starts = np.cumsum([0] + [len(part.nodes) for part in parts]).tolist()
        shifted = [part._replace(ends=part.ends + start) for part, start in zip(parts, starts, strict=False)]
        return Observation(*(torch.cat(column) for column in zip(*shifted, strict=True)))


def observe(graph: RegionGraph, reward: RuleReward) -> Observation:
    parts = *graph_features(graph, reward), graph.edges.ends, graph.nodes.is_background
    return Observation(*map(torch.from_numpy, parts))
