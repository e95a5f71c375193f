"""How each object lies among the others."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.analysis.shapes import Columns
from rulesight.tasks.segment.arrays.label_maps import shifted_pairs


def count_touching(labels: NDArray[np.integer], count: int) -> NDArray[np.int64]:
    """Give each of the objects 1..`count` the number of others with which it shares a pixel's side."""
    base, pairs = int(labels.max()) + 1, []
    for first, second in shifted_pairs(labels.ndim):
        differ = labels[first] != labels[second]
        one, other = labels[first][differ].astype(np.int64), labels[second][differ].astype(np.int64)
        pairs.append((np.minimum(one, other) * base + np.maximum(one, other))[(one > 0) & (other > 0)])
    return np.bincount(np.ravel(np.divmod(np.unique(np.concatenate(pairs)), base)), minlength=count + 1)[1 : count + 1]


def centres_of(columns: Columns) -> NDArray[np.float64]:
    return np.column_stack([columns[name] for name in ("z_px", "y_px", "x_px") if name in columns])


def nearest_columns(centres: NDArray[np.float64], steps: Sequence[float] | None) -> Columns:
    """Give the distance from each centre to the nearest other one, which is NaN for a lone object."""
    from scipy.spatial import KDTree  # `--help` would wait for it

    places = centres * np.divide(steps, steps[-1]) if steps else centres
    nearest = KDTree(places).query(places, [2])[0][:, 0] if len(places) > 1 else np.full(len(places), np.nan)
    return {"nearest_px": nearest} | ({"nearest_um": nearest * steps[-1]} if steps else {})
