"""Samples of stores in batches. Only a count for each scene, and the last few scenes, stay in memory."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from rulesight.metrics.trajectories import Floats
from rulesight.tasks.forecast.level5.raster import Raster, Rasteriser
from rulesight.tasks.forecast.level5.store import Rows, Scene, Store

Sample = tuple[Scene, int]  # with a row
Choice = Callable[[Scene], Rows]

_CACHED_SCENES = 4


class Batch(NamedTuple):
    samples: list[Sample]
    rasters: Raster


class Samples:
    """The rows that `choose` takes of each scene, numbered in the order of the stores."""

    def __init__(
        self, scenes: Sequence[tuple[Store, int]], choose: Choice, on_progress: Callable[[int, int], None]
    ) -> None:
        self._scenes, self._choose, self._read = scenes, choose, lru_cache(_CACHED_SCENES)(self._read_scene)
        self._starts = np.zeros(len(scenes) + 1, np.int64)
        for index in range(len(scenes)):
            on_progress(index, len(scenes))
            self._starts[index + 1] = self._starts[index] + len(self._read(index)[1])

    def _read_scene(self, index: int) -> tuple[Scene, Rows]:
        return (scene := Scene(*self._scenes[index])), self._choose(scene)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, number: int) -> Sample:
        index = int(np.searchsorted(self._starts, number, "right")) - 1
        scene, rows = self._read(index)
        return scene, int(rows[number - self._starts[index]])


def paths_of(samples: Iterable[Sample], history: int, future: int) -> tuple[Floats, Floats]:
    """Give the past (N, history + 1, 2) and the truth (N, future, 2), each in its agent's frame."""
    offsets = np.arange(-history, future + 1)
    paths = np.concatenate([scene.in_agent_frame(np.array([row]), offsets)[0] for scene, row in samples])
    return paths[:, : history + 1], paths[:, history + 1 :]


def shuffled(position: int, count: int, seed: int, run: int) -> int:
    """Give the sample at a position of an endless order that visits each of `count` once in every epoch.

    Samples come in runs of neighbours, because opening a scene costs as much as drawing ten rasters. The order
    strides by a number that shares no factor with the number of runs, which needs no list of all samples.
    """
    epoch, place = divmod(position, count)
    if place // run == (runs := count // run):
        return place
    start, share = np.random.default_rng([seed, epoch]).random(2)
    stride = int(runs * (0.2 + 0.6 * share))
    while math.gcd(stride, runs) != 1:
        stride += 1
    return (int(start * runs) + place // run * stride) % runs * run + place % run


def draw_batches(
    samples: Iterable[Sample], size: int, rasteriser: Rasteriser, workers: int
) -> Generator[Batch, None, None]:
    """Threads draw the next batch while the caller uses this one. OpenCV lets them run side by side."""

    def begin(chosen: list[Sample]) -> tuple[Batch, Iterator[Raster]]:
        rasters = np.zeros((len(chosen), *rasteriser.shape), np.uint8)
        return Batch(chosen, rasters), pool.map(rasteriser.draw, *zip(*chosen, strict=True), rasters)

    def begun() -> Iterator[tuple[Batch, Iterator[Raster]] | None]:
        remaining = iter(samples)
        while chosen := list(islice(remaining, size)):
            yield begin(chosen)
        yield None

    with ThreadPoolExecutor(workers) as pool:
        for current, _ in pairwise(begun()):
            if current is not None:
                batch, drawn = current
                list(drawn)
                yield batch
