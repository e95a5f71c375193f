"""What a task asks of the engine, and what it gets back."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Stage:
    """One stretch of training with one learner.

    Attributes:
        name: Unique within the run. It names folders and curves.
        validate_every: The steps between validations. Each validation also saves a checkpoint.
        patience: Stop after this many validations in a row without a better score.
        keep_start: Let the weights before the first step compete for best, so that training cannot lower the score.
        threads: In place of the run's, for steps so small that more threads would only wait for each other.
    """

    name: str
    steps: int
    validate_every: int
    patience: int | None = None
    keep_start: bool = False
    threads: int | None = None


@dataclass(frozen=True)
class StageResult:
    """The learner's export at its best validation, on the CPU, with the score and the step of that validation."""

    weights: dict[str, Tensor]
    score: float
    step: int
