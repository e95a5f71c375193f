"""Batches of crops from an endless row of paintings, whose layouts other processes may draw ahead of time."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rulesight.errors import RunError
from rulesight.parallel import Died, Workers
from rulesight.tasks.segment.learn.synthetic.layouts import SIDE, Layout, draw_layout
from rulesight.tasks.segment.learn.synthetic.looks import LOOKS, Look
from rulesight.tasks.segment.learn.synthetic.painter import choose_placement, paint

# Painting an image costs more than learning from it, so each is used about six times, in other crops and light.
_STEPS_PER_SERIES = 6
_FEWEST_SERIES, _MOST_SERIES = 8, 96  # to draw from
_GOLDEN_SECTION = (5**0.5 - 1) / 2


class Batch(NamedTuple):
    colours: Tensor  # (B, 3, H, W)
    targets: Tensor  # (B, 4, H, W): foreground, boundary, depth, and where these are known
    descriptions: Tensor  # (B, LENGTH + 1)


class _Sizes(NamedTuple):
    layout: int
    crops: tuple[int, ...]  # are taken in turn
    paintings_per_layout: int


# A GPU affords crops that hold large objects whole, and would wait for layouts if it used each as seldom as a CPU does.
# On small crops alone, the network would learn to lean on their padding, which a whole image lacks.
_ON_CPU, _ON_GPU = _Sizes(SIDE, (128, 128, 128, 160), 3), _Sizes(240, (192,), 6)


def _look_of(series: int) -> Look:
    """Take turns so that even a few series in a row give each look about its share."""
    ends = np.cumsum([look.share for look in LOOKS])
    return LOOKS[np.searchsorted(ends, series * _GOLDEN_SECTION % 1 * ends[-1])]


def _layouts_of(seed: int, number: int, side: int, series: int) -> list[Layout]:
    rng, look = np.random.default_rng([seed, series, 0]), _look_of(series)
    return [draw_layout(rng, choose_placement(rng, look.placements), None, side, look.shapes) for _ in range(number)]


def cropped(whole: Batch, side: int, rng: np.random.Generator) -> Batch:
    """Cut a square from each image, and turn or mirror it. Targets go from bytes to 0..1, and are all known."""
    number, _, _, width = whole.colours.shape
    lines = rng.integers(width - side + 1, size=(2, number, 1)) + np.arange(side)
    lines = np.where(rng.random((2, number, 1)) < 0.5, lines, lines[..., ::-1])
    strides = np.where(rng.random((number, 1)) < 0.5, [[[width]], [[1]]], [[[1]], [[width]]])
    rows, columns = torch.from_numpy(lines * strides).to(whole.colours.device)
    pixels = (rows[:, :, None] + columns[:, None, :]).view(number, 1, -1).expand(-1, 3, -1)
    colours, targets = (maps.flatten(2).gather(2, pixels).view(number, 3, side, side) for maps in whole[:2])
    return Batch(colours.float(), torch.cat([targets / 255, torch.ones_like(targets[:, :1])], 1), whole.descriptions)


class Stream:
    """Gives batches that follow from the seed and the step alone, so that a resumed run sees the same.

    Every few steps a *series*, which is one batch of paintings in one look, replaces the oldest in the pool.
    """

    def __init__(self, seed: int, batch: int, device: torch.device, workers: Workers) -> None:
        self._seed, self._batch, self._device, self._workers = seed, batch, device, workers
        self._sizes = _ON_CPU if device.type == "cpu" else _ON_GPU
        self._coming: Iterator[Batch] | None = None
        self._pool: list[Tensor] = []
        self._next = 0

    def draw(self, step: int, rng: np.random.Generator) -> Batch:
        """Give the batch of a step, which must not lie before the last one that was asked for."""
        end = step // _STEPS_PER_SERIES + _FEWEST_SERIES
        if self._coming is None:
            self._next = max(end - _MOST_SERIES, 0)
            self._coming = self._series_from(self._next)
        while self._next < end:
            self._keep(next(self._coming))
        chosen = torch.from_numpy(rng.choice(min(end, _MOST_SERIES) * self._batch, self._batch, replace=False))
        chosen, side = chosen.to(self._device), self._sizes.crops[step % len(self._sizes.crops)]
        return cropped(Batch(*(part.flatten(0, 1)[chosen] for part in self._pool)), side, rng)

    def _keep(self, series: Batch) -> None:
        self._pool = self._pool or [part.new_empty(_MOST_SERIES, *part.shape) for part in series]
        for kept, part in zip(self._pool, series, strict=True):
            kept[self._next % _MOST_SERIES] = part
        self._next += 1

    def _series_from(self, first: int) -> Iterator[Batch]:
        repeats = self._sizes.paintings_per_layout
        draw = partial(_layouts_of, self._seed, -(-self._batch // repeats), self._sizes.layout)
        for series, layouts in enumerate(self._workers.map(draw, count(first)), first):
            if isinstance(layouts, Died):
                raise RunError("A process that draws synthetic images died. Give fewer --threads, to save memory.")
            rng = np.random.default_rng([self._seed, series, 1])
            painted = paint(rng, _look_of(series), layouts, device=self._device, repeats=repeats)[: self._batch]
            yield Batch(
                torch.stack([each.colours for each in painted]),
                torch.stack([each.targets for each in painted]),
                torch.from_numpy(np.stack([each.description.for_network() for each in painted])).to(self._device),
            )
