"""The critics: graph networks that foresee the reward of actions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rulesight.nn.graph import mlp
from rulesight.tasks.segment.learn.networks.policies import EdgeEncoder, Observation
from rulesight.tasks.segment.learn.rl.groups import ObjectGroups, Subgraphs

_EFFECTS = 16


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

    def forward(
        self, observation: Observation, actions: Tensor, covers: Sequence[Subgraphs]
    ) -> tuple[list[Tensor], Tensor]:
        """Take S rollouts of actions (S, E), and K sub-graphs per size. Give (S, K) per size, and the side loss."""
        described, side_loss = self.encoder(observation)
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

    def forward(self, observation: Observation, changes: Tensor, objects: ObjectGroups) -> tuple[Tensor, Tensor]:
        """Take how far S rollouts of actions (S, E) lie from the usual ones. Give (K,) values, and the side loss."""
        described, side_loss = self.encoder(observation)
        return _value(self.effect(described) * changes[..., None], objects, self.head), side_loss


class TwinObjectCritics(nn.Module):
    """Two object critics that share no weights, and so seldom overrate the same action."""

    def __init__(self, width: int, depth: int, embedding: int = 0) -> None:
        super().__init__()
        self.twins = nn.ModuleList(ObjectCritic(width, depth, embedding) for _ in range(2))

    def forward(self, observation: Observation, changes: Tensor, objects: ObjectGroups) -> tuple[Tensor, Tensor]:
        """Give both critics' values (2, K), and the side loss."""
        values, side_losses = zip(*(twin(observation, changes, objects) for twin in self.twins), strict=True)
        return torch.stack(values), torch.stack(side_losses).mean()
