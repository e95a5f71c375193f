"""Read TIFF files, with the axes, pixel size and channel names of ImageJ and OME metadata."""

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
from rulesight.io.stored import StoredImage, check_size

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Inches and centimetres are left out: they come from print resolutions, not from a microscope.
MICROMETRES_PER_UNIT = {
    "å": 1e-4,
    "nm": 1e-3,
    **dict.fromkeys(("um", "µm", "μm", "\\u00b5m", "micron", "microns", "micrometer", "micrometre"), 1.0),
    "mm": 1e3,
}


def read_tiff(path: Path) -> StoredImage:
    """Decode the file's only series, at full resolution."""
    with _logged_errors() as errors, tifffile.TiffFile(path) as tiff:
        all_series = tiff.series
        if errors or not all_series:
            raise ValueError("its list of planes is broken")
        # Cameras often append a thumbnail, which is no second image.
        series, *others = [each for each in all_series if not each.keyframe.is_reduced] or all_series
        if others:
            raise InputError(f"holds {len(others) + 1} separate images (series). Save each as a file of its own.")
        check_size(series.shape, series.axes, series.dtype.itemsize)
        _check_complete(tiff, series)
        array = series.asarray()
        if errors or array.shape != series.shape:
            raise ValueError("its planes do not match its header")
        page = series.keyframe
        pixel_size, channel_names = _ome_metadata(tiff) if tiff.is_ome else _imagej_metadata(tiff, page)
        return StoredImage(
            array,
            series.axes,
            rgb=page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR),
            alpha=page.extrasamples[-1:] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)),
            lossy=page.compression == COMPRESSION.JPEG,
            pixel_size=pixel_size,
            channel_names=channel_names,
            warnings=("Its orientation tag is ignored; results refer to the pixels as stored.",)
            if page.tags.valueof("Orientation", 1) != 1
            else (),
        )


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


def _check_complete(tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> None:
    """Catch the losses that tifffile hides: it fills absent planes with zeros, and JPEG decodes half a strip."""
    if tiff.is_imagej and series.size < (tiff.imagej_metadata or {}).get("images", 1) * math.prod(
        series.keyframe.shaped[2:4]
    ):
        raise ValueError("it holds fewer planes than its header declares")
    if series.dataoffset is not None:
        return  # one raw block, whose reader checks its length
    for page in series:
        if page is None:
            raise ValueError("some of its planes are missing")
        ends = (offset + count for offset, count in zip(page.dataoffsets, page.databytecounts, strict=False))
        if max(ends) > page.parent.filehandle.size:
            raise ValueError("it ends before its last pixels")


def _ome_metadata(tiff: tifffile.TiffFile) -> tuple[tuple[float, ...] | None, tuple[str, ...]]:
    pixels = ElementTree.fromstring(tiff.ome_metadata or "").find("{*}Image/{*}Pixels")
    if pixels is None:
        return None, ()
    steps = [
        _micrometres(float(pixels.get(f"PhysicalSize{axis}", 0)), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "ZYX"
    ]
    return _pixel_size(*steps), tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel"))


def _imagej_metadata(
    tiff: tifffile.TiffFile, page: tifffile.TiffPage
) -> tuple[tuple[float, ...] | None, tuple[str, ...]]:
    metadata = tiff.imagej_metadata or {}
    unit = metadata.get("unit", "")
    x, y = (1 / per_unit if per_unit else 0 for per_unit in page.get_resolution())
    pixel_size = _pixel_size(
        _micrometres(abs(metadata.get("spacing", 0)), metadata.get("zunit", unit)),
        _micrometres(y, metadata.get("yunit", unit)),
        _micrometres(x, unit),
    )
    # ImageJ labels planes, not channels, and the channel changes fastest.
    channels = metadata.get("channels", 1)
    labels = metadata.get("Labels", ())[:channels] if channels > 1 else ()
    return pixel_size, tuple(label.partition("\n")[0] for label in labels)


def _micrometres(length: float, unit: str) -> float | None:
    micrometres = length * MICROMETRES_PER_UNIT.get(str(unit).lower(), 0)
    return micrometres if 0 < micrometres < math.inf else None


def _pixel_size(z: float | None, y: float | None, x: float | None) -> tuple[float, ...] | None:
    if y is None or x is None:
        return None
    return (y, x) if z is None else (z, y, x)
