"""Rules on an object's convex hull."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from rulesight.tasks.segment.rules.base import Range, Rule, Scores, falloff, within

if TYPE_CHECKING:
    from rulesight.tasks.segment.graph import Objects


class Convexity(Rule):
    """Favours objects without dents, necks or holes."""

    judges_shape = True
    kind: Literal["convexity"] = "convexity"
    tolerance: float = Field(default=0.08, gt=0, description="The empty share of the convex hull that scores 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        return falloff(1 - objects.solidity, self.tolerance)


class Rectangle(Rule):
    """Favours objects that fill a rectangle, at any angle."""

    judges_shape = True
    ndims = (2,)
    kind: Literal["rectangle"] = "rectangle"
    width: Range | None = Field(default=None, description="The least and greatest short side, in pixels.")
    length: Range | None = Field(default=None, description="The least and greatest long side, in pixels.")
    tolerance: float = Field(default=0.25, gt=0, description="The relative miss of a side that scores 1/2.")
    empty: float = Field(default=0.12, gt=0, description="The empty share of the rectangle that scores 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        # The steps between pixels widen the box round a slanted side.
        area = np.maximum(objects.box - 0.75 * objects.grain, 1e-3).prod(1)
        scores = falloff(1 - objects.size / area, self.empty)
        for sides, stated in zip(objects.box.T, (self.width, self.length), strict=True):
            if stated is not None:
                scores = scores * within(sides, *stated, self.tolerance)
        return scores
