"""Turn outlines into labels. A pixel belongs to the smallest outline that holds its centre."""

import copy
import itertools
import math

import numpy as np
import shapely
from numpy.typing import NDArray

from rulesight.io.drawings.placing import Drawing
from rulesight.io.formats.stored import Box, box_shape

_BLOCK = 128
# A little off the centre, so that a pixel on an edge that two outlines share goes to one of them, as in ImageJ.
_CENTRE_X, _CENTRE_Y = 0.5 - 1e-6, 0.5 - 1e-9


def fill(drawing: Drawing, t: int, box: Box) -> NDArray[np.int32]:
    """Give the labels of a YX or ZYX window of a time point."""
    slices, rows, columns = (slice(0, 1), *box)[-3:]
    labels = np.zeros(box_shape((slices, rows, columns)), np.int32)
    window = shapely.box(columns.start, rows.start, columns.stop, rows.stop)
    for z, plane in enumerate(labels, slices.start):
        found: list[tuple[shapely.Geometry, int]] = []
        for key in drawing.keys() & itertools.product((t, None), (z, None)):
            tree, numbers = drawing[key]
            near = tree.query(window)
            found += zip(tree.geometries[near], numbers[near], strict=True)
        for area, label in sorted(found, key=lambda each: (-each[0].area, each[1])):
            _paint(plane, rows, columns, area, label)
    return labels.reshape(box_shape(box))


def _paint(plane: NDArray[np.int32], rows: slice, columns: slice, area: shapely.Geometry, label: int) -> None:
    """Go block by block, so that a large outline costs single tests of pixels only along its edge."""
    area = copy.copy(area)  # the index that preparing adds is large, and not safe to share between threads
    shapely.prepare(area)
    left, top, right, bottom = area.bounds
    for (y0, y1), (x0, x1) in itertools.product(_blocks(top, bottom, rows), _blocks(left, right, columns)):
        block = plane[y0 - rows.start : y1 - rows.start, x0 - columns.start : x1 - columns.start]
        if max(block.shape) == _BLOCK:
            if shapely.contains_properly(area, square := shapely.box(x0, y0, x1, y1)):
                block[:] = label
                continue
            if not area.intersects(square):
                continue
        block[shapely.contains_xy(area, np.arange(x0, x1) + _CENTRE_X, np.arange(y0, y1)[:, None] + _CENTRE_Y)] = label


def _blocks(low: float, high: float, span: slice) -> list[tuple[int, int]]:
    stop = min(math.ceil(high), span.stop)
    return [(start, min(start + _BLOCK, stop)) for start in range(max(math.floor(low), span.start), stop, _BLOCK)]
