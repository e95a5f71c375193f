"""Files of electron microscopes, plate readers, Micro-Manager and cameras, written here with the fields that count."""

import json
import struct

import numpy as np
import pytest
import tifffile

from rulesight.io.listing.catalogue import catalogue

PLANE = np.zeros((48, 64), np.uint8)
STACK = np.random.default_rng(0).integers(0, 256, (3, 6, 8), np.uint8)
SENSOR = {"resolution": (1e4 / 6.45,) * 2, "resolutionunit": "centimeter"}


def private(code, text):
    return {"extratags": [(code, "B", len(text), text.encode("latin-1"), True)]}


def fei(width):
    return private(
        34682, f"[Scan]\r\nPixelWidth=5e-7\r\nPixelHeight=5e-7\r\n[Image]\r\nResolutionX={width}\r\nResolutionY=40\r\n"
    )


def gatan(unit):
    return {"extratags": [(65003, "s", 0, unit), (65004, "s", 0, unit), (65009, "d", 1, 500.0), (65010, "d", 1, 500.0)]}


def jeol(mode):
    return {
        "description": "<TemReporter><Eos><EosMode>eosTEM</EosMode></Eos><ImageFormingSystem>"
        f"<ModeString>{mode}</ModeString><SelectorValue>20</SelectorValue></ImageFormingSystem></TemReporter>",
        "resolution": (1000, 1000),
        "resolutionunit": "centimeter",
    }


@pytest.mark.parametrize(
    ("options", "size", "bar"),
    [
        (fei(64), 0.5, 8),
        (fei(128), None, 0),
        (private(34683, '<FeiImage><databarHeight>6</databarHeight><pixelWidth unit="nm">500</pixelWidth>'), 0.5, 6),
        (private(50431, "\xff\xd9\nImageStripSize=5\nPixelSizeX=500.0e-9\nPixelSizeY=500.0e-9\n"), 0.5, 5),
        (private(34118, "0\r\nAP_PIXEL_SIZE\r\nPixel Size = 31.25 nm\r\n"), 0.5, 0),
        (gatan("nm"), 0.5, 0),
        (gatan("1/nm") | SENSOR, None, 0),
        (jeol("MAG"), 0.5, 0),
        (jeol("DIFF"), None, 0),
    ],
)
def test_an_electron_microscope_gives_its_pixel_size_and_data_bar(tmp_path, sources, options, size, bar):
    tifffile.imwrite(tmp_path / "x.tif", PLANE, metadata=None, **options)
    (source,) = sources(tmp_path)
    assert source.pixel_size == (size and pytest.approx((size, size)))
    assert (source.data_bar, source.read(0, (slice(0, 4), slice(0, 4))).data_bar) == (bar, bar)


@pytest.mark.parametrize(
    ("version", "measurement", "size"), [(5, "a", 0.6), (7, "a", 0.6), (5, "b", None), (0, "a", None)]
)
def test_an_opera_has_the_pixel_size_of_its_own_index_and_never_of_its_sensor(
    tmp_path, sources, version, measurement, size
):
    notes = private(65500, '<Description xmlns="HarmonyV5"><MeasurementID>a</MeasurementID></Description>')
    sizes = "".join(f'<ImageResolution{axis} Unit="m">6E-07</ImageResolution{axis}>' for axis in "XY")
    images = ""
    for z in 1, 2, 3:
        tifffile.imwrite(tmp_path / f"r01c01f01p0{z}-ch1sk1fk1fl1.tiff", PLANE + z, metadata=None, **notes, **SENSOR)
        place = f'<ChannelID>1</ChannelID><PlaneID>{z}</PlaneID><PositionZ Unit="m">{2e-6 * z - 5e-6}</PositionZ>'
        images += f"<Image>{place}{sizes * (version == 5)}</Image>"
    maps = f'<Maps><Map><Entry ChannelID="1">{sizes}</Entry></Map></Maps>' * (version == 7)
    if version:
        (tmp_path / ("Index.xml" if version == 7 else "Index.idx.xml")).write_text(
            f'<Data xmlns="Harmony"><MeasurementID>{measurement}</MeasurementID>{maps}<Images>{images}</Images></Data>'
        )
    assert sources(tmp_path)[0].pixel_size == (size and pytest.approx((size, size)))
    (stack,) = sources(tmp_path, pattern=r"(?P<well>r\d+c\d+)f(?P<site>\d+)p(?P<z>\d+)-ch(?P<channel>\d)")
    assert (stack.shape, stack.pixel_size) == ((3, 48, 64), size and pytest.approx((2, size, size)))


