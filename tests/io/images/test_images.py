import struct
import zlib

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile

from rulesight.errors import InputError
from rulesight.io.images.image import arrange, errors_naming, image_from_array, read_stored

GREY = np.random.default_rng(0).integers(0, 128, (20, 30), dtype=np.uint8)
COLOUR = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])
STACK = np.stack([GREY + z for z in range(5)])


def read_image(path, **options):
    with errors_naming(path):
        return arrange(read_stored(path), **options)


def refusal(path, **options) -> str:
    with pytest.raises(InputError) as caught:
        read_image(path, **options)
    message = str(caught.value)
    assert message.startswith(str(path))
    assert "\n" not in message
    return message


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", "i2", "u4", "f2", ">f4", "f8"])
@pytest.mark.parametrize("options", [{}, {"tile": (16, 16), "compression": "lzw"}, {"bigtiff": True}])
def test_tiffs_keep_their_values_and_type(tmp_path, dtype, options):
    tifffile.imwrite(tmp_path / "x.tif", GREY.astype(dtype), **options)
    image = read_image(tmp_path / "x.tif")
    assert image.pixels.dtype == np.dtype(dtype).newbyteorder("=")
    assert np.array_equal(image.pixels, GREY[..., None])
    assert (image.axes, image.shape, image.pixel_size, image.pixel_source) == ("YX", (20, 30), None, "none")


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P"])
def test_grey_is_one_channel_however_it_is_stored(tmp_path, suffix, mode):
    PIL.Image.fromarray(GREY).convert(mode).save(tmp_path / f"x.{suffix}")
    assert np.array_equal(read_image(tmp_path / f"x.{suffix}").pixels, GREY[..., None])


@pytest.mark.parametrize(("samples", "channels"), [(1, 1), (2, 1), (3, 3), (4, 3)])
def test_png_keeps_sixteen_bits_and_drops_alpha(tmp_path, samples, channels):
    deep = np.dstack([COLOUR, GREY]).astype(np.uint16) * 301
    (tmp_path / "x.png").write_bytes(imagecodecs.png_encode(deep[..., :samples].copy()))
    image = read_image(tmp_path / "x.png")
    assert np.array_equal(image.pixels, deep[..., :channels])
    assert image.channel_names == (("red", "green", "blue") if channels == 3 else ())
    assert any("alpha" in text for text in image.warnings) == (samples > channels)
    assert any("--axes YXC" in text for text in image.warnings) == (channels == 3)


def test_a_rotated_jpeg_stays_as_stored_and_warns(tmp_path):
    exif = PIL.Image.Exif()
    exif[274] = 6
    PIL.Image.fromarray(COLOUR).save(tmp_path / "x.jpg", exif=exif)
    image = read_image(tmp_path / "x.jpg")
    assert image.pixels.shape == (20, 30, 3)
    assert "rotation" in image.warnings[0]


def test_imagej_gives_axes_calibration_and_channel_names(tmp_path):
    zcyx = np.stack([STACK[:3], STACK[2:]], axis=1)
    metadata = {"axes": "ZCYX", "unit": "nm", "spacing": 2, "zunit": "um", "Labels": ["DAPI", "GFP"] * 3}
    tifffile.imwrite(tmp_path / "x.tif", zcyx, imagej=True, resolution=(1 / 250, 1 / 500), metadata=metadata)
    image = read_image(tmp_path / "x.tif")
    assert np.array_equal(image.pixels, zcyx.transpose(0, 2, 3, 1))
    assert image.pixel_size == pytest.approx((2, 0.5, 0.25))
    assert (image.axes, image.pixel_source, image.channel_names) == ("ZCYX", "file", ("DAPI", "GFP"))


def test_ome_gives_calibration_and_the_argument_overrides_it(tmp_path):
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "Channel": {"Name": ["a", "b"]}}
    tifffile.imwrite(tmp_path / "x.ome.tif", STACK[:2], metadata=metadata)
    image = read_image(tmp_path / "x.ome.tif")
    assert (image.pixels.shape, image.pixel_size, image.channel_names) == ((20, 30, 2), (0.5, 0.5), ("a", "b"))
    image = read_image(tmp_path / "x.ome.tif", pixel_size=(9, 1, 2))
    assert (image.pixel_size, image.pixel_source) == ((1, 2), "option")
    assert "positive" in refusal(tmp_path / "x.ome.tif", pixel_size=(0, 1))


