"""ND2, LIF and CZI files, written here with only the fields that their libraries need."""

import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pytest

from rulesight.io.images.lazy import Failure
from rulesight.io.listing.catalogue import catalogue

PTZYXC = np.random.default_rng(0).integers(0, 4096, (2, 2, 3, 9, 11, 2), dtype=np.uint16)
RGB = np.random.default_rng(1).integers(0, 256, (9, 11, 3), dtype=np.uint8)
LIF_AXES = {"X": 1, "Y": 2, "Z": 3, "T": 4, "L": 5, "M": 10}
LIF_STEPS = {"Z": 2e-6, "T": 90}


def nd2_xml(name, value):
    if isinstance(value, dict):
        return f"<{name}>{''.join(nd2_xml(*item) for item in value.items())}</{name}>"
    kind = {bool: "bool", int: "lx_int32", float: "double", str: "CLxStringW"}[type(value)]
    return f'<{name} runtype="{kind}" value="{value}"/>'


def write_nd2(path, array, *, compress=False, calibrated=True, n_written=None):
    """Write PTZYXC. Three components are the colours of one channel."""
    positions, frames, slices, height, width, components = array.shape
    planes = array.reshape(-1, height, width, components)[:n_written]
    experiment = {}
    for kind, parameters in (
        (4, {"uiCount": slices, "dZStep": 2.0}),
        (1, {"uiCount": frames, "dStart": 0.0, "dPeriod": 1.0, "dAvgPeriodDiff": 90e3, "dDuration": 1.0}),
        (2, {"Points": {f"p{index}": {"dPosX": 1.0} for index in range(positions)}}),
    ):
        experiment = {"eType": kind, "uLoopPars": parameters, "ppNextLevelEx": {"no_name": experiment}}
    names = ["colour"] if components == 3 else ["DAPI", "GFP"]
    channel = {"uiCompCount": components // len(names), "pFluorescentProbe": {"m_sName": "dye"}}
    channels = {name: {"sDescription": name, **channel} for name in names}
    metadata = {
        "ImageAttributes!": {
            **dict.fromkeys(("uiBpcInMemory", "uiBpcSignificant"), 8 * array.itemsize),
            **{"uiWidth": width, "uiHeight": height, "uiComp": components, "uiWidthBytes": planes[0, 0].nbytes},
            **{"uiSequenceCount": len(planes), "eCompression": 0 if compress else 2},
        },
        "ImageMetadata!": experiment,
        "ImageMetadataSeq|0!": {
            **{"bCalibrated": calibrated, "dCalibration": 0.5},
            "sPicturePlanes": {"uiCount": len(names), "sPlane": channels},
        },
    }
    chunks = {name: nd2_xml("variant", value).encode() for name, value in metadata.items()}
    for number, plane in enumerate(planes):
        chunks[f"ImageDataSeq|{number}!"] = bytes(8) + (zlib.compress(plane.tobytes()) if compress else plane.tobytes())

    def chunk(name, content, name_length=4072):
        return struct.pack(f"<IIQ{name_length}s", 0x0ABECEDA, name_length, len(content), name.encode()) + content

    data, index = chunk("ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver2.1".ljust(64, b"\0"), 32), b""
    for name, content in chunks.items():
        index += name.encode() + struct.pack("<QQ", len(data), len(content))
        data += chunk(name, content)
    index += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(data))
    path.write_bytes(data + chunk("ND2 FILEMAP SIGNATURE NAME 0001!", index))
    return path


