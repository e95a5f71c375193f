"""Every call into bioimage-cpp, and the few routines for which SciPy's modules would be too slow to import."""

from collections.abc import Sequence

import numpy as np
import scipy
from bioimage_cpp import distance, filters, graph, segmentation
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.labels import renumbered

_FEW_POINTS = 600  # below this, comparing all pairs takes less time than importing a tree


def smooth(image: NDArray, sigma: float | Sequence[float]) -> NDArray[np.float32]:
    """Blur a 2D or 3D image with a Gaussian."""
    return filters.gaussian_smoothing(np.ascontiguousarray(image, np.float32), sigma)


def distance_to_zero(mask: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Give each pixel its distance to the nearest false one. The image's edge does not count as false."""
    if mask.all():
        return np.full(mask.shape, max(mask.shape), np.float32)
    return distance.distance_transform(mask)


def nearest_zero(
    mask: NDArray[np.bool_], spacing: NDArray[np.float64]
) -> tuple[NDArray[np.float32], NDArray[np.integer]]:
    """Give each pixel its distance to the nearest false one, of which there must be one, and that one's index."""
    return distance.distance_transform(mask, sampling=spacing.tolist(), return_indices=True)


def distance_within(mask: NDArray[np.bool_], start: int, spacing: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give the length of the shortest path through the mask from a flat index, or infinity where none leads."""
    source = np.array(np.unravel_index(start, mask.shape))
    return distance.dijkstra_distance_field(mask, source, spacing=spacing.tolist(), number_of_threads=1)


def spread_labels(labels: NDArray[np.int32]) -> NDArray[np.int32]:
    """Give each pixel of label 0 the nearest other label, if there is one."""
    if not labels.any():
        return labels
    return labels[tuple(distance.distance_transform(labels == 0, return_distances=False, return_indices=True))]


def components(image: NDArray, *, corners: bool = False) -> NDArray[np.int32]:
    """Number the connected regions of equal non-zero value from 1."""
    return segmentation.label(image, connectivity=image.ndim if corners else 1).astype(np.int32)


def watershed(height: NDArray, seeds: NDArray[np.int32], mask: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Flood `mask` from the seeds, lowest pixels first. Pixels that no seed reaches stay 0."""
    # Heights are quantised over their range, so one outlier would flatten all the rest.
    return segmentation.watershed(np.clip(height, -4, 4, dtype=np.float32), seeds, mask=mask)


def multicut(n_nodes: int, ends: NDArray[np.int64], costs: NDArray) -> NDArray[np.int64]:
    """Partition a graph by greedy additive edge contraction (Keuper et al., ICCV 2015).

    It approximates the multicut, which minimises the sum of the costs of the cut edges.

    Args:
        n_nodes: The number of nodes.
        ends: Distinct node pairs (E, 2).
        costs: Finite values (E,). A positive cost merges, a negative one cuts.

    Returns:
        Each node's part (N,), numbered from 0 without gaps.

    Examples:
        The strong repulsion between nodes 0 and 2 outweighs the weak attraction between 1 and 2.

        >>> multicut(3, np.array([[0, 1], [1, 2], [0, 2]]), np.array([3.0, 1.0, -2.0]))
        array([0, 0, 1])
    """
    if len(ends) == 0:
        return np.arange(n_nodes)
    undirected = graph.UndirectedGraph.from_edges(n_nodes, ends.astype(np.uint64))
    objective = graph.multicut.MulticutObjective(undirected, costs.astype(np.float64))
    return renumbered(graph.multicut.GreedyAdditiveMulticut().optimize(objective) + 1) - 1


def linked(n_nodes: int, ends: NDArray[np.int64]) -> NDArray[np.int64]:
    """Number (N,) the groups of nodes that edges (E, 2) connect, from 0 and in the order of their first nodes."""
    undirected = graph.UndirectedGraph(n_nodes)
    undirected.insert_edges(ends[ends[:, 0] != ends[:, 1]].astype(np.uint64))
    return graph.connected_components(undirected).astype(np.int64)


def nearest_points(points: NDArray[np.floating], count: int) -> NDArray[np.intp]:
    """Give each point (P, ndim) the indices (P, count) of its nearest ones, itself included, the nearest first."""
    if len(points) > _FEW_POINTS:
        return scipy.spatial.KDTree(points).query(points, list(range(1, count + 1)))[1]
    squares = np.sum([np.subtract.outer(along, along) ** 2 for along in points.T], axis=0)
    near = np.argpartition(squares, count - 1)[:, :count]
    return np.take_along_axis(near, np.take_along_axis(squares, near, 1).argsort(kind="stable"), 1)


def _extremes(extreme: np.ufunc, image: NDArray, window: int | Sequence[int]) -> NDArray:
    for axis, reach in enumerate((np.broadcast_to(window, image.ndim) // 2).tolist()):
        if not reach:
            continue
        rows, span = image.take(np.arange(-reach, image.shape[axis] + reach), axis, mode="clip").swapaxes(0, axis), 1
        while span <= 2 * reach:  # Each pass doubles the span that a value stands for.
            step = min(span, 2 * reach + 1 - span)
            rows, span = extreme(rows[step:], rows[:-step]), span + step
        image = rows.swapaxes(0, axis)
    return image


def eroded(image: NDArray, window: int | Sequence[int]) -> NDArray:
    """Filter by the minimum over a window, whose even sides count as one more."""
    return _extremes(np.minimum, image, window)


def dilated(image: NDArray, window: int | Sequence[int]) -> NDArray:
    return _extremes(np.maximum, image, window)


def opening(image: NDArray, window: int | Sequence[int]) -> NDArray:
    """Remove the bright parts that are narrower than the window."""
    return dilated(eroded(image, window), window)


def logistic(logits: NDArray) -> NDArray:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def curvatures(image: NDArray, sigma: float) -> NDArray[np.float32]:
    """Give the eigenvalues (*sides, ndim) of the blurred image's Hessian, largest first."""
    return filters.hessian_of_gaussian_eigenvalues(np.ascontiguousarray(image, np.float32), sigma)
