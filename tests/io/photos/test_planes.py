import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from rulesight.errors import InputError
from rulesight.io.listing.catalogue import catalogue
from rulesight.io.photos.channels import Channels
from rulesight.io.photos.planes import Plane, name_of, pair_planes, read_plane, with_bands

RAMP = np.arange(100, dtype=np.uint16).reshape(10, 10, 1)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(1, 6), st.integers(1, 300), st.integers(0, 30_000))
def test_a_cameras_gain_and_offset_do_not_change_the_picture(count, gain, offset):
    plane = Plane("a", np.repeat(RAMP * gain + offset, count, -1))
    found = Channels.of([plane]).photo(plane).channels()
    assert found.shape == (max(count, 3), 10, 10)
    assert np.allclose(found, RAMP[..., 0] / 99, atol=0.003)


def test_an_image_without_a_stain_stays_dark_and_photographs_keep_their_values():
    stained, blank = Plane("a", np.dstack([RAMP, 100 * RAMP])), Plane("b", np.dstack([RAMP, RAMP]))
    assert Channels.of([stained, blank]).photo(blank).rgb()[1].max() < 0.02
    photograph = Plane("c", np.repeat(RAMP, 3, -1).astype(np.uint8), is_rgb=True)
    assert Channels.of([photograph]).photo(photograph).rgb().max() == pytest.approx(99 / 255)
    with pytest.raises(InputError, match="a and c differ in their number of channels"):
        Channels.of([stained, photograph])


def test_pixels_without_data_set_no_level(tmp_path):
    pixels = np.where(RAMP < 50, np.nan, RAMP + 1000).astype(np.float32)[..., 0]
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(42113, 2, 0, "nan")])
    plane = read_plane(catalogue([tmp_path]).entries[0])
    assert np.array_equal(plane.nodata, np.isnan(pixels))
    assert Channels.of([plane]).low == pytest.approx([1050], abs=0.1)


def test_three_unnamed_pages_are_bands_but_five_are_not(tmp_path):
    for count in 3, 5:
        tifffile.imwrite(tmp_path / f"{count}.tif", np.zeros((count, 8, 9), np.uint8), photometric="minisblack")
    three, five = map(with_bands, catalogue([tmp_path]).entries)
    assert (name_of(three), read_plane(three).pixels.shape) == ("3.tif", (8, 9, 3))
    with pytest.raises(InputError, match="--axes"):
        read_plane(five)


def test_each_series_needs_a_mask_of_its_own(tmp_path):
    for folder in "images", "labels":
        (tmp_path / folder).mkdir()
    with tifffile.TiffWriter(tmp_path / "images/a.ome.tif") as file:
        for _ in range(3):
            file.write(RAMP[..., 0])
    for name in "a", "a_s2_mask":
        Image.new("L", (10, 10)).save(tmp_path / f"labels/{name}.png")
    pairs = pair_planes(catalogue([tmp_path]).entries, tmp_path)
    assert [pair.mask and pair.mask.name for _, pair in pairs] == [None, "a_s2_mask.png", None]
