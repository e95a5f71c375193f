"""The outlines of single synthetic objects.

An object is drawn as a *reach* map on a small grid round it: 0 in its middle, 1 on its outline and above 1 outside.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from skimage.draw import polygon2mask

from rulesight.tasks.segment.arrays.native import distance_to_zero
from rulesight.tasks.segment.learn.synthetic.textures import direction, log_uniform
from rulesight.tasks.segment.settings import Recipe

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


def _turned_points(rng: np.random.Generator, radii: NDArray, margin: float) -> tuple[Reach, tuple[int, ...]]:
    """Give the points (ndim, P) of a grid round a randomly turned ellipse, along its axes, and the grid's sides."""
    ndim = len(radii)
    axes = _rotation(rng, ndim)
    grid = _grid(np.linalg.norm(axes * radii[:, None], axis=0) * margin + 1)
    return (axes @ (grid.reshape(ndim, -1) + rng.uniform(-0.5, 0.5, (ndim, 1)))).astype(np.float32), grid.shape[1:]


def _round(rng: np.random.Generator, recipe: Recipe, odd_share: float) -> DrawObject:
    """Choose a family of ellipses with wavy outlines, some of them bent or lobed."""
    ndim, waviness = recipe.ndim, rng.uniform(0.0, 0.05)
    elongation = np.log(log_uniform(rng, *recipe.aspects)) if recipe.aspects else rng.uniform(0.02, 1.1 / ndim)

    def draw(rng: np.random.Generator, diameter: float) -> Reach:
        is_odd = rng.random() < odd_share
        stretch = np.zeros(ndim)
        stretch[0] = abs(rng.normal(elongation, min(0.5 * elongation, 0.25))) + is_odd * rng.uniform(0, 0.4)
        radii = diameter / 2 * np.exp(stretch - stretch.mean())
        points, sides = _turned_points(rng, radii, 1.6 if is_odd else 1.15)
        if not is_odd:
            reach = _ellipse(rng, points, radii, rng.normal(0, 0.3 * min(stretch[0], 1) ** 2), waviness)
        elif rng.random() < 0.5:
            reach = _ellipse(rng, points, radii, rng.uniform(0.2, 0.9), 2.5 * waviness)
        else:  # lobes, so that a waist alone is no proof of two objects
            reach = _ellipse(rng, points, 0.8 * radii, 0, waviness)
            for _ in range(rng.integers(1, 4)):
                shift = direction(rng, ndim) * radii * rng.uniform(0.45, 0.8)
                lobe = diameter * rng.uniform(0.24, 0.38, ndim)
                reach = np.minimum(reach, _ellipse(rng, points - shift[:, None].astype(np.float32), lobe, 0, waviness))
        return reach.reshape(sides)

    return draw


def _faceted(rng: np.random.Generator, recipe: Recipe) -> DrawObject:
    """Choose a family of boxes or of irregular polygons, with corners from sharp to worn."""
    ndim, is_box, sharpness = recipe.ndim, recipe.shape == "box" or rng.random() < 0.35, log_uniform(rng, 4, 30)
    aspect = log_uniform(rng, *(recipe.aspects or (1, 2.2)))

    def draw(rng: np.random.Generator, diameter: float) -> Reach:
        stretch = np.zeros(ndim)
        stretch[0] = abs(np.log(aspect) + rng.normal(0, 0.15))
        radii = 0.44 * diameter * np.exp(stretch - stretch.mean())
        points, sides = _turned_points(rng, radii, 1.9)
        normals = np.concatenate([np.eye(ndim), -np.eye(ndim)])
        if not is_box and ndim == 2:
            angles = np.linspace(0, 2 * np.pi, rng.integers(3, 9), endpoint=False)
            angles += rng.normal(0, 0.15, len(angles))
            normals = np.column_stack([np.cos(angles), np.sin(angles)]) * (1.15 if len(angles) == 3 else 0.95)
        elif not is_box:
            normals = np.concatenate([0.85 * normals, [direction(rng, ndim) for _ in range(rng.integers(3, 9))]])
        beyond = np.maximum((normals / radii).astype(np.float32) @ points, 0.05)
        return ((np.minimum(beyond, 4) ** sharpness).sum(0) ** (1 / sharpness)).reshape(sides)

    return draw


