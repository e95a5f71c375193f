"""The ready policy in NumPy: the most likely action of `networks.Actor`, with one round of messages."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from rulesight.tasks.segment.graph import Floats, RegionGraph
from rulesight.tasks.segment.model.ready.weights import Arrays


def cut_chances(
    weights: Arrays, graph: RegionGraph, node_features: Floats, edge_features: Floats
) -> NDArray[np.float32]:
    """Give each edge (E,) its chance of being cut."""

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
    heard = mean @ perceptron("node_steps.0.message", nodes[one], nodes[other], both_ways)
    nodes = nodes + perceptron("node_steps.0.update", nodes, heard) * ~graph.nodes.is_background[:, None]
    forth, back = np.split(perceptron("edge_step.directed", nodes[one], nodes[other], both_ways), 2)
    logits = linear("head", perceptron("edge_step.output", (forth + back) / 2, edge_features))[:, 0]
    return expit(5 * np.tanh(logits / 5))
