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


def round_objects(rng: np.random.Generator, ndim: int) -> DrawObject:
    """Choose a family of ellipses with wavy outlines, some of them dented or lobed."""
    elongation = rng.uniform(0.02, 0.5 if ndim == 2 else 0.25)
    waviness = rng.uniform(0.0, 0.06)

    def draw(rng: np.random.Generator, diameter: float) -> Reach:
        stretch = np.zeros(ndim)
        stretch[0] = min(abs(rng.normal(elongation, 0.5 * elongation)), 1.1)
        radii = diameter / 2 * np.exp(stretch - stretch.mean())
        axes = _rotation(rng, ndim)
        amplitude = waviness * (3 if rng.random() < 0.1 else 1)
        grid = _grid(np.linalg.norm(axes * radii[:, None], axis=0) * (1 + 2 * amplitude) + 1)
        points = grid.reshape(ndim, -1) + rng.uniform(-0.5, 0.5, (ndim, 1)).astype(np.float32)
        unit = (axes / radii[:, None]).astype(np.float32) @ points
        radius = np.sqrt((unit * unit).sum(0)) + 1e-6
        waves = rng.normal(0, 2.2, (3, ndim)).astype(np.float32) @ (unit / radius)
        waves += rng.uniform(0, 2 * np.pi, (3, 1)).astype(np.float32)
        return (radius / (1 + np.float32(0.8 * amplitude) * np.sin(waves).sum(0))).reshape(grid.shape[1:])

    return draw
