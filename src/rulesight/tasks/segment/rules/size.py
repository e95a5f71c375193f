"""Rules on how large objects are."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from rulesight.tasks.segment.rules.base import Rule, Scores, within

if TYPE_CHECKING:
    from rulesight.tasks.segment.objects import Objects


class Size(Rule):
    """Favours objects within the run's `diameter` range. One that the image's edge cuts may be smaller."""

    kind: Literal["size"] = "size"
    tolerance: float = Field(default=0.6, gt=0, description="The relative miss that scores 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        low, high = objects.stated_diameters
        return within(objects.diameter, low * np.maximum(1 - 3 * objects.cut_off, 0.3), high, self.tolerance)
