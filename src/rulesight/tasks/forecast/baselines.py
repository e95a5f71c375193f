"""The simple forecasts that a model is scored beside."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from rulesight.metrics.trajectories import Floats, constant_velocity
from rulesight.runs.weights import below, prefixed
from rulesight.tasks.forecast.fan import Fan, Goal

TUNING_WINDOWS = 4000
_AVERAGED = 5  # precedents


@dataclass(frozen=True)
class Baselines:
    """Fans that are tuned on a model's training data. A run of the first release has only an even fan.

    Attributes:
        fan: As many guesses as the model has modes.
        guess: The best single guess.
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
    def from_weights(cls, weights: Mapping[str, Tensor], modes: int) -> Self:
        fan, guess, filler = (Fan.stored(below(name, weights)) for name in ("fan", "guess", "filler"))
        return cls(fan or Fan.even(modes), guess, filler)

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
