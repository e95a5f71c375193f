"""The edge policy in NumPy, and the features of a region graph that it and the critics read."""

from itertools import count, takewhile

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rulesight.tasks.segment.arrays.native import logistic
from rulesight.tasks.segment.graph import Floats, Objects, RegionGraph, Regions
from rulesight.tasks.segment.model.weights import Arrays
from rulesight.tasks.segment.rules.base import combine
from rulesight.tasks.segment.rules.reward import RuleReward

_OBJECT_FEATURES = 11
NODE_FEATURES = _OBJECT_FEATURES + 5
EDGE_FEATURES = _OBJECT_FEATURES + 13


def _log_intensity(values: Floats) -> Floats:
    return np.log(np.maximum(values, 0) + 0.05)


def _describe(objects: Objects, reward: RuleReward) -> Floats:
    """Give (K, _OBJECT_FEATURES)."""
    low, high = reward.diameters
    shape_fit = combine([rule for rule in reward.rules if rule.judges_shape], objects)
    other_fit = combine([rule for rule in reward.rules if not rule.judges_shape and not rule.selects], objects)
    columns = [
        2 * np.log(objects.diameter / np.sqrt(low * high)),
        np.log(np.maximum(1 - objects.fill, 0) + 0.01) + 3,
        2 * np.log(objects.aspect) - 1,
        np.log(objects.perimeter / (np.pi * objects.diameter ** (objects.ndim - 1))) * 4,
        4 * objects.cut_off,
        3 * objects.exposed - 2,
        np.log(1.02 - objects.foreground) + 2.5,
        3 * shape_fit * other_fit - 1.5,
        2 * shape_fit - 1,
        1.5 * objects.excess,
        0.5 * objects.excess / objects.usual_excess,
    ]
    return np.stack(columns, axis=1)


def graph_features(graph: RegionGraph, reward: RuleReward) -> tuple[Floats, Floats]:
    """Describe each superpixel, each contact, and the object that merging across the contact would make."""
    nodes, edges = graph.nodes, graph.edges
    real, inner = np.flatnonzero(~nodes.is_background), np.flatnonzero(~graph.to_background)
    owners = np.concatenate([np.arange(len(real)), len(real) + np.arange(len(inner)).repeat(2)])
    candidates = Objects(graph, owners, np.concatenate([real, edges.ends[inner].ravel()]), reward.diameters)
    described = _describe(candidates, reward)

    size = np.maximum(nodes.size, 1e-9)
    brightness = _log_intensity(nodes.intensity / size)
    node_features = np.zeros((graph.n_nodes, NODE_FEATURES))
    own = [0.5 * brightness + 0.5, 5 * nodes.boundary / size, 4 * nodes.depth / size - 1.5, 3 * nodes.peak - 2]
    node_features[real, :-1] = np.column_stack([described[: len(real)], np.stack(own, axis=1)[real]])
    node_features[:, -1] = nodes.is_background

    perimeter = np.ones(graph.n_nodes)
    perimeter[real] = candidates.perimeter[: len(real)]
    # An edge to the background is described by its one real end.
    ends = np.where(graph.to_background[:, None], edges.ends[:, 1:], edges.ends)
    share, peaks, sides = edges.length[:, None] / perimeter[ends], nodes.peak[ends], brightness[ends]
    contact = [
        4 * share.min(1) - 1,
        4 * share.max(1) - 1,
        4 * edges.boundary - 1,
        0.5 * np.log(edges.boundary + 0.005) + 1,
        4 * edges.depth - 1,
        3 * edges.saddle - 1.5,
        np.log(np.maximum(peaks.min(1) - edges.saddle, 0) + 0.02) + 2,
        3 * (peaks.max(1) - edges.saddle) - 1,
        4 * (_log_intensity(edges.intensity) - sides.min(1)),
        3 * np.ptp(sides, axis=1),
        0.5 * np.ptp(np.log(size[ends]), axis=1),
        np.log(edges.length / size[ends].min(1) ** (1 - 1 / candidates.ndim)),
        2.0 * graph.to_background - 1,
    ]
    merged = np.zeros((graph.n_edges, _OBJECT_FEATURES))
    merged[inner] = described[len(real) :]
    edge_features = np.column_stack([merged, *contact])
    return np.clip(node_features, -5, 5).astype(np.float32), np.clip(edge_features, -5, 5).astype(np.float32)


def cut_chances(weights: Arrays, reward: RuleReward, regions: Regions) -> NDArray[np.float32]:
    """Give each edge (E,) its chance of being cut."""
    node_features, edge_features = graph_features(graph := regions.graph, reward)

    def linear(name: str, rows: Floats) -> Floats:
        return rows @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def perceptron(name: str, *columns: Floats) -> Floats:
        hidden = linear(f"encoder.{name}.0", np.hstack(columns))
        hidden = (hidden - hidden.mean(1, keepdims=True)) / np.sqrt(hidden.var(1, keepdims=True) + 1e-5)
        hidden = hidden * weights[f"encoder.{name}.1.weight"] + weights[f"encoder.{name}.1.bias"]
        return linear(f"encoder.{name}.3", np.maximum(hidden, 0.01 * hidden))

    one, other = graph.edges.ends.T.ravel(), graph.edges.ends[:, ::-1].T.ravel()
    both_ways, nodes = np.tile(edge_features, (2, 1)), linear("encoder.embed", node_features)
    shares = (1 / np.bincount(one)[one]).astype(np.float32)
    mean = sparse.csr_array((shares, (one, np.arange(len(one)))), shape=(graph.n_nodes, len(one)))
    steps = (f"node_steps.{number}" for number in count())
    for step in takewhile(lambda step: f"encoder.{step}.message.0.bias" in weights, steps):
        heard = mean @ perceptron(f"{step}.message", nodes[one], nodes[other], both_ways)
        nodes = nodes + perceptron(f"{step}.update", nodes, heard) * ~graph.nodes.is_background[:, None]
    forth, back = np.split(perceptron("edge_step.directed", nodes[one], nodes[other], both_ways), 2)
    logits = linear("head", perceptron("edge_step.output", (forth + back) / 2, edge_features))[:, 0]
    return logistic(5 * np.tanh(logits / 5))
