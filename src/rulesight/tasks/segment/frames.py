"""The time points of an array or of one file. Those of a time-lapse are read when they are asked for."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rulesight.errors import InputError
from rulesight.io.formats.stored import MAX_PLANE_PIXELS
from rulesight.io.images.image import Image, image_from_array
from rulesight.io.images.lazy import LazyImage
from rulesight.tasks.segment.images.listed import list_inputs
from rulesight.tasks.segment.settings import Reading

_AXES = "Give `axes`, such as 'ZYX' for a stack, 'TYX' for a time-lapse, or 'CYX' or 'YXC' for channels."


@dataclass(frozen=True)
class ArrayFrames:
    """Takes whatever has a shape and can be sliced, such as an array of NumPy, Dask or Zarr."""

    array: Any
    axes: str
    pixel_size: tuple[float, ...] | None
    id, subject = "", "The array"

    def __len__(self) -> int:
        is_timed = "T" in self.axes and len(self.axes) == len(self.array.shape)
        return max(self.array.shape[self.axes.index("T")], 1) if is_timed else 1

    def read(self, t: int) -> Image:
        if len(self) == 1:
            return image_from_array(np.asarray(self.array), self.axes, self.pixel_size)
        frame = np.asarray(self.array[(slice(None),) * self.axes.index("T") + (t,)])
        try:
            return image_from_array(frame, self.axes.replace("T", ""), self.pixel_size)
        except InputError as error:
            raise InputError(f"At time point {t}: {error}") from error


@dataclass(frozen=True)
class FileFrames:
    source: LazyImage

    @property
    def id(self) -> str:
        return self.source.id

    @property
    def subject(self) -> str:
        return str(self.source.paths[0])

    def __len__(self) -> int:
        return self.source.n_time_points

    def read(self, t: int) -> Image:
        return self.source.read(t)


Frames = ArrayFrames | FileFrames


def is_path(image: Any) -> bool:
    return isinstance(image, str | os.PathLike)


def frames_of(image: Any, reading: Reading, run: Reading | None = None, ndim: int | None = None) -> Frames:
    """Take a path or an array. The settings of a `run`, and the `ndim` of its images, fill in what is left open."""
    run = run or Reading()
    if is_path(image):
        return _file_frames(Path(image), reading, run)
    if isinstance(image, list | tuple) and (any(map(is_path, image)) or len({np.shape(each) for each in image}) > 1):
        raise InputError("A list counts as the slices of one stack, and this one cannot. Give one image at a time.")
    array = image if hasattr(image, "shape") and hasattr(image, "__getitem__") else np.asarray(image)
    axes = reading.axes or _usual_axes(tuple(array.shape), ndim)
    frames = ArrayFrames(array, axes, reading.pixel_size or run.pixel_size)
    if not isinstance(array, np.ndarray):
        _check_size("The array", math.prod(array.shape) // len(frames))
    # A result measures its image only when asked, and by then the caller may have written the next one over it.
    is_in_memory = len(frames) == 1 or type(array) is np.ndarray
    return ArrayFrames(np.asarray(array).copy(), axes, frames.pixel_size) if is_in_memory else frames


def _usual_axes(shape: tuple[int, ...], ndim: int | None) -> str:
    is_colour = len(shape) > (ndim or 2) and shape[-1] in (1, 3, 4)
    if ndim and len(shape) - is_colour != ndim:
        raise InputError(f"The array has shape {shape}, but the run is for {'ZYX'[-ndim:]} images. {_AXES}")
    may_be_channels = ndim is None and len(shape) > 2 and shape[-1] <= 8 and not is_colour
    if may_be_channels or len(shape) - is_colour not in (2, 3):
        raise InputError(f"The array has shape {shape}, which does not tell its axes. {_AXES}")
    return "ZYX"[is_colour - len(shape) :] + "S" * is_colour


def _file_frames(path: Path, reading: Reading, run: Reading) -> FileFrames:
    fallbacks = Reading(axes=run.axes, pixel_size=run.pixel_size, project=run.project)
    listed = list_inputs([path], Reading(axes=reading.axes, pixel_size=reading.pixel_size), fallbacks)
    if len(listed.items) > 1:
        raise InputError(
            f"{path} holds {len(listed.items):,} images. Give one at a time, or give them all to the command "
            "`rulesight segment find` or `rulesight segment predict`."
        )
    if listed.failures:
        raise InputError(listed.failures[0])
    source = listed.entries[0].source
    _check_size(str(path), math.prod(source.shape))
    return FileFrames(source)


def _check_size(subject: str, n_pixels: int) -> None:
    if n_pixels > MAX_PLANE_PIXELS:
        raise InputError(
            f"{subject} has {n_pixels:,} pixels in one time point, above the limit of {MAX_PLANE_PIXELS:,}. "
            "The commands `rulesight segment find` and `rulesight segment predict` work on such files in tiles."
        )
