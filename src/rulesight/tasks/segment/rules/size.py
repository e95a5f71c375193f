"""Rules on how large objects are."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from rulesight.tasks.segment.rules.base import Rule, Scores, falloff, within

if TYPE_CHECKING:
    from rulesight.tasks.segment.graph import Objects


def _visible(objects: "Objects") -> Scores:
    """Give the least share of its diameter that an object may show, given how much the image's edge cuts it."""
    return np.maximum(1 - 3 * objects.cut_off, 0.3)


class Size(Rule):
    """Favours objects within the run's `diameter` range. One that the image's edge cuts may be smaller."""

    kind: Literal["size"] = "size"
    tolerance: float = Field(default=0.3, gt=0, description="The relative miss that scores 1/2.")
    whole: float = Field(default=0.2, ge=0, description="How much the middle of the range is preferred to its low end.")

    def __call__(self, objects: "Objects") -> Scores:
        low, high = objects.stated_diameters
        visible = _visible(objects)
        # A wide range holds both an object and its halves, so something must tell them apart.
        below_middle = np.maximum(np.log(np.sqrt(low * high) * visible / objects.diameter), 0)
        leaning = 1 + self.whole * (below_middle / max(np.log(high / low) / 2, 0.4)) ** 2
        return within(objects.diameter, low * visible, high, self.tolerance) / leaning


class Alike(Rule):
    """Favours objects of about the size of those round them. The more those vary, the less it asks."""

    kind: Literal["alike"] = "alike"
    larger: float = Field(default=1.6, gt=0, description="How many spreads above the usual size score 1/2.")
    smaller: float = Field(default=2.8, gt=0, description="How many spreads below it score 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        shortfall = objects.ndim * np.log(_visible(objects)) - objects.excess
        # The penalty has a limit, or a small object would always gain by joining a neighbour.
        below = np.minimum(shortfall / objects.usual_excess, 3)
        return falloff(objects.excess / objects.usual_excess, self.larger) * falloff(below, self.smaller)
