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
    tolerance: float = Field(default=0.3, gt=0, description="The relative miss that scores 1/2.")
    whole: float = Field(default=0.4, ge=0, description="How much the middle of the range is preferred to its low end.")

    def __call__(self, objects: "Objects") -> Scores:
        low, high = objects.stated_diameters
        visible = np.maximum(1 - 3 * objects.cut_off, 0.3)
        # A wide range holds both an object and its halves, so something must tell them apart.
        below_middle = np.maximum(np.log(np.sqrt(low * high) * visible / objects.diameter), 0)
        leaning = 1 + self.whole * (below_middle / max(np.log(high / low) / 2, 0.4)) ** 2
        return within(objects.diameter, low * visible, high, self.tolerance) / leaning
