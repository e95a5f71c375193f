"""Read Nikon ND2 files. Each stage position is a series."""

import math
from pathlib import Path
from typing import Any

import nd2
import numpy as np
from numpy.typing import NDArray

from rulesight.io.formats import stored
from rulesight.io.formats.stored import AllSeries, Box, Header, Series


def list_series(path: Path) -> AllSeries:
    with nd2.ND2File(path) as file:
        sizes, dtype = dict(file.sizes), file.dtype
        # The axes of one exposure come last, after the loops of the experiment.
        loops = tuple(length for axis, length in sizes.items() if axis not in "CYXS")
        exposure = tuple(sizes.values())[len(loops) :]
        if file.attributes.sequenceCount < math.prod(loops):  # nd2 would fill the rest with zeros
            raise ValueError("it holds fewer planes than its header declares")
        is_raw = not file.is_legacy and file.attributes.compressionType is None
        channels = file.metadata.channels or []

    def load(box: Box) -> NDArray[Any]:
        chosen = np.arange(math.prod(loops)).reshape(loops)[box[: len(loops)]]
        array = np.empty((chosen.size, *stored.box_shape(box[len(loops) :])), dtype)
        with nd2.ND2File(path) as file:
            for number, target in zip(chosen.flat, array, strict=True):
                target[...] = file.read_frame(number).reshape(exposure)[box[len(loops) :]]
        return array.reshape(stored.box_shape(box))

    def load_colours(box: Box) -> NDArray[Any]:
        return load((*box[:-1], slice(0, 3)))[..., ::-1][..., box[-1]]  # Nikon stores blue first

    pixel_size = None
    if channels:
        volume = channels[0].volume
        # An axis without calibration reports 1 µm.
        steps = zip(volume.axesCalibration, volume.axesCalibrated, strict=True)
        x, y, z = (stored.micrometres(step, "um") if is_calibrated else None for step, is_calibrated in steps)
        pixel_size = stored.known_steps(z, y, x)
    header = Header(
        axes="".join(sizes).replace("U", "Q"),
        shape=tuple(sizes.values()),
        dtype=dtype.name,
        rgb="S" in sizes,
        can_stream=is_raw or stored.pieces_stream(math.prod(exposure) * dtype.itemsize, math.prod(loops)),
        pixel_size=pixel_size,
        channel_names=tuple(channel.channel.name for channel in channels),
    )
    return [*stored.split_positions(Series(header, load_colours if header.rgb else load), "P")]
