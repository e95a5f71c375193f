"""What the engine asks of an algorithm, what a task asks of the engine, and what it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rulesight.training.runtime import Runtime

B_contra = TypeVar("B_contra", contravariant=True)


@dataclass(frozen=True)
class Validation:
    """A judgement of the current weights. A higher score is better. Pictures have the shape (H, W, 3)."""

    score: float
    scalars: dict[str, float] = field(default_factory=dict)
    pictures: dict[str, NDArray[np.uint8]] = field(default_factory=dict)


class Learner(Protocol[B_contra]):
    """One algorithm. It touches no files, logs nothing and chooses no device."""

    def setup(self, runtime: Runtime, /) -> None:
        """Prepare the networks and optimisers. This is called once, before any other method."""

    def step(self, batch: B_contra, /) -> dict[str, float]:
        """Learn from one batch, and return the scalars to log."""

    def validate(self) -> Validation:
        """Judge the current weights, and leave the learner as it was."""

    def state_dict(self) -> dict[str, Any]:
        """Return all that later steps depend on, as tensors and plain Python values. Random state is not needed."""

    def load_state_dict(self, state: dict[str, Any], /) -> None:
        """Restore what `state_dict` returned. Its tensors arrive on the CPU."""

    def export(self) -> dict[str, Tensor]:
        """Return the weights that prediction or the next stage needs. The engine copies them."""


class MadeOfParts:
    """Gives `state_dict` and `load_state_dict` to a learner whose state lies in parts that have both."""

    def parts(self) -> Mapping[str, Any]:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self.parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self.parts().items():
            part.load_state_dict(state[name])


@dataclass(frozen=True)
class Stage:
    """One stretch of training with one learner.

    Attributes:
        name: Unique within the run. It names folders and curves.
        validate_every: The steps between validations, each of which saves a checkpoint. With None, only the start
            and the end are validated.
        patience: Stop after this many validations in a row without a better score.
        keep_start: Let the weights before the first step compete for best, so that training cannot lower the score.
        threads: In place of the run's, for steps so small that more threads would only wait for each other.
    """

    name: str
    steps: int
    validate_every: int | None
    patience: int | None = None
    keep_start: bool = False
    threads: int | None = None


@dataclass(frozen=True)
class StageResult:
    """The learner's export at its best validation, on the CPU, with the score and the step of that validation."""

    weights: dict[str, Tensor]
    score: float
    step: int
