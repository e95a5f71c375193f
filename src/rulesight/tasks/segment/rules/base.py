"""What every rule is, and how rules combine."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, ConfigDict, Field

from rulesight.config import Settings
from rulesight.errors import ConfigError

if TYPE_CHECKING:
    from rulesight.tasks.segment.graph import Objects

Scores = NDArray[np.floating]


def _ordered(value: tuple[float, float]) -> tuple[float, float]:
    if not 0 < value[0] <= value[1]:
        raise ValueError(f"give two positive numbers, the smaller first, not {value[0]:g} and {value[1]:g}")
    return value


def _ordered_from_zero(value: tuple[float, float]) -> tuple[float, float]:
    if not 0 <= value[0] <= value[1]:
        raise ValueError(f"give two numbers from 0 up, the smaller first, not {value[0]:g} and {value[1]:g}")
    return value


Range = Annotated[tuple[float, float], AfterValidator(_ordered)]
RangeFromZero = Annotated[tuple[float, float], AfterValidator(_ordered_from_zero)]


class Rule(Settings):
    """Scores candidate objects. A subclass names its `kind`, adds its settings and defines `__call__`."""

    judges_shape: ClassVar[bool] = False
    """Shape rules are relaxed for objects that the image's edge cuts, and set the `shape` flag."""
    selects: ClassVar[bool] = False
    """The rule says which objects are wanted at all: those that score below 1/2 are left out of the results."""
    ndims: ClassVar[tuple[int, ...]] = (2, 3)
    """The dimensions in which the rule has a meaning."""

    # A default must equal what comes back from a config file, or else a run would not resume.
    model_config = ConfigDict(validate_default=True)

    kind: str
    weight: float = Field(default=1.0, ge=0, description="The power to which the score is raised; 0 turns it off.")

    @property
    def channels(self) -> tuple[str, ...]:
        """The channels, by number or name, that the rule reads beside the one that is segmented."""
        return ()

    def __call__(self, objects: "Objects") -> Scores:
        """Give each of K objects a score (K,), from 0 (worst) to 1 (best)."""
        raise NotImplementedError


def falloff(miss: Scores, tolerance: float | Scores) -> Scores:
    """Score 1 for a miss of 0 or less, and 1/2 for one of `tolerance`."""
    return 1 / (1 + (np.maximum(miss, 0) / tolerance) ** 2)


def within(values: Scores, low: float | Scores, high: float | Scores, tolerance: float) -> Scores:
    """Score 1 inside a range, and 1/2 at a factor of 1 + `tolerance` outside it.

    The tail is long, so that of two poor candidates the nearer one still wins.

    Examples:
        >>> within(np.array([10.0, 15.0, 26.0]), 10, 20, tolerance=0.3).round(2).tolist()
        [1.0, 1.0, 0.5]
    """
    values = np.maximum(values, 1e-9)
    excess = np.log(np.maximum(np.maximum(low / values, values / high), 1))
    return falloff(excess, np.log1p(tolerance))


def _checked_scores(rule: Rule, objects: "Objects") -> Scores:
    scores = np.asarray(rule(objects))
    if scores.shape != (len(objects),) or scores.dtype.kind not in "biuf":
        raise ConfigError(
            f"The rule {rule.kind!r} returned {scores.dtype} of shape {scores.shape} for {len(objects)} objects. "
            f"Make {type(rule).__name__}.__call__ return one number for each object."
        )
    if missing := np.count_nonzero(np.isnan(scores)):
        raise ConfigError(
            f"The rule {rule.kind!r} returned NaN for {missing} of {len(objects)} objects. "
            f"Make {type(rule).__name__}.__call__ score every candidate from 0 to 1, even a single pixel."
        )
    return np.clip(scores.astype(float, copy=False), 0, 1)


def combine(rules: Sequence[Rule], objects: "Objects") -> Scores:
    """Multiply the rules' scores, so that an object must satisfy them all."""
    total = np.ones(len(objects))
    for rule in rules:
        if rule.weight == 0 or len(objects) == 0:
            continue
        scores = _checked_scores(rule, objects)
        if rule.judges_shape:
            # Judged as if whole, a cut object would do better by joining its neighbour.
            scores = scores + np.minimum(3 * objects.cut_off, 0.6) * (1 - scores)
        total *= scores**rule.weight
    return total