def write_lif(path, *images):
    """Write (name, array, axes) for each image. S is blue, green and red."""
    elements, blocks = "", b""
    for number, (name, array, axes) in enumerate(images):
        array = array.copy()  # for its strides
        channels = dimensions = ""
        for axis, length, stride in zip(axes, array.shape, array.strides, strict=True):
            if axis in "CS":
                channels = "".join(
                    f'<ChannelDescription DataType="0" ChannelTag="{3 - index if axis == "S" else 0}" BitInc="0" '
                    f'Resolution="{8 * array.itemsize}" BytesInc="{index * stride}" NameOfMeasuredQuantity="" '
                    'Min="0" Max="1" Unit="" LUTName="" IsLUTInverted="0"/>'
                    for index in range(length)
                )
            else:
                dimensions += (
                    f'<DimensionDescription DimID="{LIF_AXES[axis]}" NumberOfElements="{length}" '
                    f'Origin="0" Length="{(length - 1) * LIF_STEPS.get(axis, 5e-7)}" '
                    f'Unit="{"s" if axis == "T" else "m"}" BytesInc="{stride}" BitInc="0"/>'
                )
        elements += (
            f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
            f'<Memory Size="{array.nbytes}" MemoryBlockID="{number}"/></Element>'
        )
        blocks += struct.pack("<IIBQBI", 0x70, 16, 0x2A, array.nbytes, 0x2A, 1)
        blocks += str(number).encode("utf-16-le") + array.tobytes()
    xml = f'<Header Version="2"><Element Name="project"><Children>{elements}</Children></Element></Header>'
    path.write_bytes(struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le") + blocks)
    return path


def write_czi(path, blocks, *, compress=False):
    """Write (starts by axis, plane) for each block. A plane is 16-bit grey, or 8-bit blue, green and red.

    Beside the starts may stand a `zoom`, a `pyramid` type, `attached` bytes, and a `codec` as its number and encoder.
    """

    def segment(name, content):
        return struct.pack("<16sqq", name, len(content), len(content)) + content

    steps = {"X": 5e-7, "Y": 5e-7, "Z": 2e-6}
    distances = "".join(f'<Distance Id="{axis}"><Value>{step}</Value></Distance>' for axis, step in steps.items())
    xml = (
        f"<ImageDocument><Metadata><Scaling><Items>{distances}</Items></Scaling><Information><Image><Dimensions>"
        '<Channels><Channel Name="DAPI"/><Channel Name="GFP"/></Channels>'
        "</Dimensions></Image></Information></Metadata></ImageDocument>"
    ).encode()
    start = 32 + 512
    body, entries = segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml), b""
    for starts, plane in blocks:
        starts, sizes = {"X": 0, "Y": 0} | starts, {"X": plane.shape[1], "Y": plane.shape[0]}
        zoom, pyramid, attached = starts.pop("zoom", 1), starts.pop("pyramid", 0), starts.pop("attached", b"")
        codec, encode = starts.pop("codec", (6 if compress else 0, np.ndarray.tobytes))
        pixel_type = 3 if plane.ndim == 3 else 1
        entry = struct.pack("<2siq4xiB5xi", b"DV", pixel_type, start + len(body), codec, pyramid, len(starts))
        for axis, at in starts.items():
            size = sizes.get(axis, 1)
            entry += struct.pack("<4sii4xi", axis.encode(), at, int(size * zoom) if axis in sizes else 1, size)
        data = encode(plane)
        if compress:
            data = b"\3\1\1" + imagecodecs.zstd_encode(data[::2] + data[1::2])
        lengths = struct.pack("<4xiq", len(attached), len(data))
        body += segment(b"ZISRAWSUBBLOCK", lengths + entry.ljust(240, b"\0") + data + attached)
        entries += entry
    stamps = struct.pack("<iidd", 24, 2, 5, 95)
    entry = struct.pack("<2s10xq20x8s80s", b"A1", start + len(body), b"CZTIMS", b"TimeStamps")
    body += segment(b"ZISRAWATTACH", struct.pack("<i12x128s112x", len(stamps), entry) + stamps)
    attachments = start + len(body)
    body += segment(b"ZISRAWATTDIR", struct.pack("<i252x", 1) + entry)
    header = segment(
        b"ZISRAWFILE", struct.pack("<i48xqq4xq", 1, start + len(body), start, attachments).ljust(512, b"\0")
    )
    path.write_bytes(header + body + segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(blocks)) + entries))
    return path


def czi_blocks():
    return [
        ({"C": c, "Z": z, "T": t, "S": p}, PTZYXC[p, t, z, ..., c]) for p, t, z, c in np.ndindex(*PTZYXC.shape[:3], 2)
    ]


