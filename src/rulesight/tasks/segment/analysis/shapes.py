"""The position, size and shape of every object in a 2D or 3D label image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.analysis.hulls import Floats, hulls_of
from rulesight.tasks.segment.arrays.spans import Spans

Columns = dict[str, NDArray[Any]]

# The length of outline that a border pixel stands for, by how many of its straight and diagonal neighbours are border
# pixels too (Benkrid et al., 2000), as in scikit-image.
_OUTLINE = np.zeros((5, 5))
_OUTLINE[2:4, :3], _OUTLINE[(0, 1), (2, 3)], _OUTLINE[1, 1:3] = 1, np.sqrt(2), (1 + np.sqrt(2)) / 2


def place_columns(places: Floats, steps: Sequence[float] | None) -> Columns:
    """Name the positions (N, axes) in pixels. `steps` is the pixel size."""
    columns = dict(zip(("x_px", "y_px", "z_px"), places.T[::-1], strict=False))
    return columns | dict(zip(("x_um", "y_um", "z_um"), (places * steps).T[::-1] if steps else (), strict=False))


def size_columns(pixels: NDArray[np.int64], ndim: int, steps: Sequence[float] | None, prefix: str = "") -> Columns:
    counted, calibrated = ("area_px", "area_um2") if ndim == 2 else ("volume_vox", "volume_um3")
    return {prefix + counted: pixels} | ({prefix + calibrated: pixels * np.prod(steps)} if steps else {})


def touches_edge(spans: Spans, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    ends = spans.start + 1
    ends[-1] += spans.length - 1
    return spans.total(((spans.start == 0) | (ends == np.array(shape)[:, None])).any(axis=0)) > 0


def shape_columns(
    labels: NDArray[np.integer], spans: Spans, steps: Sequence[float] | None, origin: Sequence[int]
) -> Columns:
    """Measure the objects 1..N, each of which must have a pixel. The first pixel's centre is at `origin` + 0.5."""
    size, centres = spans.total(spans.length), spans.start + 0.5
    centres[-1] += (spans.length - 1) / 2
    centroid = np.stack([spans.total(spans.length * centre) / size for centre in centres], axis=1)
    spacing = np.divide(steps, steps[-1]) if steps else np.ones(labels.ndim)
    hulls, isotropic = hulls_of(spans, spacing), size * spacing.prod()
    columns = place_columns(centroid + origin, steps) | size_columns(size.astype(np.int64), labels.ndim, steps)
    columns["solidity"] = size / hulls.size
    diameter = np.sqrt(4 * isotropic / np.pi) if labels.ndim == 2 else np.cbrt(6 * isotropic / np.pi)
    lengths = {"diameter": diameter, "feret_max": hulls.feret_max, "feret_min": hulls.feret_min}
    if labels.ndim == 2:
        dy, dx = centres - centroid[spans.owner].T
        within_span = (spans.length**2 - 1) / 12
        yy, xx, xy = (spans.total(spans.length * moment) / size for moment in (dy**2, dx**2 + within_span, dy * dx))
        columns["major_px"], columns["minor_px"] = _ellipse_axes(yy, xx, xy)
        yy, xy = yy * spacing[0] ** 2, xy * spacing[0]
        major, minor = _ellipse_axes(yy, xx, xy)
        columns["eccentricity"] = np.sqrt((major**2 - minor**2) / np.maximum(major**2, 1e-12))
        columns["orientation_deg"] = np.degrees(np.arctan2(2 * xy, yy - xx) / 2)
        columns |= {"major_um": major * steps[-1], "minor_um": minor * steps[-1]} if steps else {}
        if abs(spacing[0] - 1) < 0.01:  # The estimate of an outline holds for square pixels only.
            lengths["perimeter"] = perimeter = _perimeters(labels, spans.n_objects)
            columns["circularity"] = 4 * np.pi * size / np.maximum(perimeter**2, 4 * np.pi * size)
    columns |= {f"{name}_px": values for name, values in lengths.items()}
    return columns | {f"{name}_um": values * steps[-1] for name, values in lengths.items() if steps}


def _ellipse_axes(yy: Floats, xx: Floats, xy: Floats) -> tuple[Floats, Floats]:
    """Give the full axes of the ellipses with these second moments."""
    mean, spread = (yy + xx) / 2, np.hypot((yy - xx) / 2, xy)
    return 4 * np.sqrt(mean + spread), 4 * np.sqrt(np.maximum(mean - spread, 0))


def _perimeters(labels: NDArray[np.integer], count: int) -> Floats:
    flat, row = np.pad(labels, 1).ravel(), labels.shape[1] + 2
    straight, diagonal = (-row, -1, 1, row), (-row - 1, 1 - row, row - 1, row + 1)
    inside = np.flatnonzero(flat > 0)
    owner = flat[inside]
    border = inside[np.any([flat[inside + step] != owner for step in straight], axis=0)]
    only_borders, owner = np.zeros_like(flat), flat[border]
    only_borders[border] = owner
    beside, across = (sum(only_borders[border + step] == owner for step in steps) for steps in (straight, diagonal))
    return np.bincount(owner, _OUTLINE[beside, across], count + 1)[1:].astype(float)
