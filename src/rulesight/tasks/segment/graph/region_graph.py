"""The region graph: superpixels and their contacts, with sums that add up over any group of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.arrays.label_maps import shifted_pairs
from rulesight.tasks.segment.graph.evidence import Evidence, Grid

Floats = NDArray[np.floating]

_NEIGHBOURS = 16
_GROUND_REACH = {2: 11.0, 3: 5.0}  # working pixels, by the number of axes: about the radius of an object
_PRIOR_SPREAD = 0.5  # counts as one more neighbour, so that a few objects set no strict standard
# By the number of axes. In a stack most objects reach an edge, and debris far outnumbers them.
_CUT_OFF_WEIGHT, _SIZE_POWER = {2: 0.1, 3: 0.5}, {2: 0.5, 3: 1}


def usual_sizes(sizes: Floats, centres: Floats, is_cut_off: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Give the mean and the spread (K,) of the logarithm of size among each piece's nearest pieces, itself included.

    Args:
        sizes: Of K pieces of the foreground.
        centres: (K, ndim).
        is_cut_off: Which pieces reach the image's edge.
    """
    nearest = native.nearest_points(centres, min(_NEIGHBOURS, len(sizes)))
    logs, ndim = np.log(sizes)[nearest], centres.shape[1]
    weights = (np.where(is_cut_off, _CUT_OFF_WEIGHT[ndim], 1) * sizes ** _SIZE_POWER[ndim])[nearest]
    weights /= weights.max(1, keepdims=True)
    mean = np.average(logs, 1, weights)
    for _ in range(2):  # A merged pair or a crumb should hardly move the mean.
        robust = weights / (1 + ((logs - mean[:, None]) / _PRIOR_SPREAD) ** 2)
        mean = np.average(logs, 1, robust)
    squares = (robust * (logs - mean[:, None]) ** 2).sum(1)
    return mean, np.sqrt((squares + _PRIOR_SPREAD**2) / (robust.sum(1) + 1))


Indices = NDArray[np.int64]
T = TypeVar("T")

# Counting pixel faces overstates a slanted outline. A face counts the first amount where it lies in a flat run, less
# the second for each side on which a step follows. The amounts fit lines and planes of all directions.
_FACE_LENGTH = {2: (0.948, 0.139), 3: (0.9, 0.107)}


@dataclass(frozen=True)
class Nodes:
    """One row per superpixel. The row of an image's background holds zeros."""

    size: Floats  # area or volume
    first: Floats  # (N, ndim): the integral of position p
    second: Floats  # (N, ndim, ndim): the integral of p times its transpose
    intensity: Floats  # this and the next three are integrals too
    foreground: Floats
    boundary: Floats
    depth: Floats
    border: Floats  # how much outline lies on the image's edge
    peak: Floats  # the greatest depth
    nuclei: Floats  # how many it holds, each by the share of its area; NaN unless the objects are cells
    image: Indices
    is_background: NDArray[np.bool_]


@dataclass(frozen=True)
class Edges:
    """One row per contact between two superpixels, or between one and the background."""

    ends: Indices  # (E, 2), lower node first, so the background is always first
    length: Floats  # in 3D, area
    intensity: Floats  # this and the next two are means along the contact
    boundary: Floats
    depth: Floats
    saddle: Floats  # the greatest depth


@dataclass(frozen=True)
class Faces:
    """The pixel faces that make up the contacts."""

    position: NDArray[np.float32]  # (P, ndim)
    edge: Indices


@dataclass(frozen=True)
class Images:
    """One row per image, or piece of an image, in the graph."""

    extent: Floats  # (I, ndim)
    share: Floats  # how much of the whole image the piece covers


def _concatenate(tables: Sequence[T], **offsets: NDArray) -> T:
    columns = {}
    for name in (each.name for each in fields(tables[0])):  # type: ignore[arg-type]
        parts = [getattr(table, name) for table in tables]
        if name in offsets:
            parts = [part + offset for part, offset in zip(parts, offsets[name], strict=False)]
        columns[name] = np.concatenate(parts)
    return type(tables[0])(**columns)


