"""Rules on what the image shows."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from rulesight.tasks.segment.rules.base import Rule, Scores

if TYPE_CHECKING:
    from rulesight.tasks.segment.graph import Objects


class Support(Rule):
    """Favours objects that the evidence supports: foreground inside, boundaries round them and none across them.

    Shape and size alone reward cutting an object into neat halves.
    """

    kind: Literal["support"] = "support"
    contact: float = Field(default=0.4, ge=0, description="The cost of touching another object, even at a clear seam.")
    faint: float = Field(default=0.1, ge=0, lt=1, description="Evidence of a boundary below this counts as none.")

    def __call__(self, objects: "Objects") -> Scores:
        cross_section = (0.8 * objects.axes[:, 0]) ** (objects.ndim - 1)
        touching = objects.perimeter * (1 - objects.exposed - objects.cut_off)
        against = 1.2 * objects._against_evidence(self.faint) + self.contact * touching
        return np.clip((objects.foreground - 0.55) / 0.35, 0, 1) ** 2 * np.exp(-against / cross_section)
