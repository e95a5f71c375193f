"""Carry a GeoTIFF's place on the map over to its labels."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tifffile

from rulesight.atomic import atomic_path
from rulesight.io.formats.tiff import TIFF_SIGNATURES
from rulesight.io.photos.classes import Classes
from rulesight.io.photos.masks import Mask

# Pixel scale, tie points, transformation, the key directory with its numbers and text, and a sensor's RPC model.
_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_PROJECTED, _METRE, _WEB_MERCATOR = 1, 9001, 3857


@dataclass(frozen=True)
class Georeference:
    tags: list[Any]
    pixel_area: float | None  # in square metres, if the projection is in metres


def read_georeference(path: Path) -> Georeference | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        if file.read(4) not in TIFF_SIGNATURES:
            return None
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        tags = [(tag.code, tag.dtype, tag.count, _raw(tag, tiff), True) for tag in page.tags if tag.code in _TAGS]
        return Georeference(tags, _pixel_area(page.geotiff_tags or {})) if tags else None


def _raw(tag: tifffile.TiffTag, tiff: tifffile.TiffFile) -> Any:
    """Keep text as its bytes: the keys point into it, and it need not be ASCII."""
    if not isinstance(tag.value, str):
        return tag.value
    tiff.filehandle.seek(tag.valueoffset)
    return tiff.filehandle.read(tag.count)


def write_geotiff(path: Path, mask: Mask, classes: Classes, place: Georeference) -> None:
    with atomic_path(path, durable=False) as temporary:
        tifffile.imwrite(
            temporary,
            mask,
            photometric="palette",
            colormap=classes.palette().T.astype("uint16") * 257,
            compression="zlib",
            tile=(256, 256),
            metadata=None,
            extratags=place.tags,
        )


def _pixel_area(keys: dict[str, Any]) -> float | None:
    # A metre of Web Mercator is a true one only at the equator.
    in_metres = keys.get("GTModelTypeGeoKey") == _PROJECTED and keys.get("ProjLinearUnitsGeoKey") == _METRE
    if not in_metres or keys.get("ProjectedCSTypeGeoKey") == _WEB_MERCATOR:
        return None
    if matrix := keys.get("ModelTransformation"):
        return abs(matrix[0][0] * matrix[1][1] - matrix[0][1] * matrix[1][0])
    return abs(math.prod(scale[:2])) if (scale := keys.get("ModelPixelScale")) else None
