"""Measure the position, size, shape and raw intensities of every object in a 2D or 3D label image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.io.images.image import Image
from rulesight.tasks.segment.analysis.hulls import hull_sizes
from rulesight.tasks.segment.arrays.spans import Spans


@dataclass(frozen=True)
class Measurements:
    """N objects in an image with C channels. Row i describes label i + 1."""

    size: NDArray[np.int64]  # (N,) pixels or voxels
    centroid: NDArray[np.float64]  # (N, axes); the first pixel's centre is 0.5
    diameter: NDArray[np.float64]  # (N,) of the circle or ball of equal size, in pixels along x
    ellipse_axes: NDArray[np.float64] | None  # (N, 2) full major and minor lengths; None in 3D
    solidity: NDArray[np.float64]  # (N,)
    on_border: NDArray[np.bool_]  # (N,)
    minimum: NDArray[Any]  # (N, C)
    maximum: NDArray[Any]  # (N, C)
    total: NDArray[Any]  # (N, C)
    saturated_share: NDArray[np.float64]  # (N,)


def measure(labels: NDArray[np.integer], image: Image, saturated: NDArray[np.bool_] | None = None) -> Measurements:
    """Measure the objects 1..N, each of which must have a pixel. `saturated` is as `saturated_pixels` gives it."""
    spans = Spans.of(labels)
    size = spans.total(spans.length)
    centres = spans.start + 0.5
    centres[-1] += (spans.length - 1) / 2
    centroid = np.stack([spans.total(spans.length * centre) / size for centre in centres], axis=1)

    steps = np.array(image.pixel_size or (1.0,))
    isotropic_size = size * np.prod(steps / steps[-1])
    diameter = np.sqrt(4 * isotropic_size / np.pi) if labels.ndim == 2 else np.cbrt(6 * isotropic_size / np.pi)

    ends = spans.start + 1
    ends[-1] += spans.length - 1
    touches = ((spans.start == 0) | (ends == np.array(labels.shape)[:, None])).any(axis=0)

    inside = np.flatnonzero(labels > 0)
    values = image.pixels.reshape(labels.size, -1).take(inside, axis=0)
    wide_type = np.int64 if values.dtype.kind in "iu" and values.itemsize < 8 else np.float64
    n_saturated = 0 if saturated is None else _reduce(np.add, saturated.take(inside), spans, np.int64)
    return Measurements(
        size=size.astype(np.int64),
        centroid=centroid,
        diameter=diameter,
        ellipse_axes=_ellipse_axes(spans, centres - centroid[spans.owner].T, size) if labels.ndim == 2 else None,
        solidity=size / hull_sizes(spans),
        on_border=spans.total(touches) > 0,
        minimum=_reduce(np.minimum, values, spans, values.dtype),
        maximum=_reduce(np.maximum, values, spans, values.dtype),
        total=_reduce(np.add, values, spans, wide_type),
        saturated_share=n_saturated / size,
    )


def _ellipse_axes(spans: Spans, offsets: NDArray[np.float64], size: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the axes of the ellipses with the objects' second moments, given the spans' offsets from the centroids."""
    dy, dx = offsets
    within_span = (spans.length**2 - 1) / 12
    yy, xx, xy = (spans.total(spans.length * moment) / size for moment in (dy**2, dx**2 + within_span, dy * dx))
    mean, spread = (yy + xx) / 2, np.hypot((yy - xx) / 2, xy)
    return 4 * np.sqrt(np.stack([mean + spread, np.maximum(mean - spread, 0)], axis=1))


def _reduce(operation: np.ufunc, values: NDArray[Any], spans: Spans, dtype: Any) -> NDArray[Any]:
    """Reduce the values of all object pixels, in the image's order, first along each span and then to each object."""
    of_spans = operation.reduceat(values, np.cumsum(spans.length) - spans.length, dtype=dtype)
    counts = np.bincount(spans.owner)
    return operation.reduceat(of_spans[np.argsort(spans.owner, kind="stable")], np.cumsum(counts) - counts)
