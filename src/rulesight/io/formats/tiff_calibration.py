"""Find the pixel size and the data bar of a TIFF in the metadata of whichever program or instrument wrote it."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

import tifffile
from tifffile import RESUNIT, TiffFile, TiffPageSeries

from rulesight.io.formats.stored import even_interval, known_steps, micrometres

_FLEX_TAG, _HARMONY_TAG = 65200, 65500
_INDEX_NAMES = "Index.idx.xml", "Index.xml", "Index.ref.xml"
_MOST_RECORDS = 5000  # An index may list a million files, and repeats each channel's size for all of them.
_Sizes = dict[str, tuple[float, ...] | None]  # by channel number
Steps = tuple[float, ...] | None

MAX_MICROSCOPE_PIXEL_UM = 50
_PRINT_DPI = (72, 75, 96, 100, 120, 144, 150, 180, 200, 220, 240, 254, 300, 350, 400, 600, 720, 800, 1200, 2400, 4800)
_METRIC_UNITS = {RESUNIT.CENTIMETER: "cm", RESUNIT.MILLIMETER: "mm", RESUNIT.MICROMETER: "um"}
SIS_TAGS = 33560, 33471
_PHENOM_TAG, _TESCAN_TAG = 34683, 50431
_GATAN_TAGS = {"z": (65011, 65005), "y": (65010, 65004), "x": (65009, 65003)}  # a step and its unit
# Instruments leave out or garble what they do not know, which must not fail the image.
_GARBLED = LookupError, TypeError, ValueError, ZeroDivisionError, ElementTree.ParseError, OSError


def _harmony_pixel_size(page: tifffile.TiffPage) -> tuple[float, ...] | None:
    """The tags of an Opera or Operetta describe its sensor. The size is in an index, or in each old .flex file."""
    flex = page.tags.valueof(_FLEX_TAG, "")
    if isinstance(flex, str) and "ImageResolutionX" in flex:
        return _harmony_size(ElementTree.fromstring(flex))
    path = Path(page.parent.filehandle.path)
    own = re.search(r"<MeasurementID>([^<]+)", str(page.tags.valueof(_HARMONY_TAG, "")[:2000]))
    channel = re.search(r"-ch(\d+)", path.name)
    for folder, name in itertools.product(path.parents[:2], _INDEX_NAMES):
        if (index := folder / name).is_file():
            measurement, sizes = _read_index(index, index.stat().st_mtime_ns)
            if not (own and measurement) or own[1] == measurement:
                choices = {sizes[channel[1]]} if channel and channel[1] in sizes else set(sizes.values())
                return choices.pop() if len(choices) == 1 else None
    return None


def _harmony_size(record: ElementTree.Element) -> tuple[float, ...] | None:
    y, x = (record.find(f".//{{*}}ImageResolution{axis}") for axis in "YX")
    if y is None or x is None:
        return None
    return known_steps(None, *(micrometres(each.text or 0, each.get("Unit", "m")) for each in (y, x)))


@lru_cache(maxsize=16)
def _read_index(path: Path, _modified: int) -> tuple[str | None, _Sizes]:
    """Give the measurement's ID and its sizes. Version 5 states them for each image, later ones once in a map."""
    measurement, n_records = None, 0
    sizes: _Sizes = {}
    heights: dict[str, dict[str | None, float]] = defaultdict(dict)  # by channel and plane
    with path.open("rb") as file:
        for _, node in ElementTree.iterparse(file):
            tag = node.tag.rpartition("}")[2]
            if tag == "MeasurementID":
                measurement = measurement or node.text
            elif tag in ("Image", "Entry") and (channel := node.get("ChannelID") or node.findtext("{*}ChannelID")):
                sizes[channel] = sizes.get(channel) or _harmony_size(node)
                if (height := node.find("{*}PositionZ")) is not None and height.get("Unit", "m") == "m":
                    heights[channel].setdefault(node.findtext("{*}PlaneID"), 1e6 * float(height.text or 0))
                if (n_records := n_records + 1) == _MOST_RECORDS:
                    break
            if tag in ("Image", "Entry", "Well"):
                node.clear()
    return measurement, {
        channel: size and known_steps(even_interval(sorted(heights[channel].values())), *size)
        for channel, size in sizes.items()
    }


