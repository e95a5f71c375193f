"""Some classes of a class map, as the region in which to look for objects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.formats.stored import Box
from rulesight.io.images.labels import class_names
from rulesight.io.images.lazy import LazyImage
from rulesight.io.listing.companions import Companion
from rulesight.io.photos.classes import Classes
from rulesight.io.photos.photo import as_stored


@dataclass(frozen=True)
class ClassRegion(Companion):
    """A mask that is 1 where the file holds one of `indices`."""

    indices: tuple[int, ...] = ()
    orientation: int = 1  # by which the file is turned against its image's stored pixels

    def labels(self, t: int = 0, window: Box | None = None, *, split: bool = True) -> NDArray[np.integer]:
        if self.orientation == 1:
            return np.isin(super().labels(t, window, split=False), self.indices).astype(np.uint8)
        plane = as_stored(self._upright().labels(t), self.orientation)
        return np.broadcast_to(plane, self.shape)[window or ()].copy()

    def _check_header(self) -> None:
        Companion._check_header(self._upright())

    def _upright(self) -> "ClassRegion":
        if self.orientation == 1:
            return self
        return replace(self, shape=self.shape[-2:][:: -1 if self.orientation > 4 else 1], orientation=1)


def class_region(mask: Companion, image: LazyImage, wanted: Sequence[str]) -> Companion:
    """Narrow an image's mask to the classes with these names or indices."""
    if mask.frames:
        return replace(mask, frames=tuple(class_region(frame, image, wanted) for frame in mask.frames))
    names = class_names(mask.path)
    # Our class maps are upright, while objects are outlined on the pixels as stored.
    orientation = image.parts[0].layout.header.orientation if names else 1
    indices = tuple(_index_of(name, names, mask.path) for name in wanted)
    return ClassRegion(**vars(mask), indices=indices, orientation=orientation if 1 < orientation <= 8 else 1)


def _index_of(name: str, names: tuple[str, ...], path: Path) -> int:
    if (index := Classes(names).find(name)) is not None:
        return index
    if name.isdecimal() and len(name) < 10 and (not names or int(name) < len(names)):
        return int(name)
    if names:
        raise InputError(f"{path} has no class {name!r}. Give --region-class one of {', '.join(map(repr, names))}.")
    raise InputError(f"{path} does not name its classes. Give --region-class the number that {name!r} has in it.")
