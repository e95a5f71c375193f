"""TIFF files as series, time points and windows."""

import pickle
import struct
import time
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from rulesight.errors import InputError
from rulesight.io.images.lazy import Failure, check_channel, pick_channel
from rulesight.io.listing.catalogue import catalogue

TZCYX = np.random.default_rng(0).integers(0, 4096, (2, 3, 2, 37, 50), dtype=np.uint16)
FRAMES = np.moveaxis(TZCYX, 2, -1)
STACK, PLANE = TZCYX[0, :, 0], TZCYX[0, 0, 0]


def write(path, array, axes, metadata=(), **options):
    options.setdefault("photometric", "minisblack")
    tifffile.imwrite(path, array, metadata={"axes": axes, **dict(metadata)}, **options)
    return path


def windows(shape):
    ends = (st.lists(st.integers(0, length), min_size=2, max_size=2, unique=True) for length in shape)
    return st.tuples(*(pair.map(lambda pair: slice(*sorted(pair))) for pair in ends))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"imagej": True},
        {"imagej": True, "byteorder": ">", "truncate": True},  # as Fiji saves above 4 GB, with one directory
        {"ome": True, "bigtiff": True, "tile": (16, 32)},
        {"ome": True, "tile": (16, 16), "compression": "zstd"},
        {"rowsperstrip": 5, "compression": "lzw", "predictor": True, "byteorder": ">"},
        {"compression": "zlib"},
    ],
    ids=str,
)
def test_windows_of_a_hyperstack_are_slices_of_the_whole(tmp_path, sources, options):
    (source,) = sources(write(tmp_path / "x.tif", TZCYX, "TZCYX", **options))
    (flat,) = sources(tmp_path, project="max")
    source = pickle.loads(pickle.dumps(source))  # as a worker gets it
    assert (source.n_time_points, source.shape, source.n_channels, source.can_stream) == (2, (3, 37, 50), 2, True)
    assert np.array_equal(source.read(1).pixels, FRAMES[1])

    @given(st.integers(0, 1), windows(source.shape))
    def check(t, window):
        assert np.array_equal(source.read(t, window).pixels, FRAMES[t][window])
        assert np.array_equal(flat.read(t, window[1:]).pixels, FRAMES[t].max(axis=0)[window[1:]])

    check()


@pytest.mark.parametrize(
    ("options", "streams"),
    [
        ({}, True),
        ({"planarconfig": "separate", "tile": (16, 256), "compression": "zlib"}, True),
        ({"rowsperstrip": 3, "compression": "packbits"}, True),
        ({"rowsperstrip": 20, "compression": "zlib"}, False),
    ],
    ids=str,
)
def test_windows_of_a_wide_photograph_are_slices_of_the_whole(tmp_path, sources, options, streams):
    colour = np.random.default_rng(0).integers(0, 256, (20, 1500, 3), dtype=np.uint8)
    stored = np.moveaxis(colour, -1, 0) if "planarconfig" in options else colour
    tifffile.imwrite(tmp_path / "x.tif", stored, photometric="rgb", **options)
    (source,) = sources(tmp_path)
    assert (source.rgb, source.can_stream) == (True, streams)

    @given(windows(source.shape))
    def check(window):
        assert np.array_equal(source.read(0, window).pixels, colour[window])

    check()


def test_a_window_decodes_only_its_own_tiles(tmp_path, sources):
    path = write(tmp_path / "x.tif", PLANE, "YX", tile=(16, 16), compression="zlib")
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages.first.dataoffsets[-1])
        file.write(bytes(8))
    (source,) = sources(path)
    assert np.array_equal(source.read(0, np.s_[:32, :]).pixels[..., 0], PLANE[:32])
    with pytest.raises(InputError, match=r"x\.tif is damaged"):
        source.read()