def write_ndtiff(folder, places):
    """Write a plane for each place, filled with its number. Planes are 0.4 µm and time points 2 s apart."""
    folder.mkdir(parents=True)
    summary = json.dumps({"PixelSize_um": 0.5}).encode()
    data = struct.pack("<IIIII", 483729, 3, 3, 2355492, len(summary)) + summary
    start, index = 8 + len(data) + len(data) % 2, b""
    data = struct.pack("<2sHI", b"II", 42, start) + data.ljust(start - 8)
    for number, place in enumerate(places):
        notes = {"ElapsedTime-ms": 2000 * place.get("time", 0), "ZPosition_um_Intended": 0.4 * place.get("z", 0)}
        notes, pixels = json.dumps(notes).encode().ljust(80), len(data) + 6 + 9 * 12
        tags = [(256, 8), (257, 6), (258, 8), (259, 1), (262, 1), (273, pixels), (278, 6), (279, 48)]
        data += struct.pack("<H", 9) + b"".join(struct.pack("<HHII", code, 4, 1, value) for code, value in tags)
        data += struct.pack("<HHIII", 51123, 2, 80, pixels + 48, (pixels + 128) * (number + 1 < len(places)))
        data += bytes([number] * 48) + notes
        for text in json.dumps(place).encode(), b"x_NDTiffStack.tif":
            index += struct.pack("<I", len(text)) + text
        index += struct.pack("<8I", pixels, 8, 6, 0, 0, pixels + 48, 80, 0)
    (folder / "x_NDTiffStack.tif").write_bytes(data)
    (folder / "NDTiff.index").write_bytes(index)


def test_ndtiff_has_its_steps_and_channels_and_survives_a_stop(tmp_path, sources):
    places = [{"time": t, "channel": name, "z": z} for t in range(3) for name in ("GFP", "DAPI") for z in (-1, 0)]
    write_ndtiff(tmp_path / "run", places[:-1])
    (source,) = sources(tmp_path)
    assert (source.pixel_size, source.interval) == (pytest.approx((0.4, 0.5, 0.5)), 2)
    assert source.channel_names == ("GFP", "DAPI")
    assert source.read(1).pixels[:, 0, 0].tolist() == [[4, 6], [5, 7]]
    with pytest.raises(Exception, match="time point 2, lacks planes that the acquisition skipped"):
        source.read(2)


def test_each_recorded_tile_of_ndtiff_is_one_image(tmp_path, sources):
    write_ndtiff(tmp_path / "Full resolution", [{"row": 1, "column": 1}, {"row": -1, "column": 0}])
    write_ndtiff(tmp_path / "Downsampled_x2", [{"row": 0, "column": 0}])
    assert [each.read().pixels.max() for each in sources(tmp_path)] == [1, 0]


@pytest.mark.parametrize("version", [3, 4])
def test_digital_micrograph_gives_unsigned_bytes_and_no_thumbnail(tmp_path, sources, version):
    reader = pytest.importorskip("nionswift_plugin.DM_IO")
    data = reader.dm3_image_utils.ndarray_to_imagedatadict(STACK.view(np.int8)) | {"DataType": 6}
    data["Calibrations"] = {"Dimension": [{"Scale": scale, "Units": "nm"} for scale in (2.0, 4.0, 8.0)]}
    thumbnail = reader.dm3_image_utils.ndarray_to_imagedatadict(np.zeros((2, 2), np.int32))
    tags = {"ImageList": [{"ImageData": thumbnail}, {"ImageData": data}], "Thumbnails": [{"ImageIndex": 0}]}
    with (tmp_path / f"x.dm{version}").open("wb") as file:
        reader.parse_dm3.dm_write_header(file, version, tags)
    (source,) = sources(tmp_path)
    assert source.pixel_size == pytest.approx((0.008, 0.004, 0.002))
    assert np.array_equal(source.read().pixels[..., 0], STACK)


