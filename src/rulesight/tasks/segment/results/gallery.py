"""Choose and draw the few fields that a report shows, while a batch of any length streams past."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rulesight.io.overlay import draw_outlines, to_display
from rulesight.tasks.segment.results.field import Field

N_RANDOM, N_WORST = 6, 4
ENLARGED_SIDE, LONGEST_SIDE = 800, 1400
SMALLEST_SHOWN_DIAMETER = 6


@dataclass(frozen=True, eq=False)
class Thumbnail:
    id: str
    picture: NDArray[np.uint8]
    n_objects: int
    rule_fit: float | None
    notes: list[str]  # how the picture differs from the image


class Gallery:
    """Keeps a random sample of the fields, and those whose objects fit the rules worst."""

    def __init__(self, smallest_diameter: float, seed: int) -> None:
        self._smallest_diameter = smallest_diameter
        self._generator = np.random.default_rng(seed)
        self._random: dict[Thumbnail, float] = {}
        self._worst: dict[Thumbnail, float] = {}

    def add(self, field: Field) -> None:
        # A field with signal but no objects is the worst of all; a blank one has nothing to get wrong.
        fit = math.inf if field.segmentation.blank else field.rule_fit or 0.0
        thumbnail = None
        for kept, capacity, rank in (self._random, N_RANDOM, self._generator.random()), (self._worst, N_WORST, fit):
            if rank < (max(kept.values()) if len(kept) == capacity else math.inf):
                thumbnail = thumbnail or draw_thumbnail(field, self._smallest_diameter)
                kept[thumbnail] = rank
                if len(kept) > capacity:
                    del kept[max(kept, key=kept.__getitem__)]

    @property
    def random(self) -> list[Thumbnail]:
        return list(self._random)

    @property
    def worst(self) -> list[Thumbnail]:
        """The worst-fitting fields, worst first, less those that the random sample shows."""
        return sorted((each for each in self._worst if each not in self._random), key=self._worst.__getitem__)


def draw_thumbnail(field: Field, smallest_diameter: float) -> Thumbnail:
    """Outline the objects. A large image shrinks as far as its objects stay visible, and is then cropped."""
    pixels, labels, notes = field.image.pixels, field.segmentation.labels, []
    if labels.ndim == 3:
        middle = len(labels) // 2
        notes.append(f"slice {middle + 1} of {len(labels)}")
        pixels, labels = pixels[middle], labels[middle]
    side = max(labels.shape)
    stride = max(1, min(math.ceil(side / LONGEST_SIDE), int(smallest_diameter / SMALLEST_SHOWN_DIAMETER)))
    extent = stride * LONGEST_SIDE
    corner = [max(0, (length - extent) // 2) for length in labels.shape]
    window = tuple(slice(start, start + extent, stride) for start in corner)
    zoom = max(1, ENLARGED_SIDE // side)
    if side > extent:
        notes.append("central part")
    if stride > 1 or zoom > 1:
        notes.append(f"reduced {stride} times" if stride > 1 else f"enlarged {zoom} times")
    picture = draw_outlines(to_display(pixels[window]), labels[window], field.flagged, zoom=zoom)
    return Thumbnail(field.file.id, picture, field.n_objects, field.rule_fit, notes)