def test_each_ome_series_is_an_image_with_its_own_calibration(tmp_path, sources):
    with tifffile.TiffWriter(tmp_path / "x.ome.tif") as writer:
        for plane, step, unit in (PLANE, 0.5, "µm"), (PLANE[:9], 250, "nm"):
            sizes = {f"PhysicalSize{axis}": step for axis in "YX"} | {f"PhysicalSize{axis}Unit": unit for axis in "YX"}
            writer.write(plane, metadata={"axes": "YX", **sizes})
    first, second = sources(tmp_path)
    assert (first.id, first.pixel_size, second.id, second.pixel_size) == ("x_s1", (0.5, 0.5), "x_s2", (0.25, 0.25))
    assert np.array_equal(second.read().pixels[..., 0], PLANE[:9])
    write(tmp_path / "x_s2.tif", PLANE, "YX")
    with pytest.raises(InputError, match="would share the ID 'x_s2'"):
        catalogue([tmp_path])


def test_an_ome_tiff_in_several_files_is_one_image_and_needs_them_all(tmp_path, failure):
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(3)
    )
    for z, plane in enumerate(STACK):
        description = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{z}">'
            '<Image><Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="50" SizeY="37" SizeZ="3" SizeC="1" SizeT="1">'
            f'<Channel SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"z{z}.ome.tif", plane, description=description, metadata=None)
    found = catalogue([tmp_path])
    (source,) = found.entries
    assert np.array_equal(source.read().pixels[..., 0], STACK)
    assert [reason for _, reason in found.skipped] == ["read as a part of z0.ome.tif"] * 2
    (tmp_path / "z2.ome.tif").unlink()
    assert "missing" in failure(tmp_path / "z0.ome.tif")


@pytest.mark.parametrize("ome", [True, False])
def test_a_pyramid_is_one_image_at_full_resolution(tmp_path, sources, ome):
    with tifffile.TiffWriter(tmp_path / "x.tif", bigtiff=True, ome=ome) as writer:
        writer.write(PLANE, tile=(16, 16), subifds=1 if ome else None)
        writer.write(PLANE[::2, ::2], tile=(16, 16), subfiletype=1)
    (source,) = sources(tmp_path)
    assert np.array_equal(source.read().pixels[..., 0], PLANE)


def test_three_frames_are_neither_slices_nor_colours(tmp_path, sources):
    (source,) = sources(write(tmp_path / "x.tif", STACK, "TYX", imagej=True))
    assert (source.n_time_points, source.shape, source.n_channels) == (3, (37, 50), 1)
    assert np.array_equal([source.read(t).pixels[..., 0] for t in range(3)], STACK)


def test_axes_come_from_the_option_then_the_file_then_the_run(tmp_path, sources, failure):
    bare = write(tmp_path / "bare.tif", STACK, "QYX")
    named = write(tmp_path / "named.tif", STACK, "CYX")
    assert "--axes" in failure(bare)
    assert "do not fit" in failure(bare, axes="TZYX")
    assert [source.axes for source in sources(tmp_path, fallback_axes="ZYX")] == ["ZYX", "CYX"]
    assert sources(named, axes="tyx", fallback_axes="ZYX")[0].n_time_points == 3


@pytest.mark.parametrize(
    ("unit", "options", "size", "origin"),
    [
        ("micron", {}, (2, 0.25, 0.5), "file"),
        ("micron", {"project": "max"}, (0.25, 0.5), "file"),
        ("micron", {"pixel_size": (1, 1)}, (2, 1, 1), "option"),
        ("micron", {"fallback_pixel_size": (9, 9, 9)}, (2, 0.25, 0.5), "file"),
        ("inch", {}, None, "none"),
        ("pixel", {"fallback_pixel_size": (9, 1, 1)}, (9, 1, 1), "option"),
    ],
)
def test_pixel_size_comes_from_the_option_then_the_file_then_the_run(tmp_path, sources, unit, options, size, origin):
    write(tmp_path / "x.tif", STACK, "ZYX", {"unit": unit, "spacing": 2}, imagej=True, resolution=(2, 4))
    (source,) = sources(tmp_path, **options)
    assert (source.pixel_size, source.pixel_source) == (size, origin)


def test_a_channel_is_chosen_by_name_or_by_number(tmp_path, sources):
    (source,) = sources(write(tmp_path / "x.ome.tif", TZCYX[0, 0], "CYX", {"Channel": {"Name": ["DAPI", "GFP"]}}))
    image = source.read()
    for channel in "gfp", "2":
        assert np.array_equal(pick_channel(image, channel).pixels[..., 0], TZCYX[0, 0, 1])
    with pytest.raises(InputError, match=r"differ \(1: DAPI, 2: GFP\).*--channel"):
        pick_channel(image, None)
    for channel in "0", "3", "RFP":
        with pytest.raises(InputError, match=f"no channel '{channel}'"):
            check_channel(source, channel)


