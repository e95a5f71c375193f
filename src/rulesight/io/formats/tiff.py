"""Read TIFF headers, with the axes, frame interval and channel names of ImageJ and OME metadata."""

import logging
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from rulesight.errors import InputError
from rulesight.io.formats.micromanager import INDEX, ndtiff_series
from rulesight.io.formats.ome_companion import metadata_file, open_tiff
from rulesight.io.formats.stored import AllSeries, Header, Series, even_interval, seconds, split_positions
from rulesight.io.formats.tiff_calibration import SIS_TAGS, data_bar_of, pixel_size_of
from rulesight.io.formats.tiff_colours import as_shown
from rulesight.io.formats.tiff_pixels import series_loader

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def tiff_series(path: Path, *, keep_numbers: bool) -> AllSeries:
    """List the file's series, at full resolution."""
    with _logged_errors() as errors, open_tiff(path) as tiff:
        if tiff.is_ndtiff and path.with_name(INDEX).is_file():
            return ndtiff_series(path, tiff, pixel_size_of(tiff, tifffile.TiffPageSeries([tiff.pages.first]), None))
        if not tiff.series or errors:
            raise ValueError("its list of planes is broken")
        # Cameras append a thumbnail, and slide scanners photographs of the glass. Neither is a second image.
        indices = [index for index, series in enumerate(tiff.series) if not _is_extra(series)] or [0]
        read = partial(_series, path, tiff, keep_numbers=keep_numbers)
        root = ElementTree.fromstring(tiff.ome_metadata or "") if tiff.is_ome else ElementTree.Element("OME")
        described = root.findall("{*}Image/{*}Pixels")
        if tiff.series[0].kind == "ome":
            described = [pixels for pixels in described if pixels.find("{*}TiffData") is not None]
            all_series = _ome_series(path, tiff, indices, described, root.get("UUID"), read)
        else:
            # Micro-Manager names stage positions R, and Zeiss LSM names them P, with M for the tiles of a mosaic.
            positions = {"mmstack": "R", "lsm": "MP"}.get(tiff.series[0].kind, "")
            all_series = []
            for index in indices:
                found = read(index, described[0] if described else None)
                all_series += split_positions(found, positions) if isinstance(found, Series) else [found]
        if errors:
            raise ValueError("its planes do not match its header")
        return _marked_if_appended(all_series) if tiff.series[0].kind == "shaped" else all_series


def _marked_if_appended(all_series: AllSeries) -> AllSeries:
    """tifffile starts a new series with each array that is appended to a file."""
    usable = [series for series in all_series if isinstance(series, Series)]
    kinds = {(series.header.axes, series.header.shape, series.header.dtype) for series in usable}
    if len(kinds) > 1 or not 1 < len(usable) == len(all_series):
        return all_series
    return [replace(series, header=replace(series.header, appended=True)) for series in usable]


def _is_extra(series: tifffile.TiffPageSeries) -> bool:
    is_of_slide = series.kind != "ome" and series.name in ("Thumbnail", "Label", "Macro", "Map")
    page = series.keyframe
    return page.is_reduced or page.is_mask or is_of_slide or _is_leica_overview(series) or _is_olympus_preview(page)


def _is_olympus_preview(page: tifffile.TiffPage) -> bool:
    """Olympus SIS puts a copy in 8 bits, for ordinary viewers, before the data."""
    if page.index or page.bitspersample != 8 or not str(page.tags.valueof("Make")).startswith("Olympus Soft"):
        return False
    deeper = [each.keyframe for each in page.parent.series if each.keyframe.bitspersample > 8]
    return any(each.shape == page.shape[:2] and any(tag in each.tags for tag in SIS_TAGS) for each in deeper)


def _is_leica_overview(series: tifffile.TiffPageSeries) -> bool:
    """An SCN file does not name its photograph of the glass, but that alone spans the whole collection."""
    if series.kind != "scn":
        return False
    tiff = series.keyframe.parent
    collection = ElementTree.fromstring(tiff.scn_metadata or "").findall("{*}collection")[0]
    views = collection.findall("{*}image/{*}view")[tiff.series.index(series) :]
    return bool(views) and all(views[0].get(size) == collection.get(size) for size in ("sizeX", "sizeY"))


def _ome_series(
    path: Path,
    tiff: tifffile.TiffFile,
    indices: list[int],
    described: list[ElementTree.Element],
    uuid: str | None,
    read: Callable[[int, ElementTree.Element], Series | InputError],
) -> AllSeries:
    """Match series to their descriptions. tifffile drops a series without a word if all its files are missing."""
    all_series: AllSeries = []
    index = 0
    for pixels in described:
        files = pixels.findall("{*}TiffData/{*}UUID")
        if files and not any(file.text == uuid or (path.parent / file.get("FileName", "")).exists() for file in files):
            all_series.append(
                InputError(f"needs the file {files[0].get('FileName')}, which is missing. Put it beside it.")
            )
            continue
        if index in indices:
            all_series.append(read(index, pixels))
        index += 1
    if index != len(tiff.series):
        raise ValueError("some of its series are missing")
    return all_series


