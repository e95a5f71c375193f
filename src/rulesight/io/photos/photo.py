"""Photographs for the pretrained networks: upright, in three colours, with a known value of white.

The pixels of a GeoTIFF that hold no data.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import tifffile
from numpy.typing import NDArray

from rulesight.atomic import atomic_path
from rulesight.errors import InputError
from rulesight.io.formats.choice import decoding
from rulesight.io.formats.stored import StoredImage
from rulesight.io.formats.tiff import TIFF_SIGNATURES
from rulesight.io.images.image import arrange, errors_naming, image_from_array, read_stored
from rulesight.tiling import Window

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


# By EXIF orientation: whether to swap the axes, and then the step along each.
_TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}
_DEPTHS = (8, 12, 16)


@dataclass(frozen=True)
class Photo:
    """Pixels (Y, X, 1 or 3) in their stored type, which takes the least memory."""

    pixels: NDArray[Any]
    white: float
    warnings: tuple[str, ...] = ()
    orientation: int = 1  # by which the stored pixels were turned
    nodata: NDArray[np.bool_] | None = None  # (Y, X): the gaps of a GeoTIFF
    further: NDArray[Any] | None = None  # (Y, X, K): a microscope's channels beyond the third

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[:2]

    def rgb(self, window: Window = ()) -> NDArray[np.float32]:
        """Give (3, Y, X), from 0 to 1."""
        values = np.clip(self.pixels[window].astype(np.float32) / np.float32(self.white), 0, 1)
        return np.broadcast_to(values.transpose(2, 0, 1), (3, *values.shape[:2])).copy()

    def channels(self, window: Window = ()) -> NDArray[np.float32]:
        """Give the colours and any further channels, (3 + K, Y, X), from 0 to 1."""
        if self.further is None:
            return self.rgb(window)
        further = self.further[window].transpose(2, 0, 1).astype(np.float32) / np.float32(self.white)
        return np.concatenate([self.rgb(window), further])

    def thumbnail(self, side: int) -> NDArray[np.uint8]:
        """Give 8-bit colours (Y, X, 3) whose longer side is at most `side`."""
        step = slice(None, None, max(1, max(self.shape) // (2 * side)))
        picture = PIL.Image.fromarray(to_bytes(self.rgb((step, step))))
        picture.thumbnail((side, side))
        return np.array(picture)


def to_bytes(rgb: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Turn (3, Y, X) from 0 to 1 into 8-bit colours (Y, X, 3)."""
    return np.rint(255 * np.clip(rgb, 0, 1)).astype(np.uint8).transpose(1, 2, 0)


def upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    swap, down, across = _TURNS.get(orientation, (0, 1, 1))
    return (pixels.swapaxes(0, 1) if swap else pixels)[::down, ::across]


def as_stored(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Undo `upright`."""
    return upright(pixels, {6: 8, 8: 6}.get(orientation, orientation))


def upright_boxes(boxes: NDArray[np.float32], orientation: int) -> NDArray[np.float32]:
    """Turn boxes (K, 4), as x1, y1, x2, y2 in shares of the stored image, with their pixels."""
    swap, down, across = _TURNS.get(orientation, (0, 1, 1))
    corners = boxes.reshape(-1, 2, 2)[..., :: -1 if swap else 1]
    return np.sort(np.where([across < 0, down < 0], 1 - corners, corners), axis=1).reshape(-1, 4)


def read_photo(path: Path, *, may_be_dark: bool = False) -> Photo:
    """Read one plane of any format.

    Args:
        may_be_dark: Take a 16-bit file's white as 65,535. Otherwise low values are taken for 8 or 12 bits.
    """
    with errors_naming(path):
        stored, nodata = split_nodata(read_stored(path), path)
        # Some satellite products store their bands as the pages of a plain TIFF.
        is_bands = stored.axes in ("QYX", "IYX") and stored.shape[0] == 3
        pixels = arrange(stored, axes="CYX" if is_bands else None).pixels
        if pixels.ndim > 3:
            raise InputError(f"is a stack of {len(pixels)} slices. Save each as a file of its own.")
        photo = photo_of(upright(pixels, stored.orientation), may_be_dark)
    if nodata is not None:
        photo = replace(photo, nodata=upright(nodata, stored.orientation))
    return replace(photo, orientation=stored.orientation, warnings=tuple(f"{path}: {each}" for each in photo.warnings))


def photo_from_array(array: NDArray[Any], *, may_be_dark: bool = False) -> Photo:
    array = np.asarray(array)
    if array.ndim != 2 and not (array.ndim == 3 and array.shape[-1] <= 4):
        raise InputError(f"The array has shape {array.shape}. Give (Y, X), or (Y, X, C) with up to 4 channels.")
    return photo_of(image_from_array(array, "YXS"[: array.ndim]).pixels, may_be_dark)


def write_photo(path: Path, picture: NDArray[np.uint8]) -> None:
    with atomic_path(path, durable=False) as temporary:
        PIL.Image.fromarray(picture).save(temporary, "png", compress_level=3)


def photo_of(pixels: NDArray[Any], may_be_dark: bool = False) -> Photo:
    channels = pixels.shape[-1]
    if channels == 2:
        raise InputError("has 2 channels. Save it with one, or with red, green and blue.")
    warnings = (f"Of its {channels} channels, the first three are read as red, green and blue.",) * (channels > 3)
    return Photo(pixels[..., :3], white_of(pixels[..., :3], may_be_dark), warnings)


def white_of(pixels: NDArray[Any], may_be_dark: bool = False) -> float:
    step = max(1, min(pixels.shape[:2]) // 256)
    highest = float(np.quantile(pixels[::step, ::step], 0.999, method="lower"))  # A glint must not dim all the rest.
    if pixels.dtype.kind == "f" and highest < 2:  # resampling can overshoot 1
        return 1.0
    depths = (16,) if may_be_dark and pixels.dtype == np.uint16 else _DEPTHS
    return next((2**depth - 1 for depth in depths if highest < 2**depth), highest)
