"""How far the objects of an image can be trusted, and what most likely went wrong where they cannot."""

from typing import NamedTuple, Self

import numpy as np

from rulesight.tasks.segment.arrays.native import logistic
from rulesight.tasks.segment.graph import Floats, Objects

LOWEST_TRUST = 0.6


class Signs(NamedTuple):
    """What speaks against the objects of an image. Each is 0 at best."""

    poor: float  # one less the mean rating
    poor_area: float
    faint: float  # one less the mean foreground
    left_out: float  # the share of the superpixels' area that is in no object
    unsure: float  # how far the edge policy is from deciding, for each unit of outline
    spread: float  # of the logarithms of the diameters
    offset: float  # of their mean from that of the stated range
    few: float
    pieces: float

    @classmethod
    def of(cls, objects: Objects, ratings: Floats, cut_chances: Floats) -> Self:
        graph, sizes = objects._graph, np.log(objects.diameter / np.sqrt(np.prod(objects.stated_diameters)))
        wholeness = 1 - np.minimum(4 * objects.cut_off, 0.9)
        offset = np.average(sizes, weights=wholeness)
        undecided = np.minimum(cut_chances, 1 - cut_chances) * ~graph.to_background
        return cls(
            1 - np.average(ratings, weights=wholeness),
            1 - np.average(ratings, weights=objects.size),
            1 - objects.foreground.mean(),
            1 - objects.size.sum() / graph.nodes.size.sum(),
            4 * undecided @ graph.edges.length / graph.edges.length.sum(),
            np.sqrt(np.average((sizes - offset) ** 2, weights=wholeness)),
            abs(offset),
            1 / np.sqrt(len(objects)),
            np.log(objects._members.nnz / len(objects)),
        )

    @property
    def trust(self) -> float:
        """The F1 that is expected."""
        return float(logistic(_BIAS - np.dot(_WEIGHTS, self)))

    @property
    def doubt(self) -> str:
        return ""


_BIAS, _WEIGHTS = 3.5, (0, 3.66, 0, 3, 0, 3.3, 1, 0, 0)  # `benchmarks/trust.py --tables weights` fits them
