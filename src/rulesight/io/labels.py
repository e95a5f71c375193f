"""Read and write label images: 0 is background, and each other whole number is one object."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from rulesight.atomic import atomic_path
from rulesight.errors import InputError
from rulesight.io.images import arrange, errors_naming, read_stored

logger = logging.getLogger(__name__)

SOFTWARE_TAG = "rulesight labels"
MAX_IMAGEJ_BYTES = 2**32 - 2**25  # a classic TIFF ends at 4 GiB, its directories included


def read_labels(path: Path, axes: str | None = None) -> NDArray[np.integer]:
    """Read a YX or ZYX label image. A binary mask is split into its connected parts, with a logged warning."""
    with errors_naming(path):
        stored = read_stored(path, palette_indices=True)
        if stored.lossy:
            raise InputError("is JPEG-compressed, which alters label values. Export the labels as PNG or TIFF.")
        pixels = arrange(stored, axes=axes).pixels
        if pixels.shape[-1] > 1:
            raise InputError(f"has {pixels.shape[-1]} channels. Save labels in one channel, one number per object.")
        labels, highest = pixels[..., 0], pixels.max().item()
        if labels.min() < 0 or highest >= 2**63 or (labels.dtype.kind == "f" and (labels % 1).any()):
            raise InputError("holds values that are no labels. Use 0 for background and 1, 2, 3... for objects.")
    if highest > 0 and np.count_nonzero(labels) == np.count_nonzero(labels == highest):
        from scipy import ndimage  # slow to import, and prediction never gets here

        labels, highest = ndimage.label(labels > 0)
        if highest > 1:
            logger.warning("%s is a binary mask; its %d connected parts count as the objects.", path, highest)
    return labels.astype(np.int32 if highest < 2**31 else np.int64)


def write_labels(path: Path, labels: NDArray[np.integer], pixel_size: Sequence[float] | None = None) -> None:
    """Write YX or ZYX labels as a uint16 ImageJ TIFF, or as a uint32 OME-TIFF where that cannot hold them."""
    axes = "ZYX"[-labels.ndim :]
    steps = dict(zip(axes, pixel_size, strict=True)) if pixel_size is not None else {}
    metadata: dict[str, Any] = {"axes": axes}
    options: dict[str, Any]
    highest = int(labels.max())
    if highest <= np.iinfo(np.uint16).max and 2 * labels.size <= MAX_IMAGEJ_BYTES:
        options = {"data": labels.astype(np.uint16), "imagej": True, "ome": False}
        metadata |= {"min": 0, "max": max(highest, 1)}
        if steps:
            options["resolution"] = 1 / steps["X"], 1 / steps["Y"]
            metadata["unit"] = "um"
        if "Z" in steps:
            metadata["spacing"] = steps["Z"]
    else:
        options = {"data": labels.astype(np.uint32), "ome": True, "bigtiff": True, "tile": (512, 512)}
        metadata |= {f"PhysicalSize{axis}": step for axis, step in steps.items()}
    with atomic_path(path, durable=False) as temporary:
        tifffile.imwrite(
            temporary,
            photometric="minisblack",
            compression="zlib",
            compressionargs={"level": 1},
            software=SOFTWARE_TAG,
            metadata=metadata,
            **options,
        )


def is_written_labels(path: Path) -> bool:
    """Tell whether `write_labels` wrote this file."""
    try:
        with tifffile.TiffFile(path) as tiff:
            return tiff.pages.first.software == SOFTWARE_TAG
    except Exception:  # whatever cannot be parsed is not ours
        return False