def pixel_size_of(tiff: TiffFile, series: TiffPageSeries, ome: ElementTree.Element | None) -> Steps:
    """Give micrometres along (y, x) or (z, y, x), from the first source that states them."""
    if ome is not None and (steps := _ome(ome)):
        return steps
    page = series.keyframe
    for dialect, read in _DIALECTS.items():
        with suppress(*_GARBLED):
            if getattr(tiff, f"is_{dialect}") and (steps := read(tiff, series)):
                return steps
    for is_from, read_page in _INSTRUMENTS:
        if is_from(page):
            with suppress(*_GARBLED):
                return read_page(page)
            return None
    return _resolution_tags(page)


def data_bar_of(page: tifffile.TiffPage) -> int:
    """Count the rows that an electron microscope says it added below the picture, to show its settings."""
    rows = 0
    with suppress(*_GARBLED):
        if scanned := (page.parent.fei_metadata or {}).get("Image"):
            rows = (page.imagelength - scanned["ResolutionY"]) * (scanned["ResolutionX"] == page.imagewidth)
        elif _TESCAN_TAG in page.tags:
            rows = int(_noted(page, _TESCAN_TAG, r"ImageStripSize=(\d+)")[0])
        else:
            rows = int(_noted(page, _PHENOM_TAG, r"<databarHeight>(\d+)")[0])
    return int(rows) if 0 < rows < page.imagelength / 2 else 0


def _noted(page: tifffile.TiffPage, tag: int, pattern: str) -> tuple[str, ...]:
    """Search the text of a private tag, in which binary data may lie too. Raise a LookupError if it is not there."""
    value = page.tags[tag].value
    if match := re.search(pattern, value.decode(errors="replace") if isinstance(value, bytes) else str(value)):
        return match.groups()
    raise LookupError(pattern)


def _steps(unit: str, y: float | str, x: float | str, z: float = 0) -> Steps:
    return known_steps(*(micrometres(step, unit) for step in (abs(z), y, x)))


def _ome(pixels: ElementTree.Element) -> Steps:
    sizes = (f"PhysicalSize{axis}" for axis in "ZYX")
    return known_steps(*(micrometres(pixels.get(size, 0), pixels.get(f"{size}Unit", "µm")) for size in sizes))


def _resolution(page: tifffile.TiffPage) -> tuple[float, float]:
    """Give the pixel's height and width in the unit of the resolution tags."""
    x, y = (1 / per_unit if per_unit else 0 for per_unit in page.get_resolution())
    return y, x


def _is_for_print(page: tifffile.TiffPage) -> bool:
    """Programs for photographs also state their dots per inch as pixels per centimetre, often rounded."""
    return any(abs(page.get_resolution()[0] - dpi / 2.54) < 1 for dpi in _PRINT_DPI)


def _resolution_tags(page: tifffile.TiffPage) -> Steps:
    unit = _METRIC_UNITS.get(page.tags.valueof("ResolutionUnit"))
    if unit is None or "XResolution" not in page.tags or (unit == "cm" and _is_for_print(page)):
        return None
    steps = _steps(unit, *_resolution(page))
    return steps if steps and max(steps) <= MAX_MICROSCOPE_PIXEL_UM else None


