"""Whole scenes: a layout, a look, and the scaling that real images get."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.scenes import looks, shapes
from rulesight.tasks.segment.scenes.layout import log_uniform, scatter_objects
from rulesight.tasks.segment.scenes.truth import Truth

SIDES = {2: (96, 96), 3: (40, 40, 40)}
_LOOKS_PER_LAYOUT = 2  # a layout costs more than a look


@dataclass(frozen=True)
class Scene:
    """An image on the working grid with its truth."""

    image: NDArray[np.float16]
    labels: NDArray[np.int16]
    targets: NDArray[np.uint8]  # (3, *sides), see Truth.targets


def _expose(rng: np.random.Generator, image: NDArray[np.float32], empty: bool) -> NDArray[np.float16]:
    """Scale a scene as a part of a larger image would be, whose darkest and brightest pixels may lie elsewhere."""
    low, high = np.percentile(image.ravel()[::5], [1, 99.8])
    if empty and rng.random() < 0.5:
        high = low + 1
    gain = log_uniform(rng, 0.5, 1.4) if rng.random() < 0.85 else log_uniform(rng, 0.25, 0.5)
    offset = rng.uniform(0, max(1 - gain, 0)) * (1 if rng.random() < 0.25 else 0.02)
    return ((image - low) / max(high - low, 1e-3) * gain + offset).astype(np.float16)


def draw_scenes(rng: np.random.Generator, ndim: int, diameters: tuple[float, float]) -> Iterator[Scene]:
    """Draw scenes without end, with objects whose diameters, in working pixels, span the range."""
    while True:
        diameter = log_uniform(rng, *diameters)
        empty = rng.random() < 0.04
        labels = np.zeros(SIDES[ndim], np.int32)
        if not empty:
            labels = scatter_objects(rng, SIDES[ndim], diameter, shapes.round_objects(rng, ndim))
        truth = Truth.from_labels(labels)
        small_labels, targets = labels.astype(np.int16), truth.targets()
        for _ in range(_LOOKS_PER_LAYOUT):
            paint = looks.glowing if rng.random() < 0.7 else looks.solid
            image = looks.photograph(rng, paint(rng, truth, diameter))
            yield Scene(_expose(rng, image, empty), small_labels, targets)
