"""Scores of class maps. Pixels are counted over a whole set before any ratio is taken."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ClassCounts:
    """Pixels per class (3, C): those that are right, those predicted, and those in the truth."""

    table: NDArray[Any]

    @classmethod
    def empty(cls, n_classes: int) -> Self:
        return cls(np.zeros((3, n_classes), np.int64))

    @classmethod
    def between(cls, predicted: NDArray[np.integer], truth: NDArray[np.integer], n_classes: int) -> Self:
        """Count the pixels whose true value is a class. A predicted value that is none counts as a miss."""
        known = truth < n_classes
        predicted, truth = predicted[known], truth[known]
        groups = truth[predicted == truth], predicted, truth
        return cls(np.stack([np.bincount(group, minlength=n_classes)[:n_classes] for group in groups]))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.table + other.table)

    @property
    def intersections(self) -> NDArray[Any]:
        return self.table[0]

    @property
    def unions(self) -> NDArray[Any]:
        return self.table[1] + self.table[2] - self.table[0]

    @property
    def mean_iou(self) -> float:
        """From 0 to 1, over the classes that occur in the truth or the prediction. NaN if there are none."""
        present = self.unions > 0
        return float(np.mean(self.intersections[present] / self.unions[present])) if present.any() else np.nan

    @property
    def accuracy(self) -> float:
        return float(self.intersections.sum() / self.table[2].sum()) if self.table[2].any() else np.nan

    def iou_by_name(self, names: Sequence[str]) -> dict[str, float]:
        counts = zip(names, self.intersections.tolist(), self.unions.tolist(), strict=True)
        return {name: shared / union for name, shared, union in counts if union}
