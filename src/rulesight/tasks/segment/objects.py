"""Candidate objects as rules see them: sums over groups of superpixels, and their outlines."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from rulesight.tasks.segment.graph import Floats, Indices, RegionGraph

UNIT_BALL = {2: np.pi, 3: 4 * np.pi / 3}


class Objects:
    """K candidate objects in 2D or 3D. Every property has one row per object, and is computed on first use.

    Lengths are in pixels of the input image along x. Positions are ordered (y, x) or (z, y, x).
    """

    def __init__(self, graph: RegionGraph, owner: Indices, node: Indices, diameters: tuple[float, float]) -> None:
        """Make each `node` a member of the object `owner`. Objects count from 0 without gaps, and may overlap."""
        self._graph = graph
        self._count = int(owner.max(initial=-1)) + 1
        ones = np.ones(len(node), np.int8)
        self._members = sparse.csr_array((ones, (owner, node)), shape=(self._count, graph.n_nodes))
        self.ndim: int = graph.nodes.first.shape[1]
        self.stated_diameters = diameters

    @classmethod
    def from_partition(cls, graph: RegionGraph, node_objects: Indices, diameters: tuple[float, float]) -> Self:
        """Take each node's object (N,), counted from 1, with 0 for the background."""
        node = np.flatnonzero(node_objects)
        return cls(graph, node_objects[node] - 1, node, diameters)

    def __len__(self) -> int:
        return self._count

    def _mean(self, integral: Floats) -> Floats:
        return self._members @ integral / self.size

    @cached_property
    def size(self) -> Floats:
        """Area, or in 3D volume."""
        return self._members @ self._graph.nodes.size

    @cached_property
    def diameter(self) -> Floats:
        """The diameter of the circle or ball of equal size."""
        return 2 * (self.size / UNIT_BALL[self.ndim]) ** (1 / self.ndim)

    @cached_property
    def centre(self) -> Floats:
        """The centroid (K, ndim)."""
        return self._members @ self._graph.nodes.first / self.size[:, None]

    @cached_property
    def covariance(self) -> Floats:
        """The covariance (K, ndim, ndim) of positions in the object."""
        second = self._members @ self._graph.nodes.second.reshape(-1, self.ndim**2) / self.size[:, None]
        return second.reshape(-1, self.ndim, self.ndim) - self.centre[:, :, None] * self.centre[:, None, :]

    @cached_property
    def axes(self) -> Floats:
        """The full axes (K, ndim) of the ellipse with the same second moments, shortest first."""
        return 2 * np.sqrt((self.ndim + 2) * np.maximum(np.linalg.eigvalsh(self.covariance), 1e-9))

    @cached_property
    def aspect(self) -> Floats:
        """The longest axis over the shortest."""
        return self.axes[:, -1] / self.axes[:, 0]

    @cached_property
    def fill(self) -> Floats:
        """Size over that of the ellipse with the same second moments: 1 for an ellipse, less for all else."""
        return self.size / (UNIT_BALL[self.ndim] * np.prod(self.axes / 2, axis=1))

    @cached_property
    def intensity(self) -> Floats:
        """The mean intensity, on a scale where the ground is about 0 and the strongest objects about 1."""
        return self._mean(self._graph.nodes.intensity)

    @cached_property
    def foreground(self) -> Floats:
        """The mean evidence that the pixels belong to some object, from 0 to 1."""
        return self._mean(self._graph.nodes.foreground)

    @cached_property
    def _touched_edges(self) -> sparse.coo_array:
        """(K, E): 1 for an edge on the object's outline, 2 for one inside it."""
        return (self._members @ self._graph.incidence).tocoo()

    def _along(self, ends_inside: int, per_length: Floats | float) -> Floats:
        touched = self._touched_edges
        amounts = (self._graph.edges.length * per_length)[touched.col] * (touched.data == ends_inside)
        return np.bincount(touched.row, amounts, self._count).astype(float)

    @cached_property
    def _border(self) -> Floats:
        return self._members @ self._graph.nodes.border

    @cached_property
    def perimeter(self) -> Floats:
        """The length of the outline, or in 3D the area of the surface."""
        return self._along(1, 1.0) + self._border

    @cached_property
    def cut_off(self) -> Floats:
        """The share of the outline that lies on the image's edge."""
        return self._border / self.perimeter

    @cached_property
    def exposed(self) -> Floats:
        """The share of the outline that meets the background."""
        return self._along(1, self._graph.to_background.astype(float)) / self.perimeter

    @cached_property
    def unseen_outline(self) -> Floats:
        """How much of the outline parts the object from a neighbour where the evidence shows no boundary."""
        seen = self._graph.seen
        return self._along(1, np.maximum(1 - 2 * seen, 0) + 0.2 * (1 - seen))

    @cached_property
    def inner_boundary(self) -> Floats:
        """How much boundary the evidence shows inside the object."""
        return self._along(2, self._graph.seen)
