"""Number the connected parts of a binary mask block by block, for masks that do not fit in memory."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import sparse

from rulesight.io.formats.stored import Box, box_shape, paste, whole

BLOCK_SHAPES = {2: (1024, 1024), 3: (16, 256, 256)}

Read = Callable[[Box], NDArray[Any]]


@dataclass(frozen=True)
class Components:
    """The parts of a mask, numbered as `scipy.ndimage.label` numbers them in the whole mask."""

    shape: tuple[int, ...]
    count: int
    numbers: dict[tuple[int, ...], NDArray[np.int32]]  # by a block's corner, the number of each of its pieces

    def labels(self, read: Read, window: Box) -> NDArray[np.int32]:
        labels = np.empty(box_shape(window), np.int32)
        for corner, box in blocks_of(self.shape, window).items():
            paste(labels, window, self.numbers[corner][scipy.ndimage.label(read(box))[0]], corner)
        return labels


def find_components(read: Read, shape: tuple[int, ...]) -> Components | None:
    """Return None as soon as the mask shows two values besides 0."""
    values: set[int] = set()
    firsts = [np.array([-1])]  # the place of each piece's first pixel; piece 0 is the background
    links = [np.zeros((2, 0), np.int64)]
    faces: dict[tuple[int, tuple[int, ...]], NDArray[np.int64]] = {}
    pieces_of = {}
    total = 0
    for corner, box in blocks_of(shape, whole(shape)).items():
        block = read(box)
        filled = np.flatnonzero(block)
        values.update(np.unique(block.ravel()[filled])[:2].tolist())
        if len(values) > 1:
            return None
        local, count = scipy.ndimage.label(block)
        pieces = pieces_of[corner] = np.r_[0, total + 1 : total + count + 1]
        total += count
        first = np.unravel_index(filled[np.unique(local.ravel()[filled], return_index=True)[1]], block.shape)
        firsts.append(np.ravel_multi_index(tuple(at + start for at, start in zip(first, corner, strict=True)), shape))
        for axis, span in enumerate(box):
            if span.start > 0:
                pairs = np.stack([faces.pop((axis, corner)).ravel(), pieces[local.take(0, axis)].ravel()])
                links.append(np.unique(pairs[:, pairs.all(axis=0)], axis=1))
            if span.stop < shape[axis]:
                faces[axis, (*corner[:axis], span.stop, *corner[axis + 1 :])] = pieces[local.take(-1, axis)]

    edges = np.concatenate(links, axis=1)
    graph = sparse.coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(total + 1, total + 1))
    count, part_of = sparse.csgraph.connected_components(graph, directed=False)
    starts = np.full(count, np.iinfo(np.int64).max)
    np.minimum.at(starts, part_of, np.concatenate(firsts))
    numbers = starts.argsort().argsort().astype(np.int32)[part_of]
    return Components(shape, count - 1, {corner: numbers[pieces] for corner, pieces in pieces_of.items()})


def blocks_of(shape: tuple[int, ...], window: Box) -> dict[tuple[int, ...], Box]:
    steps = BLOCK_SHAPES[len(shape)]
    starts = (range(span.start - span.start % step, span.stop, step) for span, step in zip(window, steps, strict=True))
    return {
        corner: tuple(slice(at, min(at + step, end)) for at, step, end in zip(corner, steps, shape, strict=True))
        for corner in itertools.product(*starts)
    }
