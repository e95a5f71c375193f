import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from rulesight.io.photos import read_photo

PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photographs_are_turned_upright_as_pillow_turns_them(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=exif)
    assert np.array_equal(
        read_photo(tmp_path / "a.jpg").pixels, ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg"))
    )


@pytest.mark.parametrize(
    ("white", "dtype"), [(255, "u1"), (255, "u2"), (4095, "u2"), (65535, ">u2"), (1, "f4"), (255, "f8")]
)
def test_bit_depths_agree(tmp_path, white, dtype):
    tifffile.imwrite(tmp_path / "a.tif", (PIXELS * (white / 255)).astype(dtype), photometric="rgb")
    assert read_photo(tmp_path / "a.tif").rgb() == pytest.approx(PIXELS.transpose(2, 0, 1) / 255, abs=1e-3)


def test_a_dark_16_bit_image_stays_dark_where_darkness_matters(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((4, 5), 257 * 10, np.uint16))
    assert read_photo(tmp_path / "a.tif", may_be_dark=True).rgb() == pytest.approx(np.full((3, 4, 5), 10 / 255))
