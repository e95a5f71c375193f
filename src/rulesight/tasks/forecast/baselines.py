"""The simple forecasts that a model is scored beside."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from rulesight.metrics.trajectories import Floats, constant_velocity
from rulesight.runs.weights import below, prefixed
from rulesight.tasks.forecast.fan import Fan, Goal

TUNING_WINDOWS = 4000


@dataclass(frozen=True)
class Baselines:
    """A fan with as many guesses as the model has modes, and the best single guess, both tuned on its training data.

    A run from before they were stored has an even fan, and no single guess.
    """

    fan: Fan
    guess: Fan | None

    @classmethod
    def tuned(cls, past: Floats, truth: Floats, modes: int, goal: Goal) -> Self:
        return cls(Fan.tuned(past, truth, modes, goal), Fan.tuned(past, truth, 1, goal))

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor], modes: int) -> Self:
        if not below("fan", weights):
            return cls(Fan.even(modes), None)
        return cls(Fan.from_weights(below("fan", weights)), Fan.from_weights(below("guess", weights)))

    def weights(self) -> dict[str, Tensor]:
        return prefixed("fan", self.fan.weights()) | prefixed("guess", self.guess.weights()) if self.guess else {}

    @property
    def titles(self) -> dict[str, str]:
        return {
            "fan": f"{'Fan' if self.guess else 'Untuned fan'} of {len(self.fan.spans)}",
            "tuned_guess": "Tuned guess",
            "constant_velocity": "Constant velocity",
            "standing_still": "Standing still",
        }

    def __call__(self, past: Floats, steps: int) -> dict[str, tuple[Floats, Floats]]:
        """Give the futures and confidences of each."""
        return {
            "fan": self.fan(past, steps),
            **({"tuned_guess": self.guess(past, steps)} if self.guess else {}),
            "constant_velocity": constant_velocity(past, steps),
            "standing_still": constant_velocity(past[:, -1:], steps),
        }
