"""Read Nikon ND2 files. Each stage position is a series."""

import math
from contextlib import suppress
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
        interval = _interval(file)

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
        interval=interval,
        channel_names=tuple(channel.channel.name for channel in channels),
    )
    return [*stored.split_positions(Series(header, load_colours if header.rgb else load), "P")]


def _interval(file: nd2.ND2File) -> float | None:
    """Prefer the measured period to the planned one, which a slow acquisition does not keep."""
    phases: list[nd2.structures.TimeLoopParams] = []
    for loop in file.experiment:
        if loop.type == "TimeLoop":
            phases.append(loop.parameters)
        elif loop.type == "NETimeLoop":
            phases += loop.parameters.periods
    has_one_period = len({phase.periodMs for phase in phases}) == 1
    if has_one_period and (measured := stored.seconds(getattr(phases[0].periodDiff, "avg", 0), "ms")):
        return measured
    # Without a delay between frames, no period is stated, and only the time stamps tell.
    with suppress(LookupError, AttributeError, TypeError, ValueError):
        firsts = [at for at, place in enumerate(file.loop_indices) if not any(place[a] for a in place if a != "T")]
        times = [file.frame_metadata(at).channels[0].time.relativeTimeMs / 1000 for at in firsts]  # type: ignore
        if times[-1] > times[0]:
            return stored.even_interval(times)
    return stored.seconds(phases[0].periodMs, "ms") if has_one_period else None
