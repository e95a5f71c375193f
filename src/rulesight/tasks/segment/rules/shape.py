"""Rules on shape that need only an object's sums."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from rulesight.tasks.segment.rules.base import Rule, Scores

if TYPE_CHECKING:
    from rulesight.tasks.segment.objects import Objects


class Ellipse(Rule):
    """Favours objects that fill the ellipse, or ellipsoid, with the same second moments."""

    judges_shape = True
    kind: Literal["ellipse"] = "ellipse"
    tolerance: float = Field(default=0.17, gt=0, description="The shortfall in fill that scores 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        shortfall = np.maximum(1 - objects.fill, 0) * 2 / objects.ndim
        return 1 / (1 + (shortfall / self.tolerance) ** 2)
