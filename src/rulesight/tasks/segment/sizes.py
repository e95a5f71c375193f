"""Summaries that plain means and medians would get wrong: D10, D50 and D90 for sizes.csv, and directions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rulesight.io.exchange.tables import write_table
from rulesight.tasks.batch import counted
from rulesight.tasks.segment.answer import Answer

SIZES = "sizes.csv"
_PERCENTS = 10, 50, 90
_NAMES = [f"{kind}{percent}" for kind in ("d", "dv") for percent in _PERCENTS]
SIZES_COLUMNS = "image", "t", "n_whole_objects", *(f"{name}_{unit}" for unit in ("px", "um") for name in _NAMES)


class Sample(NamedTuple):
    """The objects of a time point that no edge cuts."""

    image: str
    t: int
    diameters: NDArray[np.float64]  # in its pixels
    weights: NDArray[np.float64]
    pixel_um: float | None


def size_percentiles(
    diameters: NDArray[np.floating], unit: str, weights: NDArray[np.floating] | None = None
) -> dict[str, float]:
    """Give the least diameters at which the smaller objects make up 10, 50 and 90% of the number, and of the volume.

    Where a share is reached exactly between two objects, their mean counts, so that D50 is the median.

    Args:
        weights: How many objects each stands for. The edge of an image cuts large objects more often than small ones,
            so those that it spares must count for more (the correction of Miles and Lantuéjoul, as in ISO 13322-1).

    Examples:
        >>> sizes = size_percentiles(np.array([1.0, 2.0, 3.0, 4.0]), "px")
        >>> sizes["d50_px"], sizes["dv10_px"], sizes["dv50_px"]
        (2.5, 3.0, 4.0)
        >>> size_percentiles(np.array([1.0, 2.0, 3.0, 4.0]), "px", np.array([1, 1, 1, 2]))["d50_px"]
        3.0
    """
    if not len(diameters):
        return {}
    order, values = np.argsort(diameters), []
    ordered, counts = diameters[order], np.ones(len(order)) if weights is None else np.nan_to_num(weights[order], nan=1)
    for totals in np.cumsum(counts), np.cumsum(counts * ordered**3):
        shares, wanted = totals / totals[-1], np.divide(_PERCENTS, 100)
        values += np.mean([ordered[np.searchsorted(shares, wanted + hair)] for hair in (-1e-12, 1e-12)], 0).tolist()
    return {f"{name}_{unit}": value for name, value in zip(_NAMES, values, strict=True)}


def _about_their_mean(degrees: ArrayLike) -> tuple[float, NDArray[np.float64]]:
    """Give the mean of some axes, and each one's turn from it. Doubling the angles makes 90 and -90 one direction."""
    angles = np.asarray(degrees, float)
    angles = angles[np.isfinite(angles)]
    mean = float(np.angle(np.exp(2j * np.radians(angles)).sum(), deg=True)) / 2 if len(angles) else np.nan
    return mean, (angles - mean + 90) % 180 - 90


def mean_direction(degrees: ArrayLike) -> float:
    """Give the mean of axes such as `orientation_deg`, from -90 to 90. Empty values do not count.

    Examples:
        >>> [round(each([86, -88, 89]), 1) for each in (mean_direction, median_direction, direction_spread)]
        [89.0, 89.0, 3.0]
    """
    return _about_their_mean(degrees)[0]


def median_direction(degrees: ArrayLike) -> float:
    mean, turns = _about_their_mean(degrees)
    return 90 - (90 - mean - float(np.median(turns))) % 180 if len(turns) else np.nan


def direction_spread(degrees: ArrayLike) -> float:
    """Give the standard deviation of axes, in degrees."""
    turns = _about_their_mean(degrees)[1]
    return float(turns.std(ddof=1)) if len(turns) > 1 else np.nan


def _row(samples: Sequence[Sample]) -> dict[str, Any]:
    """Pixels of several sizes cannot be pooled, nor micrometres unless every image has them."""
    steps, weights = {each.pixel_um for each in samples}, np.concatenate([each.weights for each in samples])
    row: dict[str, Any] = {"n_whole_objects": len(weights)}
    if len(steps) == 1:
        row |= size_percentiles(np.concatenate([each.diameters for each in samples]), "px", weights)
    if None not in steps:
        in_um = np.concatenate([each.diameters * (each.pixel_um or 1) for each in samples])
        row |= size_percentiles(in_um, "um", weights)
    return row


def answer_sizes(folder: Path, samples: Sequence[Sample]) -> Answer:
    """Write a row for all images together, which has no name, and one for each time point."""
    pooled = _row(samples)
    with write_table(folder / SIZES, SIZES_COLUMNS, durable=False) as table:
        table.add(pooled)
        for each in samples:
            table.add({"image": each.image, "t": each.t, **_row([each])})
    suffix, unit = ("um", "µm") if "d50_um" in pooled else ("px", "pixels")
    values = [f"{pooled[key]:.4g}" for name in _NAMES if (key := f"{name}_{suffix}") in pooled]
    count = counted(pooled["n_whole_objects"], "whole object")
    line = "D10, D50 and D90 of {}: {}, {} and {} {} by number; {}, {} and {} by volume."
    lines = [line.format(count, *values[:3], unit, *values[3:])] if values else []
    return Answer(lines, "sizes.html", lambda: {"values": values, "unit": unit, "count": count})
