"""The names and colours of classes."""

import colorsys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

IGNORE = 255  # in a mask: a pixel of no known class

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Classes:
    """Names in the order of their indices, and the colours that the file gave, if it gave any."""

    names: tuple[str, ...]
    colours: tuple[Colour, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> Self:
        """Undo a round trip of `vars(classes)` through JSON."""
        return cls(tuple(values["names"]), tuple(map(tuple, values["colours"])))

    def find(self, name: str) -> int | None:
        """Give the index of a name, in any letter case."""
        return next((index for index, each in enumerate(self.names) if each.casefold() == name.casefold()), None)

    def palette(self) -> NDArray[np.uint8]:
        """Give a colour (256, 3) for each index: the file's, or else distinct ones. Unknown pixels are black."""
        hues = (colorsys.hsv_to_rgb(0.58 + 0.382 * index, 0.75, (1, 0.75, 0.55)[index % 3]) for index in range(255))
        palette = np.zeros((256, 3), np.uint8)
        palette[: len(self)] = self.colours or np.rint(255 * np.array(list(hues)))[: len(self)]
        return palette


def hex_of(colour: Iterable[int]) -> str:
    return "#" + bytes(map(int, colour)).hex().upper()
