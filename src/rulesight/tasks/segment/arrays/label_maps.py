"""What the evidence network should find, worked out from a label image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.native import distance_to_zero

# Deeper than this, in working pixels, an object counts as flat: the network cannot see much further.
_DEEPEST = 14.0


def shifted_pairs(ndim: int) -> list[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    """Give, for each axis, the slices that pair each pixel with its next neighbour."""
    return [((*[slice(None)] * axis, slice(-1)), (*[slice(None)] * axis, slice(1, None))) for axis in range(ndim)]


@dataclass(frozen=True)
class LabelMaps:
    """Maps of the labels' shape."""

    labels: NDArray[np.int32]
    contacts: NDArray[np.bool_]  # pixels next to another object
    distance: NDArray[np.float32]  # to the object's outline; 0 in the background
    depth: NDArray[np.float32]  # the distance over its largest value in the object, from 0 to 1

    @classmethod
    def from_labels(cls, labels: NDArray[np.int32]) -> "LabelMaps":
        inside = labels > 0
        outlines, contacts = np.zeros_like(inside), np.zeros_like(inside)
        for first, second in shifted_pairs(labels.ndim):
            differs = labels[first] != labels[second]
            touches = differs & inside[first] & inside[second]
            for side in (first, second):
                outlines[side] |= differs
                contacts[side] |= touches
        distance = (distance_to_zero(inside & ~outlines) + np.float32(0.5)) * inside
        deepest = np.full(labels.max() + 1, 1.0, np.float32)
        np.maximum.at(deepest, labels.ravel(), distance.ravel())
        return cls(labels, contacts, distance, np.minimum(distance / np.minimum(deepest, _DEEPEST)[labels], 1))

    def targets(self, known: NDArray[np.bool_] | None = None) -> NDArray[np.uint8]:
        """Stack foreground, contacts, depth and where these are known, each scaled to 0..255."""
        known = np.ones_like(self.contacts) if known is None else known
        return (np.stack([self.labels > 0, self.contacts, self.depth, known]) * 255 + 0.5).astype(np.uint8)
