"""The intensities of each channel in the objects of a label image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.measuring.shapes import Columns


def sums_in(labels: NDArray[np.integer], pixels: NDArray[Any], count: int) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Give the sizes (N,) of the labels 1..N, and their sums (C, N). Higher labels are passed over."""
    inside = np.flatnonzero((labels > 0) & (labels <= count))
    owner, values = labels.take(inside) - 1, pixels.reshape(labels.size, -1).take(inside, axis=0)
    return np.bincount(owner, minlength=count), np.array([np.bincount(owner, each, count) for each in values.T], float)


def ratio(above: NDArray[Any], below: NDArray[Any]) -> NDArray[np.float64]:
    """Give NaN where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.nan)


def _sorted_by_object(owner: NDArray[np.integer], values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind not in "iu" or values.itemsize > 2:
        return values[np.lexsort((values, owner))]
    # One sort of packed keys is ten times as fast.
    lowest = np.iinfo(values.dtype).min
    return (np.sort(owner.astype(np.int64) << 16 | values.astype(np.int64) - lowest) & 0xFFFF) + lowest


def intensity_columns(labels: NDArray[np.integer], pixels: NDArray[Any]) -> Columns:
    """Measure the objects 1..N, each of which must have a pixel. Sums of whole numbers stay exact."""
    inside = np.flatnonzero(labels > 0)
    owner, columns = labels.take(inside), Columns()
    size = np.bincount(owner)[1:]
    first = np.cumsum(size) - size
    for number, channel in enumerate(pixels.reshape(labels.size, -1).take(inside, axis=0).T, 1):
        values = _sorted_by_object(owner, channel)
        total = np.add.reduceat(
            values, first, dtype=np.int64 if channel.dtype.kind in "iu" and channel.itemsize < 8 else float
        )
        found = {
            "mean": total / size,
            "min": values[first],
            "max": values[first + size - 1],
            "sum": total,
            "median": values[first + (size - 1) // 2] / 2 + values[first + size // 2] / 2,
            "std": np.sqrt(np.add.reduceat((values - (total / size).repeat(size)) ** 2, first) / size),
        }
        columns |= {f"c{number}_{name}": each for name, each in found.items()}
    return columns
