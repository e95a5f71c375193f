"""Read TIFF headers, with the axes, pixel size and channel names of ImageJ and OME metadata."""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from rulesight.errors import InputError
from rulesight.io.formats.stored import (
    AllSeries,
    Header,
    Series,
    even_interval,
    known_steps,
    micrometres,
    seconds,
    split_positions,
)
from rulesight.io.formats.tiff_pixels import series_loader

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def tiff_series(path: Path) -> AllSeries:
    """List the file's series, at full resolution."""
    with _logged_errors() as errors, tifffile.TiffFile(path) as tiff:
        if not tiff.series or errors:
            raise ValueError("its list of planes is broken")
        # Cameras append a thumbnail, and slide scanners photographs of the glass. Neither is a second image.
        indices = [index for index, series in enumerate(tiff.series) if not _is_extra(series)] or [0]
        root = ElementTree.fromstring(tiff.ome_metadata or "") if tiff.is_ome else ElementTree.Element("OME")
        described = root.findall("{*}Image/{*}Pixels")
        if tiff.series[0].kind == "ome":
            described = [pixels for pixels in described if pixels.find("{*}TiffData") is not None]
            all_series = _ome_series(path, tiff, indices, described, root.get("UUID"))
        else:
            # Micro-Manager names stage positions R, and Zeiss LSM names them P, with M for the tiles of a mosaic.
            positions = {"mmstack": "R", "ndtiff": "R", "lsm": "MP"}.get(tiff.series[0].kind, "")
            found = (_series(path, tiff, index, described[0] if described else None) for index in indices)
            all_series = [each for each_series in found for each in split_positions(each_series, positions)]
        if errors:
            raise ValueError("its planes do not match its header")
        return all_series


def _is_extra(series: tifffile.TiffPageSeries) -> bool:
    is_of_slide = series.kind != "ome" and series.name in ("Thumbnail", "Label", "Macro", "Map")
    return series.keyframe.is_reduced or series.keyframe.is_mask or is_of_slide


def _ome_series(
    path: Path, tiff: tifffile.TiffFile, indices: list[int], described: list[ElementTree.Element], uuid: str | None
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
            all_series.append(_series(path, tiff, index, pixels))
        index += 1
    if index != len(tiff.series):
        raise ValueError("some of its series are missing")
    return all_series


def _series(path: Path, tiff: tifffile.TiffFile, index: int, ome: ElementTree.Element | None) -> Series:
    series = tiff.series[index]
    page = series.keyframe
    declared = (tiff.imagej_metadata or {}).get("images", 1) if tiff.is_imagej and len(tiff.series) == 1 else 1
    if series.size < declared * math.prod(page.shaped[2:4]):
        raise ValueError("it holds fewer planes than its header declares")
    load, can_stream = series_loader(path, series, index)
    pixel_size, channel_names = _imagej_metadata(tiff, page) if ome is None else _ome_metadata(ome)
    orientation = int(page.tags.valueof("Orientation", 1))
    header = Header(
        axes=series.axes,
        shape=series.shape,
        dtype=series.dtype.name,
        rgb=page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR),
        alpha=page.extrasamples[-1:] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)),
        lossy=page.compression == COMPRESSION.JPEG,
        can_stream=can_stream,
        orientation=orientation,
        pixel_size=pixel_size,
        interval=_imagej_interval(tiff) if ome is None else _ome_interval(ome),
        channel_names=channel_names,
        warnings=("Its orientation tag is ignored; results refer to the pixels as stored.",)
        if orientation != 1
        else (),
    )
    pages = series if series.is_multifile else [page]
    files = {Path(each.parent.filehandle.path) for each in pages if each is not None}
    return Series(header, load, () if files == {Path(tiff.filehandle.path)} else tuple(sorted(files)))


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


def _ome_metadata(pixels: ElementTree.Element) -> tuple[tuple[float, ...] | None, tuple[str, ...]]:
    steps = [
        micrometres(float(pixels.get(f"PhysicalSize{axis}", 0)), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "ZYX"
    ]
    return known_steps(*steps), tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel"))


def _ome_interval(pixels: ElementTree.Element) -> float | None:
    if stated := seconds(pixels.get("TimeIncrement", 0), pixels.get("TimeIncrementUnit", "s")):
        return stated
    times = {
        plane.get("TheT"): seconds(plane.get("DeltaT", 0), plane.get("DeltaTUnit", "s")) or 0.0
        for plane in pixels.findall("{*}Plane[@TheZ='0'][@TheC='0'][@DeltaT]")
    }
    return even_interval(sorted(times.values())) if str(len(times)) == pixels.get("SizeT") else None


def _imagej_interval(tiff: tifffile.TiffFile) -> float | None:
    metadata = tiff.imagej_metadata or {}
    return seconds(metadata.get("finterval", 0), metadata.get("tunit", "sec"))


def _imagej_metadata(
    tiff: tifffile.TiffFile, page: tifffile.TiffPage
) -> tuple[tuple[float, ...] | None, tuple[str, ...]]:
    metadata = tiff.imagej_metadata or {}
    unit = metadata.get("unit", "")
    x, y = (1 / per_unit if per_unit else 0 for per_unit in page.get_resolution())
    # ImageJ leaves out a z step of 1. In files from tifffile, which signs as 1.11a, it was simply not given.
    usual_step = int(metadata.get("slices", 1) > 1 and metadata.get("ImageJ") != "1.11a")
    pixel_size = known_steps(
        micrometres(abs(metadata.get("spacing", usual_step)), metadata.get("zunit", unit)),
        micrometres(y, metadata.get("yunit", unit)),
        micrometres(x, unit),
    )
    # ImageJ labels planes, not channels, and the channel changes fastest.
    channels = metadata.get("channels", 1)
    labels = metadata.get("Labels", ())[:channels] if channels > 1 else ()
    return pixel_size, tuple(label.partition("\n")[0] for label in labels)