def test_equal_channels_and_photographs_need_no_choice(tmp_path, sources):
    write(tmp_path / "equal.tif", np.stack([PLANE, PLANE]), "CYX")
    write(tmp_path / "grey.tif", np.dstack([PLANE] * 3), "YXS", photometric="rgb")
    write(tmp_path / "photo.tif", np.dstack(STACK), "YXS", photometric="rgb")
    equal, grey, photo = (source.read() for source in sources(tmp_path))
    assert [pick_channel(image, None).pixels.shape[-1] for image in (equal, grey, photo)] == [1, 1, 3]
    assert np.array_equal(pick_channel(grey, "green").pixels[..., 0], PLANE)
    assert np.array_equal(pick_channel(photo, "green").pixels[..., 0], STACK[1])


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}, {"ome": True, "tile": (16, 16)}, {}], ids=str)
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_truncated_time_lapse_fails_when_listed_and_fails_alone(tmp_path, kind, compression):
    write(tmp_path / "good.tif", PLANE, "YX")
    path = write(tmp_path / "cut.tif", TZCYX, "TZCYX", compression=compression, **kind)
    data = path.read_bytes()
    for share in 0.1, 0.5, 0.9:
        path.write_bytes(data[: int(share * len(data))])
        cut, good = catalogue([tmp_path]).entries
        assert isinstance(cut, Failure)
        assert "cut short" in cut.message
        assert good.shape == PLANE.shape


def test_a_file_that_changes_after_listing_is_not_read_from_memory(tmp_path, sources):
    path = write(tmp_path / "x.tif", PLANE, "YX", compression="zlib")
    (source,) = sources(path)
    time.sleep(0.03)  # younger files are never remembered
    assert np.array_equal(source.read(0, np.s_[:5, :5]).pixels[..., 0], PLANE[:5, :5])
    write(path, PLANE + 1, "YX", compression="zlib")
    assert np.array_equal(source.read(0, np.s_[:5, :5]).pixels[..., 0], PLANE[:5, :5] + 1)
    write(path, STACK, "ZYX")
    with pytest.raises(InputError, match="changed since it was listed"):
        source.read()


def test_above_the_limit_a_file_streams_or_is_refused_from_its_header(tmp_path, sources, failure):
    side = 17_000
    png = bytearray(imagecodecs.png_encode(PLANE))
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "x.png").write_bytes(png)
    with tifffile.TiffFile(
        write(tmp_path / "strip.tif", PLANE, "YX", compression="zlib", shaped=False), mode="r+"
    ) as f:
        for tag in "ImageWidth", "ImageLength", "RowsPerStrip":
            f.pages.first.tags[tag].overwrite(side)
    for name in "x.png", "strip.tif":
        assert "289,000,000 pixels in a plane, above the limit of 268,435,456" in failure(tmp_path / name)

    tiles = iter([zlib.compress(bytes([7]) * 1024**2)] * 17**2)
    options = {"shape": (side, side), "dtype": "u1", "tile": (1024, 1024), "compression": "zlib"}
    (slide,) = sources(write(tmp_path / "slide.tif", tiles, "YX", **options))
    assert slide.read(0, np.s_[-2:, -1:]).pixels.tolist() == [[[7]], [[7]]]
    with pytest.raises(InputError, match="above the limit"):
        slide.read()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("project", [None, "max"])
def test_a_pixel_that_is_not_finite_is_named_with_its_frame(tmp_path, sources, value, project):
    frames = TZCYX[:, :, 0].astype(np.float32)
    frames[1, :, 2, 3] = value
    (source,) = sources(write(tmp_path / "x.tif", frames, "TZYX"), project=project)
    assert source.read(0).pixels.max() == frames[0].max()
    with pytest.raises(InputError, match=r"x\.tif, time point 1, has NaN or infinite"):
        source.read(1)
