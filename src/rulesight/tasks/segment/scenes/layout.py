"""Where drawn objects lie: apart, touching or overlapping."""

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.scenes.shapes import DrawObject, Reach

_MOST_OBJECTS = 45
_TRIES = 5


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a number whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _windows(shape: tuple[int, ...], reach: Reach, centre: NDArray) -> tuple[tuple[slice, ...], Reach]:
    """Give the part of the scene under an object, and the part of the object inside the scene."""
    starts = [int(middle) - side // 2 for middle, side in zip(centre, reach.shape, strict=True)]
    scene = tuple(
        slice(min(max(start, 0), limit), max(min(start + side, limit), 0))
        for start, side, limit in zip(starts, reach.shape, shape, strict=True)
    )
    own = tuple(slice(part.start - start, part.stop - start) for part, start in zip(scene, starts, strict=True))
    return scene, reach[own]


def _radius_along(reach: Reach, direction: NDArray) -> float:
    points = np.argwhere(reach < 1) - np.array(reach.shape) // 2
    return float((points @ direction).max(initial=0))


def scatter_objects(
    rng: np.random.Generator, shape: tuple[int, ...], diameter: float, draw: DrawObject
) -> NDArray[np.int32]:
    """Place objects of about `diameter`, from sparse to crowded. Label 0 is the background."""
    ndim = len(shape)
    spread, touching = rng.uniform(0.06, 0.3), rng.uniform(0.1, 0.75)
    overlapping = rng.random() < 0.3  # later objects lie on top, instead of pressing against earlier ones
    cover = log_uniform(rng, 0.06, 0.7) if ndim == 2 else log_uniform(rng, 0.05, 0.5)
    count = int(np.clip(cover * np.prod(np.array(shape) + diameter / 2) / diameter**ndim * 1.4, 2, _MOST_OBJECTS))
    labels, nearest = np.zeros(shape, np.int32), np.ones(shape, np.float32)
    placed: list[tuple[NDArray, Reach]] = []
    sizes = [0]
    for _ in range(count):
        shrink = rng.uniform(0.35, 0.7) if rng.random() < 0.06 else 1
        reach = draw(rng, max(diameter * shrink * np.exp(np.clip(rng.normal(0, spread), -0.6, 0.6)), 3))
        for _ in range(_TRIES):
            centre = rng.uniform(-0.2 * diameter, np.array(shape) + 0.2 * diameter)
            if placed and rng.random() < touching * shrink**2:
                beside, neighbour = placed[rng.integers(len(placed))]
                direction = rng.normal(size=ndim)
                direction /= np.linalg.norm(direction)
                gap = _radius_along(neighbour, direction) + _radius_along(reach, -direction)
                centre = beside + direction * gap * rng.uniform(0.72, 1.08)
            window, part = _windows(shape, reach, centre)
            inside = part < 1
            covered = np.bincount(labels[window][inside], minlength=len(sizes))
            size = int(covered.sum())
            if covered[0] < max(4, 0.72 * size) or (covered[1:] > 0.3 * np.array(sizes[1:])).any():
                continue
            claimed = inside if overlapping else part < nearest[window]
            labels[window][claimed], nearest[window][claimed] = len(sizes), part[claimed]
            placed.append((centre, reach))
            sizes.append(size)
            break
    return labels
