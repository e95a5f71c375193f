"""An image that is known from its header, and the choice of one of its channels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rulesight.errors import InputError
from rulesight.io.images.image import Image, has_equal_channels
from rulesight.io.images.layout import RGB_NAMES, PixelSource
from rulesight.io.images.reading import SeriesReader

ABSENT = "(absent {})"  # names the blank that holds a channel's place, where a file lacks it and its batch has it


def absent_channels(names: Sequence[str]) -> list[int]:
    return [index for index, name in enumerate(names) if name == ABSENT.format(index + 1)]


@dataclass(frozen=True)
class LazyImage:
    """One series of a file, or one site's files. It holds no pixel and no open file, and can be pickled."""

    id: str
    paths: tuple[Path, ...]  # absolute: one, or one for each channel; of the first time point, if there are `frames`
    plate: str | None
    well: str | None
    site: str | None
    axes: str  # as stored
    stored_shape: tuple[int, ...]
    dtype: str
    n_time_points: int
    shape: tuple[int, ...]  # YX or ZYX of one time point, after any projection
    pixel_size: tuple[float, ...] | None  # µm along each axis of `shape`
    pixel_source: PixelSource
    channel_names: tuple[str, ...]
    n_channels: int  # 3 for grey that is stored as RGB, which no header tells
    warnings: tuple[str, ...]
    can_stream: bool  # a window is read without decoding the rest
    rgb: bool
    file_ids: tuple[str, ...] = field(repr=False)  # the IDs that its files have without series or a pattern
    parts: tuple[SeriesReader, ...] = field(repr=False)
    interval: float | None = None  # seconds between time points
    frames: tuple["LazyImage", ...] = field(default=(), repr=False)  # if each time point has files of its own
    is_grey: bool = False  # all of it was seen to be grey, though it is stored as RGB
    fault: str | None = None  # of a frame whose header cannot be used, and which borrows that of another
    data_bar: int = 0  # as in `Image`
    acquisition: str | None = None  # the round of imaging, if its plate had several
    slice_ids: tuple[tuple[str, ...], ...] = field(default=(), repr=False)  # if each slice has files of its own

    @property
    def all_paths(self) -> list[Path]:
        frames = self.frames or (self,)
        later_slices = [path for each in frames for part in each.parts for path in part.slices[1:]]
        return [path for each in frames for path in each.paths] + later_slices

    def paths_at(self, t: int) -> tuple[Path, ...]:
        return self.frames[t].paths if self.frames else self.paths

    def read(self, t: int = 0, window: tuple[slice, ...] | None = None) -> Image:
        """Read a time point, or a window of it with one slice for each axis of `shape`.

        Grey that is stored as RGB gives one channel only when all of the image is read, or after `with_grey_merged`,
        so that its windows and time points agree with each other.

        Raises:
            InputError: One line that starts with the path of the file at fault.
        """
        if self.frames and (fault := self.frames[t].fault):
            raise InputError(fault)
        is_all = window is None and self.n_time_points == 1
        parts, t = (self.frames[t].parts, 0) if self.frames else (self.parts, t)
        images = [part.read(t, window, merge_grey=is_all or self.is_grey) for part in parts]
        if len(images) == 1:
            return replace(images[0], channel_names=self.channel_names) if not self.rgb else images[0]
        return Image(
            np.stack([image.pixels.max(axis=-1) for image in images], axis=-1),
            self.axes,
            self.stored_shape,
            self.pixel_size,
            self.pixel_source,
            self.channel_names,
            tuple(dict.fromkeys((*self.warnings, *(warning for image in images for warning in image.warnings)))),
            data_bar=self.data_bar,
        )

    def with_grey_merged(self, windows: Sequence[tuple[slice, ...]]) -> "LazyImage":
        """Search windows that cover the image for colour. If there is none, each part will read as one channel."""
        if not self.rgb:
            return self
        for t in range(self.n_time_points):
            with suppress(InputError):  # the time point fails when its turn comes
                if not all(has_equal_channels(self.read(t, window).pixels) for window in windows):
                    return self
        return replace(self, is_grey=True)


@dataclass(frozen=True)
class Failure:
    """An image whose header cannot be used, or a site that lacks a channel file."""

    id: str
    paths: tuple[Path, ...]
    plate: str | None
    well: str | None
    site: str | None
    message: str  # one line that starts with a path
    acquisition: str | None = None


def pick_channel(image: Image, channel: str | None) -> Image:
    """Keep the channel with this name or 1-based number. Without one, keep a photograph's colours or the only signal.

    Raises:
        InputError: The channel is missing, or none is named and they differ. The message starts with a verb.
    """
    names, count = image.channel_names, image.pixels.shape[-1]
    if channel is None:
        if image.rgb or count == 1:
            return image
        if not has_equal_channels(image.pixels):
            raise InputError(f"has {count} channels that differ ({_listed(names, count)}). Choose one with --channel.")
        index = 0
    elif count == 1 and dict(zip(image.axes, image.shape, strict=False)).get("S", 1) >= 3 and not names:
        channel_index(RGB_NAMES, 3, channel)  # any colour of grey that was stored as RGB is that grey
        return image
    else:
        index = channel_index(names, count, channel)
    pixels = np.ascontiguousarray(image.pixels[..., index : index + 1])
    return replace(image, pixels=pixels, channel_names=names[index : index + 1], rgb=False)


def check_channel(source: LazyImage, channel: str | None) -> None:
    """Refuse a channel that the header lacks, as `pick_channel` would. Only pixels tell whether channels differ."""
    if channel is not None:
        channel_index(source.channel_names, source.n_channels, channel)


def channel_index(names: tuple[str, ...], count: int, channel: str, flag: str = "--channel") -> int:
    wanted = channel.strip().casefold()
    matches = [index for index, name in enumerate(names) if name.strip().casefold() == wanted]
    if len(matches) == 1:
        return matches[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= count and int(wanted) - 1 not in absent_channels(names):
        return int(wanted) - 1
    if wanted == "0":
        listed = _listed(names, count)
        raise InputError(f"has no channel '0', because channels count from 1 (it has {listed}). The first is 1.")
    if matches:
        raise InputError(f"has several channels '{channel}' ({_listed(names, count)}). Give {flag} a number.")
    raise InputError(f"has no channel '{channel}' (it has {_listed(names, count)}). Choose one with {flag}.")


def _listed(names: tuple[str, ...], count: int) -> str:
    return ", ".join(f"{index + 1}: {names[index]}" if names else str(index + 1) for index in range(count))
