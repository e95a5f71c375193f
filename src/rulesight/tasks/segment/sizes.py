"""The size distribution: D10, D50 and D90, by number and by volume, and sizes.csv."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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
    pixel_um: float | None


def size_percentiles(diameters: NDArray[np.floating], unit: str) -> dict[str, float]:
    """Give the least diameters at which the smaller objects make up 10, 50 and 90% of the number, and of the volume.

    Where a share is reached exactly between two objects, their mean counts, so that D50 is the median.

    Examples:
        >>> sizes = size_percentiles(np.array([1.0, 2.0, 3.0, 4.0]), "px")
        >>> sizes["d50_px"], sizes["dv10_px"], sizes["dv50_px"]
        (2.5, 3.0, 4.0)
    """
    if not len(diameters):
        return {}
    ordered, values = np.sort(diameters), []
    for totals in np.arange(1, len(ordered) + 1), np.cumsum(ordered**3):
        shares, wanted = totals / totals[-1], np.divide(_PERCENTS, 100)
        values += np.mean([ordered[np.searchsorted(shares, wanted + hair)] for hair in (-1e-12, 1e-12)], 0).tolist()
    return {f"{name}_{unit}": value for name, value in zip(_NAMES, values, strict=True)}


def _row(samples: Sequence[Sample]) -> dict[str, Any]:
    """Pixels of several sizes cannot be pooled, nor micrometres unless every image has them."""
    steps = {each.pixel_um for each in samples}
    row: dict[str, Any] = {"n_whole_objects": sum(len(each.diameters) for each in samples)}
    if len(steps) == 1:
        row |= size_percentiles(np.concatenate([each.diameters for each in samples]), "px")
    if None not in steps:
        row |= size_percentiles(np.concatenate([each.diameters * (each.pixel_um or 1) for each in samples]), "um")
    return row


def answer_sizes(path: Path | None, samples: Sequence[Sample]) -> Answer:
    """Write a row for all images together, which has no name, and one for each time point."""
    pooled = _row(samples)
    if path is not None:
        with write_table(path, SIZES_COLUMNS) as table:
            table.add(pooled)
            for each in samples:
                table.add({"image": each.image, "t": each.t, **_row([each])})
    suffix, unit = ("um", "µm") if "d50_um" in pooled else ("px", "pixels")
    values = [f"{pooled[key]:.4g}" for name in _NAMES if (key := f"{name}_{suffix}") in pooled]
    count = counted(pooled["n_whole_objects"], "whole object")
    line = "D10, D50 and D90 of {}: {}, {} and {} {} by number; {}, {} and {} by volume."
    lines = [line.format(count, *values[:3], unit, *values[3:])] if values else []
    return Answer(lines, "sizes.html", lambda: {"values": values, "unit": unit, "count": count})
