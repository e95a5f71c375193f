"""Read PNG, JPEG and BMP files."""

import warnings
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image
from PIL.ExifTags import Base as ExifTag

from rulesight.errors import InputError
from rulesight.io.stored import MAX_PLANE_PIXELS, StoredImage, check_size

PIL.Image.MAX_IMAGE_PIXELS = MAX_PLANE_PIXELS
PNG_BIT_DEPTH_OFFSET = 24


def read_bitmap(path: Path, *, palette_indices: bool) -> StoredImage:
    """Decode a file with its values as stored. A palette gives colours unless `palette_indices` is set."""
    with _open(path) as picture:
        check_size(picture.size, "XY", itemsize=1)
        is_jpeg = picture.format in ("JPEG", "MPO")
        turned = is_jpeg and picture.getexif().get(ExifTag.Orientation, 1) != 1
        if picture.format == "PNG" and picture.mode in ("RGB", "RGBA") and _png_bit_depth(path) == 16:
            array = imagecodecs.png_decode(path.read_bytes())  # Pillow would keep only the upper 8 bits
        elif picture.mode == "CMYK":
            array = np.asarray(picture.convert("RGB"))
        elif picture.mode == "P" and not palette_indices:
            array = np.asarray(picture.convert("RGBA"))[..., :3]
        else:
            array = np.asarray(picture)
    samples = array.shape[2] if array.ndim == 3 else 1
    return StoredImage(
        array,
        axes="YXS"[: array.ndim],
        rgb=samples >= 3,
        alpha=samples in (2, 4),
        lossy=is_jpeg,
        warnings=("Its EXIF rotation is ignored; results refer to the pixels as stored.",) if turned else (),
    )


def _open(path: Path) -> PIL.Image.Image:
    try:
        # Pillow warns at the limit, which `check_size` then enforces, and raises at twice the limit.
        with warnings.catch_warnings(action="ignore", category=PIL.Image.DecompressionBombWarning):
            return PIL.Image.open(path, formats=("PNG", "JPEG", "BMP"))
    except PIL.Image.DecompressionBombError:
        raise InputError(
            f"has more pixels than the limit of {MAX_PLANE_PIXELS:,}. Crop it or split it into tiles."
        ) from None
    except PIL.UnidentifiedImageError:
        raise InputError("is not a readable PNG, JPEG, BMP or TIFF file. Export it again as one of these.") from None


def _png_bit_depth(path: Path) -> int:
    with path.open("rb") as file:
        return file.read(PNG_BIT_DEPTH_OFFSET + 1)[-1]
