"""In torch: the actor, which gives each edge an action, the rater, the object policy, and what they read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rulesight.nn.graph import EdgeStep, NodeStep
from rulesight.rl.entropy import SigmoidNormal
from rulesight.tasks.segment.graph import RegionGraph
from rulesight.tasks.segment.model.decide import JOIN_FEATURES, KEEP_FEATURES
from rulesight.tasks.segment.model.edges import EDGE_FEATURES, NODE_FEATURES, graph_features
from rulesight.tasks.segment.model.evidence import FAINTEST
from rulesight.tasks.segment.model.rater import N_FEATURES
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


class EdgeEncoder(nn.Module):
    """Describes each edge (E, width) from its surroundings. `embedding` is the length of any embeddings it sees."""

    def __init__(self, width: int, depth: int, embedding: int = 0) -> None:
        super().__init__()
        self.embed = nn.Linear(NODE_FEATURES + embedding, width)
        edge_features = EDGE_FEATURES + (embedding > 0)
        self.node_steps = nn.ModuleList(NodeStep(width, edge_features) for _ in range(depth))
        self.edge_step = EdgeStep(width, edge_features)

    def forward(self, observation: Observation) -> tuple[Tensor, Tensor]:
        """Give the description and the side loss."""
        nodes = self.embed(observation.nodes)
        for step in self.node_steps:
            # The background listens to nobody, or each decision would depend on the whole image.
            nodes = torch.where(
                observation.is_background[:, None], nodes, step(nodes, observation.edges, observation.ends)
            )
        return self.edge_step(nodes, observation.edges, observation.ends)


class Actor(nn.Module):
    """Gives each edge a distribution over its chance of being cut."""

    def __init__(self, width: int, depth: int, embedding: int = 0) -> None:
        super().__init__()
        self.width, self.depth, self.embedding = width, depth, embedding
        self.encoder = EdgeEncoder(width, depth, embedding)
        self.head = nn.Linear(width, 2)
        with torch.no_grad():
            self.head.weight.mul_(0.1)

    def forward(self, observation: Observation) -> tuple[Tensor, Tensor, Tensor]:
        """Give the logit's mean (E,) and spread (E,), and the side loss."""
        described, side_loss = self.encoder(observation)
        mean, spread = self.head(described).float().unbind(1)
        return 5 * torch.tanh(mean / 5), 0.01 + 4.99 * torch.sigmoid(spread - 1.4), side_loss

    @torch.no_grad()
    def distribution(self, observation: Observation) -> SigmoidNormal:
        """Give the policy for acting, without gradients."""
        return SigmoidNormal(*self(observation.to(self.head.weight.device))[:2])


class Perceptron(nn.Sequential):
    """Maps features (K, F) to logits (K, 1)."""

    def __init__(self, n_features: int, width: int) -> None:
        super().__init__(
            nn.Linear(n_features, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1)
        )


class Rater(Perceptron):
    """Gives the logit of each candidate object's rating. `faintest` is the least foreground that it can judge."""

    faintest: Tensor

    def __init__(self) -> None:
        super().__init__(N_FEATURES, 96)
        self.register_buffer("faintest", torch.tensor([FAINTEST]))


class ObjectPolicy(nn.Module):
    """Gives what to add to the logits of joining two objects, and of keeping one. At first it adds nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.join, self.keep = Perceptron(JOIN_FEATURES, 64), Perceptron(KEEP_FEATURES, 64)
        for parameter in *self.join[-1].parameters(), *self.keep[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, joins: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
        return self.join(joins)[:, 0].float(), self.keep(objects)[:, 0].float()
