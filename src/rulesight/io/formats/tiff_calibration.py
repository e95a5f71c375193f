"""Find the pixel size of a TIFF in the metadata of whichever program or instrument wrote it."""

from collections.abc import Callable
from contextlib import suppress
from xml.etree import ElementTree

import tifffile
from tifffile import RESUNIT, TiffFile, TiffPageSeries

from rulesight.io.formats.stored import known_steps, micrometres

Steps = tuple[float, ...] | None

MAX_MICROSCOPE_PIXEL_UM = 50
_PRINT_DPI = (72, 75, 96, 100, 120, 144, 150, 180, 200, 220, 240, 254, 300, 350, 400, 600, 720, 800, 1200, 2400, 4800)
_METRIC_UNITS = {RESUNIT.CENTIMETER: "cm", RESUNIT.MILLIMETER: "mm", RESUNIT.MICROMETER: "um"}


def pixel_size_of(tiff: TiffFile, series: TiffPageSeries, ome: ElementTree.Element | None) -> Steps:
    """Give micrometres along (y, x) or (z, y, x), from the first source that states them."""
    if ome is not None and (steps := _ome(ome)):
        return steps
    for dialect, read in _DIALECTS.items():
        # Instruments leave out or garble what they do not know, which must not fail the image.
        with suppress(LookupError, TypeError, ValueError, ZeroDivisionError, ElementTree.ParseError):
            if getattr(tiff, f"is_{dialect}") and (steps := read(tiff, series)):
                return steps
    return _resolution_tags(series.keyframe)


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


def _olympus_sis(tiff: TiffFile, series: TiffPageSeries) -> Steps:
    sis = tiff.sis_metadata or {}
    return _steps("m", sis["pixelsizey"], sis["pixelsizex"]) if sis["pixelsizex"] != 1 else None


def _fei(tiff: TiffFile, series: TiffPageSeries) -> Steps:
    scan = (tiff.fei_metadata or {})["Scan"]
    return _steps("m", scan["PixelHeight"], scan["PixelWidth"])


def _zeiss_sem(tiff: TiffFile, series: TiffPageSeries) -> Steps:
    sem = tiff.sem_metadata or {}
    _, size, unit = sem.get("ap_image_pixel_size") or sem["ap_pixel_size"]
    return _steps(unit, size, size)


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
    "sis": _olympus_sis,
    "fei": _fei,
    "sem": _zeiss_sem,
    "svs": _aperio,
    "scn": _leica_scn,
    "philips": _philips,
    "bif": _ventana,
}
