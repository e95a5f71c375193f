"""Forecasts in the input's own coordinates, whichever model made them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rulesight.metrics.trajectories import Floats
from rulesight.runs.folder import RunFolder
from rulesight.tasks.forecast.baselines import Baselines
from rulesight.tasks.forecast.config import EvaluateOptions, ForecastConfig, PredictOptions


@dataclass(frozen=True)
class Forecasts:
    """K futures of T steps for each of N agents, the most confident first.

    Attributes:
        futures: (N, K, T, 2), as x and y.
        confidences: (N, K). Each row adds up to 1.
        tracks: Each agent's id. Empty for plain rasters.
        frames: The frame that each forecast starts from. Empty for plain rasters. A timestamp with more digits than a
            float holds is an int or a Decimal.
    """

    futures: Floats
    confidences: Floats
    tracks: Sequence[int | str] = ()
    frames: Sequence[float] = ()


class Backdrop(NamedTuple):
    picture: NDArray[np.uint8]  # (Y, X, 3)
    from_world: Floats  # (3, 3), to columns and rows


@dataclass(frozen=True)
class Cases:
    """Forecasts with what scores and pictures need. Unknown positions are NaN."""

    forecasts: Forecasts
    past: Floats  # (N, H, 2), up to the present
    truth: Floats  # (N, T, 2)
    sources: Sequence[str]
    timestamps: Sequence[int] = ()
    backdrop: Callable[[int], Backdrop] | None = None
    precedents: Floats | None = None  # (N, P, 4, 2), as `Precedents.nearest` gives them

    def __len__(self) -> int:
        return len(self.past)


class Forecaster(Protocol):
    config: ForecastConfig
    folder: RunFolder
    baselines: Baselines

    def cases(
        self, path: Path, options: PredictOptions | EvaluateOptions, warn: Callable[[str], None]
    ) -> Iterator[Cases]:
        """Forecast what `predict` writes of one input, or what `evaluate` scores, in batches."""


def turned(points: Floats, angles: Floats) -> Floats:
    """Rotate each agent's points (N, ..., 2) anticlockwise by its angle (N,)."""
    cos, sin = (each.reshape(-1, *[1] * (points.ndim - 2)) for each in (np.cos(angles), np.sin(angles)))
    return np.stack([cos * points[..., 0] - sin * points[..., 1], sin * points[..., 0] + cos * points[..., 1]], -1)


def ranked(futures: Tensor, logits: Tensor) -> tuple[Floats, Floats]:
    """Turn a network's outputs into futures and confidences, the most confident first."""
    confidences, order = logits.cpu().double().softmax(1).sort(dim=1, descending=True, stable=True)
    return futures.cpu().double().take_along_dim(order[..., None, None], 1).numpy(), confidences.numpy()
