"""What the ready network is told of the objects."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.config.recipe import Recipe
from rulesight.tasks.segment.config.training import Arrangement
from rulesight.tasks.segment.rules.selection import Shape

# The weights depend on these orders.
ARRANGEMENTS: tuple[Arrangement, ...] = ("bright", "dark", "tiled", "any")
SHAPES: tuple[Shape, ...] = ("round", "rod", "convex", "any")
USUAL_DIAMETER = 22.0  # working pixels
LENGTH = len(ARRANGEMENTS) + len(SHAPES) + 2
_SEEN_DIAMETERS = (3.5, 130.0)  # in pretraining; the network knows nothing of others


class Description(NamedTuple):
    objects: Arrangement
    shape: Shape
    diameters: tuple[float, float]  # in working pixels

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        return cls(recipe.objects, "convex" if recipe.shape == "box" else recipe.shape, recipe.diameters)

    def reach(self, diameters: tuple[float, float]) -> float:
        """Give how far apart the parts of an object may lie, with another between them. Only rods cross."""
        return float(np.sqrt(np.prod(diameters))) * (self.shape == "rod" and self.objects != "tiled")

    def encoded(self) -> NDArray[np.float32]:
        """Give the network's input (LENGTH,)."""
        choices = [self.objects == each for each in ARRANGEMENTS] + [self.shape == each for each in SHAPES]
        sizes = np.log(np.clip(self.diameters, *_SEEN_DIAMETERS) / USUAL_DIAMETER)
        return np.array([*choices, *sizes], np.float32)
