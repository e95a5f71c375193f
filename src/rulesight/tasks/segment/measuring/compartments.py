"""What lies round each object: a ring of a given width, or the cell whose nucleus it is."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from rulesight.tasks.segment.arrays import native

CELL_REACH = 3.0  # beyond the nucleus, in its diameters
_EDGE = 0.4  # a cell ends at this share of its brightness beside the nucleus
_LEAST_CONTRAST = 2.0  # of that brightness, in multiples of the smoothed noise

Labels = NDArray[np.int32]


@dataclass(frozen=True)
class Vicinity:
    """Each pixel's nearest object, and its distance from that in pixels along x."""

    nearest: Labels
    distance: NDArray[np.float32]

    @classmethod
    def of(cls, labels: Labels, spacing: NDArray[np.float64]) -> Self:
        if not labels.any():
            return cls(labels, np.full(labels.shape, 1e9, np.float32))
        distance, indices = native.nearest_zero(labels == 0, spacing)
        return cls(labels[tuple(indices)], distance)

    def rings(self, width: float) -> Labels:
        """Between two objects, a pixel belongs to the ring of the nearer one."""
        return self.nearest * ((self.distance > 0) & (self.distance <= width * (1 + 1e-6)))


def grow_cells(nuclei: Labels, stain: NDArray[np.floating], vicinity: Vicinity, spacing: NDArray[np.float64]) -> Labels:
    """Give each nucleus the stained pixels round it. The `stain` has its background taken off.

    Cells meet where the stain is darkest between their nuclei, or else half way.
    """
    if not nuclei.any():
        return nuclei
    ids, distance = np.arange(nuclei.max() + 1), vicinity.distance
    size = np.bincount(nuclei.ravel()) * spacing.prod()
    diameter = (2 * nuclei.ndim * np.maximum(size, 1) / np.pi) ** (1 / nuclei.ndim)
    smooth, in_diameters = (
        native.smooth(stain, tuple(1 / np.maximum(spacing, 1))),
        distance / diameter[vicinity.nearest],
    )
    beside = (distance > 1) & (in_diameters <= 0.25) | (distance > 0) & (distance <= 2)
    level = np.zeros(len(ids))
    if beside.any():
        owners = np.unique(vicinity.nearest[beside])
        level[owners] = ndimage.median(smooth[beside], vicinity.nearest[beside], owners)
    # The blur leaves about 0.3 of the noise in a plane, and the median of what it removes is about 0.6 of it.
    noise = 0.5 * np.median(np.abs(stain - smooth))
    level = np.where(level > _LEAST_CONTRAST * noise, level, np.inf)
    height = in_diameters / 2 + 1 - np.clip(smooth / level[vicinity.nearest], 0, 1)
    owner = native.watershed(height, nuclei, in_diameters <= CELL_REACH)
    is_stained = (owner > 0) & (smooth > _EDGE * level[owner])
    return native.watershed(height, nuclei, is_stained | (nuclei > 0))
