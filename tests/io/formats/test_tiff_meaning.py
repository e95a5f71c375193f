"""What the numbers and the axes of a TIFF mean."""

import numpy as np
import PIL.Image
import pytest
import tifffile

from rulesight.io.images.labels import read_labels
from rulesight.io.listing.catalogue import catalogue
from rulesight.io.photos.photo import read_photo

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(0, 256, (20, 30), dtype=np.uint8)
STACK = RANDOM.integers(0, 4096, (5, 20, 30), dtype=np.uint16)
RAMP = np.arange(256, dtype=np.uint16)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.tif"


@pytest.mark.parametrize(("dtype", "bits"), [("u1", 8), (">u2", 16)])
def test_white_is_zero_is_turned_round_except_in_labels(path, sources, dtype, bits):
    tifffile.imwrite(path, GREY.astype(dtype), photometric="miniswhite")
    image = sources(path)[0].read()
    assert np.array_equal(image.pixels[..., 0], 2**bits - 1 - GREY.astype(int))
    assert "inverted" in image.warnings[0]
    assert np.array_equal(read_photo(path).pixels, image.pixels)
    assert np.array_equal(read_labels(path), GREY)


def test_booleans_from_tifffile_and_an_inverting_lookup_table_keep_their_values(path, sources):
    tifffile.imwrite(path, GREY > 99)
    assert np.array_equal(sources(path)[0].read().pixels[..., 0], GREY > 99)
    tifffile.imwrite(path, GREY > 99, software="fax")
    assert np.array_equal(sources(path)[0].read().pixels[..., 0], GREY <= 99)
    tifffile.imwrite(path, GREY, photometric="miniswhite", description="ImageJ=1.54f\n", metadata=None)
    assert np.array_equal(sources(path)[0].read().pixels[..., 0], GREY)


@pytest.mark.parametrize(
    ("colours", "is_applied"),
    [
        (RANDOM.integers(0, 256, (3, 256)), True),
        ([RANDOM.permutation(256)] * 3, True),
        ([255 - RAMP] * 3, True),
        ([0 * RAMP, RAMP, 0 * RAMP], False),
        ([RAMP, RAMP, 255 - RAMP], False),
    ],
)
def test_a_palette_gives_colours_but_a_lookup_table_and_labels_give_numbers(path, sources, colours, is_applied):
    colours = np.array(colours, np.uint16)
    tifffile.imwrite(path, GREY, photometric="palette", colormap=colours * 257)
    (source,) = sources(path)
    expected = colours.T[GREY] if is_applied else GREY[..., None]
    assert (source.read().pixels == expected).all()
    assert (source.read(window=np.s_[3:9, 5:7]).pixels == expected[3:9, 5:7]).all()
    assert np.array_equal(read_labels(path), GREY)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    ("photometric", "red", "blue"),
    [
        ("separated", (0, 255, 255, 0), (255, 255, 0, 0)),
        ("ycbcr", (76, 85, 255), (29, 255, 107)),
        ("cielab", (138, 81, 70), (75, 68, 256 - 112)),
    ],
)
def test_other_colour_spaces_become_rgb(path, sources, photometric, red, blue, planar):
    pixels = np.array([[red, blue, blue]] * 2, np.uint8)
    options = {"photometric": photometric, "planarconfig": "separate" if planar else "contig", "subsampling": (1, 1)}
    tifffile.imwrite(path, np.moveaxis(pixels, -1, 0) if planar else pixels, **options)
    (source,) = sources(path)
    assert source.rgb
    assert np.allclose(
        source.read(window=np.s_[1:, :2]).pixels, [[(255, 0, 0), (0, 0, 255)]], atol=25
    )  # 8-bit CIELAB is coarse


def test_jpeg_is_converted_only_once(path, sources):
    tifffile.imwrite(path, np.full((32, 32, 3), (200, 40, 90), np.uint8), compression="jpeg")
    assert np.allclose(sources(path)[0].read().pixels, (200, 40, 90), atol=3)