def _imagej(tiff: TiffFile, series: TiffPageSeries) -> Steps:
    metadata, page = tiff.imagej_metadata or {}, series.keyframe
    unit = metadata["unit"]
    x_unit, y_unit = unit, metadata.get("yunit", unit)
    if page.resolutionunit == RESUNIT.CENTIMETER:
        if unit == "cm" and _is_for_print(page):  # ImageJ keeps the resolution of a photograph that it opened
            return None
        if unit == "um" or _resolution_tags(page):
            x_unit = y_unit = "cm"
    # ImageJ leaves out a z step of 1. In files from tifffile, which signs as 1.11a, it was simply not given.
    usual_step = int(metadata.get("slices", 1) > 1 and metadata.get("ImageJ") != "1.11a")
    z = micrometres(abs(metadata.get("spacing", usual_step)), metadata.get("zunit", unit))
    y, x = _resolution(page)
    return known_steps(z, micrometres(y, y_unit), micrometres(x, x_unit))


def _metaseries(tiff: TiffFile, series: TiffPageSeries) -> Steps:
    plane = (tiff.metaseries_metadata or {})["PlaneInfo"]
    if not plane.get("spatial-calibration-state", True):
        return None
    return _steps(*(plane[f"spatial-calibration-{key}"] for key in ("units", "y", "x")))


def _stk(tiff: TiffFile, series: TiffPageSeries) -> Steps:
    stk = tiff.stk_metadata or {}
    if not stk.get("SpatialCalibration", True):
        return None
    return _steps(stk["CalibrationUnits"], stk["YCalibration"], stk["XCalibration"], stk.get("ZDistance", [0])[0])


def _lsm(tiff: TiffFile, series: TiffPageSeries) -> Steps:
    return _steps("m", *((tiff.lsm_metadata or {})[f"VoxelSize{axis}"] for axis in "YXZ"))


def _micromanager(tiff: TiffFile, series: TiffPageSeries) -> Steps:
    summary = (tiff.micromanager_metadata or {}).get("Summary", {})
    plane = tiff.pages.first.tags.valueof("MicroManagerMetadata") or {}
    size = plane.get("PixelSizeUm") or summary["PixelSize_um"]
    return _steps("um", size, size, summary.get("z-step_um") or 0)


def _fluoview(tiff: TiffFile, series: TiffPageSeries) -> Steps:
    dimensions = (tiff.fluoview_metadata or {})["Dimensions"]
    steps = {name.upper(): micrometres(abs(step), unit) for name, _, _, step, unit in dimensions}
    return known_steps(*map(steps.get, "ZYX"))


def _olympus_sis(page: tifffile.TiffPage) -> Steps:
    for sis in map(page.tags.valueof, SIS_TAGS):
        if isinstance(sis, dict) and sis.get("pixelsizex", 1) != 1:
            return _steps("m", sis["pixelsizey"], sis["pixelsizex"])
    return _resolution_tags(page)


def _fei(page: tifffile.TiffPage) -> Steps:
    fei = page.parent.fei_metadata or {}
    if fei.get("Image", {}).get("ResolutionX", page.imagewidth) != page.imagewidth:
        return None  # It was cropped or scaled since, and nothing tells which.
    return _steps("m", fei["Scan"]["PixelHeight"], fei["Scan"]["PixelWidth"])


def _phenom(page: tifffile.TiffPage) -> Steps:
    unit, size = _noted(page, _PHENOM_TAG, r'<pixelWidth unit="(\w+)">([^<]+)')
    return _steps(unit, size, size)


def _tescan(page: tifffile.TiffPage) -> Steps:
    y, x = (_noted(page, _TESCAN_TAG, rf"PixelSize{axis}=([-+.\deE]+)")[0] for axis in "YX")
    return _steps("m", y, x)


def _zeiss_sem(page: tifffile.TiffPage) -> Steps:
    sem = page.parent.sem_metadata or {}
    # The plain pixel size is that of the screen, which shows any picture 1,024 pixels wide.
    for key, n_pixels in ("ap_image_pixel_size", 1), ("ap_pixel_size", page.imagewidth / 1024):
        if key in sem:
            _, size, unit = sem[key]
            return _steps(unit, size / n_pixels, size / n_pixels)
    return _steps("m", *[sem[""][3] * 1024 / page.imagewidth] * 2)


