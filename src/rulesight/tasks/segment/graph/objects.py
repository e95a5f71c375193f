"""Candidate objects as rules see them: sums over groups of superpixels, and their outlines."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rulesight.errors import InputError
from rulesight.tasks.segment.arrays.label_maps import LabelMaps
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.arrays.outlines import Outlines, box_sides, hull_sizes
from rulesight.tasks.segment.graph.evidence import Evidence, Grid
from rulesight.tasks.segment.graph.region_graph import Floats, Indices, RegionGraph, build_graph

UNIT_BALL = {2: np.pi, 3: 4 * np.pi / 3}


class Objects:
    """K candidate objects in 2D or 3D. Every property has one row per object, and is computed on first use.

    Lengths are in pixels of the input image along x. Positions are ordered (y, x) or (z, y, x).
    Public are `from_labels` and what docs/own-rules.md lists; the rest serves the built-in rules, and may change.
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

    @classmethod
    def from_labels(
        cls, labels: ArrayLike, image: ArrayLike | None = None, *, diameter: tuple[float, float] | None = None
    ) -> Self:
        """Take the objects of a label image, in the order of their labels, to try a rule on them.

        Args:
            labels: (Y, X), or (Z, Y, X) with equal voxel sides: 0 for the background, and a number for each object.
            image: Intensities of the same shape, from about 0 to 1. Left out, objects have intensity 1.
            diameter: The range that `Size` judges by. Left out, it is the range of these objects.

        Examples:
            >>> Objects.from_labels([[7, 7, 0, 2]]).size.tolist()
            [1.0, 2.0]
        """
        labels = np.asarray(labels)
        if labels.ndim not in UNIT_BALL or labels.dtype.kind not in "biu" or labels.size == 0 or labels.min() < 0:
            raise InputError(
                f"Labels must be a 2D or 3D array of integers from 0 up, not {labels.dtype} of shape {labels.shape}."
            )
        foreground = (labels > 0).astype(np.float32)
        image = foreground if image is None else np.asarray(image, np.float32)
        if image.shape != labels.shape:
            raise InputError(f"The image has shape {image.shape}, but the labels have shape {labels.shape}.")
        truth = LabelMaps.from_labels(renumbered(labels))
        evidence = Evidence(foreground, truth.contacts.astype(np.float32), truth.depth)
        graph = build_graph(truth.labels, image, evidence, Grid(1.0, labels.shape))
        objects = cls.from_partition(graph, np.arange(graph.n_nodes), diameter or (1, 1))
        if diameter is None and len(objects):
            objects.stated_diameters = float(objects.diameter.min()), float(objects.diameter.max())
        return objects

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
    def direction(self) -> Floats:
        """A unit vector (K, ndim) along the longest axis, of either sign."""
        return np.linalg.eigh(self.covariance).eigenvectors[:, :, -1]

    @cached_property
    def roundness(self) -> Floats:
        """Size over that of the circle or ball on the longest axis: 1 for a circle, 1 / aspect for an ellipse."""
        return (self.diameter / self.axes[:, -1]) ** self.ndim

    @cached_property
    def fill(self) -> Floats:
        """Size over that of the ellipse with the same second moments: 1 for an ellipse, less for all else."""
        return self.size / (UNIT_BALL[self.ndim] * np.prod(self.axes / 2, axis=1))

    @cached_property
    def intensity(self) -> Floats:
        """The mean intensity, on a scale where the ground is about 0 and the strongest objects about 1."""
        return self._mean(self._graph.nodes.intensity)

    def mean_in(self, channel: str) -> Floats:
        """The mean of one of a rule's `channels`, in the file's values. Without channels, it is `intensity`."""
        return self._mean(self._graph.markers[channel][:, 0]) if self._graph.markers else self.intensity

    def contrast_in(self, channel: str) -> Floats:
        """`mean_in` over the mean of the ground nearby."""
        ground = self._mean(self._graph.markers[channel][:, 1]) if self._graph.markers else np.zeros(len(self))
        mean = self.mean_in(channel)
        floor = 1e-3 * np.abs(mean).max(initial=0) + 1e-30  # The ground may have been subtracted.
        return np.maximum(mean, floor) / np.maximum(ground, floor)

    @cached_property
    def foreground(self) -> Floats:
        """The mean evidence that the pixels belong to some object, from 0 to 1."""
        return self._mean(self._graph.nodes.foreground)

    @cached_property
    def excess(self) -> Floats:
        """The logarithm of size over the size that is usual round the object."""
        return np.log(self.size) - self._mean(self._graph.surroundings[:, 0] * self._graph.nodes.size)

    @cached_property
    def usual_excess(self) -> Floats:
        """The spread of `excess` round the object."""
        return self._mean(self._graph.surroundings[:, 1] * self._graph.nodes.size)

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

    def _against_evidence(self, faint: float) -> Floats:
        """Add up the outline that parts neighbours at no visible boundary, and the boundary visible inside."""
        boundary_probability = np.maximum(self._graph.boundary_probability - faint, 0) / (1 - faint)
        return self._along(
            1, np.maximum(1 - 2 * boundary_probability, 0) + 0.2 * (1 - boundary_probability)
        ) + self._along(2, boundary_probability)

    @cached_property
    def _image(self) -> Indices:
        return self._graph.nodes.image[self._members.indices[self._members.indptr[:-1]]]

    @cached_property
    def image_sides(self) -> Floats:
        """The sides (K, ndim) of the whole image that holds the object."""
        return self._graph.images.extent[self._image]

    @cached_property
    def tile_share(self) -> Floats:
        """How much of the whole image the object's tile covers."""
        return np.minimum(self._graph.images.share[self._image], 1)

    @cached_property
    def tile_count(self) -> Indices:
        """How many objects the object's tile holds."""
        return np.bincount(self._image)[self._image]

    @cached_property
    def overlapping(self) -> bool:
        """Whether these are rival candidates, and not the parts of one segmentation."""
        return bool(np.bincount(self._members.indices).max(initial=0) > 1)

    @cached_property
    def grain(self) -> float:
        """The outline's length per point, or in 3D the root of its area: about 0.8 of a working pixel."""
        per_point = self._graph.edges.length.sum() / max(len(self._graph.faces.edge), 1)
        return float(per_point ** (1 / (self.ndim - 1)))

    @cached_property
    def _outlines(self) -> Outlines:
        faces, touched = self._graph.faces, self._touched_edges
        owner, edge = touched.row[touched.data == 1], touched.col[touched.data == 1]
        # Building this matrix sorts the faces by edge in linear time, and picking its rows lists them by object.
        entries = np.ones(len(faces.edge), np.int8), (faces.edge, np.arange(len(faces.edge)))
        picked = sparse.csr_array(entries, shape=(self._graph.n_edges, len(faces.edge)))[edge]
        bounds = picked.indptr[np.searchsorted(owner, np.arange(self._count + 1))]
        counts = np.diff(bounds)
        # An object that fills its image has no outline, so its centre stands in.
        points = np.concatenate([faces.position.take(picked.indices, axis=0), self.centre], dtype=np.float32)
        starts = np.where(counts > 0, bounds[:-1], bounds[-1] + np.arange(self._count))
        return Outlines(points, starts, np.maximum(counts, 1))

    def outline(self, n: int) -> Floats:
        """Give n points (K, n, ndim) from all over the outline, in no order. None lies on the image's edge."""
        return self._outlines.sample(n).astype(float)

    @cached_property
    def _corners(self) -> Floats:
        return self._outlines.corners()

    @cached_property
    def solidity(self) -> Floats:
        """Size over that of the convex hull: 1 for a convex object."""
        # The hull rests on the steps between pixels, which stand out even from a convex outline.
        steps = 0.25 * self.grain * self.perimeter
        return self.size / np.maximum(hull_sizes(self._corners) - steps, self.size)

    @cached_property
    def box(self) -> Floats:
        """The sides (K, 2), shorter first, of the smallest rectangle round a 2D object."""
        return box_sides(self._corners)
