"""Groups of edges that share one reward, such as sub-graphs, and the Dice reward that labels give a group."""

from collections import deque

import numpy as np
import torch
from torch import Tensor

from rulesight.tasks.segment.graph import Indices, RegionGraph
from rulesight.tasks.segment.learn.networks.policies import Observation


def cover_with_subgraphs(graph: RegionGraph, size: int, rng: np.random.Generator) -> Indices:
    """Give (K, size) distinct edges per row, such that every edge is in some row.

    A sub-graph grows breadth-first from an uncovered edge. The background is no way through, since it would join
    unrelated places; when a clump of superpixels is used up, growth goes on from another uncovered edge.
    A graph of fewer than `size` edges makes one row, in which they repeat.
    """
    if graph.n_edges < size:
        return np.arange(size)[None] % graph.n_edges
    starts, listed = graph.incidence.indptr.tolist(), graph.incidence.indices.tolist()
    ends, is_background = graph.edges.ends.tolist(), graph.nodes.is_background.tolist()
    uncovered = dict.fromkeys(rng.permutation(graph.n_edges).tolist())
    rows = []
    while uncovered:
        held: dict[int, None] = {}
        visited: set[int] = set()
        queue: deque[int] = deque()
        while len(held) < size:
            if queue:
                edge = queue.popleft()
            else:
                edge = uncovered.popitem()[0] if uncovered else int(rng.integers(graph.n_edges))
            held[edge] = None
            uncovered.pop(edge, None)
            for node in ends[edge]:
                if node not in visited and not is_background[node]:
                    visited.add(node)
                    queue.extend(listed[starts[node] : starts[node + 1]])
        rows.append(list(held))
    return np.array(rows)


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


def dice(actions: Tensor, cuts: Tensor, groups: Subgraphs | ObjectGroups) -> Tensor:
    """Score actions (S, E) against the true cuts (E,) in each group, from 0 to 1. Edges whose cut is NaN are left out.

    Cuts and merges are scored apart and averaged, so that the rarer of the two counts as much.
    """
    known, truth = ~cuts.isnan(), cuts.nan_to_num()
    # Adding 1 lets a group with nothing to cut reach the full score.
    scores = [
        (2 * groups.total(known * tried * true) + 1) / (groups.total(known * (tried**2 + true**2)) + 1)
        for tried, true in ((actions, truth), (1 - actions, 1 - truth))
    ]
    return torch.stack(scores).mean(0)


def mixed_reward(rules: Tensor, actions: Tensor, cuts: Tensor, groups: Subgraphs | ObjectGroups, tau: float) -> Tensor:
    """Average the rules' rewards (S, E) over each group, with Dice in place of a share `tau` on labelled edges."""
    shares = (tau * ~cuts.isnan()).expand_as(rules)
    if not shares.any():
        return groups.mean(rules)
    return groups.mean((1 - shares) * rules) + groups.mean(shares) * dice(actions, cuts, groups)
