"""Scores that match predicted objects to true objects. Label 0 is background."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rulesight.metrics.overlap import Overlap

AP_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
THRESHOLDS = (0.1, 0.2, 0.3, 0.4, *AP_THRESHOLDS)


@dataclass(frozen=True)
class Matches:
    """Counts of objects at one IoU threshold. With no object on either side, every ratio is 1."""

    true_positives: int = 0
    false_positives: int = 0
    false_negatives: int = 0

    def __add__(self, other: "Matches") -> "Matches":
        return Matches(
            self.true_positives + other.true_positives,
            self.false_positives + other.false_positives,
            self.false_negatives + other.false_negatives,
        )

    @property
    def precision(self) -> float:
        return self._share_against(self.false_positives)

    @property
    def recall(self) -> float:
        return self._share_against(self.false_negatives)

    @property
    def f1(self) -> float:
        return self._share_against((self.false_positives + self.false_negatives) / 2)

    @property
    def average_precision(self) -> float:
        """TP / (TP + FP + FN), as cell segmentation uses the term. It is not the area under a curve."""
        return self._share_against(self.false_positives + self.false_negatives)

    def _share_against(self, mistakes: float) -> float:
        if self.true_positives == 0:
            return float(self.false_positives == self.false_negatives == 0)
        return self.true_positives / (self.true_positives + mistakes)


def match_objects(overlap: Overlap, thresholds: Sequence[float] = THRESHOLDS) -> dict[float, Matches]:
    """For each threshold, pair as many objects as possible, one to one, with an IoU of at least the threshold."""
    predicted, true, iou = overlap.object_pairs()
    shape = len(overlap.predicted_ids), len(overlap.true_ids)
    matches = {}
    for threshold in thresholds:
        close = iou >= threshold
        found = int(close.sum())
        # Above one half no object can have two partners. At or below it, a greedy choice can lose pairs.
        if found and threshold <= 0.5:
            candidates = sparse.csr_array((iou[close], (predicted[close], true[close])), shape=shape)
            found = int((sparse.csgraph.maximum_bipartite_matching(candidates) >= 0).sum())
        matches[threshold] = Matches(found, overlap.n_predicted - found, overlap.n_true - found)
    return matches


def match_dots(held: NDArray[np.integer], n_objects: int) -> Matches:
    """Take the label under each dot. An object is right if it holds exactly one.

    Examples:
        >>> match_dots(np.array([1, 2, 2, 0]), n_objects=3)
        Matches(true_positives=1, false_positives=2, false_negatives=3)
    """
    hits = int(np.count_nonzero(np.unique(held[held > 0], return_counts=True)[1] == 1))
    return Matches(hits, n_objects - hits, len(held) - hits)


def symmetric_best_dice(overlap: Overlap) -> float:
    """Average each object's best Dice in the other array, and return the lesser of the two directions."""
    if overlap.n_predicted == 0 or overlap.n_true == 0:
        return float(overlap.n_predicted == overlap.n_true)
    predicted, true, iou = overlap.object_pairs()
    dice = 2 * iou / (1 + iou)
    best_of_predicted, best_of_true = np.zeros(len(overlap.predicted_ids)), np.zeros(len(overlap.true_ids))
    np.maximum.at(best_of_predicted, predicted, dice)
    np.maximum.at(best_of_true, true, dice)
    return float(min(best_of_predicted.sum() / overlap.n_predicted, best_of_true.sum() / overlap.n_true))


class InstanceScores:
    """Collects images. Counts are pooled over them; AP and symmetric best Dice are means over them."""

    def __init__(self) -> None:
        self.matches = dict.fromkeys(THRESHOLDS, Matches())
        self._average_precisions: list[float] = []
        self._best_dices: list[float] = []

    def add(self, prediction: NDArray[np.integer], truth: NDArray[np.integer]) -> None:
        """Score one image or stack."""
        self.add_overlap(Overlap.between(prediction, truth))

    def add_overlap(self, overlap: Overlap) -> None:
        """Score one image or stack whose overlaps are already counted."""
        matches = match_objects(overlap)
        self.matches = {threshold: self.matches[threshold] + matches[threshold] for threshold in THRESHOLDS}
        self._average_precisions.append(fmean(matches[threshold].average_precision for threshold in AP_THRESHOLDS))
        self._best_dices.append(symmetric_best_dice(overlap))

    def f1(self, threshold: float) -> float:
        """Return the pooled F1 at one of `THRESHOLDS`."""
        return self.matches[threshold].f1

    @property
    def average_precision(self) -> float:
        """The mean over images, and over IoU 0.50, 0.55 .. 0.95, of TP / (TP + FP + FN)."""
        return fmean(self._average_precisions)

    @property
    def symmetric_best_dice(self) -> float:
        return fmean(self._best_dices)
