"""The pixels of a GeoTIFF that hold no data."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.formats.choice import decoding
from rulesight.io.formats.stored import StoredImage
from rulesight.io.formats.tiff import TIFF_SIGNATURES

GDAL_NODATA = 42113
_PLACE_TAGS = 33922, 34264  # tie points, transformation


def is_tiff(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) in TIFF_SIGNATURES


def may_have_nodata(path: Path) -> bool:
    """Tell from its header whether a file is a map, or names a nodata value."""
    with suppress(Exception):  # a damaged file is reported when it is read
        if is_tiff(path):
            with tifffile.TiffFile(path) as tiff:
                return any(code in tiff.pages.first.tags for code in (GDAL_NODATA, *_PLACE_TAGS))
    return False


def split_nodata(stored: StoredImage, path: Path) -> tuple[StoredImage, NDArray[np.bool_] | None]:
    """Give the image without a nodata value that would pass for light, and its gaps (Y, X), if it has any.

    As in GDAL, a gap has the nodata value in every band, or is 0 in the alpha band or in the file's mask.
    """
    if not is_tiff(path):
        return stored, None
    array, plane = stored.array, tuple(stored.shape[stored.axes.index(axis)] for axis in "YX")
    others, gaps = tuple(at for at, axis in enumerate(stored.axes) if axis not in "YX"), np.zeros(plane, bool)
    with decoding(), tifffile.TiffFile(path) as tiff:
        tags = tiff.pages.first.tags
        text, is_map = tags.valueof(GDAL_NODATA), any(code in tags for code in _PLACE_TAGS)
        for page in tiff.pages if is_map else ():
            if isinstance(page, tifffile.TiffPage) and page.is_mask and page.shape == plane:
                gaps |= page.asarray() == 0
    has_alpha = stored.alpha and "S" in stored.axes
    if is_map and has_alpha:
        gaps |= (array.take([-1], stored.axes.index("S")) == 0).all(others)
    if text:
        try:
            value = float(text)
        except ValueError:
            raise InputError(f"has {text!r:.30} as its nodata value. Set a number, or none.") from None
        with np.errstate(over="ignore"):
            is_marked = np.isnan(array) if np.isnan(value) else array == value
        gaps |= (np.delete(is_marked, -1, stored.axes.index("S")) if has_alpha else is_marked).all(others)
        if array.dtype.itemsize > 1:  # NaN would be refused, and 65,535 taken for white.
            stored = replace(stored, array=np.where(is_marked, 0, array))
    return stored, gaps if gaps.any() else None
