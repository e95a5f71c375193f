"""The graph networks: the actor, which gives each edge an action, and the critics, which foresee rewards."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rulesight.nn.graph import EdgeStep, NodeStep, mlp
from rulesight.rl.distributions import SigmoidNormal
from rulesight.tasks.segment.features import EDGE_FEATURES, NODE_FEATURES, Observation


class EdgeEncoder(nn.Module):
    """Describes each edge (E, width) from its surroundings."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.embed = nn.Linear(NODE_FEATURES, width)
        self.node_steps = nn.ModuleList(NodeStep(width, EDGE_FEATURES) for _ in range(depth))
        self.edge_step = EdgeStep(width, EDGE_FEATURES)

    def forward(self, seen: Observation) -> tuple[Tensor, Tensor]:
        """Give the description and the side loss."""
        nodes = self.embed(seen.nodes)
        for step in self.node_steps:
            # The background listens to nobody, or each decision would depend on the whole image.
            nodes = torch.where(seen.is_background[:, None], nodes, step(nodes, seen.edges, seen.ends))
        return self.edge_step(nodes, seen.edges, seen.ends)


class Actor(nn.Module):
    """Gives each edge a distribution over its chance of being cut."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.encoder = EdgeEncoder(width, depth)
        self.head = nn.Linear(width, 2)
        with torch.no_grad():
            self.head.weight.mul_(0.1)

    def forward(self, seen: Observation) -> tuple[Tensor, Tensor, Tensor]:
        """Give the logit's mean (E,) and spread (E,), and the side loss."""
        described, side_loss = self.encoder(seen)
        mean, spread = self.head(described).float().unbind(1)
        return 5 * torch.tanh(mean / 5), 0.01 + 4.99 * torch.sigmoid(spread - 1.4), side_loss

    @torch.no_grad()
    def distribution(self, seen: Observation) -> SigmoidNormal:
        """Give the policy for acting, without gradients."""
        return SigmoidNormal(*self(seen.to(self.head.weight.device))[:2])


class SubgraphCritic(nn.Module):
    """Foresees the reward of sub-graphs, with one head per size.

    An action enters linearly, though the reward jumps where a cut flips: a critic free to fit that step would be
    flat at both ends, and give a confident actor no gradient.
    """

    def __init__(self, width: int, depth: int, sizes: Sequence[int]) -> None:
        super().__init__()
        self.encoder = EdgeEncoder(width, depth)
        self.effect = nn.Linear(width, 16)
        self.heads = nn.ModuleDict({str(size): mlp(16, 32, 1) for size in sizes})

    def forward(self, seen: Observation, actions: Tensor, subgraphs: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        """Take S tries of actions (S, E), and edge ids (K, size) per size. Give (S, K) per size, and the side loss."""
        described, side_loss = self.encoder(seen)
        effects = self.effect(described) * (actions[..., None] - 0.5)
        values = []
        for edges in subgraphs:
            size = edges.shape[1]
            pooled = effects.index_select(1, edges.flatten()).unflatten(1, edges.shape).mean(2)
            # Most of a reward is the sum of its edges' effects. The head adds how they act together.
            together = self.heads[str(size)](pooled * size**0.5)[..., 0] / size**0.5
            values.append((pooled[..., 0] + 0.1 * together).float())
        return values, side_loss
