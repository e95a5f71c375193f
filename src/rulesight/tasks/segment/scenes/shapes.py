"""The outlines of single drawn objects.

An object is drawn as a *reach* map on a small grid round it: 0 in its middle, 1 on its outline and above 1 outside.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Reach = NDArray[np.float32]
DrawObject = Callable[[np.random.Generator, float], Reach]


def _grid(half_sides: NDArray) -> NDArray[np.float32]:
    """Give the positions (ndim, *sides) of a grid with its origin in the middle."""
    half = np.ceil(half_sides).astype(int)
    return np.indices(tuple(2 * half + 1), np.float32) - half.reshape(-1, *[1] * len(half)).astype(np.float32)


def _rotation(rng: np.random.Generator, ndim: int) -> NDArray[np.float64]:
    if ndim == 2:
        angle = rng.uniform(0, 2 * np.pi)
        return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.linalg.qr(rng.normal(size=(ndim, ndim)))[0]


def _ellipse(rng: np.random.Generator, points: Reach, radii: NDArray, bend: float, waviness: float) -> Reach:
    """Give the reach at points (ndim, P) of an ellipse along the first axis, bent like a bean and with a wavy edge."""
    unit = points / radii[:, None].astype(np.float32)
    unit[1] += np.float32(bend) * (np.minimum(unit[0] ** 2, 2) - 0.25)
    radius = np.sqrt((unit * unit).sum(0)) + 1e-6
    waves = rng.normal(0, 2.2, (3, len(radii))).astype(np.float32) @ (unit / radius)
    waves += rng.uniform(0, 2 * np.pi, (3, 1)).astype(np.float32)
    return radius / (1 + np.float32(0.8 * waviness) * np.sin(waves).sum(0))


def round_objects(rng: np.random.Generator, ndim: int) -> DrawObject:
    """Choose a family of ellipses with wavy outlines, some of them bent or lobed."""
    elongation = rng.uniform(0.02, 0.55 if ndim == 2 else 0.25)
    waviness, odd_share = rng.uniform(0.0, 0.05), rng.uniform(0, 0.35)

    def draw(rng: np.random.Generator, diameter: float) -> Reach:
        is_odd = rng.random() < odd_share
        stretch = np.zeros(ndim)
        stretch[0] = min(abs(rng.normal(elongation, 0.5 * elongation)) + is_odd * rng.uniform(0, 0.4), 1.1)
        radii = diameter / 2 * np.exp(stretch - stretch.mean())
        axes = _rotation(rng, ndim)
        grid = _grid(np.linalg.norm(axes * radii[:, None], axis=0) * (1.6 if is_odd else 1.15) + 1)
        points = axes.astype(np.float32) @ (
            grid.reshape(ndim, -1) + rng.uniform(-0.5, 0.5, (ndim, 1)).astype(np.float32)
        )
        if not is_odd:
            reach = _ellipse(rng, points, radii, rng.normal(0, 0.3 * stretch[0] ** 2), waviness)
        elif rng.random() < 0.5:
            reach = _ellipse(rng, points, radii, rng.uniform(0.2, 0.9), 2.5 * waviness)
        else:  # lobes, so that a waist alone is no proof of two objects
            reach = _ellipse(rng, points, 0.8 * radii, 0, waviness)
            for _ in range(rng.integers(1, 4)):
                direction = rng.normal(size=ndim)
                shift = direction / np.linalg.norm(direction) * radii * rng.uniform(0.45, 0.8)
                lobe = diameter * rng.uniform(0.24, 0.38, ndim)
                reach = np.minimum(reach, _ellipse(rng, points - shift[:, None].astype(np.float32), lobe, 0, waviness))
        return reach.reshape(grid.shape[1:])

    return draw