def _gatan(page: tifffile.TiffPage) -> Steps:
    value = page.tags.valueof
    return known_steps(*(micrometres(value(step, 0), value(unit, "")) for step, unit in _GATAN_TAGS.values()))


def _jeol(page: tifffile.TiffPage) -> Steps:
    """SightX states the camera's resolution and the magnification. In other modes that is no size in the specimen."""
    report = ElementTree.fromstring(page.description.strip("\0\1"))
    if report.findtext("Eos/EosMode") != "eosTEM" or "MAG" not in report.findtext("ImageFormingSystem/ModeString", ""):
        return None
    magnification = float(report.findtext("ImageFormingSystem/SelectorValue", ""))
    centimetres = 2.54 if page.resolutionunit == RESUNIT.INCH else 1
    y, x = (step * centimetres / magnification for step in _resolution(page))
    return _steps("cm", y, x)


def _aperio(tiff: TiffFile, series: TiffPageSeries) -> Steps:
    size = tifffile.tifffile.svs_description_metadata(tiff.pages.first.description)["MPP"]
    return _steps("um", size, size)


def _leica_scn(tiff: TiffFile, series: TiffPageSeries) -> Steps:
    view = ElementTree.fromstring(tiff.scn_metadata or "").findall(".//{*}image/{*}view")[tiff.series.index(series)]
    page = series.keyframe
    return _steps("nm", float(view.attrib["sizeY"]) / page.imagelength, float(view.attrib["sizeX"]) / page.imagewidth)


def _philips(tiff: TiffFile, series: TiffPageSeries) -> Steps:
    levels = ".//DataObject[@ObjectType='PixelDataRepresentation']/Attribute[@Name='DICOM_PIXEL_SPACING']"
    y, x = ElementTree.fromstring(tiff.philips_metadata or "").findtext(levels, "").replace('"', "").split()
    return _steps("mm", y, x)


def _ventana(tiff: TiffFile, series: TiffPageSeries) -> Steps:
    xmp = ElementTree.fromstring(tiff.pages.first.tags["XMP"].value.rstrip(b"\0"))
    return next((_steps("um", scan.attrib["ScanRes"], scan.attrib["ScanRes"]) for scan in xmp.iter("iScan")), None)


# By tifffile's name for the dialect. Hamamatsu and Akoya scanners use the resolution tags.
_DIALECTS: dict[str, Callable[[TiffFile, TiffPageSeries], Steps]] = {
    "micromanager": _micromanager,
    "imagej": _imagej,
    "metaseries": _metaseries,
    "stk": _stk,
    "lsm": _lsm,
    "fluoview": _fluoview,
    "svs": _aperio,
    "scn": _leica_scn,
    "philips": _philips,
    "bif": _ventana,
}
# Where one of these states no size, the resolution tags are no substitute: they describe its camera or its screen.
_INSTRUMENTS: list[tuple[Callable[[tifffile.TiffPage], bool], Callable[[tifffile.TiffPage], Steps]]] = [
    (lambda page: any(tag in page.tags for tag in SIS_TAGS), _olympus_sis),
    (lambda page: "<pixelWidth" in str(page.tags.valueof(_PHENOM_TAG)), _phenom),
    (lambda page: page.is_fei, _fei),
    (lambda page: _TESCAN_TAG in page.tags, _tescan),
    (lambda page: page.is_sem, _zeiss_sem),
    (lambda page: isinstance(page.tags.valueof(_GATAN_TAGS["x"][0]), float), _gatan),
    (lambda page: "<TemReporter" in page.description[:200], _jeol),
    (
        lambda page: _FLEX_TAG in page.tags or "Harmony" in str(page.tags.valueof(_HARMONY_TAG, ""))[:400],
        _harmony_pixel_size,
    ),
]
