"""Whether the reward prefers true objects to their split and merged versions."""

import numpy as np
from scipy import sparse

from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.arrays.native import spread_labels
from rulesight.tasks.segment.graph import Regions, majority_labels
from rulesight.tasks.segment.graph.region_graph import build_graph
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.images.working import to_working
from rulesight.tasks.segment.model.decide import Search
from rulesight.tasks.segment.model.rater import Judge
from rulesight.tasks.segment.model.segmenter import Segmenter
from rulesight.tasks.segment.rules.base import combine
from rulesight.tasks.segment.rules.greedy_merging import membership, touching_pairs

_OF_TWO = np.array([[1], [0.5]])  # The reward adds up over objects, and the rules alone count by their mean.


def _halves(labels: np.ndarray) -> np.ndarray:
    """Cut object k across its longest axis into 2k - 1 and 2k. Those of under 8 pixels are left out."""
    labels = renumbered(labels * (np.bincount(labels.ravel()) >= 8)[labels])
    halves = 2 * labels
    for label in range(1, labels.max() + 1):
        points = np.argwhere(labels == label)
        along = points @ np.linalg.eigh(np.cov(points.T)).eigenvectors[:, -1]
        halves[tuple(points[np.argsort(along)[: len(points) // 2]].T)] -= 1
    return halves


def _outcomes(judge: Judge, node_halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take the half of a true object that each node belongs to. One whose nodes are all in one half cannot be split."""
    node_objects = renumbered((node_halves + 1) // 2)
    wholes, pairs = membership(node_objects)[1:], touching_pairs(judge.graph, node_objects) - 1
    first = wholes.multiply(node_halves % 2).tocsr()
    can_split = np.flatnonzero((first.sum(1) > 0) & (first.sum(1) < wholes.sum(1)))

    def scores(members: sparse.csr_array) -> np.ndarray:
        if not members.shape[0]:
            return np.zeros((2, 0))
        objects = judge.objects(members > 0)
        gains = judge.verdicts(objects).merits - judge.price
        return np.stack([gains, combine(judge.reward.rules, objects)])

    true, (one, other) = scores(wholes), pairs.T
    halves = scores(first[can_split]) + scores((wholes - first)[can_split])
    merged = scores(wholes[one] + wholes[other])
    return true[:, can_split] > halves * _OF_TWO, (true[:, one] + true[:, other]) * _OF_TWO > merged


def audit(model: Segmenter, sources: list[LoadedImage], *, as_drawn: bool) -> tuple[np.ndarray, np.ndarray]:
    """Tell for each true object whether it outscores its halves, and for each touching pair, their union.

    The first row goes by the reward, and the second by the rules alone. The objects are made of the superpixels that
    the policy has to choose from or, `as_drawn`, of their own pixels, whether the evidence shows them or not.
    """
    outcomes = []
    for source in sources:
        image = to_working(source, model.config)
        halves = _halves(spread_labels(image.labels) if model.config.objects == "tiled" else image.labels)
        regions = model.regions(image)
        if as_drawn:
            graph = build_graph(halves, image.pixels, regions.evidence, image.grid)
            regions = Regions(image, regions.evidence, halves, graph)
        outcomes.append(_outcomes(Search(model.judge(regions)).priced, majority_labels(regions.superpixels, halves)))
    splits, merges = zip(*outcomes, strict=True)
    return np.hstack(splits), np.hstack(merges)
