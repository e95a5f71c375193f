"""Settle what an image's axes, channels and pixel size are, from its header and the user's options."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from rulesight.errors import InputError
from rulesight.io.formats.stored import Box, Header

RGB_NAMES = ("red", "green", "blue")
PixelSource = Literal["option", "file", "none"]


@dataclass(frozen=True)
class AxisLayout:
    """A header whose axes are known, and what follows from it for one time point."""

    header: Header
    shape: tuple[int, ...]  # YX or ZYX, after any projection
    n_channels: int
    rgb: bool
    pixel_size: tuple[float, ...] | None
    pixel_source: PixelSource
    channel_names: tuple[str, ...]
    warnings: tuple[str, ...]

    def length(self, axis: str) -> int:
        return _lengths(self.header).get(axis, 1)

    def box(self, spans: dict[str, slice]) -> Box:
        """Select these spans, by axis, and all of every other stored axis."""
        pairs = zip(self.header.axes, self.header.shape, strict=True)
        return tuple(spans[axis] if axis in spans and length > 1 else slice(0, length) for axis, length in pairs)


def lay_out(
    header: Header,
    *,
    axes: str | None = None,
    pixel_size: Sequence[float] | None = None,
    project: str | None = None,
    fallback_axes: str | None = None,
    fallback_pixel_size: Sequence[float] | None = None,
) -> AxisLayout:
    """Raise an InputError, which starts with a verb, if the header and the options leave the axes unclear."""
    check_pixels(header)
    if axes is not None:
        if (named := _with_axes(header, axes.upper())) is None:
            if header.appended:
                raise InputError(
                    f"holds separate series of shape {header.shape}, and the axes {axes} fit neither one of them nor "
                    "their stack. Name each axis once, with that of the series first."
                )
            raise InputError(f"has shape {header.shape}, which the axes {axes} do not fit. Name each axis once.")
        header = named
    elif fallback_axes and not _has_known_axes(header) and (named := _with_axes(header, fallback_axes.upper())):
        # Colour samples are metadata too, so axes meant for other files must not turn them into columns.
        samples = header.axes.find("S")
        if _has_known_axes(named) and (samples < 0 or named.axes[samples] in "SCQ"):
            header = named
    elif fallback_axes and header.maybe_not_rgb and (named := _with_axes(header, fallback_axes.upper())):
        keeps_planes = _has_known_axes(named) and named.axes.find("YX") == header.axes.find("YX")
        header = named if keeps_planes else header
    if not _has_known_axes(header):
        raise InputError(
            f"has shape {header.shape} with axes {header.axes}, which do not tell slices from channels or time. "
            "Name them with --axes, for example --axes ZYX."
        )

    lengths = _lengths(header)
    shape = tuple(lengths[axis] for axis in ("ZYX" if "Z" in lengths and not project else "YX"))
    samples = lengths["S"] - header.alpha if "S" in lengths else 1
    n_channels = lengths.get("C", 1) * samples
    rgb = header.rgb and samples == n_channels == 3
    names = RGB_NAMES if rgb else header.channel_names
    if header.rgb and samples == 3 < n_channels and all(names):
        names = tuple(f"{name} {colour}" for name in names for colour in RGB_NAMES)

    source: PixelSource = "file" if pixel_size is None and header.pixel_size else "option"
    known = [_checked(steps) for steps in (pixel_size, header.pixel_size, fallback_pixel_size) if steps is not None]
    steps = known[0][-2:] if known else None
    warnings = header.warnings + _other_readings(header)
    if len(shape) == 3:
        z_step = next((each[0] for each in known if len(each) == 3), None)
        if z_step is None:
            warnings += ("It has no z step, so its slices count as one pixel width apart.",)
        steps = (z_step or steps[-1], *steps) if steps else None
    names = names if any(names) and len(names) == n_channels else ()
    return AxisLayout(header, shape, n_channels, rgb, steps, source if steps else "none", names, warnings)


def fits(header: Header, axes: str) -> bool:
    named = _with_axes(header, axes.upper())
    return named is not None and _has_known_axes(named)


def _other_readings(header: Header) -> tuple[str, ...]:
    """Say which reading was taken where the file allows two, and how to get the other."""
    own, notes = "".join(_lengths(header)), []
    if header.maybe_not_rgb:
        count = _lengths(header)["S"]
        others = {"stains": "C"} if own.endswith("S") else {"slices": "Z", "stains": "C"}
        flags = [f"--axes {own.replace('S', axis)} for {noun}" for noun, axis in others.items() if axis not in own]
        notes.append(
            f"Its {count} {'samples' if own.endswith('S') else 'planes'} are read as the colours of a photograph. "
            f"Give {', '.join([*flags, ''])}{'or ' * bool(flags)}--axes {own} to confirm it."
        )
    if header.appended and (free := [axis for axis in "ZT" if axis not in own]):
        notes.append(
            "The series of its file are read as separate images. If they were appended to make one stack, "
            f"give {' or '.join(f'--axes {axis}{own}' for axis in free)}."
        )
    return tuple(notes)


def check_pixels(header: Header) -> None:
    if 0 in header.shape:
        raise InputError(f"has no pixels (shape {header.shape}). Export it again.")
    if np.dtype(header.dtype).kind not in "buif":
        raise InputError(f"has pixels of type {np.dtype(header.dtype).name}. Convert them to integers or real numbers.")


def _lengths(header: Header) -> dict[str, int]:
    return {axis: length for axis, length in zip(header.axes, header.shape, strict=True) if length > 1 or axis in "YX"}


def _has_known_axes(header: Header) -> bool:
    kept = [axis for axis, length in zip(header.axes, header.shape, strict=True) if length > 1 or axis in "YX"]
    return len(set(kept)) == len(kept) and set("YX") <= set(kept) <= set("TZYXCS")


def _with_axes(header: Header, axes: str) -> Header | None:
    """Name all axes, or only those longer than 1."""
    if len(axes) != len(header.shape):
        if len(axes) != sum(length > 1 for length in header.shape):
            return None
        letters = iter(axes)
        axes = "".join(next(letters) if length > 1 else "Q" for length in header.shape)
    samples = dict(zip(axes, header.shape, strict=True)).get("S", 1)
    return replace(header, axes=axes, rgb=samples in (3, 4), alpha=samples in (2, 4), maybe_not_rgb=False)


def _checked(pixel_size: Sequence[float]) -> tuple[float, ...]:
    steps = tuple(float(step) for step in pixel_size)
    if len(steps) not in (2, 3) or not all(0 < step < math.inf for step in steps):
        raise InputError(f"cannot have the pixel size {steps}. Give positive micrometres for Y X or for Z Y X.")
    return steps
