"""Numbering labels without gaps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def renumbered(labels: NDArray[np.integer], kept: NDArray[np.bool_] | None = None) -> NDArray[Any]:
    """Number labels from 1 without gaps, in their order. 0 stays 0. Images become int32, and lists of nodes int64.

    Args:
        kept: For each of the labels 1..N, whether it stays. The others become 0. Left out, all that occur stay.

    Examples:
        >>> renumbered(np.array([7, 0, 3, 7])), renumbered(np.array([3, 0, 1, 2]), np.array([True, False, True]))
        (array([2, 0, 1, 2]), array([2, 0, 1, 0]))
    """
    kind = np.int64 if labels.ndim == 1 else np.int32
    if kept is not None:
        return np.append(0, np.cumsum(kept) * kept).astype(kind)[labels]
    values, ranks = np.unique(labels, return_inverse=True)
    return (ranks + (values[0] != 0)).astype(kind)
