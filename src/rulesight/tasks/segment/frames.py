"""The time points of an array or of one file. Those of a time-lapse are read when they are asked for."""

import math
import os
from dataclasses import dataclass, replace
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
_MOST_CHANNELS = 8  # of an array whose axes are not named
_NAMES = {
    "T": ("t", "time", "frame"),
    "Z": ("z", "pln", "plane", "slice", "depth"),
    "Y": ("y", "row", "height"),
    "X": ("x", "col", "column", "width"),
    "C": ("c", "ch", "channel", "channels"),
    "S": ("s", "rgb", "rgba", "color", "colour"),
}
_LETTERS = {name: letter for letter, names in _NAMES.items() for name in names}


@dataclass(frozen=True)
class ArrayFrames:
    """Takes whatever has a shape and can be sliced, such as an array of NumPy, Dask or Zarr."""

    array: Any
    axes: str
    pixel_size: tuple[float, ...] | None
    channel_names: tuple[str, ...] = ()
    id, subject = "", "The array"

    def __len__(self) -> int:
        is_timed = "T" in self.axes and len(self.axes) == len(self.array.shape)
        return max(self.array.shape[self.axes.index("T")], 1) if is_timed else 1

    def read(self, t: int) -> Image:
        image = self._read(t)
        is_named = len(self.channel_names) == image.pixels.shape[-1]
        return replace(image, channel_names=self.channel_names) if is_named else image

    def _read(self, t: int) -> Image:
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
    ndim = ndim or (3 if len(reading.pixel_size or ()) == 3 else None)
    axes = reading.axes or _named_axes(array) or _usual_axes(array, reading.channel or run.channel, ndim)
    frames = ArrayFrames(array, axes, reading.pixel_size or run.pixel_size, _channel_names(array, axes))
    if not isinstance(array, np.ndarray):
        _check_size("The array", math.prod(array.shape) // len(frames))
    # A result measures its image only when asked, and by then the caller may have written the next one over it.
    is_in_memory = len(frames) == 1 or type(array) is np.ndarray
    return replace(frames, array=np.asarray(array).copy()) if is_in_memory else frames


def _named_axes(array: Any) -> str | None:
    """Give the axes that xarray or Zarr names, if all are known."""
    names = getattr(array, "dims", None) or getattr(getattr(array, "metadata", None), "dimension_names", None)
    letters = [_LETTERS.get(str(name).casefold()) for name in names or ()]
    return "".join(map(str, letters)) if letters and all(letters) else None


def _channel_names(array: Any, axes: str) -> tuple[str, ...]:
    dims = getattr(array, "dims", ())
    if "C" not in axes or len(dims) != len(axes):
        return ()
    names = np.asarray(getattr(array, "coords", {}).get(dims[axes.index("C")], ())).tolist()
    return tuple(names) if all(isinstance(name, str) for name in names) else ()


def _usual_axes(array: Any, channel: str | None, ndim: int | None) -> str:
    """Tell colours and channels by their number and place. What could be either is left to the user."""
    shape = tuple(array.shape)
    short = np.less_equal(shape, _MOST_CHANNELS)
    has_extra = len(shape) > (ndim or 2)
    if has_extra and (shape[-1] in (1, 3) or (shape[-1] == 4 and _may_be_alpha(array))):
        place, letter = len(shape) - 1, "S"
    elif has_extra and (channel or shape[-1] == 4) and short.sum() == 1:
        place, letter = int(short.argmax()), "C"
    else:
        place, letter = 0, ""
    n_spatial = len(shape) - len(letter)
    if ndim and n_spatial != ndim:
        raise InputError(f"The array has shape {shape}, but {'ZYX'[-ndim:]} images are expected. {_AXES}")
    is_unclear = has_extra and not ndim and not letter and (short[-1] or 1 < shape[0] <= 4)
    if is_unclear or n_spatial not in (2, 3):
        raise InputError(f"The array has shape {shape}, which does not tell its axes. {_AXES}")
    spatial = "ZYX"[-n_spatial:]
    return spatial[:place] + letter + spatial[place:]


def _may_be_alpha(array: Any) -> bool:
    """A fourth plane is opacity if it has a photograph's type, or is the same all over."""
    return array.dtype == np.uint8 or not np.ptp(np.asarray(array[..., 3]).astype(np.float32))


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
