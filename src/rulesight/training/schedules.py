"""Learning rates as pure functions of the step, which leave nothing to store in a checkpoint."""

import math

from torch.optim import Optimizer

WARM_UP_SHARE = 0.1


def one_cycle(step: int, steps: int) -> float:
    """Return the rate's multiplier for `step`, counted from 0, of `steps`.

    It rises in a line to 1 over the first tenth, then falls along a cosine. It reaches 0 only after the last step.
    """
    warm_up = max(1, round(WARM_UP_SHARE * steps))
    if step < warm_up:
        return (step + 1) / warm_up
    return (1 + math.cos(math.pi * min(1, (step + 1 - warm_up) / (steps + 1 - warm_up)))) / 2


def set_rate(optimiser: Optimizer, rate: float) -> None:
    """Give every parameter group this learning rate."""
    for group in optimiser.param_groups:
        group["lr"] = rate
