"""The actor, which gives each edge an action, the critics, which foresee rewards, and the rater of whole objects."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rulesight.nn.graph import EdgeStep, NodeStep, mlp
from rulesight.rl.distributions import SigmoidNormal
from rulesight.tasks.segment.features import EDGE_FEATURES, NODE_FEATURES
from rulesight.tasks.segment.groups import ObjectGroups, Subgraphs
from rulesight.tasks.segment.observation import Observation
from rulesight.tasks.segment.ready.rating import N_FEATURES

_EFFECTS = 16


class EdgeEncoder(nn.Module):
    """Describes each edge (E, width) from its surroundings. `embedding` is the length of any embeddings it sees."""

    def __init__(self, width: int, depth: int, embedding: int = 0) -> None:
        super().__init__()
        self.embed = nn.Linear(NODE_FEATURES + embedding, width)
        edge_features = EDGE_FEATURES + (embedding > 0)
        self.node_steps = nn.ModuleList(NodeStep(width, edge_features) for _ in range(depth))
        self.edge_step = EdgeStep(width, edge_features)

    def forward(self, seen: Observation) -> tuple[Tensor, Tensor]:
        """Give the description and the side loss."""
        nodes = self.embed(seen.nodes)
        for step in self.node_steps:
            # The background listens to nobody, or each decision would depend on the whole image.
            nodes = torch.where(seen.is_background[:, None], nodes, step(nodes, seen.edges, seen.ends))
        return self.edge_step(nodes, seen.edges, seen.ends)


class Actor(nn.Module):
    """Gives each edge a distribution over its chance of being cut."""

    def __init__(self, width: int, depth: int, embedding: int = 0) -> None:
        super().__init__()
        self.width, self.depth, self.embedding = width, depth, embedding
        self.encoder = EdgeEncoder(width, depth, embedding)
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


class Rater(nn.Sequential):
    """Maps the features (K, N_FEATURES) of candidate objects to the logits (K, 1) of their ratings."""

    def __init__(self, width: int = 96) -> None:
        super().__init__(
            nn.Linear(N_FEATURES, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1)
        )


def _value(effects: Tensor, groups: Subgraphs | ObjectGroups, head: nn.Module) -> Tensor:
    """Turn the effects (S, E, _EFFECTS) of actions into one value per group."""
    pooled, root = groups.total(effects), groups.sizes.sqrt()
    # Most of a reward is the mean of its edges' effects. The head adds how they act together.
    together = head(pooled / root[..., None])[..., 0] / root
    return (pooled[..., 0] / groups.sizes + 0.1 * together).float()


class SubgraphCritic(nn.Module):
    """Foresees the reward of sub-graphs, with one head per size.

    An action enters linearly, though the reward jumps where a cut flips: a critic free to fit that step would be
    flat at both ends, and give a confident actor no gradient.
    """

    def __init__(self, width: int, depth: int, sizes: Sequence[int], embedding: int = 0) -> None:
        super().__init__()
        self.encoder = EdgeEncoder(width, depth, embedding)
        self.effect = nn.Linear(width, _EFFECTS)
        self.heads = nn.ModuleDict({str(size): mlp(_EFFECTS, 32, 1) for size in sizes})

    def forward(self, seen: Observation, actions: Tensor, covers: Sequence[Subgraphs]) -> tuple[list[Tensor], Tensor]:
        """Take S tries of actions (S, E), and K sub-graphs per size. Give (S, K) per size, and the side loss."""
        described, side_loss = self.encoder(seen)
        effects = self.effect(described) * (actions[..., None] - 0.5)
        return [_value(effects, cover, self.heads[str(cover.edges.shape[1])]) for cover in covers], side_loss


class ObjectCritic(nn.Module):
    """Foresees how much more than usual each object earns, from the actions on the edges that touch it.

    The partition says only which edges are pooled. A critic that passed messages inside each object could read the
    reward off the object's shape, and would have no use for the actions, through which alone the actor learns.
    """

    def __init__(self, width: int, depth: int, embedding: int = 0) -> None:
        super().__init__()
        self.encoder = EdgeEncoder(width, depth, embedding)
        self.effect = nn.Linear(width, _EFFECTS)
        self.head = mlp(_EFFECTS, 32, 1)

    def forward(self, seen: Observation, changes: Tensor, objects: ObjectGroups) -> tuple[Tensor, Tensor]:
        """Take how far S tries of actions (S, E) lie from the usual ones. Give (K,) values, and the side loss."""
        described, side_loss = self.encoder(seen)
        return _value(self.effect(described) * changes[..., None], objects, self.head), side_loss


class TwinObjectCritics(nn.Module):
    """Two object critics that share no weights, and so seldom overrate the same action."""

    def __init__(self, width: int, depth: int, embedding: int = 0) -> None:
        super().__init__()
        self.twins = nn.ModuleList(ObjectCritic(width, depth, embedding) for _ in range(2))

    def forward(self, seen: Observation, changes: Tensor, objects: ObjectGroups) -> tuple[Tensor, Tensor]:
        """Give both critics' values (2, K), and the side loss."""
        values, side_losses = zip(*(twin(seen, changes, objects) for twin in self.twins), strict=True)
        return torch.stack(values), torch.stack(side_losses).mean()