@dataclass(frozen=True)
class RegionGraph:
    """The graph of one image or of several. Node 0 of each image is its whole background."""

    nodes: Nodes
    edges: Edges
    faces: Faces
    images: Images
    markers: dict[str, Floats] = field(default_factory=dict)  # by channel: the integrals (N, 2) of it and its ground

    def with_markers(self, superpixels: NDArray[np.int32], markers: dict[str, NDArray[np.float32]]) -> Self:
        """The ground is what lies nearby between the objects or, where nothing does, anything nearby."""
        if not markers:
            return self
        is_open, reach = (native.distance_to_zero(superpixels == 0) > 2) + 0.005, _GROUND_REACH[superpixels.ndim]
        owners, cover, sums = superpixels.ravel(), native.smooth(is_open, reach), {}
        pixel = self.nodes.size / np.bincount(owners).clip(1)
        for name, values in markers.items():
            ground = native.smooth(values * is_open, reach) / cover
            sums[name] = np.column_stack([np.bincount(owners, each.ravel()) * pixel for each in (values, ground)])
        return replace(self, markers=sums)

    def with_nuclei(self, superpixels: NDArray[np.int32], nuclei: NDArray[np.int32] | None) -> Self:
        if nuclei is None or not nuclei.any():
            return self
        ids = nuclei[nuclei > 0]
        shares = np.bincount(superpixels[nuclei > 0], 1 / np.bincount(ids)[ids], self.n_nodes).astype(float)
        shares[0] = 0
        return replace(self, nodes=replace(self.nodes, nuclei=shares))

    @property
    def n_nodes(self) -> int:
        return len(self.nodes.size)

    @property
    def n_edges(self) -> int:
        return len(self.edges.length)

    @cached_property
    def to_background(self) -> NDArray[np.bool_]:
        """Which edges (E,) lead to the background."""
        return self.nodes.is_background[self.edges.ends[:, 0]]

    @cached_property
    def boundary_probability(self) -> Floats:
        """How clearly (E,) the evidence shows a boundary at each edge: by a seam, or by a dip in depth."""
        lower_peak = np.maximum(self.nodes.peak[self.edges.ends].min(1), 0.3)
        dip = np.clip(1.6 * (1 - self.edges.saddle / lower_peak), 0, 1)
        return np.where(self.to_background, 1, (np.minimum(1.5 * self.edges.boundary, 1) + dip) / 2)

    @cached_property
    def middles(self) -> Floats:
        """The middle (E, ndim) of each contact."""
        counts = np.bincount(self.faces.edge)
        return np.column_stack([np.bincount(self.faces.edge, along) / counts for along in self.faces.position.T])

    @cached_property
    def clump_size(self) -> Floats:
        """The size (N,) of the connected foreground that each node is part of."""
        clumps = self._joined_by(~self.to_background)
        return np.bincount(clumps, self.nodes.size).astype(float)[clumps]

    @cached_property
    def surroundings(self) -> Floats:
        """For each node (N, 2), the `usual_sizes` among the pieces into which the evidence parts its image."""
        nodes, piece = self.nodes, self._joined_by(self.boundary_probability < 0.5)
        size, border, *first = (np.bincount(piece, column) for column in (nodes.size, nodes.border, *nodes.first.T))
        usual = np.zeros((len(size), 2))
        for image in np.unique(nodes.image[~nodes.is_background]):
            own = np.unique(piece[(nodes.image == image) & ~nodes.is_background])
            centres = np.column_stack([along[own] / size[own] for along in first])
            usual[own] = np.column_stack(usual_sizes(size[own], centres, border[own] > 0))
        return usual[piece]

    def _joined_by(self, edges: NDArray[np.bool_]) -> Indices:
        """Number (N,) the groups of nodes that these edges connect."""
        return native.linked(self.n_nodes, self.edges.ends[edges])

    @cached_property
    def incidence(self) -> sparse.csr_array:
        """The (N, E) matrix with a 1 where a node is an end of an edge."""
        columns = np.arange(self.n_edges).repeat(2)
        ones = np.ones(len(columns), np.int8)
        return sparse.csr_array((ones, (self.edges.ends.ravel(), columns)), shape=(self.n_nodes, self.n_edges))

    @classmethod
    def join(cls, graphs: Sequence[Self]) -> Self:
        """Set graphs side by side, with no edge between them."""
        starts = np.cumsum([(0, 0, 0)] + [(g.n_nodes, g.n_edges, len(g.images.share)) for g in graphs], axis=0).T
        joined = cls(
            _concatenate([graph.nodes for graph in graphs], image=starts[2]),
            _concatenate([graph.edges for graph in graphs], ends=starts[0]),
            _concatenate([graph.faces for graph in graphs], edge=starts[1]),
            _concatenate([graph.images for graph in graphs]),
            {name: np.vstack([graph.markers[name] for graph in graphs]) for name in graphs[0].markers},
        )
        # Every step of learning joins copies of a graph, and must not search their neighbours again.
        vars(joined)["surroundings"] = np.concatenate([graph.surroundings for graph in graphs])
        return joined


