"""The three losses that warm up embeddings. Each takes vectors (B, *sides, D) and one map (B, *sides)."""

import torch
from torch import Tensor

from rulesight.nn.graph import group_mean
from rulesight.tasks.segment.learn.networks.embedder import APART, along_axes, distance, normalised, paired
from rulesight.tasks.segment.settings.learner import Distance

_TOGETHER = 0.1  # the distance from its segment's mean that a pixel gets for free
_NEIGHBOURS_APART = 0.3  # less than `APART`, since two superpixels may well belong to one object
_FARTHEST = 2.0  # of two unit vectors, by either distance


def _segments(ids: Tensor) -> tuple[Tensor, Tensor]:
    """Number the segments of all patches from 0 without gaps. Give the numbers (B, *sides) and each one's patch."""
    stride = int(ids.max()) + 1
    keys = ids + stride * torch.arange(len(ids), device=ids.device).reshape(-1, *[1] * (ids.ndim - 1))
    present = torch.bincount(keys.flatten()) > 0
    return (present.cumsum(0) - 1)[keys], present.nonzero()[:, 0] // stride


def _spread(vectors: Tensor, segments: Tensor, count: int, kind: Distance) -> tuple[Tensor, Tensor]:
    """Give each segment's mean (K, D), and by how much each pixel (P,) is too far from its own."""
    pixels, owners = vectors.flatten(0, -2), segments.flatten()
    means = normalised(group_mean(pixels, owners, count), kind)
    return means, (distance(pixels, means.index_select(0, owners), kind) - _TOGETHER).relu()


def _mean(values: Tensor) -> Tensor:
    """Give 0 for no values, as a patch may hold a single segment or be thinner than an offset."""
    return values.sum() / max(values.numel(), 1)


def contrast_loss(vectors: Tensor, superpixels: Tensor, kind: Distance) -> Tensor:
    """Pull pixels to their superpixel's mean, and push apart the means of superpixels that touch."""
    segments, patch = _segments(superpixels)
    count, keys = len(patch), []
    means, excess = _spread(vectors, segments, count, kind)
    for first, second in map(paired, along_axes(segments.ndim - 1, [1])):
        differs = segments[first] != segments[second]
        one, other = segments[first][differs], segments[second][differs]
        keys.append(torch.minimum(one, other) * count + torch.maximum(one, other))
    edges = torch.cat(keys).unique()
    between = distance(means.index_select(0, edges // count), means.index_select(0, edges % count), kind)
    return group_mean(excess, segments.flatten(), count).mean() + _mean((_NEIGHBOURS_APART - between).relu())


def affinity_loss(vectors: Tensor, intensity: Tensor, kind: Distance) -> Tensor:
    """Pull together nearby pixels of like intensity, and push apart those of unlike. The intensity is blurred."""
    ndim, total = intensity.ndim - 1, 0 * vectors.sum()  # A single pixel has no pairs, and still needs a gradient.
    for first, second in map(paired, [*along_axes(ndim, [1, 3]), (1,) * ndim, (3,) * ndim]):
        steps = (intensity[first] - intensity[second]).abs()
        if steps.numel() == 0:
            continue
        # Scaled by the greatest step, one bright speck would make all other pairs alike, and the vectors equal.
        large = steps.flatten().kthvalue(1 + int(0.9 * steps.numel())).values.clamp(min=0.02)
        alike = 1 - (steps / large).clamp(max=1)
        apart = distance(vectors[(*first, slice(None))], vectors[(*second, slice(None))], kind)
        # Without a limit on the push, L2 distances would grow for ever.
        total = total + (torch.where(alike < 0.5, apart.clamp(max=_FARTHEST), apart) * (alike - 0.5)).mean()
    return total


def label_loss(vectors: Tensor, labels: Tensor, kind: Distance) -> Tensor:
    """Pull pixels to their object's mean, and push apart all means of a patch. The background counts as an object."""
    segments, patch = _segments(labels)
    means, excess = _spread(vectors, segments, len(patch), kind)
    one, other = (patch[:, None] == patch).triu(1).nonzero().T
    between = distance(means.index_select(0, one), means.index_select(0, other), kind)
    pull = group_mean(excess**2, segments.flatten(), len(patch)).mean()
    return pull + _mean((APART - between).relu() ** 2) + 0.001 * torch.linalg.vector_norm(means, dim=-1).mean()


LOSSES = {"contrast": contrast_loss, "affinity": affinity_loss, "labels": label_loss}
