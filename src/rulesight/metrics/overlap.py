"""The sparse table of overlaps between two label arrays, and the scores that compare partitions without matching."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError


@dataclass(frozen=True)
class Overlap:
    """One entry for each pair of a predicted and a true segment that share pixels.

    Segments are numbered from 0 in the order of their ids. The background (id 0) is a segment too.
    """

    predicted: NDArray[np.intp]  # (E,) segment numbers
    true: NDArray[np.intp]  # (E,)
    shared: NDArray[np.float64]  # (E,) pixels
    predicted_ids: NDArray[np.integer]  # (P,)
    true_ids: NDArray[np.integer]  # (T,)
    predicted_sizes: NDArray[np.float64]  # (P,) pixels
    true_sizes: NDArray[np.float64]  # (T,)

    @classmethod
    def between(cls, prediction: NDArray[np.integer], truth: NDArray[np.integer]) -> Self:
        """Count the overlaps of two label arrays of one shape, with any number of axes and any ids."""
        if prediction.shape != truth.shape:
            raise InputError(f"The prediction has shape {prediction.shape} but the labels have shape {truth.shape}.")
        prediction, truth = prediction.ravel(), truth.ravel()
        # Labels come in long runs, so sorting runs instead of pixels saves most of the time.
        starts_run = np.ones(truth.size, bool)
        starts_run[1:] = (prediction[1:] != prediction[:-1]) | (truth[1:] != truth[:-1])
        starts = np.flatnonzero(starts_run)
        lengths = np.diff(starts, append=truth.size)
        predicted_ids, predicted = np.unique(prediction[starts], return_inverse=True)
        true_ids, true = np.unique(truth[starts], return_inverse=True)
        pairs, pair_of_run = np.unique(predicted * len(true_ids) + true, return_inverse=True)
        return cls(
            predicted=pairs // len(true_ids),
            true=pairs % len(true_ids),
            shared=np.bincount(pair_of_run, lengths).astype(np.float64),
            predicted_ids=predicted_ids,
            true_ids=true_ids,
            predicted_sizes=np.bincount(predicted, lengths).astype(np.float64),
            true_sizes=np.bincount(true, lengths).astype(np.float64),
        )

    @property
    def n_predicted(self) -> int:
        """The number of predicted objects."""
        return int(np.count_nonzero(self.predicted_ids))

    @property
    def n_true(self) -> int:
        """The number of true objects."""
        return int(np.count_nonzero(self.true_ids))

    def object_pairs(self) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
        """Return the predicted segment, the true segment and the IoU of each entry that joins two objects."""
        keep = (self.predicted_ids[self.predicted] != 0) & (self.true_ids[self.true] != 0)
        predicted, true, shared = self.predicted[keep], self.true[keep], self.shared[keep]
        return predicted, true, shared / (self.predicted_sizes[predicted] + self.true_sizes[true] - shared)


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
