"""Carry a GeoTIFF's place on the map over to its labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tifffile

from rulesight.atomic import atomic_path
from rulesight.io.images.class_names import tiff_notes
from rulesight.io.photos.classes import IGNORE, Classes
from rulesight.io.photos.ground import Ground, ground_of
from rulesight.io.photos.masks import Mask
from rulesight.io.photos.nodata import GDAL_NODATA, is_tiff

# Pixel scale, tie points, transformation, the key directory with its numbers and text, and a sensor's RPC model.
_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)


@dataclass(frozen=True)
class Georeference:
    tags: list[Any]
    ground: Ground | None


def read_georeference(path: Path) -> Georeference | None:
    if not is_tiff(path):
        return None
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        tags = [(tag.code, tag.dtype, tag.count, _raw(tag, tiff), True) for tag in page.tags if tag.code in _TAGS]
        shape = page.imagelength, page.imagewidth
        return Georeference(tags, ground_of(page.geotiff_tags or {}, shape)) if tags else None


def _raw(tag: tifffile.TiffTag, tiff: tifffile.TiffFile) -> Any:
    """Keep text as its bytes: the keys point into it, and it need not be ASCII."""
    if not isinstance(tag.value, str):
        return tag.value
    tiff.filehandle.seek(tag.valueoffset)
    return tiff.filehandle.read(tag.count)


def write_geotiff(path: Path, mask: Mask, classes: Classes, place: Georeference) -> None:
    notes = tiff_notes(classes.names)
    with atomic_path(path, durable=False) as temporary:
        tifffile.imwrite(
            temporary,
            mask,
            photometric="palette",
            colormap=classes.palette().T.astype("uint16") * 257,
            compression="zlib",
            tile=(256, 256),
            metadata=None,
            extratags=[*place.tags, (GDAL_NODATA, "s", 0, str(IGNORE), True)],
            software=notes["software"],
            description=notes["description"],
        )