def test_a_colour_space_without_a_conversion_is_refused_by_name(path, failure):
    tifffile.imwrite(path, np.zeros((8, 8, 4), np.uint16), photometric="separated")
    assert "CMYK" in failure(path)


@pytest.mark.parametrize("count", [3, 4])
def test_planes_saved_as_rgb_name_the_other_readings(path, sources, count):
    tifffile.imwrite(path, STACK[:count].astype(np.uint8), photometric="rgb", planarconfig="separate")
    assert "--axes ZYX for slices, --axes CYX for stains" in sources(path)[0].warnings[0]
    assert sources(path, axes="SYX")[0].warnings == ()
    for option in ("axes", "fallback_axes"):
        assert sources(path, **{option: "ZYX"})[0].read().pixels.shape == (count, 20, 30, 1)


def test_three_deep_samples_name_the_other_reading_and_a_photograph_does_not(path, sources):
    tifffile.imwrite(path, STACK[:3].T, photometric="rgb")
    assert "--axes YXC" in sources(path, fallback_axes="ZYX")[0].warnings[0]
    assert [(each.rgb, each.n_channels, each.warnings) for each in sources(path, axes="YXC")] == [(False, 3, ())]
    PIL.Image.fromarray(STACK[:3].T.astype(np.uint8)).save(path)
    assert sources(path)[0].warnings == ()


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"metadata": None}, {"imagej": True}])
def test_appended_slices_are_a_stack_once_the_axes_say_so(path, sources, options):
    for plane in STACK:
        tifffile.imwrite(path, plane, append="force", **options)
    for option in ("axes", "fallback_axes"):
        (source,) = sources(path, **{option: "ZYX"})
        assert source.id == "x"
        assert np.array_equal(source.read().pixels[..., 0], STACK)
    assert np.array_equal(sources(path, axes="TYX")[0].read(3, np.s_[2:5, :]).pixels[..., 0], STACK[3, 2:5])


def test_appended_slices_are_separate_images_otherwise_and_say_so(path, sources):
    for plane in STACK:
        tifffile.imwrite(path, plane, append=True)
    assert ["--axes ZYX" in source.warnings[0] for source in sources(path)] == [True] * 5
    assert "separate series" in catalogue([path], axes="TZYX").entries[0].message


def write_set(folder, description):
    """Write two images of two channels, each plane in a file of its own, and their companion."""
    images = ""
    for number, well in enumerate("ab"):
        planes = ""
        for channel in range(2):
            name = f"{well}{channel}.tif"
            tifffile.imwrite(folder / name, STACK[2 * number + channel], **description)
            planes += f'<TiffData FirstC="{channel}" IFD="0"><UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        images += (
            '<Image><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="30" SizeY="20" SizeC="2" SizeZ="1" SizeT="1" '
            f'PhysicalSizeX="0.5" PhysicalSizeY="0.25"><Channel Name="DAPI"/><Channel Name="GFP"/>'
            f"{planes}</Pixels></Image>"
        )
    companion = folder / "set.companion.ome"
    companion.write_text(f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">{images}</OME>')
    return companion


POINTER = {"description": '<OME><BinaryOnly MetadataFile="set.companion.ome"/></OME>', "metadata": None}


@pytest.mark.parametrize("description", [POINTER, {}, {"compression": "zlib"}])
def test_a_companion_gives_axes_names_and_size(tmp_path, sources, description):
    companion = write_set(tmp_path, description)
    for named in (tmp_path, companion):
        first, second = sources(named)
        assert (first.id, second.id) == ("a0", "b0")
        assert (second.channel_names, second.pixel_size, second.warnings) == (("DAPI", "GFP"), (0.25, 0.5), ())
        assert np.array_equal(second.read().pixels, np.moveaxis(STACK[2:4], 0, -1))


def test_a_damaged_or_missing_companion_is_named(tmp_path, sources, failure):
    companion = write_set(tmp_path, POINTER)
    companion.write_text("<OME>")
    assert companion.name in failure(tmp_path / "a0.tif")
    companion.unlink()
    assert companion.name in sources(tmp_path / "a0.tif")[0].warnings[0]
