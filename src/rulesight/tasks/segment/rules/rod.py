"""Rules for long objects, straight or bent."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from rulesight.tasks.segment.rules.base import Range, RangeFromZero, Rule, Scores, within

if TYPE_CHECKING:
    from rulesight.tasks.segment.graph import Objects


def rod_sides(objects: "Objects") -> tuple[Scores, Scores]:
    """Give the width (K,) and length (K,) of the capsule with each object's size and outline. Bending keeps both."""
    size, outline = objects.size, objects.perimeter
    if objects.ndim == 2:
        width = (outline - np.sqrt(np.maximum(outline**2 - 4 * np.pi * size, 0))) / np.pi
        width = np.minimum(width, objects.diameter)
        return width, size / width + (1 - np.pi / 4) * width
    # The smaller positive root of size = outline * width / 4 - pi * width**3 / 12.
    reach = np.sqrt(outline / np.pi)
    width = 2 * reach * np.sin(np.arcsin(np.minimum((objects.diameter / reach) ** 3, 1)) / 3)
    return width, outline / (np.pi * width)


class Rod(Rule):
    """Favours long objects of even width."""

    judges_shape = True
    kind: Literal["rod"] = "rod"
    width: Range | None = Field(default=None, description="The least and greatest width, in pixels.")
    length: Range | None = Field(default=None, description="The least and greatest length along the rod, in pixels.")
    reach: float = Field(
        default=0.75, ge=0, description="The least extent, as a share of the length; lower it for coils."
    )
    tolerance: float = Field(default=0.3, gt=0, description="The relative miss that scores 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        width, length = rod_sides(objects)
        scores = np.ones(len(objects)) if self.width and self.length else within(length / width, 2, np.inf, 0.5)
        # Rods that cross or branch have the outline of one long rod, but reach much less far.
        scores = scores * within(objects.axes[:, -1] / length, self.reach, np.inf, self.tolerance)
        for values, stated in (width, self.width), (length, self.length):
            if stated is not None:
                scores = scores * within(values, *stated, self.tolerance)
        return scores


class Length(Rule):
    """Keeps only the objects of a given length, measured along any bend."""

    selects = True
    kind: Literal["length"] = "length"
    range: RangeFromZero = Field(description="The least and greatest length, in pixels.")
    tolerance: float = Field(default=0.02, gt=0, description="The relative miss that scores 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        # The outline tells a slim object's length even in a coil, but says little of a stout one's.
        width, along = rod_sides(objects)
        slimness = np.clip(along / width / 3 - 1, 0, 1)
        # The ellipse with a rod's moments is a little longer than the rod.
        straight = objects.axes[:, -1] * (0.87 + 0.13 / objects.aspect)
        return within(straight + slimness * np.maximum(along - straight, 0), *self.range, self.tolerance)
