"""Every call into bioimage-cpp, with the types and value ranges that it needs."""

from collections.abc import Sequence

import numpy as np
from bioimage_cpp import distance, filters, graph, segmentation
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.labels import renumbered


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


def curvatures(image: NDArray, sigma: float) -> NDArray[np.float32]:
    """Give the eigenvalues (*sides, ndim) of the blurred image's Hessian, largest first."""
    return filters.hessian_of_gaussian_eigenvalues(np.ascontiguousarray(image, np.float32), sigma)
