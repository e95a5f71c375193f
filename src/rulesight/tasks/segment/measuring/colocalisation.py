"""How far two channels lie in the same places: by their spots, and by their pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.measuring.intensities import Samples, ratio
from rulesight.tasks.segment.measuring.shapes import Columns, Floats


def pairs_of(first: Floats, second: Floats, diameters: tuple[Floats, Floats]) -> NDArray[np.intp]:
    """Pair places (S, axes) one to one, the nearest first. Each pair (P, 2) is as near as its spots' radii together."""
    from scipy.spatial import KDTree

    farthest = max(each.max(initial=0) for each in diameters)
    near = KDTree(first).sparse_distance_matrix(KDTree(second), farthest, output_type="ndarray")
    near = np.sort(near[near["v"] <= (diameters[0][near["i"]] + diameters[1][near["j"]]) / 2], order=["v", "i", "j"])
    partners, taken = dict[int, int](), set[int]()
    for one, other in near[["i", "j"]].tolist():
        if one not in partners and other not in taken:
            partners[one] = other
            taken.add(other)
    return np.array(list(partners.items()), np.intp).reshape(-1, 2)


def pearson(owner: NDArray[np.integer], first: Floats, second: Floats, count: int) -> tuple[Floats, Floats]:
    """Give the correlation of each object's values, and the slope of the second on the first. Owners count from 0."""
    sizes = np.bincount(owner, minlength=count)
    one, other = (each - ratio(np.bincount(owner, each, count), sizes)[owner] for each in (first, second))
    both, ones, others = (np.bincount(owner, each, count) for each in (one * other, one**2, other**2))
    return ratio(both, np.sqrt(ones * others)), ratio(both, ones)


def coefficient_columns(labels: NDArray[np.integer], first: NDArray[Any], second: NDArray[Any], count: int) -> Columns:
    """Give Pearson's and Manders' coefficients in the objects 1..`count`.

    For Manders', Otsu's method parts each object into stained and unstained pixels, and the level of the unstained
    ones is the zero. So a camera's offset or a diffuse stain does not count as an overlap.
    """
    inside = labels > 0
    owner, values, signals = labels[inside] - 1, [each[inside].astype(float) for each in (first, second)], []
    for each in values:
        low, high = Samples.of(owner + 1, each, count).two_levels()
        signals.append((each - low[owner]) * (each > ((low + high) / 2)[owner]))
    shares = (
        ratio(np.bincount(owner, own * (other > 0), count), np.bincount(owner, own, count))
        for own, other in (signals, signals[::-1])
    )
    return {
        "pearson": pearson(owner, values[0], values[1], count)[0],
        "manders_a": next(shares),
        "manders_b": next(shares),
    }
