"""An image on the working grid, and its evidence: what each pixel says before any object is formed."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

_MAPS = ("pixels", "boundaries", "superpixels", "labels", "region", "colours", "nuclei")


@dataclass(frozen=True)
class Grid:
    """Where a piece of the working grid lies in its image. Lengths are in input pixels along x."""

    pixel: float  # the side of a working pixel
    extent: tuple[float, ...]  # the sides of the whole image
    origin: tuple[float, ...] | float = 0.0


@dataclass(frozen=True)
class WorkingImage:
    """An image on square pixels, from about 0 on the ground to 1 on objects or, where they are tiled, on walls."""

    pixels: NDArray[np.float32]
    grid: Grid
    boundaries: NDArray[np.float32] | None = None  # the user's own, from 0 to 1
    superpixels: NDArray[np.int32] | None = None  # the user's own
    labels: NDArray[np.int32] | None = None
    region: NDArray[np.bool_] | None = None
    colours: NDArray[np.float32] | None = None  # (3, *sides), in the polarity of `pixels`
    specimen: NDArray[np.bool_] | None = None  # on the input's pixels: all but padding and data bars
    nuclei: NDArray[np.int32] | None = None  # those that a nuclear stain shows, if the objects are cells
    markers: dict[str, NDArray[np.float32]] = field(default_factory=dict)  # the channels that rules read, unscaled

    @property
    def channels(self) -> NDArray[np.float32]:
        """What the evidence is read from, as (1 or 3, *sides)."""
        return self.pixels[None] if self.colours is None else self.colours

    def within(self, mask: NDArray[np.bool_]) -> Self:
        """Narrow the region in which objects are looked for."""
        return replace(self, region=mask if self.region is None else mask & self.region)

    def crop(self, window: tuple[slice, ...]) -> Self:
        """Copy a part, so that the rest can be freed."""
        origin = np.add(self.grid.origin, [part.start * self.grid.pixel for part in window])
        maps = {name: whole[..., *window].copy() for name in _MAPS if (whole := getattr(self, name)) is not None}
        maps["markers"] = {name: whole[window].copy() for name, whole in self.markers.items()}
        return replace(self, grid=replace(self.grid, origin=tuple(origin.tolist())), specimen=None, **maps)


@dataclass(frozen=True)
class Evidence:
    """Maps on the working grid, each from about 0 to 1."""

    foreground: NDArray[np.float32]  # the chance that the pixel is in an object
    boundary: NDArray[np.float32]  # the chance that two objects meet here
    depth: NDArray[np.float32]  # 0 on an object's outline, 1 in its middle
    faintest: float = 0.5  # the least foreground that makes a superpixel; below 1/2, a rater must judge them