WRITERS = {
    "raw.nd2": lambda path: write_nd2(path, PTZYXC),
    "zlib.nd2": lambda path: write_nd2(path, PTZYXC, compress=True),
    "tiles.lif": lambda path: write_lif(path, ("scan", np.moveaxis(PTZYXC, -1, 3), "MTZCYX")),
    "namesakes.lif": lambda path: write_lif(path, *(("Series", np.moveaxis(p, -1, 1), "TCZYX") for p in PTZYXC)),
    "raw.czi": lambda path: write_czi(path, czi_blocks()),
    "zstd.czi": lambda path: write_czi(path, czi_blocks(), compress=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_scenes_frames_windows_and_calibration(tmp_path, sources, name):
    path, window = WRITERS[name](tmp_path / name), np.s_[1:, 2:7, 3:9]
    found = sources(path)
    assert [source.id for source in found] == [f"{path.stem}_s1", f"{path.stem}_s2"]
    for source, frames in zip(found, PTZYXC, strict=True):
        assert source.pixel_size == pytest.approx((2, 0.5, 0.5))
        assert source.channel_names == (() if path.suffix == ".lif" else ("DAPI", "GFP"))
        assert source.interval == 90
        assert source.can_stream
        assert np.array_equal([source.read(t).pixels for t in range(source.n_time_points)], frames)
        assert np.array_equal(source.read(1, window).pixels, frames[1][window])


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_fails_when_listed(tmp_path, name):
    path = WRITERS[name](tmp_path / name)
    data = path.read_bytes()
    for length in 0, 40, len(data) // 2, len(data) - 30:
        path.write_bytes(data[:length])
        last = catalogue([path]).entries[-1]
        assert isinstance(last, Failure)
        assert last.message.startswith(f"{path} is damaged or cut short")


def test_an_acquisition_that_was_stopped_is_not_filled_with_zeros(tmp_path, failure):
    assert "fewer planes" in failure(write_nd2(tmp_path / "x.nd2", PTZYXC, n_written=10))
    assert "planes are missing" in failure(write_czi(tmp_path / "x.czi", czi_blocks()[:11]))


def test_colours_come_back_as_red_green_blue(tmp_path, sources):
    stored = RGB[..., ::-1]
    write_nd2(tmp_path / "a.nd2", stored[None, None, None])
    write_lif(tmp_path / "b.lif", ("photo", stored, "YXS"))
    write_czi(tmp_path / "c.czi", [({}, stored)])
    images = [source.read() for source in sources(tmp_path)]
    assert [image.rgb for image in images] == [True] * 3
    assert np.array_equal([image.pixels for image in images], [RGB] * 3)


def test_an_uncalibrated_nd2_has_no_pixel_size(tmp_path, sources):
    assert sources(write_nd2(tmp_path / "x.nd2", PTZYXC, calibrated=False))[0].pixel_size is None


def test_czi_tiles_are_placed_with_the_later_on_top(tmp_path, sources):
    one, two = (np.full((2, 2), value, np.uint16) for value in (1, 2))
    path = write_czi(tmp_path / "x.czi", [({"X": -4, "Y": 8, "M": 1}, two), ({"X": -5, "Y": 7, "M": 0}, one)])
    (source,) = sources(path)
    assert source.read().pixels[..., 0].tolist() == [[1, 1, 0], [1, 2, 2], [0, 2, 2]]
    assert source.read(0, np.s_[1:, :2]).pixels[..., 0].tolist() == [[1, 2], [0, 2]]


@pytest.mark.parametrize(
    "codec",
    [
        (1, lambda plane: imagecodecs.jpeg_encode(plane[..., ::-1].copy(), level=100)),
        (2, lambda plane: imagecodecs.lzw_encode(plane.tobytes())),
        (4, lambda plane: imagecodecs.jpegxr_encode(plane[..., ::-1].copy())),
        (5, lambda plane: imagecodecs.zstd_encode(plane.tobytes())),
    ],
)
def test_a_red_czi_is_red_in_every_compression(tmp_path, sources, codec):
    (source,) = sources(write_czi(tmp_path / "x.czi", [({"codec": codec}, np.full((16, 24, 3), (9, 70, 220), "u1"))]))
    assert np.allclose(source.read().pixels, (220, 70, 9), atol=2)


def test_an_unknown_czi_compression_is_not_called_damage(tmp_path, failure):
    path = write_czi(tmp_path / "x.czi", [({"codec": (100, np.ndarray.tobytes)}, RGB)])
    assert "compression that cannot be read" in failure(path)


@pytest.mark.parametrize("level", [{"zoom": 2}, {"zoom": 2, "pyramid": 2}, {"pyramid": 1}])
def test_a_czi_pyramid_is_passed_over(tmp_path, sources, level):
    plane = PTZYXC[0, 0, 0, ..., 0]
    image = sources(write_czi(tmp_path / "x.czi", [({}, plane), (level, plane[::2, ::2])]))[0].read()
    assert np.array_equal(image.pixels[..., 0], plane)
    assert image.warnings == ()


def test_czi_channels_at_other_resolutions_are_resampled(tmp_path, sources):
    plane = np.uint16([[1, 1, 2, 2], [1, 1, 2, 2]])
    finer = plane.repeat(2, 0).repeat(2, 1)
    blocks = [({"C": 0}, plane), ({"C": 1, "zoom": 2}, plane[::2, ::2]), ({"C": 2, "zoom": 0.5}, finer)]
    image = sources(write_czi(tmp_path / "x.czi", blocks))[0].read()
    assert np.array_equal(image.pixels, np.dstack([plane] * 3))
    assert "resampled" in image.warnings[0]


@pytest.mark.parametrize("in_chunks", [True, False])
def test_a_czi_tile_covers_nothing_where_its_mask_is_off(tmp_path, sources, in_chunks):
    guid, mask = bytes.fromhex("67eae3cbfc5b2b49a16aece378031448"), struct.pack("<4I2B", 3, 2, 0, 1, 0x60, 0x80)
    attached = guid + struct.pack("<i", len(mask)) + mask if in_chunks else bytes(16) + guid + mask
    one, two = (np.full((2, 3), value, np.uint16) for value in (1, 2))
    (source,) = sources(write_czi(tmp_path / "x.czi", [({"M": 0}, one), ({"M": 1, "X": 1, "attached": attached}, two)]))
    assert source.read().pixels[..., 0].tolist() == [[1, 1, 2, 2], [1, 2, 1, 0]]
    assert source.read(0, np.s_[1:, 2:]).pixels[..., 0].tolist() == [[1, 0]]


def test_lif_xz_scans_keep_their_depth_step(tmp_path, sources):
    stack = PTZYXC[0, 0]
    stored = stack.transpose(1, 3, 0, 2)
    scans = ("xz", stored[0], "CZX"), ("one y", stored[:1], "YCZX"), ("xzy", stored, "YCZX")
    *sections, volume = (source.read() for source in sources(write_lif(tmp_path / "x.lif", *scans)))
    for section in sections:
        assert np.array_equal(section.pixels, stack[:, 0])
        assert section.pixel_size == pytest.approx((2, 0.5))
        assert "xz scan" in section.warnings[0]
    assert np.array_equal(volume.pixels, stack)
    assert volume.pixel_size == pytest.approx((2, 0.5, 0.5))


@pytest.mark.parametrize(
    ("extra", "library"), [("zarr", "zarr"), ("nd2", "nd2"), ("lif", "liffile"), ("czi", "czifile")]
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, failure, extra, library):
    monkeypatch.setitem(sys.modules, library, None)
    path = tmp_path / f"x.{extra}"
    create = path.mkdir if extra == "zarr" else path.touch
    create()
    assert f'pip install ".[{extra}]"' in failure(path)


def test_the_wavelengths_of_a_lif_scan_are_channels(tmp_path, sources):
    scan = PTZYXC[0, 0].transpose(0, 3, 1, 2)
    (source,) = sources(write_lif(tmp_path / "x.lif", ("scan", scan, "LCYX")))
    assert source.channel_names[2:4] == ("500 nm channel 1", "500 nm channel 2")
    assert np.array_equal(source.read().pixels, scan.reshape(6, 9, 11).transpose(1, 2, 0))