def _sum_nodes(superpixels: NDArray[np.int32], image: NDArray, evidence: Evidence, grid: Grid) -> Nodes:
    ndim, n = superpixels.ndim, int(superpixels.max()) + 1
    inside = np.flatnonzero(superpixels > 0)
    owner = superpixels.ravel()[inside].astype(np.intp)
    origin = np.broadcast_to(grid.origin, ndim)
    indices = np.unravel_index(inside, superpixels.shape)
    position = [(index + 0.5) * grid.pixel + start for index, start in zip(indices, origin, strict=True)]

    def integral(values: NDArray | None) -> Floats:
        return np.bincount(owner, values, n) * grid.pixel**ndim

    size, second = integral(None), np.zeros((n, ndim, ndim))
    for row in range(ndim):
        for column in range(row + 1):
            second[:, row, column] = second[:, column, row] = integral(position[row] * position[column])
        # A pixel has a spread of its own. Without it, a thin line would have no width.
        second[:, row, row] += size * grid.pixel**2 / 12
    on_edge = np.concatenate([superpixels.take([0, -1], axis).ravel() for axis in range(ndim)])
    depth, peak = evidence.depth.ravel()[inside], np.zeros(n, np.float32)
    np.maximum.at(peak, owner, depth)
    return Nodes(
        size=size,
        first=np.stack([integral(along) for along in position], axis=1),
        second=second,
        intensity=integral(image.ravel()[inside]),
        foreground=integral(evidence.foreground.ravel()[inside]),
        boundary=integral(evidence.boundary.ravel()[inside]),
        depth=integral(depth),
        border=np.bincount(on_edge[on_edge > 0], minlength=n) * grid.pixel ** (ndim - 1),
        peak=peak.astype(np.float64),
        nuclei=np.full(n, np.nan),
        image=np.zeros(n, np.int64),
        is_background=np.arange(n) == 0,
    )


def find_faces(superpixels: NDArray[np.int32]) -> tuple[Indices, Indices]:
    """Give the flat indices of the two pixels at each face between different labels."""
    before, after = [], []
    for axis, (first, second) in enumerate(shifted_pairs(superpixels.ndim)):
        differs = np.zeros(superpixels.shape, bool)
        np.not_equal(superpixels[first], superpixels[second], out=differs[first])
        before.append(np.flatnonzero(differs))
        after.append(before[-1] + int(np.prod(superpixels.shape[axis + 1 :])))
    return np.concatenate(before), np.concatenate(after)


def _face_lengths(superpixels: NDArray[np.int32], before: Indices, after: Indices) -> Floats:
    flat, (straight, per_step) = superpixels.ravel(), _FACE_LENGTH[superpixels.ndim]
    steps = np.zeros(len(before))
    for stride in np.cumprod((1, *superpixels.shape[:0:-1])):
        for shift in (stride, -stride):
            goes_on = flat.take(before + shift, mode="clip") != flat.take(after + shift, mode="clip")
            steps += ~goes_on & (after - before != stride)
    return straight - per_step * steps


def build_graph(superpixels: NDArray[np.int32], image: NDArray, evidence: Evidence, grid: Grid) -> RegionGraph:
    """Read the pixels once, into sums that add up over any group of superpixels.

    A group's centroid is then first / size, and its covariance second / size less the centroid's outer product.

    Args:
        superpixels: (*sides), from 1 without gaps, and 0 for the background. Superpixel k becomes node k.
        image: Scaled intensities of the same shape, as are the maps of `evidence`.
        grid: Turns working pixels into the input's, in which all sums are given.

    Examples:
        >>> ones = np.ones((1, 4), np.float32)
        >>> graph = build_graph(np.array([[0, 1, 1, 2]]), ones, Evidence(ones, ones, ones), Grid(2.0, (2, 8)))
        >>> graph.nodes.size.tolist(), graph.nodes.first[1].tolist(), graph.edges.ends.tolist()
        ([0.0, 8.0, 4.0], [8.0, 32.0], [[0, 1], [1, 2]])
    """
    ndim, nodes = superpixels.ndim, _sum_nodes(superpixels, image, evidence, grid)
    before, after = find_faces(superpixels)
    one, other = superpixels.ravel()[before].astype(np.int64), superpixels.ravel()[after]
    keys, edge = np.unique(np.minimum(one, other) * len(nodes.size) + np.maximum(one, other), return_inverse=True)
    count = np.bincount(edge)

    def at_faces(values: NDArray) -> NDArray[np.float32]:
        return (values.ravel()[before] + values.ravel()[after]) / np.float32(2)

    depth, saddle = at_faces(evidence.depth), np.zeros(len(keys), np.float32)
    np.maximum.at(saddle, edge, depth)
    edges = Edges(
        ends=np.stack(np.divmod(keys, len(nodes.size)), axis=1),
        length=np.bincount(edge, _face_lengths(superpixels, before, after)) * grid.pixel ** (ndim - 1),
        intensity=np.bincount(edge, at_faces(image)) / count,
        boundary=np.bincount(edge, at_faces(evidence.boundary)) / count,
        depth=np.bincount(edge, depth) / count,
        saddle=saddle.astype(np.float64),
    )
    middle = np.add(np.unravel_index(before, superpixels.shape), np.unravel_index(after, superpixels.shape)).T / 2
    faces = Faces(((middle + 0.5) * grid.pixel + grid.origin).astype(np.float32), edge)
    share = superpixels.size * grid.pixel**ndim / np.prod(grid.extent)
    return RegionGraph(nodes, edges, faces, Images(np.array([grid.extent], float), np.array([share])))
