"""Where synthetic objects lie: apart, touching or overlapping."""

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.native import distance_to_zero
from rulesight.tasks.segment.learn.synthetic.shapes import DrawObject, Reach
from rulesight.tasks.segment.learn.synthetic.textures import log_uniform
from rulesight.tiling import Window

_LEAST_PIXELS_PER_OBJECT = 200
_ATTEMPTS = 5

Outline = tuple[NDArray, NDArray]  # points (P, ndim) from the middle of a reach map, and their outward normals


def overlap_windows(image: tuple[int, ...], patch: tuple[int, ...], centre: NDArray) -> tuple[Window, Window]:
    """Take the shapes of an image and of a patch laid on it. Give the part of each that the other covers."""
    starts = [int(middle) - side // 2 for middle, side in zip(centre, patch, strict=True)]
    window = tuple(
        slice(min(max(start, 0), limit), max(min(start + side, limit), 0))
        for start, side, limit in zip(starts, patch, image, strict=True)
    )
    return window, tuple(
        slice(part.start - start, part.stop - start) for part, start in zip(window, starts, strict=True)
    )


def _outline(reach: Reach) -> Outline:
    near = np.nonzero((reach < 1) & (reach > 0.7))
    points = np.transpose(near)
    steps = np.eye(reach.ndim, dtype=int)
    last = np.array(reach.shape) - 1
    slopes = np.transpose(
        [reach[(*np.minimum(points + s, last).T,)] - reach[(*np.maximum(points - s, 0).T,)] for s in steps]
    )
    normals = slopes / np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-6)
    # Each pixel moves out to where the reach would be 1.
    beyond = (1 - reach[near]) / np.maximum(np.linalg.norm(slopes, axis=1) / 2, 0.02)
    return points - np.array(reach.shape) // 2 + normals * beyond[:, None], normals


def _touching_offset(rng: np.random.Generator, fixed: Outline, moved: Outline, press: float) -> NDArray:
    """Give an offset at which one outline meets a random point of another, and presses into it by `press`."""
    at = rng.integers(len(fixed[0]))
    facing = moved[1] @ fixed[1][at] + rng.normal(0, 0.01, len(moved[1]))
    return fixed[0][at] - moved[0][facing.argmin()] - press * fixed[1][at]


def scatter_objects(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    diameter: float,
    draw: DrawObject,
    touching: float | None = None,
    overlap_chance: float = 0.3,
) -> NDArray[np.int32]:
    """Place objects of about `diameter`, from sparse to crowded, the share `touching` of them against a neighbour."""
    ndim = len(shape)
    spread, touching = rng.uniform(0.06, 0.36), touching or rng.uniform(0.1, 0.7)
    overlapping = rng.random() < overlap_chance  # later objects lie on top, instead of pressing against earlier ones
    cover = log_uniform(rng, 0.09, 0.8) if ndim == 2 else log_uniform(rng, 0.07, 0.5)
    labels_room = max(int(np.prod(shape)) // _LEAST_PIXELS_PER_OBJECT, 2)
    count = int(np.clip(cover * np.prod(np.array(shape) + diameter / 2) / diameter**ndim * 1.4, 2, labels_room))
    labels, nearest = np.zeros(shape, np.int32), np.ones(shape, np.float32)
    placed: list[tuple[NDArray, Outline]] = []
    sizes = [0]
    for _ in range(count):
        shrink = rng.uniform(0.35, 0.7) if rng.random() < 0.06 else 1
        reach = draw(rng, max(diameter * shrink * np.exp(np.clip(rng.normal(0, spread), -0.65, 0.7)), 3))
        outline, girth = _outline(reach), 2 * distance_to_zero(reach < 1).max()
        for _ in range(_ATTEMPTS if len(outline[0]) else 0):
            centre = rng.uniform(-0.2 * diameter, np.array(shape) + 0.2 * diameter)
            if placed and rng.random() < touching * shrink**2:
                beside, neighbour = placed[-1 if rng.random() < 0.5 else rng.integers(len(placed))]
                centre = beside + _touching_offset(rng, neighbour, outline, girth * rng.uniform(-0.07, 0.28))
            window, own = overlap_windows(shape, reach.shape, centre)
            part = reach[own]
            inside = part < 1
            covered = np.bincount(labels[window][inside], minlength=len(sizes))
            size = int(covered.sum())
            if covered[0] < max(4, 0.72 * size) or (covered[1:] > 0.3 * np.array(sizes[1:])).any():
                continue
            claimed = inside if overlapping else part < nearest[window]
            labels[window][claimed], nearest[window][claimed] = len(sizes), part[claimed]
            placed.append((centre, outline))
            sizes.append(size)
            break
    return labels
