import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from rulesight.io.photos.photo import photo_from_array, read_photo, upright, upright_boxes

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


@pytest.mark.parametrize(("dtype", "level", "glint"), [(np.uint16, 3000, 4200), (np.float32, 0.7, 2.1)])
def test_one_glint_does_not_change_white(dtype, level, glint):
    pixels = np.full((64, 64), level, dtype)
    white = photo_from_array(pixels).white
    pixels[0, 0] = glint
    assert photo_from_array(pixels).white == white


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_turn_with_their_pixels(orientation):
    pixels = np.zeros((10, 20), bool)
    pixels[1:3, 4:12] = True
    turned = upright(pixels, orientation)
    rows, columns = np.nonzero(turned)
    expected = np.divide([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], turned.shape[::-1] * 2)
    assert upright_boxes(np.float32([[0.2, 0.1, 0.6, 0.3]]), orientation)[0] == pytest.approx(expected)


def test_a_tiffs_internal_mask_is_no_second_image(tmp_path):
    with tifffile.TiffWriter(tmp_path / "map.tif") as tiff:
        tiff.write(np.full((8, 8, 3), (1, 2, 3), np.uint8), metadata=None)
        tiff.write(np.ones((8, 8), bool), subfiletype=4, photometric="mask", metadata=None)
    assert read_photo(tmp_path / "map.tif").pixels[0, 0].tolist() == [1, 2, 3]
