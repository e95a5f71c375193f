"""Which objects of a partition could be joined: those that touch, and the parts of a rod on either side of another."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from rulesight.tasks.segment.graph.region_graph import Floats, Indices, RegionGraph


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
            near = KDTree(np.column_stack([places, 2 * reach * image])).query_pairs(reach, output_type="ndarray")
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
