"""Label images: their numbering, and their spans along x."""

from dataclasses import dataclass
from typing import Any, Self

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


def changed_objects(old: NDArray[np.integer], new: NDArray[np.integer]) -> NDArray[np.integer]:
    """Keep the objects of `new` that have not exactly the pixels of one in `old`, whatever their numbers."""
    is_used = (old > 0) | (new > 0)
    pairs = np.unique(old[is_used].astype(np.int64) << 32 | new[is_used].astype(np.int64))
    olds, news = pairs >> 32, pairs & 0xFFFFFFFF

    def is_single(ids: NDArray[np.int64]) -> NDArray[np.bool_]:
        _, places, counts = np.unique(ids, return_inverse=True, return_counts=True)
        return (counts[places] == 1) & (ids > 0)

    return new * ~np.isin(new, news[is_single(olds) & is_single(news)])


@dataclass(frozen=True)
class Spans:
    """S spans, in the order of the pixels."""

    owner: NDArray[np.intp]  # (S,) the object's label minus 1
    start: NDArray[np.intp]  # (axes, S) the index of the first pixel
    length: NDArray[np.intp]  # (S,)
    n_objects: int

    @classmethod
    def of(cls, labels: NDArray[np.integer]) -> Self:
        """Encode labels with 0 for background and 1..N for objects."""
        begins = np.ones(labels.shape, bool)
        np.not_equal(labels[..., 1:], labels[..., :-1], out=begins[..., 1:])
        first = np.flatnonzero(begins)
        label = labels.ravel()[first].astype(np.intp)
        inside = label > 0
        return cls(
            owner=label[inside] - 1,
            start=np.array(np.unravel_index(first[inside], labels.shape)),
            length=np.diff(first, append=labels.size)[inside],
            n_objects=int(label.max()),
        )

    def total(self, values: NDArray) -> NDArray[np.float64]:
        """Add up one value for each span to one for each object."""
        return np.bincount(self.owner, values, self.n_objects).astype(np.float64)
