"""Pixel sizes in the dialects of TIFF."""

import json
import struct

import numpy as np
import pytest
import tifffile

from rulesight.io.formats.stored import micrometres

PLANE = np.zeros((32, 64), np.uint8)


def imagej(unit, per_unit, tag):
    return {"description": f"ImageJ=1.54f\nunit={unit}\n", "resolution": (per_unit,) * 2, "resolutionunit": tag}


def tags(per_unit, tag):
    return {"resolution": (per_unit,) * 2, "resolutionunit": tag}


def metaseries(state):
    values = {"state": ("bool", state), "x": ("float", 0.5), "y": ("float", 0.5), "units": ("string", "um")}
    props = (f'<prop id="spatial-calibration-{key}" type="{a}" value="{b}"/>' for key, (a, b) in values.items())
    return {"software": "MetaSeries", "description": f"<MetaData><PlaneInfo>{''.join(props)}</PlaneInfo></MetaData>"}


def private(code, text):
    return {"extratags": [(code, "B", len(text), text.encode("latin-1"), True)]}


SCN = (
    '<scn><collection><image><pixels><dimension r="0" ifd="0"/></pixels><view sizeX="32000" sizeY="16000"/></image>'
    "</collection></scn>"
)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        (imagej("um", 2e4, "centimeter"), 0.5),
        (imagej("micron", 2e4, "centimeter"), 0.5),
        (imagej("micron", 2, "centimeter"), 0.5),
        (imagej("\\u00B5m", 2, "none"), 0.5),
        (imagej("\\u212B", 2, "none"), 5e-5),
        (imagej("cm", 50, "centimeter"), 200),
        (imagej("cm", 300 / 2.54, "centimeter"), None),
        (imagej("inch", 50800, "inch"), None),
        (tags(2e4, "centimeter"), 0.5),
        (tags(2, "micrometer"), 0.5),
        (tags(1, "centimeter"), None),
        (tags(472, "centimeter"), None),
        (tags(50800, "inch"), None),
        (metaseries("on"), 0.5),
        (metaseries("off"), None),
        ({"description": "Aperio Image Library v12\n64x32|AppMag = 20|MPP = 0.5", "tile": (16, 16)}, 0.5),
        ({"description": "Aperio Image Library v12\n64x32|MPP = unknown", "tile": (16, 16)}, None),
        ({"description": SCN}, 0.5),
        (private(34682, "[Scan]\r\nPixelWidth=5e-007\r\nPixelHeight=5e-007\r\n"), 0.5),
        (private(34118, "0\r\nAP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 500.0 nm\r\n"), 0.5),
        (private(51123, json.dumps({"PixelSizeUm": 0.5})), 0.5),
        (private(51123, json.dumps({"PixelSizeUm": 0})), None),
        (
            private(700, '<Metadata><iScan ScanRes="0.5"/></Metadata>')
            | {"software": "Ventana", "description": "level=0 mag=20", "tile": (16, 16)},
            0.5,
        ),
    ],
)
def test_the_pixel_size_is_the_one_that_the_file_states(tmp_path, sources, options, size):
    tifffile.imwrite(tmp_path / "x.tif", PLANE, metadata=None, **options)
    assert sources(tmp_path)[0].pixel_size == (size and pytest.approx((size, size)))


def test_a_philips_slide_has_the_size_of_its_finest_level(tmp_path, sources):
    level = '<DataObject ObjectType="PixelDataRepresentation">'
    level += '<Attribute Name="DICOM_PIXEL_SPACING">"{0}" "{0}"</Attribute></DataObject>'
    xml = f"<DataObject><Attribute>{level.format(0.0005)}{level.format(0.001)}</Attribute></DataObject>"
    with tifffile.TiffWriter(tmp_path / "x.tif") as writer:
        writer.write(PLANE, tile=(16, 16), software="Philips DP v1.0", description=xml, metadata=None)
        writer.write(PLANE[::2, ::2], tile=(16, 16), metadata=None)
    assert sources(tmp_path)[0].pixel_size == pytest.approx((0.5, 0.5))


def test_an_lsm_file_states_metres(tmp_path, sources):
    info = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    values = {"MagicNumber": 0x0400494C, "StructureSize": info.nbytes, "VoxelSizeX": 5e-7, "VoxelSizeY": 2.5e-7}
    values |= {"DimensionX": 64, "DimensionY": 32, "DimensionZ": 1, "DimensionChannels": 1, "DimensionTime": 1}
    for name, value in values.items():
        info[name] = value
    with tifffile.TiffWriter(tmp_path / "x.lsm") as writer:
        writer.write(PLANE, metadata=None, extratags=[(34412, "B", info.nbytes, info.tobytes(), True)])
        writer.write(np.zeros((8, 8, 3), np.uint8), metadata=None, subfiletype=1, photometric="rgb")
    assert [source.pixel_size for source in sources(tmp_path)] == [pytest.approx((0.25, 0.5))]


def test_an_stk_file_states_fractions(tmp_path, sources):
    # Its first tag pairs the numbers of properties with values, or with where they lie: here, at the file's end.
    path, end = tmp_path / "x.stk", 4096
    pairs = (3, 1, 4, end, 5, end + 8, 6, end + 16)
    extratags = [(33628, "I", 8, pairs, True), (33629, "2I", 3, (0, 1, 2451545, 0, 2451545, 0), True)]
    tifffile.imwrite(path, PLANE, metadata=None, extratags=extratags)
    data = path.read_bytes().ljust(end, b"\0") + struct.pack("<5I3s", 1, 2, 1, 4, 3, b"um")
    for code, kind, written, meant in ((33628, 4, 8, 4), (33629, 5, 3, 1)):
        data = data.replace(struct.pack("<HHI", code, kind, written), struct.pack("<HHI", code, kind, meant))
    path.write_bytes(data)
    assert sources(path)[0].pixel_size == (0.25, 0.5)


@pytest.mark.parametrize(
    ("units", "size"),
    [
        (("pm", "picometer"), 1e-6),
        (("\u00c5", "\u212b", "\\u00C5", "angstrom", "Ångströms"), 1e-4),
        (("um", "\u00b5m", "\u03bcm", "\\u03BCm", "Microns", "micrometres"), 1),
        (("cm", "centimeter", "centimetre"), 1e4),
        (("pixel", "inch", "", "reference frame"), None),
    ],
)
def test_units_count_in_each_spelling(units, size):
    assert {micrometres(1, unit) for unit in units} == {size}


def test_the_overview_of_a_leica_slide_is_no_image(tmp_path, sources):
    image = '<image><pixels><dimension r="0" ifd="{}"/></pixels><view sizeX="{}" sizeY="{}"/></image>'
    images = image.format(0, 900000, 500000) + image.format(1, 32000, 16000)
    with tifffile.TiffWriter(tmp_path / "x.scn") as writer:
        xml = f'<scn><collection sizeX="900000" sizeY="500000">{images}</collection></scn>'
        writer.write(PLANE[:9], description=xml, metadata=None)
        writer.write(PLANE, metadata=None)
    assert [(source.id, source.pixel_size) for source in sources(tmp_path)] == [("x", (0.5, 0.5))]
