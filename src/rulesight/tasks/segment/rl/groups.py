"""Groups of edges that share one reward. Each kind adds up values (S, E, ...) of S rollouts over its groups."""

import torch
from torch import Tensor

from rulesight.tasks.segment.model.observation import Observation


class Subgraphs:
    """K sub-graphs of one size, given as edge ids (K, size). They are the same in every rollout."""

    def __init__(self, edges: Tensor) -> None:
        self.edges = edges
        self.sizes = torch.full((len(edges),), float(edges.shape[1]), device=edges.device)

    def total(self, values: Tensor) -> Tensor:
        """Give (S, K, ...)."""
        return values.index_select(1, self.edges.flatten()).unflatten(1, self.edges.shape).sum(2)

    def mean(self, values: Tensor) -> Tensor:
        """Average values (S, E) into (S, K)."""
        return self.total(values) / self.sizes


class ObjectGroups:
    """The edges that touch each of K objects, which are counted through all rollouts.

    An edge between two objects belongs half to each. A superpixel that joined the background counts as an object,
    since dropping it earns a reward too.
    """

    def __init__(self, observation: Observation, node_objects: Tensor) -> None:
        """Take each node's object (S, N), with 0 for the background. Other numbers must differ between rollouts."""
        dropped = -1 - torch.arange(node_objects.numel(), device=node_objects.device).view_as(node_objects)
        ends = torch.where(observation.is_background[observation.ends], observation.ends.flip(1), observation.ends)
        ids, self._owners = torch.where(node_objects > 0, node_objects, dropped)[:, ends].unique(return_inverse=True)
        self.sizes = torch.bincount(self._owners.flatten(), minlength=len(ids)) / 2

    def total(self, values: Tensor) -> Tensor:
        """Give (K, ...)."""
        halves, (one, other) = values.flatten(0, 1).float() / 2, self._owners.flatten(0, 1).T
        return (
            halves.new_zeros(len(self.sizes), *halves.shape[1:]).index_add(0, one, halves).index_add(0, other, halves)
        )

    def mean(self, values: Tensor) -> Tensor:
        """Average values (S, E) into (K,)."""
        return self.total(values) / self.sizes

    def to_edges(self, values: Tensor) -> Tensor:
        """Give each edge (S, E) the mean of the values (K,) of the objects at its ends."""
        return values.index_select(0, self._owners.flatten()).view_as(self._owners).mean(2)
