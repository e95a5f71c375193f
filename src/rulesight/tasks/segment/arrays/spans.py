"""A label image as spans: unbroken stretches of one object along x. Sums over spans are cheaper than over pixels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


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