def test_dpi_is_no_pixel_size(tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", GREY, imagej=True, resolution=(72, 72), metadata={"unit": "inch"})
    assert read_image(tmp_path / "x.tif").pixel_size is None


def test_axes_are_never_guessed_from_lengths(tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", STACK)
    assert "axes QYX" in refusal(tmp_path / "x.tif")
    assert "do not fit" in refusal(tmp_path / "x.tif", axes="YX")
    assert read_image(tmp_path / "x.tif", axes="CYX").pixels.shape == (20, 30, 5)
    stack = read_image(tmp_path / "x.tif", axes="ZYX", pixel_size=(0.5, 0.5))
    assert (stack.pixels.shape, stack.pixel_size) == ((5, 20, 30, 1), (0.5, 0.5, 0.5))
    assert "z step" in stack.warnings[0]


def test_time_series_and_several_series_are_refused_but_a_thumbnail_is_not(tmp_path):
    tifffile.imwrite(tmp_path / "t.tif", STACK, imagej=True, metadata={"axes": "TYX"})
    assert "time-lapse of 5 time points" in refusal(tmp_path / "t.tif")
    for name, subfiletype in ("two.tif", 0), ("preview.tif", 1):
        with tifffile.TiffWriter(tmp_path / name) as writer:
            writer.write(GREY)
            writer.write(GREY[:7, :7], subfiletype=subfiletype)
    assert "2 separate images" in refusal(tmp_path / "two.tif")
    assert read_image(tmp_path / "preview.tif").shape == (20, 30)


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}, {}, {"shaped": False}])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_truncated_stack_is_never_a_shorter_or_altered_stack(tmp_path, kind, compression):
    path = tmp_path / "x.tif"
    tifffile.imwrite(path, STACK, metadata={"axes": "ZYX"}, compression=compression, **kind)
    whole = path.read_bytes()
    for length in range(0, len(whole), 97):
        path.write_bytes(whole[:length])
        try:
            pixels = read_image(path, axes="ZYX").pixels
        except InputError:
            continue
        assert np.array_equal(pixels[..., 0], STACK)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif"])
def test_damaged_files_get_one_line(tmp_path, suffix):
    path = tmp_path / f"x.{suffix}"
    assert "cannot be opened" in refusal(path)
    PIL.Image.fromarray(COLOUR).save(path)
    path.write_bytes(path.read_bytes()[:-100])
    assert "cut short" in refusal(path)
    path.write_text("no image")
    assert "not a readable" in refusal(path)


@pytest.mark.parametrize("side", [20_000, 100_000])
def test_a_huge_header_is_refused_before_decoding(tmp_path, side):
    png = bytearray(imagecodecs.png_encode(GREY))
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "x.png").write_bytes(png)
    assert "limit of 268,435,456" in refusal(tmp_path / "x.png")
    tifffile.imwrite(tmp_path / "x.tif", GREY, metadata=None, compression="zlib")
    with tifffile.TiffFile(tmp_path / "x.tif", mode="r+") as tiff:
        for tag in "ImageWidth", "ImageLength", "RowsPerStrip":
            tiff.pages.first.tags[tag].overwrite(side)
    assert "above the limit" in refusal(tmp_path / "x.tif")


def test_arrays_are_checked_like_files():
    assert image_from_array(np.dstack([GREY] * 4), "YXS").pixels.shape == (20, 30, 1)
    with pytest.raises(InputError, match="The array has NaN or infinite"):
        image_from_array(np.array([[np.nan, 1], [np.inf, 0]]), "YX")
    with pytest.raises(InputError, match="complex"):
        image_from_array(GREY * 1j, "YX")


def test_imagej_leaves_out_a_z_step_of_one(tmp_path):
    description = "ImageJ=1.53t\nimages=5\nslices=5\nunit=micron\n"
    tifffile.imwrite(
        tmp_path / "z.tif", np.ones((5, 8, 8), "u1"), description=description, metadata=None, resolution=(4, 4)
    )
    assert read_image(tmp_path / "z.tif").pixel_size == (1, 0.25, 0.25)
