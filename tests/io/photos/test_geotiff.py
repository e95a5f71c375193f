import math

import numpy as np
import pytest
import tifffile

from rulesight.io.photos import read_photo
from rulesight.io.photos.geotiff import ground_of, read_georeference

RADIUS = 6378137  # of WGS 84
SIXTY = math.radians(60)
MERCATOR_Y = RADIUS * math.asinh(math.tan(SIXTY))
PLACE = [(33550, "d", 3, (1, 1, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0))]


def area(x, y, side=1, **keys):
    keys = {"GTModelTypeGeoKey": 1, "ModelPixelScale": [side, side, 0], "ModelTiepoint": [0, 0, 0, x, y, 0]} | keys
    return (ground := ground_of(keys, (10, 10))) and ground.areas(np.zeros((10, 10), np.uint8))[0]


@pytest.mark.parametrize(
    ("y", "keys", "expected"),
    [
        (MERCATOR_Y, {"ProjectedCSTypeGeoKey": 3857}, 25),
        (8362698.5, {"ProjectedCSTypeGeoKey": 3395}, 25),
        (RADIUS * SIXTY, {"ProjectedCSTypeGeoKey": 4087}, 50),
        (RADIUS * SIXTY, {"ProjectedCSTypeGeoKey": 32767, "ProjCoordTransGeoKey": 17}, 50),
        (8362698.5, {"ProjectedCSTypeGeoKey": 32767, "ProjCoordTransGeoKey": 7}, 25),
    ],
)
def test_cylinders_are_corrected_for_latitude(y, keys, expected):
    assert area(0, y, ProjLinearUnitsGeoKey=9001, **keys) == pytest.approx(expected, rel=0.01)


def test_the_code_gives_the_unit_where_its_key_is_missing(tmp_path):
    keys = 1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 25832
    tifffile.imwrite(tmp_path / "a.tif", mask := np.zeros((5, 6), np.uint8), extratags=[*PLACE, (34735, "H", 12, keys)])
    assert read_georeference(tmp_path / "a.tif").ground.areas(mask)[0] == 30
    assert area(1e6, 2e5, ProjectedCSTypeGeoKey=2263) == pytest.approx(100 * (1200 / 3937) ** 2)  # in survey feet


def test_a_map_of_the_world_in_degrees_gives_the_areas_of_its_zones():
    keys = {"GTModelTypeGeoKey": 2, "GeographicTypeGeoKey": 4326}
    keys |= {"ModelPixelScale": [1, 1, 0], "ModelTiepoint": [0, 0, 0, -180, 90, 0]}
    mask = np.zeros((180, 360), np.uint8)
    mask[60:120] = 1  # Half of a sphere lies within 30 degrees of its equator.
    assert ground_of(keys, mask.shape).areas(mask)[:2] == pytest.approx([2 * math.pi * 6371007**2] * 2, rel=0.005)


@pytest.mark.parametrize(
    "keys", [{}, {"ProjectedCSTypeGeoKey": 1}, {"ProjCoordTransGeoKey": 23, "ProjLinearUnitsGeoKey": 9001}]
)
def test_an_unknown_scale_gives_no_area(keys):
    assert area(0, 0, **keys) is None


@pytest.mark.parametrize(
    ("dtype", "value"), [("u1", "0"), ("u2", "65535"), ("f4", "nan"), ("f4", "-3.4028234663852886e+38")]
)
def test_nodata_is_where_every_band_has_its_value_and_is_not_white(tmp_path, dtype, value):
    pixels = np.full((6, 8, 3), 200, dtype)
    pixels[:, :2] = pixels[0, 5, 0] = float(value)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extratags=[(42113, "s", 0, value)])
    photo = read_photo(tmp_path / "a.tif")
    assert (photo.nodata.sum(), photo.nodata[:, :2].all(), photo.white) == (12, True, 255)


def test_an_alpha_band_or_a_mask_marks_nodata(tmp_path):
    pixels = np.full((6, 8, 4), 255, np.uint8)
    pixels[0, :, 3] = 0
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extratags=PLACE)
    with tifffile.TiffWriter(tmp_path / "b.tif") as file:
        file.write(pixels[..., :3], photometric="rgb", extratags=PLACE, metadata=None)
        file.write(pixels[..., 3] > 0, photometric="mask", subfiletype=4, metadata=None)
    for name in "a.tif", "b.tif":
        assert np.array_equal(read_photo(tmp_path / name).nodata, pixels[..., 3] == 0)