@pytest.mark.parametrize(
    ("is_volume", "size", "expected"), [(True, (20, 40, 80), (0.008, 0.004, 0.002)), (False, 1, None)]
)
def test_mrc_is_a_volume_or_a_series_of_images(tmp_path, sources, failure, is_volume, size, expected):
    mrcfile = pytest.importorskip("mrcfile")
    with mrcfile.new(path := tmp_path / "x.mrc", STACK.astype(">i2")) as file:
        file.set_volume() if is_volume else file.set_image_stack()
        file.voxel_size = size
    (source,) = sources(path)
    assert source.pixel_size == (expected and pytest.approx(expected))
    assert np.array_equal(source.read(source.n_time_points - 1).pixels[..., 0], STACK if is_volume else STACK[-1])
    path.write_bytes(path.read_bytes()[:-1])
    assert "cut short" in failure(path)


def write_movie(path, codec, frames):
    cv2 = pytest.importorskip("cv2")
    depth = [cv2.VIDEOWRITER_PROP_DEPTH, cv2.CV_16U, cv2.VIDEOWRITER_PROP_IS_COLOR, 0] if frames.itemsize == 2 else []
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter_fourcc(*codec), 5, (32, 32), depth)
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


@pytest.mark.parametrize(("name", "codec"), [("x.avi", "MJPG"), ("x.mp4", "mp4v"), ("x.mov", "mp4v")])
@pytest.mark.parametrize("colour", [(1, 1, 1), (0, 0, 1)])
def test_a_movie_gives_each_frame_in_any_order(tmp_path, sources, name, codec, colour):
    levels = np.arange(20, 240, 15)
    frames = np.broadcast_to(np.outer(levels, colour)[:, None, None], (len(levels), 32, 32, 3)).astype(np.uint8)
    (source,) = sources(write_movie(tmp_path / name, codec, frames).parent)
    assert (source.n_time_points, source.n_channels, source.interval) == (len(levels), 1 if all(colour) else 3, None)
    for t in 3, 4, 14, 0, 0:
        assert source.read(t).pixels[..., 0].mean() == pytest.approx(levels[t], abs=6)


def test_a_movie_keeps_16_bits(tmp_path, sources):
    frames = np.random.default_rng(0).integers(0, 4096, (2, 32, 32), np.uint16)
    assert np.array_equal(sources(write_movie(tmp_path / "x.avi", "FFV1", frames))[0].read(1).pixels[..., 0], frames[1])


def test_a_movie_among_stills_is_skipped_and_a_false_one_is_not_played(tmp_path, sources, failure):
    movie = write_movie(tmp_path / "x.avi", "MJPG", np.zeros((9, 32, 32, 3), np.uint8))
    tifffile.imwrite(tmp_path / "x.tif", PLANE)
    assert [path for path, _ in catalogue([tmp_path]).skipped] == [movie]
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile x.avi\n")
    assert "is no AVI" in failure(tmp_path / "list.mp4")
    movie.write_bytes(movie.read_bytes()[:-300])
    assert "cut short" in failure(movie)


def test_a_sound_file_that_cannot_be_read_is_not_called_damaged(tmp_path, failure):
    (tmp_path / "x.dcm").write_bytes(b"II*\0\xff\xff".ljust(128, b"\0") + b"DICM" + bytes(64))
    assert "is a DICOM file" in failure(tmp_path / "x.dcm")
    tifffile.imwrite(tmp_path / "x.tif", PLANE)
    with tifffile.TiffFile(tmp_path / "x.tif", mode="r+") as tiff:
        tiff.pages.first.tags["Compression"].overwrite(34661)
    assert "compression that cannot be read (JBIG)" in failure(tmp_path / "x.tif")


def test_a_single_slice_label_names_no_channels(tmp_path, sources):
    tifffile.imwrite(tmp_path / "x.tif", STACK, imagej=True, metadata={"axes": "CYX", "Labels": "Red"})
    assert sources(tmp_path)[0].channel_names == ()
