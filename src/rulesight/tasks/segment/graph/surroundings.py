"""How large the objects round a place usually are. A piece of twice that size is likely a pair, whatever the range."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

Floats = NDArray[np.floating]

_NEIGHBOURS = 16
_PRIOR_SPREAD = 0.5  # counts as one more neighbour, so that a few objects set no strict standard
# By the number of axes. In a stack most objects reach an edge, and debris far outnumbers them.
_CUT_OFF_WEIGHT, _SIZE_POWER = {2: 0.1, 3: 0.5}, {2: 0.5, 3: 1}


def usual_sizes(sizes: Floats, centres: Floats, is_cut_off: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Give the mean and the spread (K,) of the logarithm of size among each piece's nearest pieces, itself included.

    Args:
        sizes: Of K pieces of the foreground.
        centres: (K, ndim).
        is_cut_off: Which pieces reach the image's edge.
    """
    nearest = KDTree(centres).query(centres, list(range(1, min(_NEIGHBOURS, len(sizes)) + 1)))[1]
    logs, ndim = np.log(sizes)[nearest], centres.shape[1]
    weights = (np.where(is_cut_off, _CUT_OFF_WEIGHT[ndim], 1) * sizes ** _SIZE_POWER[ndim])[nearest]
    weights /= weights.max(1, keepdims=True)
    mean = np.average(logs, 1, weights)
    for _ in range(2):  # A merged pair or a crumb should hardly move the mean.
        robust = weights / (1 + ((logs - mean[:, None]) / _PRIOR_SPREAD) ** 2)
        mean = np.average(logs, 1, robust)
    squares = (robust * (logs - mean[:, None]) ** 2).sum(1)
    return mean, np.sqrt((squares + _PRIOR_SPREAD**2) / (robust.sum(1) + 1))
