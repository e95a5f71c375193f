"""Dividing an image that is too large for one pass.

Scores are blended where tiles overlap. Objects cannot be blended, so each belongs to the core of one tile.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

Window = tuple[slice, ...]
Scores = NDArray[np.float32]


@dataclass(frozen=True)
class Tiling:
    """The fewest tiles of `side` pixels, evenly spread, that share at least `overlap` with their neighbours.

    Attributes:
        snug: Shrink the tiles until they share no more than that, which saves up to three quarters of the work.
    """

    side: int
    overlap: int = 0
    snug: bool = False

    def spans(self, length: int) -> list[slice]:
        if length <= self.side:
            return [slice(0, length)]
        count = math.ceil((length - self.overlap) / (self.side - self.overlap))
        side = math.ceil((length - self.overlap) / count) + self.overlap if self.snug else self.side
        starts = (round(index * (length - side) / (count - 1)) for index in range(count))
        return [slice(start, start + side) for start in starts]

    def windows(self, shape: tuple[int, ...]) -> list[Window]:
        return list(itertools.product(*map(self.spans, shape)))

    def blend(self, score: Callable[[Window], Scores], shape: tuple[int, ...]) -> Iterator[tuple[slice, Scores]]:
        """Yield finished rows and their mean scores (C, rows, width). Memory holds one band of tiles at a time.

        A tile counts less near its edge, where it lacks context, so that no seam shows.
        """
        bands, columns = map(self.spans, shape)
        carried: Scores | None = None
        for rows, done in zip(bands, [band.start for band in bands[1:]] + [shape[0]], strict=True):
            total = None
            for span in columns:
                scores = score((rows, span))
                if total is None:
                    total = np.zeros((len(scores) + 1, rows.stop - rows.start, shape[1]), np.float32)
                weights = np.outer(*map(self._taper, scores.shape[1:]))
                total[:-1, :, span] += scores * weights
                total[-1, :, span] += weights
            assert total is not None
            if carried is not None:
                total[:, : carried.shape[1]] += carried
            finished, carried = np.split(total, [done - rows.start], axis=1)
            yield slice(rows.start, done), finished[:-1] / finished[-1]

    def best_classes(self, score: Callable[[Window], Scores], shape: tuple[int, ...]) -> NDArray[np.uint8]:
        """Give each pixel the channel with the highest blended score."""
        labels = np.empty(shape, np.uint8)
        for rows, scores in self.blend(score, shape):
            labels[rows] = scores.argmax(0)
        return labels

    def _taper(self, length: int) -> Scores:
        inwards = np.arange(1, length + 1, dtype=np.float32)
        return np.minimum(np.minimum(inwards, inwards[::-1]) / max(self.overlap, 1), 1)


@dataclass(frozen=True)
class Tile:
    """The `core` is the tile's own. The margin round it lets the tile see its objects whole."""

    core: Window
    margins: tuple[int, ...]
    shape: tuple[int, ...]  # of the image

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> Self:
        return cls(tuple(slice(0, length) for length in shape), (0,) * len(shape), shape)

    @property
    def window(self) -> Window:
        sides = zip(self.core, self.margins, self.shape, strict=True)
        return tuple(slice(max(part.start - margin, 0), min(part.stop + margin, end)) for part, margin, end in sides)

    @property
    def core_in_window(self) -> Window:
        pairs = zip(self.core, self.window, strict=True)
        return tuple(slice(core.start - outer.start, core.stop - outer.start) for core, outer in pairs)

    def seen_in(self, window: Window) -> Self:
        """Give the tile whose margins were widened to this window."""
        pairs = zip(self.core, window, strict=True)
        return replace(
            self, margins=tuple(max(core.start - outer.start, outer.stop - core.stop) for core, outer in pairs)
        )

    @property
    def is_whole(self) -> bool:
        return size_of(self.core) == math.prod(self.shape)

    def widened(self) -> Self:
        return replace(self, margins=tuple(2 * margin for margin in self.margins))


def size_of(window: Window) -> int:
    return math.prod(part.stop - part.start for part in window)


def tiles_with_margins(
    shape: tuple[int, ...], sides: Iterable[float], margins: tuple[int, ...], stride: int
) -> list[Tile]:
    """Cover an image with even cores of about `sides`, which start on multiples of `stride`."""

    def spans(length: int, side: float) -> list[slice]:
        inner = np.linspace(0, length, math.ceil(length / side) + 1)[:-1] // stride * stride
        return [slice(*ends) for ends in itertools.pairwise([*np.unique(inner).astype(int).tolist(), length])]

    return [Tile(core, margins, shape) for core in itertools.product(*map(spans, shape, sides))]
