"""Cells that fill the image, parted by walls: tissue, grains of metal, foam."""

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.native import components, spread_labels
from rulesight.tasks.segment.learn.synthetic.textures import direction, log_uniform, texture
from rulesight.tasks.segment.settings import Recipe

_MOST_CELLS = 700


def tile_space(rng: np.random.Generator, shape: tuple[int, ...], recipe: Recipe) -> NDArray[np.int32]:
    """Drop cells of the stated sizes into free space, large ones first, and let them grow until they meet."""
    ndim, (low, high) = len(shape), recipe.diameters
    low = min(log_uniform(rng, max(low, 5), max(np.sqrt(low * high), 5)), high)
    is_free_form = recipe.shape == "any"
    elongation = rng.uniform(0.6, 1.6) if recipe.shape == "rod" else rng.uniform(0.1, 1.1 if is_free_form else 0.5)
    points = np.indices(shape, np.float32)
    for grain, most in (10, 5 if is_free_form else 1.5), (3.5, 1.0 if is_free_form else 0.4):
        amount = rng.uniform(0, most) * (ndim == 2 or 0.5)
        points += amount * np.stack([texture(rng, shape, grain) for _ in shape])
    # Each octave of size gets about the same share of the space.
    sizes = np.exp(rng.uniform(np.log(low), np.log(high), 8 * _MOST_CELLS))
    sizes = sizes[rng.random(len(sizes)) < (low / sizes) ** (ndim - 0.5)][:_MOST_CELLS]
    sizes = sizes[: np.searchsorted(np.cumsum(sizes**ndim), 2.2 * np.prod(np.add(shape, low))) + 2]
    labels, gap = np.zeros(shape, np.int32), np.full(shape, 1e3, np.float32)
    flow, order = direction(rng, ndim), rng.uniform(0, 2)
    for label, diameter in enumerate(np.sort(sizes)[::-1], start=1):
        spots = rng.integers(0, shape, (12, ndim))
        free = spots[gap[tuple(spots.T)] > 0.22 * diameter]
        if not len(free):
            continue
        stretch = float(np.exp(abs(rng.normal(0, elongation)) / 2))
        along = direction(rng, ndim) + order * flow
        along = (along / np.linalg.norm(along)).astype(np.float32)
        reach = int(diameter * stretch) + 8
        window = tuple(slice(max(at - reach, 0), at + reach) for at in free[0])
        offsets = points[(slice(None), *window)] - points[(slice(None), *free[0])].reshape(-1, *[1] * ndim)
        lengthwise = np.tensordot(along, offsets, 1) ** 2
        across = np.maximum((offsets**2).sum(0) - lengthwise, 0)
        own = np.sqrt(lengthwise / stretch**2 + across * stretch ** (2 / (ndim - 1))) - 0.45 * diameter
        labels[window][own < gap[window]] = label
        gap[window] = np.minimum(gap[window], own)
    parts = components(spread_labels(labels))
    return components(spread_labels(parts * (np.bincount(parts.ravel()) >= 3**ndim)[parts]))
