"""Where synthetic objects lie: scattered or tiling the image; in 2D also sparse, piled, pressed, spreading, packed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, spatial

from rulesight.tasks.segment.arrays.label_maps import LabelMaps
from rulesight.tasks.segment.arrays.native import components, distance_to_zero, spread_labels, watershed
from rulesight.tasks.segment.learn.synthetic.scatter import overlap_windows, scatter_objects
from rulesight.tasks.segment.learn.synthetic.shapes import adherent_cells, choose_family, with_spindles
from rulesight.tasks.segment.learn.synthetic.textures import log_uniform, texture
from rulesight.tasks.segment.learn.synthetic.tiling import tile_space
from rulesight.tasks.segment.rules.selection import Shape
from rulesight.tasks.segment.settings import SHAPES, USUAL_DIAMETER, Recipe

SIDE = 180
_STACK = (44, 44, 44)
_SMALLEST = 12  # pixels

Labels = NDArray[np.int32]
Sides = tuple[int, ...]
Placement = Literal["scattered", "sparse", "piled", "spreading", "packed", "pressed", "tiled"]


@dataclass(frozen=True)
class Layout:
    """Objects, and what a user might say of them. It costs more than a look, and so serves several."""

    # (5, *sides): the nearest object, 4 x the distance inwards, 255 x depth, 4 x the distance outwards, contacts
    maps: NDArray[np.int16]
    shape: Shape
    diameters: tuple[float, float]


def _warped(rng: np.random.Generator, labels: Labels, amount: float) -> Labels:
    grain = rng.uniform(3, 8)
    shifts = amount * grain / 4 * np.stack([texture(rng, labels.shape, grain) for _ in labels.shape])
    return ndimage.map_coordinates(labels, np.indices(labels.shape) + shifts, order=0, mode="nearest")


def _in_patches(rng: np.random.Generator, labels: Labels, lowest: float, highest: float) -> Labels:
    """Keep the objects where a coarse texture passes a level, which leaves clusters and open ground."""
    areas = np.maximum(np.bincount(labels.ravel()), 1)
    heights = np.bincount(labels.ravel(), texture(rng, labels.shape, 20).ravel()) / areas
    return labels * (heights + rng.normal(0, rng.uniform(0.1, 1), len(heights)) > rng.uniform(lowest, highest))[labels]


def _scattered(rng: np.random.Generator, recipe: Recipe, sides: Sides) -> Labels:
    if rng.random() < 0.04:
        return np.zeros(sides, np.int32)
    draw, overlap_chance = choose_family(rng, recipe), 0.7 if recipe.shape == "rod" else 0.35
    spindle_chance = {"convex": 0.4, "round": 0.12}.get(recipe.shape, 0)
    if recipe.ndim == 2 and not (recipe.outlines or recipe.aspects) and rng.random() < spindle_chance:
        draw = with_spindles(rng, recipe, choose_family(rng, replace(recipe, shape="round")))
    labels = scatter_objects(rng, sides, log_uniform(rng, *recipe.diameters), draw, overlap_chance=overlap_chance)
    if rng.random() < 0.22:
        labels = labels * (rng.random(labels.max() + 1) < log_uniform(rng, 0.04, 0.6))[labels]
    return _warped(rng, labels, rng.uniform(0, 0.8))


def _sparse(rng: np.random.Generator, recipe: Recipe, sides: Sides) -> Labels:
    """Leave half of the fields empty, and give the others a handful of objects."""
    if rng.random() < 0.5:
        return np.zeros(sides, np.int32)
    labels = _scattered(rng, recipe, sides)
    return labels * np.isin(labels, rng.integers(labels.max() + 1, size=rng.integers(2, 10)))


def _piled(rng: np.random.Generator, recipe: Recipe, sides: Sides) -> Labels:
    """Place objects of the whole range from front to back, so that later ones are partly hidden."""
    (low, high), draw = recipe.diameters, choose_family(rng, recipe)
    if recipe.shape == "convex" and not recipe.outlines and rng.random() < 0.5:  # worn, as by water
        draw = choose_family(rng, replace(recipe, shape="round", aspects=recipe.aspects or (1.2, 2)))
    area, cover, least_seen = math.prod(sides), log_uniform(rng, 0.2, 1.1), rng.uniform(0.45, 0.98)
    sizes = np.exp(rng.uniform(np.log(0.8 * low), np.log(rng.uniform(1.1, 1.7) * high), 3000))
    sizes = sizes[rng.random(len(sizes)) < (0.8 * low / sizes) ** rng.uniform(0, 1.9)]
    sizes = sizes[: np.searchsorted(np.cumsum(np.pi / 4 * sizes**2), 1.3 * cover * area) + 1][: area // 125]
    if high > 4 * low and rng.random() < 0.35:  # a boulder, beyond the sizes that a user thinks of
        sizes = np.append(sizes, min(high * rng.uniform(1.2, 2.4), 0.7 * sides[0]))
    labels = np.zeros(sides, np.int32)
    for label, size in enumerate(sizes[np.argsort(-sizes * np.exp(rng.normal(0, 0.3, len(sizes))))], 1):
        body = draw(rng, max(size, 4)) < 1
        spots = rng.integers(0, sides, (40, 2))
        for spot in spots[labels[tuple(spots.T)] == 0][:8]:
            window, own = overlap_windows(sides, body.shape, spot)
            seen = body[own] & (labels[window] == 0)
            if seen.sum() >= least_seen * body[own].sum():
                labels[window][seen] = label
                break
    return _warped(rng, labels, rng.uniform(0, 1) * (rng.random() < 0.6))


def _closed(labels: Labels, gap: float) -> Labels:
    """Let neighbours fill the gaps between them."""
    closed = distance_to_zero(distance_to_zero(labels == 0) <= gap) > gap
    return spread_labels(labels) * (closed | (labels > 0))


def _pressed(rng: np.random.Generator, recipe: Recipe, sides: Sides) -> Labels:
    """Press round bodies flat against each other, with gaps in the corners: foam, fat, muscle, yeast."""
    low, high = recipe.diameters
    sizes = np.exp(rng.uniform(np.log(max(low, 5)), np.log(max(high, 5)), 3000))
    sizes = sizes[rng.random(len(sizes)) < (low / sizes) ** rng.uniform(0.5, 2)]
    sizes = sizes[: np.searchsorted(np.cumsum(sizes**2), 2 * math.prod(sides)) + 1][:400]
    squeeze = np.exp(rng.normal(0, 0.1) * np.array([1, -1]))[:, None, None]
    points, pressure = (np.indices(sides) * squeeze).astype(np.float32), rng.uniform(0.05, 0.45)
    labels, gap = np.zeros(sides, np.int32), np.full(sides, 1e3, np.float32)
    for label, radius in enumerate(np.sort(sizes)[::-1] / 2, 1):
        spots = rng.integers(0, sides, (150, 2))
        room = gap[tuple(spots.T)] - (1 - pressure) * radius
        if room.max() > 0:
            spot, reach = spots[np.where(room > 0, room, np.inf).argmin()], int(2.2 * radius) + 4  # the tightest fit
            window = tuple(slice(max(at - reach, 0), at + reach) for at in spot)
            own = np.hypot(*(points[:, *window] - points[:, *spot, None, None])) - radius
            labels[window][own < gap[window]] = label
            gap[window] = np.minimum(gap[window], own)
    labels *= gap < log_uniform(rng, 0.3, 7)
    if rng.random() < 0.3:  # shrunken apart
        labels *= LabelMaps.from_labels(labels).distance > rng.uniform(0.6, 2)
    labels = _in_patches(rng, labels, -1.5, 0.5) if rng.random() < 0.35 else labels
    return _warped(rng, labels, rng.uniform(0, 2 if recipe.shape == "any" else 0.7))


def _grown(rng: np.random.Generator, cores: Labels, reach: float) -> Labels:
    """Let cells creep outwards, further in some places than in others, until they meet."""
    away = distance_to_zero(cores == 0)
    ragged = rng.uniform(0.2, 0.7) * texture(rng, cores.shape, rng.uniform(2.5, 7))
    return watershed((away + 1.5 * texture(rng, cores.shape, 3)) / 10, cores, away <= reach * np.exp(ragged))


def _spreading(rng: np.random.Generator, recipe: Recipe, sides: Sides) -> Labels:
    """Lay out cells on a dish: single or in clusters with ragged outlines, or as sheets with gaps."""
    is_free_form = recipe.shape == "any"
    luck = rng.random()
    if luck < 0.3:
        diameter = log_uniform(rng, *recipe.diameters)
        draw = (
            adherent_cells(rng) if is_free_form and luck < 0.15 else choose_family(rng, replace(recipe, shape="round"))
        )
        cores = scatter_objects(rng, sides, diameter, draw, rng.uniform(0.2, 0.8))
        return _grown(rng, cores * (LabelMaps.from_labels(cores).depth > 0.3), diameter * rng.uniform(0.12, 0.3))
    if luck < 0.68:
        is_adherent = is_free_form and rng.random() < 0.7
        stretched = replace(recipe, aspects=(1.2, 4)) if is_free_form else recipe
        draw = adherent_cells(rng) if is_adherent else choose_family(rng, stretched)
        labels = scatter_objects(rng, sides, log_uniform(rng, *recipe.diameters), draw, rng.uniform(0.4, 0.95))
        labels = _warped(
            rng, labels, rng.uniform(0.8, 2.8) if is_free_form and not is_adherent else rng.uniform(0.2, 1)
        )
        return _closed(labels, rng.uniform(0, 2.5))
    labels = _in_patches(rng, tile_space(rng, sides, recipe), -1.8, 0.8)
    rounding = rng.uniform(0.1, 0.5)
    is_inner = LabelMaps.from_labels(labels).depth > rounding
    return labels * (distance_to_zero(~is_inner) < rounding * rng.uniform(7, 12) + 1)


def _rod(rng: np.random.Generator, length: float, width: float, angle: float) -> NDArray[np.bool_]:
    half = slice(-int(length / 2) - 1, int(length / 2) + 2)
    y, x = np.ogrid[half, half]
    turned = (y + 1j * x) / np.exp(1j * angle)
    across = turned.imag - rng.normal(0, 0.15) * turned.real**2 / length
    return np.hypot(np.maximum(abs(turned.real) - (length - width) / 2, 0), across) < width / 2


def _packed(rng: np.random.Generator, recipe: Recipe, sides: Sides) -> Labels:
    """Grow a colony of rods that lie side by side and end to end."""
    diameter, aspect = log_uniform(rng, *recipe.diameters), log_uniform(rng, *(recipe.aspects or (2, 8)))
    width = max(diameter * np.sqrt(0.85 / aspect), 4)
    headings = texture(rng, sides, 20) * rng.uniform(0.1, 1.2) + rng.uniform(0, np.pi)
    spots = np.argwhere(texture(rng, sides, 20) > rng.uniform(-1.5, 0.8))
    labels, count = np.zeros(sides, np.int32), 0
    for spot in rng.permutation(spots)[: min(int(9 * len(spots) / diameter**2), labels.size // 65)]:
        angle, end = headings[tuple(spot)] + rng.normal(0, 0.12), spot.astype(float)
        for _ in range(rng.integers(1, 4) if labels[tuple(spot)] == 0 else 0):
            length = max(width * aspect * np.exp(rng.normal(0, 0.28)), 1.4 * width)
            to_middle = np.array([np.cos(angle), np.sin(angle)]) * (length / 2 - 0.08 * width)
            body = _rod(rng, length, width, angle)
            window, own = overlap_windows(sides, body.shape, np.rint(end + to_middle))
            seen = body[own] & (labels[window] == 0)
            if seen.sum() < max(0.88 * body[own].sum(), 10):
                break
            count += 1
            labels[window][seen] = count
            end, angle = end + 2 * to_middle, angle + rng.normal(0, 0.2)
    return _closed(labels, rng.uniform(0, 2.5))


def _tiled(rng: np.random.Generator, recipe: Recipe, sides: Sides) -> Labels:
    """Fill the plane with cells of many sizes, or with a shaken honeycomb."""
    if recipe.shape == "any" and recipe.ndim == 2 and rng.random() < 0.12:  # interlocking, as on a leaf
        return _warped(rng, tile_space(rng, sides, recipe), rng.uniform(1.5, 3))
    if recipe.shape in ("any", "rod") or recipe.ndim == 3 or rng.random() < 0.5:
        return tile_space(rng, sides, recipe)
    pitch = max(log_uniform(rng, *recipe.diameters), 5)
    reach = int(sides[0] / pitch) + 2
    rows, columns = np.mgrid[-reach:reach, -reach:reach]
    lattice = (np.sqrt(3) / 2 * rows + 1j * (columns + rows % 2 / 2)).ravel() * np.exp(1j * rng.uniform(0, 7)) * pitch
    points = np.column_stack([lattice.real, lattice.imag]) * np.exp(rng.normal(0, 0.1, 2)) + sides[0] / 2
    points += rng.normal(0, pitch * rng.uniform(0.06, 0.25), points.shape)
    nearest = spatial.KDTree(points).query(np.indices(sides).reshape(2, -1).T)[1]
    return _warped(rng, (nearest.reshape(sides) + 1).astype(np.int32), rng.uniform(0, 0.8))


# Each placement, and how often it takes each of SHAPES.
_PLACEMENTS: dict[Placement, tuple[Callable[[np.random.Generator, Recipe, Sides], Labels], tuple[float, ...]]] = {
    "scattered": (_scattered, (5, 2.3, 1.6, 1.3)),
    "sparse": (_sparse, (4, 0.7, 2, 3)),
    "piled": (_piled, (3, 0.7, 4.8, 1.5)),
    "spreading": (_spreading, (1.5, 0, 2.5, 6)),
    "packed": (_packed, (0, 1, 0, 0)),
    "pressed": (_pressed, (4, 0, 4, 2)),
    "tiled": (_tiled, (1.5, 0.3, 2.2, 6)),
}


def _any_recipe(rng: np.random.Generator, placement: Placement, shapes: Sequence[float]) -> Recipe:
    shares = np.multiply(_PLACEMENTS[placement][1], shapes)
    shape = SHAPES[rng.choice(len(SHAPES), p=np.divide(shares, sum(shares)))]
    # The working grid brings the middle of any range near the usual diameter, unless the objects are tiny.
    middle = log_uniform(rng, 0.8, 1.28) if rng.random() < 0.92 else rng.uniform(0.5, 0.8)
    middle *= USUAL_DIAMETER * (1.35 if shape == "rod" else 1)
    widest = 26 if placement == "tiled" and shape == "any" else 3.5 if shape == "rod" else 7
    ratio = log_uniform(rng, *((2, 11) if placement == "piled" and shape != "rod" else (1.4, widest))) ** 0.5
    return Recipe(2, (middle / ratio, middle * ratio), shape)


def draw_layout(
    rng: np.random.Generator,
    placement: Placement,
    recipe: Recipe | None = None,
    side: int = SIDE,
    shapes: Sequence[float] = (1, 1, 1, 1),
) -> Layout:
    """Place the objects of a recipe or, without one, objects of any range of sizes. `side` is for 2D.

    Without a recipe, `shapes` makes each of SHAPES more or less likely than is usual for the placement.
    """
    recipe = recipe or _any_recipe(rng, placement, shapes)
    placed = _PLACEMENTS[placement][0](rng, recipe, (side, side) if recipe.ndim == 2 else _STACK)
    parts = components(placed)
    # A rod that passes under another is still one object.
    may_cross = recipe.shape == "rod" and placement in ("scattered", "sparse")
    labels = (placed if may_cross else parts) * (np.bincount(parts.ravel()) >= _SMALLEST)[parts]
    truth = LabelMaps.from_labels(spread_labels(labels) if placement == "tiled" else labels)
    outwards = distance_to_zero(truth.labels == 0)
    maps = spread_labels(truth.labels), 4 * truth.distance, 255 * truth.depth, 4 * outwards, truth.contacts
    # Users guess the range, and do not always name the shape.
    low, high = sorted(np.multiply(recipe.diameters, np.exp(rng.normal(0, 0.13, 2))).tolist())
    shape: Shape = "any" if rng.random() < 0.2 else "convex" if recipe.shape == "box" else recipe.shape
    if shape in ("round", "convex") and rng.random() < (0.3 if shape == "round" else 0.15):
        shape = "convex" if shape == "round" else "round"
    return Layout(np.stack(maps).astype(np.int16), shape, (low, high))