def _series(
    path: Path, tiff: tifffile.TiffFile, index: int, ome: ElementTree.Element | None, *, keep_numbers: bool
) -> Series | InputError:
    series = tiff.series[index]
    page = series.keyframe
    declared = (tiff.imagej_metadata or {}).get("images", 1) if tiff.is_imagej and len(tiff.series) == 1 else 1
    if series.size < declared * math.prod(page.shaped[2:4]):
        raise ValueError("it holds fewer planes than its header declares")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        return InputError(f"has a compression that cannot be read ({name}). Save it uncompressed, or with LZW.")
    if series.kind == "mmstack" and any(each is None for each in series):
        return InputError(
            "lacks planes: its acquisition skipped some or was stopped, or a file is missing. Save it anew."
        )
    load, can_stream = series_loader(path, series, index)
    orientation = int(page.tags.valueof("Orientation", 1))
    warnings = ("Its orientation tag is ignored; results refer to the pixels as stored.",) * (orientation != 1)
    if companion := metadata_file(tiff):
        warnings += (f"Its axes and pixel size belong in {companion}, which is missing or does not name this file.",)
    header = Header(
        axes=series.axes,
        shape=series.shape,
        dtype=series.dtype.name,
        rgb=page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR),
        maybe_not_rgb=_may_not_be_rgb(series),
        alpha=page.extrasamples[-1:] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)),
        lossy=page.compression == COMPRESSION.JPEG,
        can_stream=can_stream,
        orientation=orientation,
        pixel_size=pixel_size_of(tiff, series, ome),
        interval=(None if ome is None else _ome_interval(ome)) or _own_interval(tiff),
        channel_names=names if ome is not None and any(names := _ome_channels(ome)) else _own_channels(tiff),
        data_bar=data_bar_of(page),
        warnings=warnings,
    )
    pages = series if series.is_multifile else [page]
    files = {Path(each.parent.filehandle.path) for each in pages if each is not None}
    stored = Series(header, load, () if files == {Path(tiff.filehandle.path)} else tuple(sorted(files)))
    return as_shown(stored, page, keep_numbers=keep_numbers)


def _may_not_be_rgb(series: tifffile.TiffPageSeries) -> bool:
    """A photograph usually has 8 bits and interleaved colours, but tifffile saves any 3 or 4 planes as RGB."""
    page = series.keyframe
    if page.photometric != PHOTOMETRIC.RGB or "S" not in series.axes or '"axes"' in (page.shaped_description or ""):
        return False
    return page.bitspersample != 8 or not series.axes.endswith("S")


@contextmanager
def _logged_errors() -> Iterator[list[str]]:
    """Collect and silence this thread's tifffile log. On a truncated stack it logs an error and returns less."""
    errors: list[str] = []
    thread = threading.get_ident()

    def collect(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.levelno >= logging.ERROR:
            errors.append(record.getMessage())
        return record.thread != thread

    tifffile.logger().addFilter(collect)
    try:
        yield errors
    finally:
        tifffile.logger().removeFilter(collect)


def _ome_channels(pixels: ElementTree.Element) -> tuple[str, ...]:
    return tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel"))


def _ome_interval(pixels: ElementTree.Element) -> float | None:
    if stated := seconds(pixels.get("TimeIncrement", 0), pixels.get("TimeIncrementUnit", "s")):
        return stated
    times = {
        plane.get("TheT"): seconds(plane.get("DeltaT", 0), plane.get("DeltaTUnit", "s")) or 0.0
        for plane in pixels.findall("{*}Plane[@TheZ='0'][@TheC='0'][@DeltaT]")
    }
    return even_interval(sorted(times.values())) if str(len(times)) == pixels.get("SizeT") else None


def _own_interval(tiff: tifffile.TiffFile) -> float | None:
    """Read it from the metadata of a Zeiss LSM, an Olympus FluoView or ImageJ."""
    with suppress(LookupError, TypeError, ValueError):
        if lsm := tiff.lsm_metadata:
            return even_interval(list(lsm.get("TimeStamps", ()))) or seconds(lsm["TimeIntervall"], "s")
        for name, _, _, step, unit in (tiff.fluoview_metadata or {}).get("Dimensions", ()):
            if name.upper() in ("T", "TIME"):
                return seconds(step, unit)
    metadata = tiff.imagej_metadata or {}
    return seconds(metadata.get("finterval", 0), metadata.get("tunit", "sec"))


def _own_channels(tiff: tifffile.TiffFile) -> tuple[str, ...]:
    """Read their names from the metadata of a Zeiss LSM, Micro-Manager or ImageJ."""
    with suppress(LookupError, TypeError, ValueError):
        if tiff.is_lsm:
            return tuple((tiff.lsm_metadata or {})["ChannelColors"]["ColorNames"])
        if tiff.is_mmstack:
            return tuple(map(str, (tiff.micromanager_metadata or {})["Summary"]["ChNames"]))
    metadata = tiff.imagej_metadata or {}
    # ImageJ labels planes, not channels, and the channel changes fastest. tifffile gives a single label bare.
    channels, labels = metadata.get("channels", 1), metadata.get("Labels", ())
    return () if channels == 1 or isinstance(labels, str) else tuple(each.split("\n")[0] for each in labels[:channels])
