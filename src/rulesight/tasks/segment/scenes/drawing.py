"""Whole scenes: a layout, a look, and the scaling that real images get."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.scenes import cameras, looks, shapes, tiling
from rulesight.tasks.segment.scenes.fields import Field, log_uniform
from rulesight.tasks.segment.scenes.layout import scatter_objects
from rulesight.tasks.segment.scenes.recipe import Recipe
from rulesight.tasks.segment.scenes.truth import Truth
from rulesight.tasks.segment.synthetic.painter import paintings

SIDE = {2: 96, 3: 32}


@dataclass(frozen=True)
class Scene:
    """An image on the working grid with its truth."""

    channels: NDArray[np.float16]  # (1 or 3, *sides)
    labels: NDArray[np.integer]
    targets: NDArray[np.uint8]  # (4, *sides), see Truth.targets

    @classmethod
    def of(cls, channels: Field, labels: NDArray[np.int32], known: NDArray[np.bool_] | None = None) -> Self:
        """Take a real image. One that is smaller than a drawn scene is mirrored at its edges."""
        targets = Truth.from_labels(labels).targets(known)
        padding = [(0, max(SIDE[labels.ndim] - side, 0)) for side in labels.shape]
        return cls(
            np.pad(channels, [(0, 0), *padding], mode="symmetric").astype(np.float16),
            np.pad(labels, padding),
            np.pad(targets, [(0, 0), *padding]),
        )


def draw_scenes(rng: np.random.Generator, recipe: Recipe, *, wide: bool = False) -> Iterator[Scene]:
    """Draw scenes without end. Stacks that are `wide` hold whole objects, of which rules speak, and cost more."""
    if recipe.ndim == 3:
        yield from _stacks(rng, recipe, *((3 * SIDE[3] // 2, 1) if wide else (SIDE[3], 2)))
    for painting in paintings(rng, recipe):
        targets = np.pad(painting.targets.numpy(), [(0, 1), (0, 0), (0, 0)], constant_values=255)
        yield Scene(painting.channels().astype(np.float16), painting.labels.numpy(), targets)


def _stacks(rng: np.random.Generator, recipe: Recipe, side: int, looks_per_layout: int) -> Iterator[Scene]:
    shape = (side,) * 3
    while True:
        # Users guess the range, and objects that the frame cuts make it look lower than it is, in a stack most of all.
        is_larger = rng.random() < 0.35
        diameter = recipe.diameters[1] * rng.uniform(1, 1.4) if is_larger else log_uniform(rng, *recipe.diameters)
        light = cameras.lighting(rng, shape) if recipe.objects == "dark" else None
        if recipe.objects == "tiled":
            labels = tiling.tile_space(rng, shape, recipe)
        elif rng.random() < 0.04:
            labels = np.zeros(shape, np.int32)
        else:
            labels = scatter_objects(rng, shape, diameter, shapes.choose_family(rng, recipe))
        if light is not None:
            is_lit = 2 * np.bincount(labels.ravel(), light.ravel() > 0.08) > np.bincount(labels.ravel())
            labels = labels * is_lit[labels]
        truth = Truth.from_labels(labels)
        small_labels, targets = labels.astype(np.int16), truth.targets()
        # Texture and blur go with an object's thickness, which for a rod is far below its diameter.
        girth = min(diameter, 4 * float(truth.distance.max())) if labels.any() else diameter
        for _ in range(looks_per_layout):
            if recipe.objects == "tiled":
                image = cameras.expose_walls(rng, tiling.paint_walls(rng, truth))
            elif light is not None:
                paint = (looks.translucent, looks.translucent, looks.solid, looks.solid, looks.glowing)[rng.integers(5)]
                image = cameras.expose_dark(rng, paint(rng, truth, girth), light, empty=not labels.any())
            else:
                paint = looks.glowing if rng.random() < 0.7 else looks.solid
                image = cameras.expose_bright(rng, paint(rng, truth, girth), empty=not labels.any())
                image = 1 - image if recipe.objects == "any" and rng.random() < 0.5 else image
            yield Scene(image[None].astype(np.float16), small_labels, targets)
