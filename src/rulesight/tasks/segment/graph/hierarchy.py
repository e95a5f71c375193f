"""Candidate objects: nested groups of superpixels, and the pairs of them that could be joined."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.graph.region_graph import Floats, Indices, RegionGraph

# What each level adds to the log odds of joining. 0 gives the policy's own partition. The last joins all that touch.
_BIASES = (-3.5, -2.5, -1.6, -0.8, 0.0, 0.8, 1.6, 2.5, 3.5, 7.0)


def _joined(groups: Indices, ends: Indices, costs: Floats) -> Indices:
    """Give the multicut of the graph whose nodes are the groups."""
    count, (one, other) = int(groups.max()) + 1, np.sort(groups[ends], axis=1).T
    pairs, pair = np.unique((one * count + other)[one != other], return_inverse=True)
    return native.multicut(count, np.column_stack(np.divmod(pairs, count)), np.bincount(pair, costs[one != other]))


@dataclass(frozen=True)
class Hierarchy:
    """A forest whose leaves are the superpixels of one image. Its K nodes are the candidates, counted from 0."""

    levels: Indices  # (L, N - 1): the candidate that holds each superpixel, finest level first

    @classmethod
    def of(cls, graph: RegionGraph, cut_chances: Floats) -> Self:
        inner = ~graph.to_background
        cuts = np.clip(cut_chances[inner].astype(np.float64), 0.001, 0.999)
        ends, lengths, log_odds = graph.edges.ends[inner] - 1, graph.edges.length[inner], np.log((1 - cuts) / cuts)
        groups = candidates = np.arange(graph.n_nodes - 1)
        levels = [candidates]
        for bias in _BIASES if len(groups) else ():
            parents = _joined(groups, ends, lengths * (log_odds + bias))
            is_new = np.bincount(parents) > 1
            inherited = np.zeros(len(is_new), np.int64)
            inherited[parents] = candidates
            groups, candidates = parents[groups], np.where(is_new, candidates.max() + np.cumsum(is_new), inherited)
            levels.append(candidates[groups])
        return cls(np.stack(levels))

    @property
    def policy_level(self) -> Indices:
        return self.levels[min(1 + _BIASES.index(0), len(self.levels) - 1)]

    def members(self) -> tuple[Indices, Indices]:
        """Give each pair of a candidate and one of its graph nodes."""
        level, leaf = np.nonzero(np.diff(self.levels, axis=0, prepend=-1))
        return self.levels[level, leaf], leaf + 1

    def best_partition(self, gains: NDArray[np.floating], *, may_drop: bool = True) -> Indices:
        """Choose the candidates that share no superpixel and have the greatest sum of `gains` (K,).

        Returns:
            Each superpixel's candidate (N - 1,), or -1 if it is dropped.
        """
        chosen = np.where((gains[self.levels[0]] > 0) | (not may_drop), self.levels[0], -1)
        # Each superpixel carries an equal share of the gain of its chosen candidate.
        shares = np.where(chosen >= 0, gains[chosen], 0)
        for level in self.levels[1:]:
            sizes, parts = (np.bincount(level, weights, len(gains)) for weights in (None, shares))
            wins = (gains > parts + 1e-9)[level]
            chosen, shares = np.where(wins, level, chosen), np.where(wins, gains[level] / sizes[level], shares)
        return chosen


def _keys(pairs: Indices, count: int) -> Indices:
    return pairs.min(1) * count + pairs.max(1)


@dataclass(frozen=True)
class Joins:
    """M pairs of objects, each with the place where either side meets the other, or meets the rod between them."""

    pairs: Indices  # (M, 2), of objects counted from 1
    places: Floats  # (M, 2, ndim)
    lengths: Floats  # (M, 2), of those contacts
    is_crossing: NDArray[np.bool_]

    @classmethod
    def of(cls, graph: RegionGraph, node_objects: Indices, reach: float = 0.0) -> Self:
        """List the objects that touch, and those that touch a third one at places within `reach` of each other."""
        count, sides = int(node_objects.max()) + 1, node_objects[graph.edges.ends]
        between = np.flatnonzero(sides.all(1) & (sides[:, 0] != sides[:, 1]))
        keys, first, contact = np.unique(_keys(sides[between], count), return_index=True, return_inverse=True)
        pairs, weights = sides[between[first]], graph.edges.length[between]
        lengths = np.bincount(contact, weights).astype(float)
        places = np.column_stack([np.bincount(contact, weights * each) / lengths for each in graph.middles[between].T])
        contacts = np.arange(len(pairs)).repeat(2).reshape(-1, 2)
        if reach and len(pairs):
            image = graph.nodes.image[graph.edges.ends[between[first], 0]]
            tree = scipy.spatial.KDTree(np.column_stack([places, 2 * reach * image]))
            near = tree.query_pairs(reach, output_type="ndarray")
            near = near[np.lexsort((*near.T, np.linalg.norm(places[near[:, 0]] - places[near[:, 1]], axis=1)))]
            row, one, other = np.nonzero(pairs[near[:, 0], :, None] == pairs[near[:, 1], None, :])
            across = np.column_stack([pairs[near[row, 0], 1 - one], pairs[near[row, 1], 1 - other]])
            new, nearest = np.unique(_keys(across, count), return_index=True)
            nearest = nearest[~np.isin(new, keys)]
            pairs, contacts = np.vstack([pairs, across[nearest]]), np.vstack([contacts, near[row[nearest]]])
        return cls(pairs, places[contacts], lengths[contacts], np.arange(len(pairs)) >= len(keys))

    def __len__(self) -> int:
        return len(self.pairs)

    def only(self, kept: NDArray[np.bool_]) -> Self:
        return type(self)(*(column[kept] for column in vars(self).values()))
