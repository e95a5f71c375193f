"""How far the objects of one image can be trusted: a logistic fit of its F1 to four signs of trouble."""

import numpy as np
from scipy.special import expit

from rulesight.tasks.segment.graph import Floats, Objects

LOWEST_TRUST = 0.6
_WEIGHTS = np.array([-0.14, 3.66, -3.02, -3.33, -0.98])  # `benchmarks/trust.py --tables weights` fits them


def signs(objects: Objects, ratings: Floats) -> Floats:
    """Give 1, the mean rating by area, the share of foreground in no object, and the sizes' spread and offset."""
    nodes, sizes = objects._graph.nodes, np.log(objects.diameter / np.sqrt(np.prod(objects.stated_diameters)))
    wholeness = 1 - np.minimum(4 * objects.cut_off, 0.9)
    offset = np.average(sizes, weights=wholeness)
    spread = np.sqrt(np.average((sizes - offset) ** 2, weights=wholeness))
    dropped = 1 - objects.size.sum() / nodes.size[~nodes.is_background].sum()
    return np.array([1, np.average(ratings, weights=objects.diameter**2), dropped, spread, abs(offset)])


def trust_in(objects: Objects, ratings: Floats) -> float:
    """Take the objects before any rule has left some out, since what the user does not want is no fault."""
    return float(expit(_WEIGHTS @ signs(objects, ratings))) if len(objects) else 0.0
