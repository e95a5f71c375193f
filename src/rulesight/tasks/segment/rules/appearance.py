"""Rules on what the image shows."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from rulesight.tasks.segment.rules.base import Rule, Scores

if TYPE_CHECKING:
    from rulesight.tasks.segment.objects import Objects


class Support(Rule):
    """Favours objects that the evidence supports: foreground inside, boundaries round them and none across them.

    Shape and size alone reward cutting an object into neat halves.
    """

    kind: Literal["support"] = "support"

    def __call__(self, objects: "Objects") -> Scores:
        cross_section = (0.8 * objects.axes[:, 0]) ** (objects.ndim - 1)
        against = (objects.unseen_outline + objects.inner_boundary) / cross_section
        return np.clip((objects.foreground - 0.5) / 0.35, 0, 1) * np.exp(-1.2 * against)
