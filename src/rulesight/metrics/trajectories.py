"""Scores of several forecast futures (N, K, T, 2) against the truth (N, T, 2), which is NaN at unknown steps."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rulesight.errors import InputError

Floats = NDArray[np.float64]


def squared_errors(futures: Tensor, truth: Tensor) -> Tensor:
    """Give (N, K, T), with 0 at unknown steps."""
    return (futures - truth.nan_to_num()[:, None]).square().sum(-1) * truth[:, None, :, 0].isfinite()


def mixture_nll(futures: Tensor, log_confidences: Tensor, truth: Tensor) -> Tensor:
    """Give (N,): the negative log-likelihood under unit Gaussians round the modes, without its constant term."""
    return -(log_confidences - squared_errors(futures, truth).sum(-1) / 2).logsumexp(1)


def sample_scores(futures: Floats, confidences: Floats, truth: Floats) -> dict[str, Floats]:
    """Score each sample. As in the Level 5 competition, an unknown step counts as no error.

    The scores that end in `known` leave such steps out instead, and are NaN where none is left.
    """
    if futures.shape != (*confidences.shape, *truth.shape[1:]) or len(truth) != len(futures):
        raise InputError(
            f"Futures {futures.shape} fit neither confidences {confidences.shape} nor truth {truth.shape}."
        )
    if not np.isfinite(futures).all() or not (confidences >= 0).all() or (abs(confidences.sum(1) - 1) > 1e-3).any():
        raise InputError("Forecasts must be finite, and the confidences of each must add up to 1.")
    modes, weights, known = (torch.tensor(each, dtype=torch.float64) for each in (futures, confidences, truth))
    nll, distances = mixture_nll(modes, weights.log(), known).numpy(), squared_errors(modes, known).sqrt().numpy()
    is_known, top = np.isfinite(truth[..., 0]), (np.arange(len(truth)), confidences.argmax(1))
    scores = {"nll": nll, "rmse": np.sqrt(2 * nll.clip(0) / truth.shape[1])}
    for name, errors in ("ade", distances.mean(2)), ("fde", distances[..., -1]):
        scores |= {f"{name}_best": errors.min(1), f"{name}_top": errors[top], f"{name}_mean": errors.mean(1)}
    return scores | {
        "ade_best_known": distances.sum(2).min(1) / np.where(is_known.any(1), is_known.sum(1), np.nan),
        "fde_best_known": np.where(is_known[:, -1], scores["fde_best"], np.nan),
        "top_confidence": confidences[top],
        "top_is_best": (scores["ade_top"] == scores["ade_best"]).astype(np.float64),
    }


def constant_velocity(past: Floats, steps: int) -> tuple[Floats, Floats]:
    """Repeat the last step of `past` (N, H, 2), or stand still without one. Give futures and their confidences."""
    velocity = np.nan_to_num(past[:, -1] - past[:, -2:][:, 0])
    return (past[:, -1:] + np.arange(1, steps + 1)[:, None] * velocity[:, None])[:, None], np.ones((len(past), 1))


class MeanScores:
    """Averages the scores of samples that come in batches."""

    def __init__(self) -> None:
        self._sums, self.counts = dict[str, float](), Counter[str]()

    def add(self, scores: Mapping[str, Floats]) -> None:
        for name, values in scores.items():
            self._sums[name] = self._sums.get(name, 0) + float(np.nansum(values))
            self.counts[name] += int(np.count_nonzero(~np.isnan(values)))

    def means(self) -> dict[str, float]:
        return {name: total / self.counts[name] if self.counts[name] else np.nan for name, total in self._sums.items()}
