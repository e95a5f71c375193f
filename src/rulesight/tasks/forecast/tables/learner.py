"""Winner takes all: each window teaches the mode that came nearest, and the odds learn which one that is.

The most confident mode also learns from every window, which draws it to the path with the least expected error.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.metrics.trajectories import squared_errors
from rulesight.tasks.forecast.tables.model import TrackModel
from rulesight.tasks.forecast.tables.windows import Windows
from rulesight.training import Validation
from rulesight.training.supervised import Supervised

_LOG_SCALES = -0.4, 0.7
_SHORTENED_SHARE = _UNPRECEDENTED_SHARE = 0.1
_JITTERED_SHARE, _MOST_JITTER = 0.5, 0.1  # in usual steps
_FINAL, _FAVOURITE, _ODDS = 0.4, 0.15, 0.1  # weights in the loss
_HEAD_START = 0.15  # of the steps, in which the favourite learns alone


def mode_errors(futures: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Give each mode's mean error over the known steps, and its error at the last of them: (B, K) each."""
    distances, is_known = (squared_errors(futures, truth) + 1e-8).sqrt(), truth[..., 0].isfinite()
    last = is_known.cumsum(1).argmax(1)[:, None, None].expand(-1, futures.shape[1], 1)
    return distances.sum(2) / is_known.sum(1, keepdim=True), distances.gather(2, last)[..., 0]


def varied(windows: Windows, rng: np.random.Generator) -> tuple[Windows, Tensor]:
    """Mirror and scale each window, and tell which are mirrored.

    Some histories are cut short, as at a track's start, and some lose their precedents, as at a recording's start.
    Some jitter, since one tracker smooths and the next does not.
    """
    count, history = windows.past.shape[:2]
    mirrors = np.stack([np.ones(count), rng.choice([-1, 1], count)], 1)
    scales = torch.from_numpy(mirrors * np.exp(rng.uniform(*_LOG_SCALES, (count, 1)))).float()[:, None]
    unseen = np.arange(history) < (rng.integers(history, size=count) * (rng.random(count) < _SHORTENED_SHARE))[:, None]
    levels = rng.uniform(0, _MOST_JITTER, count) * (rng.random(count) < _JITTERED_SHARE)

    def jitter(points: Tensor) -> Tensor:
        return torch.from_numpy((rng.normal(size=points.shape).T * levels).T).float()

    past = windows.past.masked_fill(torch.from_numpy(unseen)[..., None], torch.nan) * scales + jitter(windows.past)
    # A neighbour's place and step are each the difference of two positions.
    neighbours = windows.neighbours * scales[:, None] + 2**0.5 * jitter(windows.neighbours)
    precedents = windows.precedents * scales[:, None]
    precedents[:, :, :2] += 2**0.5 * jitter(precedents[:, :, :2])
    precedents[torch.from_numpy(rng.random(count) < _UNPRECEDENTED_SHARE)] = torch.nan
    present = past[:, -1:]
    return Windows(past - present, neighbours, precedents, windows.truth * scales - present), scales[:, 0, 1] < 0


class WinnerTakesAll(Supervised[tuple[Windows, Tensor]]):
    decay = 0.05

    def __init__(self, model: TrackModel, rate: float, held_out: Windows) -> None:
        super().__init__(model, rate)
        self.held_out = held_out

    def loss(self, network: nn.Module, batch: tuple[Windows, Tensor]) -> Tensor:
        *seen, truth, mirrored = (part.to(self.runtime.device) for part in (*batch[0], batch[1]))
        futures, logits = network(*seen, mirrored)
        mean, final = mode_errors(futures, truth)
        best, winners = mean.min(1)
        favourite = mean.gather(1, logits.argmax(1, keepdim=True))[:, 0]
        if self.runtime.step < int(_HEAD_START * self.runtime.steps):
            # Else another mode may take the likeliest path first, and the favourite would never get it back.
            return favourite.mean()
        # The last term keeps every mode alive.
        fit = best + _FINAL * final.amin(1) + _FAVOURITE * favourite + 0.01 * mean.mean(1)
        return fit.mean() + _ODDS * functional.cross_entropy(logits, winners)

    @torch.no_grad()
    def validate(self) -> Validation:
        *seen, truth = self.held_out.pick(slice(None), self.runtime.device)
        futures, logits = self.network(*seen)
        mean, final = mode_errors(futures, truth)
        surprise = functional.cross_entropy(logits, mean.argmin(1)).item()
        best, last = mean.amin(1).mean().item(), final.amin(1).mean().item()
        top = mean.gather(1, logits.argmax(1, keepdim=True)).mean().item()
        errors = {"ade_best_in_steps": best, "fde_best_in_steps": last, "ade_top_in_steps": top}
        loss = best + _FINAL * last + _FAVOURITE * top + _ODDS * surprise
        return Validation(-loss, errors | {"cross_entropy": surprise})


@torch.no_grad()
def calibrate(model: TrackModel, held_out: Windows) -> None:
    """Set the temperature at which the confidences best tell which mode will come nearest."""
    *seen, truth = held_out.pick(slice(None), model.temperature.device)
    futures, logits = model(*seen)
    winners = mode_errors(futures, truth)[0].argmin(1)
    model.temperature *= min(
        np.geomspace(0.5, 4, 31), key=lambda each: functional.cross_entropy(logits / each, winners).item()
    )
