"""A GeoTIFF's place on the map: how much ground its pixels cover, and carrying that over to its labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from rulesight.atomic import atomic_path
from rulesight.io.images.labels import tiff_notes
from rulesight.io.photos.classes import IGNORE, Classes
from rulesight.io.photos.masks import Mask
from rulesight.io.photos.photo import GDAL_NODATA, is_tiff

if TYPE_CHECKING:
    from pyproj import CRS

Floats = NDArray[np.float64]

_GEOGRAPHIC, _USER_DEFINED = 2, 32767
_NODES = 129  # along each side, between which a pixel's area is interpolated
_TRUE_ENOUGH = 0.01  # UTM and national grids stay within this, and their users expect the areas that a GIS gives.
# By ProjCoordTransGeoKey: the projections of the whole world that stretch with latitude, and others that stretch.
_CYLINDERS = {7: "merc", 17: "eqc", 20: "mill"}
_STRETCHING = {15, 19, 21, 23, 25}


@dataclass(frozen=True)
class Ground:
    pixel_areas: Floats  # in square metres, at even steps from the first row and column to the last

    def areas(self, mask: Mask) -> Floats:
        """Give the square metres of each of the 256 values."""
        areas, nodes = np.zeros(256), np.arange(len(self.pixel_areas))
        down, across = (np.linspace(0, nodes[-1], length) for length in mask.shape)
        for place, row in zip(down, mask, strict=True):
            above, below = self.pixel_areas[[int(place), min(int(place) + 1, nodes[-1])]]
            areas += np.bincount(row, np.interp(across, nodes, above + place % 1 * (below - above)), 256)
        return areas


def ground_of(keys: dict[str, Any], shape: tuple[int, int]) -> Ground | None:
    """Give None where the keys do not tell. `keys` are named as tifffile names them."""
    from pyproj.exceptions import ProjError

    if (to_map := _to_map(keys)) is None:
        return None
    on_map, unit = abs(to_map[0, 0] * to_map[1, 1] - to_map[0, 1] * to_map[1, 0]), _metres_per_unit(keys)
    try:
        crs = _crs(keys)
        if crs is None or not (crs.is_projected or crs.is_geographic):
            is_plane = keys.get("GTModelTypeGeoKey") != _GEOGRAPHIC and not _stretches(keys)
            return Ground(np.full((1, 1), on_map * unit**2)) if unit and is_plane else None
        own = crs.axis_info[0].unit_conversion_factor
        unit = unit if unit and crs.is_projected else own  # As in GDAL, the key overrides the unit of the code.
        true = _pixel_areas(crs, to_map * unit / own, shape)
    except ProjError:
        return None
    if crs.is_projected and (abs(true - on_map * unit**2) < _TRUE_ENOUGH * true).all():
        return Ground(np.full((1, 1), on_map * unit**2))
    return Ground(true) if np.isfinite(true).all() else None


def _to_map(keys: dict[str, Any]) -> Floats | None:
    """Give the matrix (2, 3) from column, row and 1, counted from the image's corner, to the map's x and y."""
    if matrix := keys.get("ModelTransformation"):
        to_map = np.array(matrix, np.float64)[:2, [0, 1, 3]]
    elif len(scale := keys.get("ModelPixelScale", ())) > 1:
        column, row, _, x, y, _ = np.ravel(keys.get("ModelTiepoint", np.full(6, np.nan)))[:6]
        to_map = np.array([[scale[0], 0, x - column * scale[0]], [0, -scale[1], y + row * scale[1]]])
    else:
        return None
    if keys.get("GTRasterTypeGeoKey") == 2:  # The coordinates are those of a pixel's centre.
        to_map[:, 2] -= to_map[:, :2].sum(1) / 2
    return to_map


def _metres_per_unit(keys: dict[str, Any]) -> float | None:
    from pyproj.database import get_units_map

    units = {int(each.code): each.conv_factor for each in get_units_map("EPSG", "linear").values()}
    return units.get(keys.get("ProjLinearUnitsGeoKey", 0), keys.get("ProjLinearUnitSizeGeoKey"))


def _crs(keys: dict[str, Any]) -> "CRS | None":
    from pyproj import CRS

    is_geographic = keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC
    if 0 < (code := keys.get("GeographicTypeGeoKey" if is_geographic else "ProjectedCSTypeGeoKey", 0)) < _USER_DEFINED:
        return CRS.from_epsg(int(code))
    if esri := str(keys.get("PCSCitationGeoKey", "")).partition("ESRI PE String = ")[2]:
        return CRS.from_wkt(esri)
    if is_geographic or not (projection := _CYLINDERS.get(keys.get("ProjCoordTransGeoKey", 0))):
        return None
    # The choice of ellipsoid changes an area by less than 1%.
    return CRS(
        proj=projection,
        ellps="WGS84",
        lat_ts=keys.get("ProjStdParallel1GeoKey", 0),
        lat_0=keys.get("ProjCenterLatGeoKey", 0),
        k_0=keys.get("ProjScaleAtNatOriginGeoKey", 1),
        y_0=keys.get("ProjFalseNorthingGeoKey", 0) * (_metres_per_unit(keys) or 1),
    )


def _stretches(keys: dict[str, Any]) -> bool:
    name = f"{keys.get('GTCitationGeoKey', '')} {keys.get('PCSCitationGeoKey', '')}".lower()
    method = keys.get("ProjCoordTransGeoKey")
    return method in _STRETCHING if method else "mercator" in name and "transverse" not in name


def _pixel_areas(crs: "CRS", to_map: Floats, shape: tuple[int, int]) -> Floats:
    """Measure two lines through the centres of some pixels, on the ellipsoid."""
    from pyproj import CRS, Transformer
    from pyproj.crs import GeographicCRS

    globe = GeographicCRS(datum=crs.datum)  # in degrees, and with no shift of datum
    to_globe, geod = Transformer.from_crs(crs, globe, always_xy=True), CRS.get_geod(globe)
    rows, columns = np.meshgrid(*(np.linspace(0.5, length - 0.5, _NODES) for length in shape), indexing="ij")
    if geod is None:
        return np.full(rows.shape, np.nan)

    def place(right: float, down: float) -> tuple[Floats, Floats]:
        x, y = np.tensordot(to_map, [columns + right, rows + down, np.ones_like(rows)], 1)
        return to_globe.transform(x, y)

    (east, _, width), (south, _, height) = (geod.inv(*place(0, 0), *place(*step)) for step in ((0.05, 0), (0, 0.05)))
    return np.asarray(400 * width * height * abs(np.sin(np.radians(east - south))))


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
