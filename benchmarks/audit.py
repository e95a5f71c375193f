"""Whether the reward prefers true objects to their split and merged versions."""

import numpy as np

from rulesight.tasks.segment.arrays.native import spread_labels
from rulesight.tasks.segment.arrays.numbering import renumbered
from rulesight.tasks.segment.graph import Regions
from rulesight.tasks.segment.graph.objects import Objects
from rulesight.tasks.segment.graph.region_graph import build_graph
from rulesight.tasks.segment.inputs.entries import LoadedImage
from rulesight.tasks.segment.inputs.working import to_working
from rulesight.tasks.segment.model.ready.model import ReadyModel
from rulesight.tasks.segment.rules.base import combine

_OF_TWO = np.array([[2], [1]])  # The reward adds up over objects, and the rules alone count by their mean.


def _halves(labels: np.ndarray) -> np.ndarray:
    """Cut object k across its longest axis into 2k - 1 and 2k. Those of under 8 pixels are left out."""
    labels = renumbered(labels * (np.bincount(labels.ravel()) >= 8)[labels])
    halves = 2 * labels
    for label in range(1, labels.max() + 1):
        points = np.argwhere(labels == label)
        along = points @ np.linalg.eigh(np.cov(points.T)).eigenvectors[:, -1]
        halves[tuple(points[np.argsort(along)[: len(points) // 2]].T)] -= 1
    return halves


def audit(model: ReadyModel, sources: list[LoadedImage]) -> tuple[np.ndarray, np.ndarray]:
    """Tell for each true object whether it outscores its halves, and for each touching pair, their union.

    The first row goes by the reward, and the second by the rules alone.
    """
    splits, merges = [], []
    for source in sources:
        image = to_working(source, model.config)
        halves = _halves(spread_labels(image.labels) if model.config.objects == "tiled" else image.labels)
        evidence = model.regions(image).evidence
        graph = build_graph(halves, image.pixels, evidence, image.grid)
        judge = model.judge(Regions(image, evidence, halves, graph))

        def scores(members: np.ndarray, judge=judge) -> np.ndarray:
            if not len(members):
                return np.zeros((2, 0))
            owners = np.arange(len(members)).repeat(members.shape[1])
            objects = Objects(judge.graph, owners, members.ravel(), model.reward.diameters)
            gains = (judge.verdicts(objects).merits - judge.price) * judge.weights(objects)
            return np.stack([gains, combine(model.reward.rules, objects)])

        wholes = np.arange(1, graph.n_nodes).reshape(-1, 2)
        pairs = np.unique((graph.edges.ends[~graph.to_background] - 1) // 2, axis=0)
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        true = scores(wholes)
        splits.append(true > scores(wholes.reshape(-1, 1)).reshape(2, -1, 2).mean(2) * _OF_TWO)
        merges.append(true[:, pairs].mean(2) * _OF_TWO > scores(wholes[pairs].reshape(-1, 4)))
    return np.hstack(splits), np.hstack(merges)
