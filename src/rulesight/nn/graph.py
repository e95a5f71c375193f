"""Layers for undirected graphs, in which swapping an edge's ends changes nothing, and a fixed scaling."""

import torch
from torch import Tensor, nn


class Standardise(nn.Module):
    """Gives each feature, along the last axis, the mean 0 and the spread 1 that it had in the samples of `fit`."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, samples: Tensor) -> None:
        spread, mean = torch.std_mean(samples.float(), 0, correction=0)
        self.mean.copy_(mean)
        self.spread.copy_(spread.clamp(min=1e-3))  # a feature that never varied must not explode when it does

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.spread


def mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """Make a perceptron with one hidden layer."""
    return nn.Sequential(nn.Linear(inputs, width), nn.LayerNorm(width), nn.LeakyReLU(), nn.Linear(width, outputs))


def group_mean(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Average rows (R, ...) by their group (R,) into (count, ...). An empty group gives zeros."""
    totals = values.new_zeros(count, *values.shape[1:]).index_add(0, groups, values)
    return totals / torch.bincount(groups, minlength=count).clamp(min=1).view(-1, *[1] * (values.ndim - 1))


def _directed(nodes: Tensor, edges: Tensor, ends: Tensor) -> Tensor:
    """Give (2E, ...) rows of one end, the other end and the edge: first one way round, then the other."""
    # Unlike indexing, index_select has a gradient that adds up in a fixed order on a CPU.
    one, other = nodes.index_select(0, ends.T.flatten()), nodes.index_select(0, ends.flip(1).T.flatten())
    return torch.cat([one, other, edges.repeat(2, 1)], dim=1)


class NodeStep(nn.Module):
    """Adds to each node what it learns from the mean message of its neighbours."""

    def __init__(self, width: int, edge_features: int) -> None:
        super().__init__()
        self.message = mlp(2 * width + edge_features, width, width)
        self.update = mlp(2 * width, width, width)

    def forward(self, nodes: Tensor, edges: Tensor, ends: Tensor) -> Tensor:
        heard = group_mean(self.message(_directed(nodes, edges, ends)), ends.T.flatten(), len(nodes))
        return nodes + self.update(torch.cat([nodes, heard], dim=1))


class EdgeStep(nn.Module):
    """Describes each edge from its ends and its own features."""

    def __init__(self, width: int, edge_features: int) -> None:
        super().__init__()
        self.directed = mlp(2 * width + edge_features, width, width)
        self.output = mlp(width + edge_features, width, width)

    def forward(self, nodes: Tensor, edges: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
        """Give the description (E, width), and the side loss: how far the two directions disagree."""
        forth, back = self.directed(_directed(nodes, edges, ends)).chunk(2)
        return self.output(torch.cat([(forth + back) / 2, edges], dim=1)), (forth - back).square().mean() / 2
