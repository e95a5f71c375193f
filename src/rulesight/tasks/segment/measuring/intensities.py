"""The intensities of each channel in the objects of a label image, and how far two channels lie in the same places."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.measuring.shapes import Columns, Floats


def sums_in(labels: NDArray[np.integer], pixels: NDArray[Any], count: int) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Give the sizes (N,) of the labels 1..N, and their sums (C, N). Higher labels are passed over."""
    inside = np.flatnonzero((labels > 0) & (labels <= count))
    owner, values = labels.take(inside) - 1, pixels.reshape(-1, pixels.shape[-1]).take(inside, axis=0)
    return np.bincount(owner, minlength=count), np.array([np.bincount(owner, each, count) for each in values.T], float)


def ratio(above: NDArray[Any], below: NDArray[Any]) -> NDArray[np.float64]:
    """Give NaN where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.nan)


def full_scale(dtype: np.dtype, highest: float) -> float:
    """Give the value that CellProfiler counts as 1. Wide types that hold only small numbers count as narrower ones."""
    scales = [1.0, 255.0, 65535.0] if dtype.kind in "fb" else [255.0, 65535.0]
    return next((scale for scale in scales if highest <= (1.5 if dtype.kind == "f" else 1) * scale), highest)


def _sorted_by_object(owner: NDArray[np.integer], values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind not in "iu" or values.itemsize > 2:
        order = np.argsort(values)
        return values[order[np.argsort(owner[order].astype(np.min_scalar_type(owner.max(initial=0))), kind="stable")]]
    # One sort of packed keys is ten times as fast.
    lowest = np.iinfo(values.dtype).min
    return (np.sort(owner.astype(np.int64) << 16 | values.astype(np.int64) - lowest) & 0xFFFF) + lowest


@dataclass(frozen=True)
class Samples:
    """The values of the objects 1..N, in rising order within each. An object without any gets NaN."""

    values: NDArray[np.float64]
    sizes: NDArray[np.int64]

    @classmethod
    def of(cls, labels: NDArray[np.integer], values: NDArray[Any], count: int) -> Self:
        inside = np.flatnonzero((labels > 0) & (labels <= count))
        owner, values = labels.take(inside), values.take(inside)
        return cls(_sorted_by_object(owner, values).astype(float), np.bincount(owner, minlength=count + 1)[1:])

    def quantile(self, share: float) -> NDArray[np.float64]:
        values, place = np.append(self.values, np.nan), share * (self.sizes - 1)
        first = np.cumsum(self.sizes) - self.sizes
        low, high = (
            values[np.where(self.sizes > 0, first + each(place), -1).astype(int)] for each in (np.floor, np.ceil)
        )
        return low + (high - low) * (place % 1)

    def two_levels(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Part each object's values by Otsu's method, and give the means of the lower and of the higher ones."""
        owner, first = np.arange(len(self.sizes)).repeat(self.sizes), np.cumsum(self.sizes) - self.sizes
        n_below, sums = np.arange(len(owner)) + 1 - first[owner], np.cumsum(self.values)
        below = sums - (sums - self.values)[first[owner]]
        n_above = self.sizes[owner] - n_below
        low = below / n_below
        high = np.where(n_above > 0, ratio(np.bincount(owner, self.values)[owner] - below, n_above), low)
        parted, best = n_below * n_above * (high - low) ** 2, np.zeros(len(self.sizes))
        np.maximum.at(best, owner, parted)
        levels, is_best = np.full((2, len(self.sizes)), np.nan), parted == best[owner]
        levels[:, owner[is_best]] = low[is_best], high[is_best]
        return levels[0], levels[1]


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
