"""Read PNG, JPEG and BMP files."""

import warnings
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageMode
from numpy.typing import NDArray
from PIL.ExifTags import Base as ExifTag

from rulesight.errors import InputError
from rulesight.io.formats.stored import MAX_PLANE_PIXELS, Box, Header, Series

PIL.Image.MAX_IMAGE_PIXELS = MAX_PLANE_PIXELS
PNG_BIT_DEPTH_OFFSET = 24
SAMPLES_BY_PNG_COLOUR_TYPE = {2: 3, 4: 2, 6: 4}


def bitmap_series(path: Path, *, palette_indices: bool) -> Series:
    """Describe a file with its values as stored. A palette gives colours unless `palette_indices` is set."""
    with _open(path) as picture:
        is_jpeg = picture.format in ("JPEG", "MPO")
        orientation = picture.getexif().get(ExifTag.Orientation, 1) if is_jpeg else 1
        deep_samples = _deep_samples(path) if picture.format == "PNG" and picture.mode in ("RGB", "RGBA") else None
        to_rgb = picture.mode == "CMYK" or (picture.mode == "P" and not palette_indices)
        mode = PIL.ImageMode.getmode("RGB" if to_rgb else picture.mode)
        samples = deep_samples or len(mode.bands)
        shape = (picture.height, picture.width, samples)[: 2 if samples == 1 else 3]

    def load(box: Box) -> NDArray[Any]:
        if deep_samples:
            return imagecodecs.png_decode(path.read_bytes())[box]  # Pillow would keep only the upper 8 bits
        with _open(path) as picture:
            # Pillow warns if a palette with transparency goes straight to RGB. The box leaves out the alpha.
            return np.asarray(picture.convert("RGBA") if to_rgb else picture)[box]

    header = Header(
        axes="YXS"[: len(shape)],
        shape=shape,
        dtype="uint16" if deep_samples else np.dtype(mode.typestr).name,
        rgb=samples >= 3,
        maybe_not_rgb=deep_samples in (3, 4),
        alpha=samples in (2, 4),
        lossy=is_jpeg,
        orientation=orientation,
        warnings=("Its EXIF rotation is ignored; results refer to the pixels as stored.",) if orientation != 1 else (),
    )
    return Series(header, load)


def palette_of(path: Path) -> NDArray[np.uint8] | None:
    """Give the colours (256, 3) of a PNG or BMP file that stores indices, and None for any other."""
    with _open(path) as picture:
        values = picture.getpalette() if picture.mode == "P" else None
    return None if values is None else np.array(values + [0] * (768 - len(values)), np.uint8).reshape(256, 3)


def png_text(path: Path, key: str) -> str:
    """Return a note in a PNG file, if it has one by this key. "Software" names its writer."""
    try:
        with _open(path) as picture:
            return str(picture.info.get(key, ""))
    except Exception:  # a damaged file is reported when it is read
        return ""


def _open(path: Path) -> PIL.Image.Image:
    try:
        # Pillow warns at the limit, which the caller enforces, and raises at twice the limit.
        with warnings.catch_warnings(action="ignore", category=PIL.Image.DecompressionBombWarning):
            return PIL.Image.open(path, formats=("PNG", "JPEG", "BMP"))
    except PIL.Image.DecompressionBombError:
        raise InputError(
            f"has more pixels than the limit of {MAX_PLANE_PIXELS:,}. Crop it, or save it as a tiled TIFF."
        ) from None
    except PIL.UnidentifiedImageError:
        raise InputError("is not a readable PNG, JPEG, BMP or TIFF file. Export it again as one of these.") from None


def _deep_samples(path: Path) -> int | None:
    """Count the samples of a 16-bit PNG pixel."""
    with path.open("rb") as file:
        depth, colour_type = file.read(PNG_BIT_DEPTH_OFFSET + 2)[-2:]
    return SAMPLES_BY_PNG_COLOUR_TYPE[colour_type] if depth == 16 else None