def _rods(rng: np.random.Generator, recipe: Recipe) -> DrawObject:
    """Choose a family of rods: straight or winding, with round or pointed ends, and often parallel to each other."""
    ndim, aspect = recipe.ndim, log_uniform(rng, *(recipe.aspects or (2.2, 20 if recipe.ndim == 2 else 8)))
    winding = rng.uniform(0, 0.1 if rng.random() < 0.3 else min(0.11 * aspect, 1.3))
    taper, parallel_share = rng.uniform(0, 0.45) * (rng.random() < 0.1 * aspect), rng.uniform(0, 0.6)
    along = np.linspace(0, 1, 48)
    headings = np.zeros((0, ndim))

    def draw(rng: np.random.Generator, diameter: float) -> Reach:
        nonlocal headings
        if not len(headings) or rng.random() > parallel_share:
            waves = np.sin(np.pi * along[:, None] * rng.uniform(0.5, 3.5, ndim - 1) + rng.uniform(0, 7, ndim - 1))
            angles = waves * winding * rng.uniform(0.1, 1.5)
            own = np.column_stack([np.cos(angles).prod(1), np.sin(angles)])
            headings = own / np.linalg.norm(own, axis=1, keepdims=True) @ _rotation(rng, ndim)
        ratio = max(aspect * np.exp(rng.normal(0, 0.15)), 1.3)
        width = max(diameter * ((0.85 if ndim == 2 else 0.72) / (ratio * (1 - 0.4 * taper))) ** (1 / ndim), 2.6)
        spine = np.cumsum(headings + rng.normal(0, 0.04, ndim), axis=0) * width * (ratio - 1 + taper) / len(along)
        spine += rng.uniform(-0.5, 0.5, ndim) - (spine.max(0) + spine.min(0)) / 2
        radii = (
            width
            / 2
            * (0.25 + 0.75 * np.minimum(np.minimum(along, 1 - along) / max(taper, 1e-6) + (taper < 0.05), 1) ** 0.7)
        )
        return _tube(spine, radii)

    return draw


def _tube(spine: NDArray, radii: NDArray) -> Reach:
    """Give the reach of the balls with these centres (M, ndim) and radii (M,)."""
    half = np.ceil(np.abs(spine).max(0) + radii.max() + 1).astype(int)
    off_spine = np.ones(2 * half + 1, bool)
    off_spine[tuple((np.rint(spine).astype(int) + half).T)] = False
    near = distance_to_zero(off_spine) < radii.max() + 1
    points = (np.argwhere(near) - half).astype(np.float32)
    squares = (points**2).sum(1)[:, None] - 2 * points @ spine.T + (spine**2).sum(1)
    reach = np.full(near.shape, 2, np.float32)
    reach[near] = np.sqrt(np.maximum((squares / radii**2).min(1), 0))
    return reach


def _copies(outlines: Sequence[NDArray[np.complexfloating]]) -> DrawObject:
    """Draw the user's examples, turned, mirrored and a little stretched."""

    def draw(rng: np.random.Generator, diameter: float) -> Reach:
        corners = outlines[int(rng.integers(len(outlines)))] * np.exp(2j * np.pi * rng.random()) * diameter / 2
        points = np.column_stack([corners.real, corners.imag * rng.choice([-1, 1])]) * np.exp(rng.normal(0, 0.06, 2))
        half = np.ceil(np.abs(points).max(0)).astype(int) + 2
        inside = polygon2mask(tuple(2 * half + 1), points + half)
        depth = distance_to_zero(inside) - distance_to_zero(~inside)
        return 1 - (depth - 0.5 * np.sign(depth)) / max(depth.max(), 1)

    return draw


def adherent_cells(rng: np.random.Generator) -> DrawObject:
    """Choose a family of 2D cells that hang between a few points of adhesion: spindles, fans and stars."""
    elongation, slack = rng.uniform(0.15, 0.7), rng.uniform(-0.1, 0.1)
    along = np.linspace(0, 1, 4, endpoint=False)

    def draw(rng: np.random.Generator, diameter: float) -> Reach:
        count = int(rng.integers(3, 9))
        angles = 2 * np.pi * (np.arange(count) + rng.uniform(-0.3, 0.3, count)) / count
        corners = np.exp(1j * angles + rng.normal(0, 0.2, count))
        corners = corners.real * np.exp(abs(rng.normal(elongation, 0.45))) + 1j * corners.imag
        chords = np.roll(corners, -1) - corners
        sags = 1j * rng.normal(slack, 0.1, count) * np.minimum(abs(chords), 1.5) * chords / abs(chords)
        outline = (corners[:, None] + chords[:, None] * along + sags[:, None] * 4 * along * (1 - along)).ravel()
        area = max(abs((outline.conj() * np.roll(outline, -1)).imag.sum()) / 2, 1.0)
        return _copies([outline * np.sqrt(np.pi / area)])(rng, diameter)

    return draw


def with_spindles(rng: np.random.Generator, recipe: Recipe, usual: DrawObject) -> DrawObject:
    """Mix long, thin ellipses into a family, as a section through several kinds of cell shows them."""
    spindles, share = _round(rng, replace(recipe, aspects=(2.2, 4.5)), 0), rng.uniform(0.1, 0.6)
    return lambda rng, diameter: spindles(rng, 0.85 * diameter) if rng.random() < share else usual(rng, diameter)


def choose_family(rng: np.random.Generator, recipe: Recipe) -> DrawObject:
    """Choose how the objects of one image are shaped."""
    luck = rng.random()
    if recipe.outlines and luck < 0.9:
        return _copies(recipe.outlines)
    if recipe.shape == "box":
        return _faceted(rng, recipe)
    if recipe.shape == "rod" or (recipe.shape == "any" and luck < 0.15):
        return _rods(rng, recipe)
    if recipe.shape != "round" and luck < (0.65 if recipe.shape == "convex" else 0.4):
        return _faceted(rng, recipe)
    return _round(rng, recipe, rng.uniform(0, {"round": 0.35, "convex": 0, "any": 1}[recipe.shape] / (recipe.ndim - 1)))
