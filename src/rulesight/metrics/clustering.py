"""Scores that compare two partitions of the pixels without matching their objects."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulesight.metrics.overlap import Overlap


class VariationOfInformation(NamedTuple):
    """Conditional entropies in bits; 0 is best."""

    split: float  # H(prediction | truth)
    merge: float  # H(truth | prediction)


class AdaptedRand(NamedTuple):
    """Agreement on which pairs of pixels belong together."""

    error: float  # 1 - the F1 of precision and recall
    precision: float  # joined in both / joined in the prediction; merges lower it
    recall: float  # joined in both / joined in the truth; splits lower it


def variation_of_information(overlap: Overlap) -> VariationOfInformation:
    """Compare all pixels. The background counts as one segment on each side."""
    share = overlap.shared / overlap.shared.sum()
    return VariationOfInformation(
        split=float(share @ np.log2(overlap.true_sizes[overlap.true] / overlap.shared)),
        merge=float(share @ np.log2(overlap.predicted_sizes[overlap.predicted] / overlap.shared)),
    )


def adapted_rand(overlap: Overlap) -> AdaptedRand:
    """Compare pairs of pixels inside true objects. Where a side joins no pair, its ratio is 1.

    scikit-image's `adapted_rand_error` returns the same numbers with precision and recall swapped.
    """
    inside = overlap.true_ids[overlap.true] != 0
    shared = overlap.shared[inside]
    in_both = _count_pairs(shared)
    in_prediction = _count_pairs(np.bincount(overlap.predicted[inside], shared))
    in_truth = _count_pairs(overlap.true_sizes[overlap.true_ids != 0])
    return AdaptedRand(
        error=1 - 2 * in_both / (in_prediction + in_truth) if in_prediction + in_truth else 0.0,
        precision=in_both / in_prediction if in_prediction else 1.0,
        recall=in_both / in_truth if in_truth else 1.0,
    )


def _count_pairs(sizes: NDArray[np.number]) -> float:
    return float(sizes @ (sizes - 1)) / 2
