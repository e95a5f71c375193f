"""How far apart two embeddings are. Vectors lie along the last axis."""

import torch
from torch import Tensor
from torch.nn import functional

from rulesight.tasks.segment.config.embeddings import Distance

APART = 0.8  # the distance from which two vectors have nothing in common


def distance(one: Tensor, other: Tensor, kind: Distance) -> Tensor:
    """Give the L2 distance, or 1 - cosine. For the cosine, the vectors must have length 1."""
    if kind == "cosine":
        return 1 - (one * other).sum(-1)
    return torch.linalg.vector_norm(one - other, dim=-1)


def affinity(distances: Tensor) -> Tensor:
    """Give 1 for equal vectors, falling to 0 at the distance `APART`."""
    return (1 - distances / APART).clamp(0, 1) ** 2


def normalised(vectors: Tensor, kind: Distance) -> Tensor:
    """Make vectors fit for `distance`."""
    return functional.normalize(vectors, dim=-1) if kind == "cosine" else vectors
