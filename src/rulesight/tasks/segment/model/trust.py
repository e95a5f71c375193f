"""How far the objects of an image can be trusted, and what most likely went wrong where they cannot."""

from typing import NamedTuple, Self

import numpy as np

from rulesight.tasks.segment.arrays.native import logistic
from rulesight.tasks.segment.graph import Floats, Objects

LOWEST_TRUST = 0.7
_BIAS, _WEIGHTS = 3.22, (1.66, 3.45, 1.74, 1.48, 1.72)  # `benchmarks/trust.py --tables weights` fits them
_MUCH_LEFT_OUT, _VERY_UNSURE = 0.3, 0.25


class Signs(NamedTuple):
    """What speaks against the objects of an image. Each is 0 at best."""

    poor: float  # one less the mean rating
    left_out: float  # the share of the superpixels' area that is in no object
    unsure: float  # how far the edge policy is from deciding, along all edges
    spread: float  # of the logarithms of the diameters
    few: float  # one over the root of their number

    @classmethod
    def of(cls, objects: Objects, ratings: Floats, cut_chances: Floats) -> Self | None:
        if not len(objects):
            return None
        graph, wholeness = objects._graph, 1 - np.minimum(4 * objects.cut_off, 0.9)
        sizes = np.log(objects.diameter) - np.average(np.log(objects.diameter), weights=wholeness)
        undecided = np.minimum(cut_chances, 1 - cut_chances) * ~graph.to_background
        return cls(
            float(1 - np.average(ratings, weights=wholeness)),
            float(1 - objects.size.sum() / graph.nodes.size.sum()),
            float(4 * undecided @ graph.edges.length / (graph.edges.length.sum() + 1e-9)),
            float(np.sqrt(np.average(sizes**2, weights=wholeness))),
            len(objects) ** -0.5,
        )

    @property
    def trust(self) -> float:
        """The F1 that is expected."""
        return float(logistic(_BIAS - np.dot(_WEIGHTS, self)))

    @property
    def doubt(self) -> str:
        """The likely cause of a low trust, as the end of a sentence."""
        if self.trust >= LOWEST_TRUST:
            return ""
        if self.unsure / _VERY_UNSURE > max(self.left_out / _MUCH_LEFT_OUT, 1):
            return "the borders between touching objects hardly show, so some are joined or split"
        if self.left_out > _MUCH_LEFT_OUT:
            return "objects are hard to tell from their ground, so some are missed and others invented"
        return "the objects have a look or a shape that the model does not know"
