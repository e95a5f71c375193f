"""Read a box from an uncompressed array inside a file."""

import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.io.formats.stored import Box, box_shape

SHORTEST_READ_BYTES = 4096


def read_raw(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], box: Box) -> NDArray[Any]:
    """Read run by run. A memory map would kill the process, with no error to catch, if the file shrank."""
    strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    # Short rows are read whole and cut afterwards, which saves a system call for every few bytes.
    axis = next(axis for axis, stride in enumerate(strides) if stride <= SHORTEST_READ_BYTES)
    array = np.empty((*box_shape(box[: axis + 1]), *shape[axis + 1 :]), dtype)
    runs = array.reshape(math.prod(array.shape[:axis]), -1).view(np.uint8)
    corners = itertools.product(*(range(span.start, span.stop) for span in box[:axis]), [box[axis].start])
    with path.open("rb") as file:
        for corner, run in zip(corners, runs, strict=True):
            file.seek(offset + sum(index * stride for index, stride in zip(corner, strides, strict=False)))
            if file.readinto(run.data) != run.nbytes:
                raise ValueError("it ends before its last pixels")
    return array[(slice(None),) * (axis + 1) + box[axis + 1 :]]
