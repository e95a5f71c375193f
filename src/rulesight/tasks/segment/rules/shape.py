"""Rules on shape that need only an object's sums."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field, field_validator

from rulesight.tasks.segment.rules.base import Range, Rule, Scores, falloff, within

if TYPE_CHECKING:
    from rulesight.tasks.segment.graph import Objects


class Ellipse(Rule):
    """Favours objects that fill the ellipse, or ellipsoid, with the same second moments."""

    judges_shape = True
    kind: Literal["ellipse"] = "ellipse"
    tolerance: float = Field(default=0.17, gt=0, description="The shortfall in fill that scores 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        return falloff((1 - objects.fill) * 2 / objects.ndim, self.tolerance)


class Roundness(Rule):
    """Favours objects that fill the circle, or ball, on their longest axis."""

    judges_shape = True
    kind: Literal["roundness"] = "roundness"
    minimum: float = Field(default=0.8, gt=0, le=1, description="The least roundness that scores 1. A circle has 1.")
    tolerance: float = Field(default=0.3, gt=0, description="The relative miss that scores 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        return within(objects.roundness, self.minimum, np.inf, self.tolerance)


class Aspect(Rule):
    """Favours objects of a given elongation."""

    judges_shape = True
    kind: Literal["aspect"] = "aspect"
    range: Range = Field(description="The least and greatest ratio of the longest axis to the shortest.")
    tolerance: float = Field(default=0.25, gt=0, description="The relative miss that scores 1/2.")

    @field_validator("range")
    @classmethod
    def _long_over_short(cls, value: tuple[float, float]) -> tuple[float, float]:
        if value[0] < 1:
            raise ValueError(f"an aspect is the longest axis over the shortest, so at least 1, not {value[0]:g}")
        return value

    def __call__(self, objects: "Objects") -> Scores:
        return within(objects.aspect, *self.range, self.tolerance)
