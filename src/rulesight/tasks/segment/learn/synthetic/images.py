"""The images that `train` learns from: synthetic ones for a recipe, and real ones with labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.label_maps import LabelMaps
from rulesight.tasks.segment.learn.synthetic.painter import paintings
from rulesight.tasks.segment.learn.synthetic.textures import Field
from rulesight.tasks.segment.settings import Recipe

SIDE = {2: 96, 3: 32}  # of the crops that are learned from


@dataclass(frozen=True)
class TrainingImage:
    """An image on the working grid with its truth."""

    channels: NDArray[np.float16]  # (1 or 3, *sides)
    labels: NDArray[np.integer]
    targets: NDArray[np.uint8]  # (4, *sides), see LabelMaps.targets

    @classmethod
    def of(cls, channels: Field, labels: NDArray[np.int32], known: NDArray[np.bool_] | None = None) -> Self:
        """Take a real image. One that is smaller than a crop is mirrored at its edges."""
        targets = LabelMaps.from_labels(labels).targets(known)
        padding = [(0, max(SIDE[labels.ndim] - side, 0)) for side in labels.shape]
        return cls(
            np.pad(channels, [(0, 0), *padding], mode="symmetric").astype(np.float16),
            np.pad(labels, padding),
            np.pad(targets, [(0, 0), *padding]),
        )


def synthetic_images(rng: np.random.Generator, recipe: Recipe) -> Iterator[TrainingImage]:
    """Paint images or stacks without end."""
    for painting in paintings(rng, recipe):
        targets = np.pad(painting.targets.numpy(), [(0, 1), *[(0, 0)] * recipe.ndim], constant_values=255)
        yield TrainingImage(painting.channels().astype(np.float16), painting.labels.numpy(), targets)
