"""Example outlines: traced from mask files, measured, and turned into maps of distance."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Polygon = tuple[tuple[float, float], ...]  # corners (y, x); the last is joined to the first

_LEAST_PIXELS = 12


def moments(polygon: Polygon) -> tuple[float, Floats, Floats]:
    """Give a polygon's area, centroid (2,) and covariance (2, 2). Raise a ValueError if it encloses nothing."""
    middle = np.mean(polygon, axis=0)
    a = np.array(polygon) - middle
    b = np.roll(a, -1, axis=0)
    triangles = (a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]) / 2
    area = triangles.sum()
    if abs(area) > 1e-9:
        centre = triangles @ (a + b) / (3 * area)
        covariance = sum((p.T * triangles) @ p for p in (a, b, a + b)) / (12 * area) - np.outer(centre, centre)
        if np.linalg.eigvalsh(covariance)[0] > 0:
            return abs(area), centre + middle, covariance
    raise ValueError("an outline encloses no area, or crosses itself; list its corners in order")


def trace(path: Path, most: int) -> list[Polygon]:
    """Give the outer outlines of up to `most` objects of a mask file, in pixels about each one's centroid."""
    from scipy import ndimage  # These three are slow to import.
    from skimage.measure import approximate_polygon, find_contours, label

    from rulesight.io.images.labels import read_labels

    labels = read_labels(path)
    if labels.ndim != 2:
        raise ValueError(f"the mask {path} is a stack, but templates are 2D")
    parts = label(labels)
    on_edge = np.concatenate([parts[0], parts[-1], parts[:, 0], parts[:, -1]])
    if on_edge.all() and not parts.all():
        raise ValueError(f"the mask {path} has a ground that is not 0; invert it, to show objects on black")
    # The grey fringe of a smoothly drawn mask reads as many labels, but none of them has an inside.
    cross = ndimage.generate_binary_structure(2, 1)
    inside = ndimage.minimum_filter(parts, footprint=cross) == ndimage.maximum_filter(parts, footprint=cross)
    solid, sizes = np.unique(parts[inside & (parts > 0)]), np.bincount(parts.ravel())
    usable = solid[sizes[solid] >= max(_LEAST_PIXELS, 0.02 * sizes[solid].max(initial=0))]
    if len(usable) == 0:
        raise ValueError(f"the mask {path} shows no object; draw a filled one, at least 4 pixels wide, on black")
    # Objects on the edge are cut, unless the mask was cropped round its only ones.
    whole = np.setdiff1d(usable, on_edge)
    by_size = sorted(whole if len(whole) else usable, key=sizes.__getitem__)
    windows, polygons = ndimage.find_objects(parts), []
    for place in np.linspace(0, len(by_size) - 1, min(most, len(by_size))).round().astype(int):
        index = by_size[place]
        filled = ndimage.binary_fill_holes(np.pad(parts[windows[index - 1]] == index, 1))
        contour = max(find_contours(filled, 0.5, fully_connected="high"), key=len)
        corners = approximate_polygon(contour, max(0.6, 0.015 * np.sqrt(sizes[index])))[:-1]
        polygons.append(tuple((y, x) for y, x in (corners - moments(corners)[1]).round(2).tolist()))
    return polygons


def upright(polygon: Polygon) -> NDArray[np.complexfloating]:
    """Give the corners as x + iy, about the centroid, with the long axis along x and the area of a unit circle."""
    area, centre, covariance = moments(polygon)
    long_axis = np.linalg.eigh(covariance).eigenvectors[:, -1]
    return (np.array(polygon) - centre) @ [1j, 1] / (long_axis @ [1j, 1]) / np.sqrt(area / np.pi)


def distances(points: NDArray[np.complexfloating], corners: NDArray[np.complexfloating]) -> Floats:
    """Give the distance from each point, in an array of any shape, to the nearest side of a polygon."""
    sides, offsets = np.roll(corners, -1) - corners, points[..., None] - corners
    along = np.clip((offsets * sides.conj()).real / np.maximum(np.abs(sides) ** 2, 1e-12), 0, 1)
    return np.abs(offsets - along * sides).min(-1)
