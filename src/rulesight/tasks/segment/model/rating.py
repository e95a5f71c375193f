"""What the rater sees of whole candidate objects, and what it should say of them."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rulesight.tasks.segment.config import LENGTH, Description
from rulesight.tasks.segment.graph import Floats, Objects
from rulesight.tasks.segment.model.ready.weights import Arrays

N_FEATURES = 27 + LENGTH


def object_features(objects: Objects, cuts: Floats, description: Description) -> NDArray[np.float32]:
    """Take each edge's chance of being cut. Give (K, N_FEATURES), with a spread of about 1 and no unit."""
    graph, (low, high) = objects._graph, objects.stated_diameters
    nodes, edges, (owner, node) = graph.nodes, graph.edges, objects._members.tocoo().coords
    to_ground = graph.to_background.astype(float)

    def mean(ends_inside: int, values: Floats, where: Floats | float = 1.0) -> Floats:
        return objects._along(ends_inside, values * where) / (objects._along(ends_inside, where) + 1e-6)

    peak, cross_section = np.zeros(len(objects)), objects.axes[:, 0] ** (objects.ndim - 1)
    np.maximum.at(peak, owner, nodes.peak[node])
    shape = [
        2 * np.log(objects.diameter / np.sqrt(low * high)),
        2 * np.log(objects.diameter / low),
        2 * np.log(objects.diameter / high),
        np.log(np.maximum(1 - objects.fill, 0) + 0.01) + 3,
        2 * np.log(objects.aspect) - 1,
        4 * np.log(objects.perimeter / (np.pi * objects.diameter ** (objects.ndim - 1))),
        4 * objects.cut_off,
        3 * objects.exposed - 2,
        1.5 * objects.excess,
        4 * objects.usual_excess - 1.5,
    ]
    inside = [
        np.log(1.01 - objects.foreground) + 2.5,
        np.log(objects._mean(nodes.boundary) + 0.005) + 3,
        8 * objects._mean(nodes.depth) - 3,
        5 * peak - 4,
        np.log(np.bincount(owner)),
        *(
            np.log(objects._along(2, each) / cross_section + 0.02) + 2
            for each in (cuts, graph.boundary_probability, edges.boundary)
        ),
        4 * mean(2, edges.saddle) - 1,
    ]
    outline = [
        *(
            np.log(objects._along(1, (1 - each) * (1 - to_ground)) / cross_section + 0.02) + 2
            for each in (cuts, graph.boundary_probability)
        ),
        4 * mean(1, edges.boundary, 1 - to_ground) - 1,
        6 * mean(1, edges.depth, 1 - to_ground) - 1,
        8 * mean(1, edges.boundary, to_ground),
        10 * mean(1, edges.depth, to_ground) - 1,
        np.log(mean(1, 1 - cuts, to_ground) + 0.01) + 3,
        3 * np.log((np.maximum(objects.intensity, 0) + 0.1) / (np.maximum(mean(1, edges.intensity), 0) + 0.1)),
    ]
    said = np.broadcast_to(description.encoded(), (len(objects), LENGTH))
    return np.column_stack([*shape, *inside, *outline, said]).clip(-5, 5).astype(np.float32)


def perceptron(weights: Arrays, features: Floats, prefix: str = "") -> Floats:
    """Do in NumPy what `policy.Perceptron` does, and give logits (K,)."""
    for layer in 0, 2:
        features = np.maximum(features @ weights[f"{prefix}{layer}.weight"].T + weights[f"{prefix}{layer}.bias"], 0)
    return features @ weights[f"{prefix}4.weight"][0] + weights[f"{prefix}4.bias"][0]


def shared_pixels(superpixels: NDArray[np.int32], labels: NDArray[np.integer]) -> sparse.csr_array:
    """Count the pixels that each superpixel shares with each label."""
    return sparse.csr_array((np.ones(labels.size), (superpixels.ravel(), labels.ravel())))


def best_ious(members: sparse.csr_array, shared_by_node: sparse.csr_array) -> Floats:
    """Give each of K groups of nodes (K, N) its IoU with the true object that it matches best."""
    shared = (members @ shared_by_node).tocoo()
    unions = shared.sum(1)[shared.row] + shared_by_node.sum(0)[shared.col] - shared.data
    best = np.zeros(shared.shape[0])
    np.maximum.at(best, shared.row, shared.data / unions * (shared.col > 0))
    return best


def true_ratings(ious: Floats) -> Floats:
    """Give 0 up to an IoU of 0.4, rising to 1 at 0.9."""
    return np.clip((ious - 0.4) / 0.5, 0, 1)
