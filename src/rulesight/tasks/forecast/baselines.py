"""The simple forecasts that a model has to beat, above all a tuned fan of constant-velocity guesses.

A fan of constant-velocity guesses: the simple method that a model has to beat, and the start of the raster models.

Points are complex numbers here, so that one factor both turns a velocity and scales it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax
from torch import Tensor

from rulesight.metrics.trajectories import Floats, constant_velocity
from rulesight.runs.weights import below, prefixed

Complexes = NDArray[np.complex128]
Goal = Literal["distance", "likelihood"]

_SPANS = np.array([1, 2, 3, 5, 7, 10, 20])
_STARTS, _ROUNDS = 4, 25
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


@dataclass(frozen=True)
class Fan:
    """Each of K guesses takes the recent velocity, turns and scales it, and keeps it for good.

    Attributes:
        spans: (K,) the number of last steps whose mean is the recent velocity.
        changes: (K, 2) what is added to that velocity: a multiple of it, and a multiple of its direction. The second
            lets an agent that stands set off.
        confidences: (K,), which add up to 1.
    """

    spans: NDArray[np.int64]
    changes: Complexes
    confidences: Floats

    @classmethod
    def even(cls, modes: int) -> Self:
        """Spread the guesses evenly round the last step, without looking at any data."""
        order = np.arange(modes)
        spiral = 0.6 * np.sqrt(order / modes) * np.exp(1j * _GOLDEN_ANGLE * order)
        return cls(np.ones(modes, np.int64), np.stack([spiral, 0 * spiral], 1), np.full(modes, 1 / modes))

    @classmethod
    def tuned(cls, past: Floats, truth: Floats, modes: int, goal: Goal) -> "Fan":
        """Fit the guesses to windows (N, H, 2) and (N, T, 2), each of which has a known future step.

        The goal is the distance of the nearest guess from the truth, or the likelihood that `mixture_nll` gives.
        """
        fit, rng = _Fit(past, truth, goal), np.random.default_rng(0)
        starts = [cls.even(modes), *(fit.drawn(modes, rng) for _ in range(_STARTS - 1 if modes > 1 else 0))]
        return min(map(fit.improved, starts), key=lambda fan: fit.shares(fan)[0])

    def __call__(self, past: Floats, steps: int) -> tuple[Floats, Floats]:
        """Give futures (N, K, T, 2) and confidences (N, K) for `past` (N, H, 2)."""
        offsets = self.velocities(_terms(past, self.spans)).T[..., None] * np.arange(1, steps + 1)
        futures = past[:, -1, None, None] + np.stack([offsets.real, offsets.imag], -1)
        return futures, np.tile(self.confidences, (len(past), 1))

    def velocities(self, terms: Complexes) -> Complexes:
        return terms[..., 0] * (1 + self.changes[:, :1]) + terms[..., 1] * self.changes[:, 1:]

    def weights(self) -> dict[str, Tensor]:
        changes = torch.view_as_real(torch.tensor(self.changes))
        return {"spans": torch.tensor(self.spans), "changes": changes, "confidences": torch.tensor(self.confidences)}

    @classmethod
    def stored(cls, weights: Mapping[str, Tensor]) -> Self | None:
        if not weights:
            return None
        return cls(weights["spans"].numpy(), _complex(weights["changes"].numpy()), weights["confidences"].numpy())


def _complex(points: Floats) -> Complexes:
    return points[..., 0] + 1j * points[..., 1]


def _terms(past: Floats, spans: NDArray[np.int64]) -> Complexes:
    """Give (S, N, 2): for each span, the mean of its known steps, and the direction of that mean."""
    steps = np.diff(_complex(past))
    counted = np.isfinite(steps) & (np.arange(steps.shape[1], 0, -1) <= spans[:, None, None])
    velocities = np.where(counted, steps, 0).sum(2) / counted.sum(2).clip(1)
    return np.stack([velocities, np.exp(1j * np.angle(velocities))], 2)


class _Fit:
    """Shares the windows among the guesses, and fits each guess to its share by least squares, in turns."""

    def __init__(self, past: Floats, truth: Floats, goal: Goal) -> None:
        offsets = _complex(truth - past[:, -1:])
        is_known, offsets = np.isfinite(offsets), np.nan_to_num(offsets)
        times = is_known * np.arange(1, truth.shape[1] + 1)
        # A guess's sum of squared errors is `leverage` * |its velocity - `ideal`|^2 + `rest`, so steps drop out.
        self.goal, self.counts, self.leverage = goal, is_known.sum(1), (times**2).sum(1)
        self.ideal = (times * offsets).sum(1) / self.leverage
        self.rest = (abs(offsets - times * self.ideal[:, None]) ** 2).sum(1)
        self.terms = _terms(past, _SPANS)

    def drawn(self, modes: int, rng: np.random.Generator) -> Fan:
        """Start from plain constant velocity, and from the departures of some windows from it."""
        chosen, changes = rng.integers(len(self.ideal), size=modes - 1), np.zeros((modes, 2), complex)
        changes[1:, 1] = (self.ideal[chosen] - self.terms[0, chosen, 0]) / self.terms[0, chosen, 1]
        return Fan(np.ones(modes, np.int64), changes, np.full(modes, 1 / modes))

    def shares(self, fan: Fan) -> tuple[float, Floats, Floats]:
        """Give the loss, each guess's share (K, N) in each window, and that window's weight (N,) in the next fit."""
        misses = fan.velocities(self.terms[np.searchsorted(_SPANS, fan.spans)]) - self.ideal
        errors = self.leverage * abs(misses) ** 2 + self.rest
        if self.goal == "likelihood":
            logits = np.log(fan.confidences)[:, None] - errors / 2
            return -float(logsumexp(logits, 0).mean()), softmax(logits, 0), self.leverage
        distances = np.sqrt(errors.min(0) / self.counts)
        # Weights of one over the distance turn least squares into least distances.
        weights = self.leverage / self.counts / (distances + 1e-3 * distances.mean() + 1e-12)
        return distances.mean(), np.eye(len(errors))[errors.argmin(0)].T, weights

    def improved(self, fan: Fan) -> Fan:
        wanted, guesses = self.ideal - self.terms[..., 0], np.arange(len(fan.spans))
        columns = np.concatenate([self.terms, wanted[..., None]], 2)
        products = (columns.conj()[..., None] * columns[..., None, :]).reshape(*wanted.shape, 9)
        for _ in range(_ROUNDS):
            _, shares, weights = self.shares(fan)
            sums = (shares * weights @ products.view(float)).view(complex).reshape(len(_SPANS), -1, 3, 3)
            changes = (np.linalg.pinv(sums[..., :2, :2], 1e-10, hermitian=True) @ sums[..., :2, 2:])[..., 0]
            best = (sums[..., 2, 2] - (sums[..., 2, :2] * changes).sum(2)).real.argmin(0)
            wins = shares.sum(1) + 1
            fan = Fan(_SPANS[best], changes[best, guesses], wins / wins.sum())
        return fan


TUNING_WINDOWS = 4000
_AVERAGED = 5  # precedents


@dataclass(frozen=True)
class Baselines:
    """Fans that are tuned on a model's training data.

    Attributes:
        fan: As many guesses as the model has modes.
        guess: The best single guess. A run that tuned nothing lacks it.
        filler: The guesses that fill up a forecast from precedents, if the model sees those.
    """

    fan: Fan
    guess: Fan | None = None
    filler: Fan | None = None

    @classmethod
    def tuned(cls, past: Floats, truth: Floats, modes: int, goal: Goal, precedents: int = 0) -> Self:
        fan, guess = (Fan.tuned(past, truth, count, goal) for count in (modes, 1))
        if not precedents:
            return cls(fan, guess)
        return cls(fan, guess, Fan.tuned(past, truth, modes - min(precedents, modes // 2), goal))

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor]) -> Self:
        fan, guess, filler = (Fan.stored(below(name, weights)) for name in ("fan", "guess", "filler"))
        assert fan is not None
        return cls(fan, guess, filler)

    def weights(self) -> dict[str, Tensor]:
        fans = (prefixed(name, fan.weights()) for name, fan in vars(self).items() if fan)
        return {name: value for each in fans for name, value in each.items()}

    @property
    def titles(self) -> dict[str, str]:
        return {
            "fan": f"{'Fan' if self.guess else 'Untuned fan'} of {len(self.fan.spans)}",
            "precedents": "Precedents",
            "tuned_guess": "Tuned guess",
            "constant_velocity": "Constant velocity",
        }

    def __call__(self, past: Floats, steps: int, precedents: Floats | None) -> dict[str, tuple[Floats, Floats]]:
        """Give the futures and confidences of each. `precedents` are as `Precedents.nearest` gives them."""
        forecasts = {"fan": self.fan(past, steps)}
        if self.guess:
            guess = self.guess(past, steps)
            if self.filler and precedents is not None:
                futures = _following(precedents, past, forecasts["fan"][0], guess[0], self.filler)
                forecasts["precedents"] = futures, np.full(futures.shape[:2], 1 / futures.shape[1])
            forecasts["tuned_guess"] = guess
        return forecasts | {"constant_velocity": constant_velocity(past, steps)}


def _following(precedents: Floats, past: Floats, fan: Floats, guess: Floats, filler: Fan) -> Floats:
    """Copy the paths of the nearest precedents, after a first future halfway between their mean and the `guess`."""
    (modes, steps), half = fan.shape[1:3], (fan.shape[2] + 1) // 2
    times, (_, _, early, whole) = np.arange(1, steps + 1)[:, None], np.moveaxis(precedents, 2, 0)[:, :, :, None]
    late = (steps * whole - half * early) / max(steps - half, 1)
    paths = past[:, -1, None, None] + early * times.clip(max=half) + late * (times - half).clip(0)
    first = (np.where(np.isnan(paths), guess, paths)[:, :_AVERAGED].mean(1, keepdims=True) + guess) / 2
    copied = paths[:, : max(modes - len(filler.spans) - 1, 0)]
    copied = np.where(np.isnan(copied), fan[:, : copied.shape[1]], copied)
    return np.concatenate([first, copied, filler(past, steps)[0]], 1)[:, :modes]
