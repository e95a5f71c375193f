"""Pairs of pixels at a fixed offset."""

from collections.abc import Sequence
from types import EllipsisType

Window = tuple[EllipsisType | slice, ...]


def along_axes(ndim: int, reaches: Sequence[int]) -> list[tuple[int, ...]]:
    """Give an offset of each length along each axis."""
    return [tuple(reach * (axis == along) for axis in range(ndim)) for reach in reaches for along in range(ndim)]


def paired(offset: Sequence[int]) -> tuple[Window, Window]:
    """Give two windows on the last axes that pair each pixel with the one `offset` further on.

    Pixels whose partner would lie outside are left out, so no pair wraps round the border.
    """
    return (..., *(slice(-step or None) for step in offset)), (..., *(slice(step, None) for step in offset))
