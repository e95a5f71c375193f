"""What lies round an object: a ring of a given width, or the cell whose nucleus it is. And a cell's nucleus."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.measuring.intensities import Samples

CELL_REACH = 3.0  # beyond the nucleus, in its diameters
_EDGE = 0.4  # a cell ends at this share of its brightness beside the nucleus
_LEAST_CONTRAST = 2.0  # of that brightness, in multiples of the smoothed noise
_MEMBRANE = 1.5  # a membrane is so many times as bright as what it encloses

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


def diameters_of(labels: Labels, spacing: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give the diameter of a circle or ball of equal size for the labels 0..N, in pixels along x."""
    size = np.bincount(labels.ravel(), minlength=2) * spacing.prod()
    return (2 * labels.ndim * np.maximum(size, 1) / np.pi) ** (1 / labels.ndim)


def _medians(labels: Labels, values: NDArray[np.floating], count: int) -> NDArray[np.float64]:
    """Give the median for each of the labels 0..`count`, or 0 where there is none."""
    return np.append(0, np.nan_to_num(Samples.of(labels, values, count).quantile(0.5)))


def _within_membranes(
    nuclei: Labels, smooth: NDArray[np.float32], in_diameters: NDArray[np.floating], width: NDArray[np.float64]
) -> Labels:
    """Flood outwards from the nuclei to the crests of the stain. `width` is a nucleus's, in pixels along each axis."""
    sigma = tuple(np.maximum(width / 16, 0.7))
    ridges = native.smooth(smooth, sigma) - native.smooth(smooth, tuple(3 * np.array(sigma)))
    ridges /= max(float(np.quantile(ridges, 0.99)), 1e-30)
    # The ground, and cells whose nuclei were not found, flood from seeds of their own.
    is_open = scipy.ndimage.minimum_filter(ridges < 0.12, (width / 5).astype(int) | 1)
    basins = native.components(is_open)
    is_other = np.bincount(basins.ravel()) > width.prod() / 8
    is_other[0] = is_other[basins[nuclei > 0]] = False
    other = np.int32(nuclei.max() + 1)
    seeds = np.where(is_other[basins] | (in_diameters > CELL_REACH), other, nuclei)
    # Where a membrane has a gap, the floods meet half way.
    cells = native.watershed(np.maximum(ridges, 0) + 0.03 * in_diameters, seeds, np.ones(nuclei.shape, bool))
    return cells * (cells != other)


def grow_cells(nuclei: Labels, stain: NDArray[np.floating], vicinity: Vicinity, spacing: NDArray[np.float64]) -> Labels:
    """Give each nucleus its cell, along a `stain` of the cytoplasm or of the membrane, less its background.

    Filled cells meet where the stain is darkest between their nuclei, or else half way.
    """
    if not nuclei.any():
        return nuclei
    count, distance, nearest = int(nuclei.max()), vicinity.distance, vicinity.nearest
    diameter, smooth = diameters_of(nuclei, spacing), native.smooth(stain, tuple(1 / np.maximum(spacing, 1)))
    in_diameters = distance / diameter[nearest]
    beside = (distance > 1) & (in_diameters <= 0.25) | (distance > 0) & (distance <= 2)
    level = _medians(nearest * beside, smooth, count)
    # The blur leaves about 0.3 of the noise in a plane, and the median of what it removes is about 0.6 of it.
    noise = 0.5 * np.median(np.abs(stain - smooth))
    is_bright = (smooth > _MEMBRANE * level[nearest] + 4 * noise) & (distance > 0) & (in_diameters < CELL_REACH)
    n_bright = np.bincount(nearest[is_bright], minlength=count + 1) * spacing.prod()
    if np.median((n_bright / diameter ** (nuclei.ndim - 1))[1:]) > 2:  # enough for half a membrane
        cells = _within_membranes(nuclei, smooth, in_diameters, np.median(diameter[1:]) / spacing)
        is_rim = scipy.ndimage.minimum_filter(cells, 3, axes=(-2, -1)) != scipy.ndimage.maximum_filter(
            cells, 3, axes=(-2, -1)
        )
        rim, inside = (_medians(cells * each, smooth, count) for each in (is_rim, ~is_rim & (nuclei == 0)))
        is_enclosed = rim > _MEMBRANE * np.maximum(inside, level) + 3 * noise
        if is_enclosed[1:].mean() > 0.5:
            return np.where((rim > inside + 3 * noise)[cells], cells, nuclei)
    level = np.where(level > _LEAST_CONTRAST * noise, level, np.inf)
    height = in_diameters / 2 + 1 - np.clip(smooth / level[nearest], 0, 1)
    owner = native.watershed(height, nuclei, in_diameters <= CELL_REACH)
    is_stained = (owner > 0) & (smooth > _EDGE * level[owner])
    return native.watershed(height, nuclei, is_stained | (nuclei > 0))


def share_out(nuclei: Labels, outlined: Labels, vicinity: Vicinity) -> Labels:
    """Give each nucleus the cell that it lies in, of cells in any numbering. Two nuclei in one cell part it."""
    both = (nuclei > 0) & (outlined > 0)
    pairs, sizes = np.unique(nuclei[both].astype(np.int64) << 32 | outlined[both], return_counts=True)
    home, by_size = np.zeros(nuclei.max() + 1, np.int64), pairs[np.argsort(sizes, kind="stable")]
    home[by_size >> 32] = by_size & 0xFFFFFFFF  # The largest overlap is written last.
    tenant = np.zeros(outlined.max() + 1, np.int32)
    tenant[home], tenant[0] = np.arange(len(home)), 0
    is_at_home = (outlined > 0) & (home[vicinity.nearest] == outlined)
    return np.where((nuclei > 0) | is_at_home, vicinity.nearest, tenant[outlined])


def nuclei_within(cells: Labels, stain: NDArray[Any], spacing: NDArray[np.float64]) -> Labels:
    """Give each cell the part of it that the nuclear stain lights, if that stands out of the noise."""
    smooth, count = native.smooth(stain, tuple(1 / np.maximum(spacing, 1))), int(cells.max())
    low, high = Samples.of(cells, smooth, count).two_levels()
    noise = 0.5 * np.median(np.abs(stain - smooth)[cells > 0]) if count else 0
    threshold = np.append(np.inf, np.where(high - low > 5 * noise + 0.1 * np.abs(high), (low + high) / 2, np.inf))
    is_lit = (smooth > threshold[cells]).reshape(-1, *cells.shape[-2:])
    is_lit = np.reshape([scipy.ndimage.binary_fill_holes(plane) for plane in is_lit], cells.shape)
    parts = native.components(cells * is_lit)
    sizes, largest = np.bincount(parts.ravel())[parts], np.zeros(count + 1, np.int64)
    np.maximum.at(largest, cells[parts > 0], sizes[parts > 0])
    return cells * ((parts > 0) & (4 * sizes > largest[cells]))  # Specks are no nuclei.
