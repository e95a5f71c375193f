"""Whole synthetic stacks: a layout, a look, and the scaling that real stacks get."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.label_maps import LabelMaps
from rulesight.tasks.segment.config.recipe import Recipe
from rulesight.tasks.segment.synthetic.scatter import scatter_objects
from rulesight.tasks.segment.synthetic.shapes import choose_family
from rulesight.tasks.segment.synthetic.stacks import cameras, looks
from rulesight.tasks.segment.synthetic.stacks.walls import paint_walls
from rulesight.tasks.segment.synthetic.textures import log_uniform
from rulesight.tasks.segment.synthetic.tiling import tile_space


def paint_stacks(
    rng: np.random.Generator, recipe: Recipe, side: int, looks_per_layout: int
) -> Iterator[tuple[NDArray[np.float16], NDArray[np.int16], NDArray[np.uint8]]]:
    """Give the channel, the labels and the targets of cubes without end. A layout serves several looks."""
    shape = (side,) * 3
    while True:
        # Users guess the range, and objects that the edge cuts make it look lower than it is, in a stack most of all.
        is_larger = rng.random() < 0.35
        diameter = recipe.diameters[1] * rng.uniform(1, 1.4) if is_larger else log_uniform(rng, *recipe.diameters)
        light = cameras.lighting(rng, shape) if recipe.objects == "dark" else None
        if recipe.objects == "tiled":
            labels = tile_space(rng, shape, recipe)
        elif rng.random() < 0.04:
            labels = np.zeros(shape, np.int32)
        else:
            labels = scatter_objects(rng, shape, diameter, choose_family(rng, recipe))
        if light is not None:
            is_lit = 2 * np.bincount(labels.ravel(), light.ravel() > 0.08) > np.bincount(labels.ravel())
            labels = labels * is_lit[labels]
        truth = LabelMaps.from_labels(labels)
        small_labels, targets = labels.astype(np.int16), truth.targets()
        # Texture and blur go with an object's thickness, which for a rod is far below its diameter.
        girth = min(diameter, 4 * float(truth.distance.max())) if labels.any() else diameter
        for _ in range(looks_per_layout):
            if recipe.objects == "tiled":
                image = cameras.expose_walls(rng, paint_walls(rng, truth))
            elif light is not None:
                paint = (looks.translucent, looks.translucent, looks.solid, looks.solid, looks.glowing)[rng.integers(5)]
                image = cameras.expose_dark(rng, paint(rng, truth, girth), light, empty=not labels.any())
            else:
                paint = looks.glowing if rng.random() < 0.7 else looks.solid
                image = cameras.expose_bright(rng, paint(rng, truth, girth), empty=not labels.any())
                image = 1 - image if recipe.objects == "any" and rng.random() < 0.5 else image
            yield image[None].astype(np.float16), small_labels, targets
