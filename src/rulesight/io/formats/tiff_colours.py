"""Turn the numbers in a TIFF into the brightness or the colours that its photometric tag says they mean."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC

from rulesight.errors import InputError
from rulesight.io.formats.stored import Box, Series

_PILLOW_MODES: dict[int, str] = {PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.CIELAB: "LAB"}
_NAMES: dict[int, str] = {
    **_PILLOW_MODES,
    **dict.fromkeys((PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB), "CIELAB"),
    **dict.fromkeys((PHOTOMETRIC.LOGL, PHOTOMETRIC.LOGLUV), "LogLuv"),
    PHOTOMETRIC.CFA: "Bayer mosaic",
}
_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_JPEG_2000 = (COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB, COMPRESSION.JPEG2000)
_FULL_RANGE = (0, 255, 128, 255, 128, 255)
_MAX_LOOKUP_STEP = 6  # of 255, between neighbouring entries on average


def as_shown(series: Series, page: tifffile.TiffPage, *, keep_numbers: bool) -> Series | InputError:
    """Apply the tag. With `keep_numbers`, as for labels, an image of one channel stays as it is stored."""
    if page.photometric in _NAMES:
        return _in_rgb(series, page)
    if keep_numbers or page.samplesperpixel - len(page.extrasamples) > 1:
        return series
    # tifffile takes a missing tag for white-is-zero.
    if page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE:
        return _black_as_zero(series, page)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and page.samplesperpixel == 1:
        return _through_palette(series, page, page.colormap.reshape(3, -1).T)
    return series


def _black_as_zero(series: Series, page: tifffile.TiffPage) -> Series:
    kind = np.dtype(series.header.dtype).kind
    if kind == "b" and page.software.startswith("tifffile"):  # it marks every array of booleans so
        return series
    # ImageJ saves an inverting lookup table so, and still measures the stored values.
    if page.parent.is_imagej or kind not in "bu":
        return _warning(series, "It is shown inverted (0 is white), but its values are read as stored.")
    white = np.dtype(series.header.dtype).type(2**page.bitspersample - 1)
    inverted = replace(series, load=lambda box: series.load(box) ^ white)
    return _warning(inverted, "It is stored inverted (0 is white), so its values are turned round to make 0 black.")


def _through_palette(series: Series, page: tifffile.TiffPage, palette: NDArray[np.uint16]) -> Series:
    """Tell a lookup table, which only tints intensities, from a palette, whose indices mean nothing."""
    colours = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)  # some writers fill only 8 bits
    steps = np.diff(colours.astype(int), axis=0)
    if page.bitspersample > 8 or (steps >= 0).all():
        return series
    file = page.parent
    is_scientific = file.is_imagej or file.is_ome or file.is_lsm or file.is_stk or file.is_fluoview or file.is_sem
    if np.abs(steps).mean() <= _MAX_LOOKUP_STEP and (is_scientific or steps.sum() > 0):
        return _warning(series, "Its palette is taken for a lookup table, so its values are read as stored.")
    header = series.header
    if (colours == colours[:, :1]).all():
        shown = replace(series, load=lambda box: colours[series.load(box).astype(np.uint8), 0])
    else:
        axes = header.axes.replace("S", "Q") + "S"
        header = replace(header, axes=axes, shape=(*header.shape, 3), rgb=True)
        shown = replace(series, load=lambda box: colours[series.load(box[:-1]).astype(np.uint8), box[-1]])
    shown = replace(shown, header=replace(header, dtype="uint8"))
    return _warning(shown, "It is read in the colours of its palette, and not as the stored indices.")


def _in_rgb(series: Series, page: tifffile.TiffPage) -> Series | InputError:
    header, mode = series.header, _PILLOW_MODES.get(page.photometric)
    is_decoded_to_rgb = page.compression in _JPEG + _JPEG_2000 and page.planarconfig == 1 and not page.extrasamples
    if mode == "YCbCr" and is_decoded_to_rgb:
        return series
    axis = header.axes.find("S")
    if mode is None or axis < 0 or not _is_usual(page, mode):
        name = _NAMES[page.photometric]
        return InputError(f"holds {name} pixels of a kind that cannot be converted. Save it as an RGB or grey TIFF.")
    shape = (*header.shape[:axis], 3, *header.shape[axis + 1 :])
    load = partial(_load_rgb, series.load, axis, mode)
    return Series(replace(header, shape=shape, dtype="uint8", rgb=True, alpha=False), load, series.files)


def _is_usual(page: tifffile.TiffPage, mode: str) -> bool:
    """Tell whether the samples are those that Pillow's conversion expects."""
    if page.bitspersample != 8 or page.samplesperpixel - len(page.extrasamples) != PIL.Image.getmodebands(mode):
        return False
    if mode != "YCbCr":
        return bool(page.tags.valueof("InkSet", 1) == 1)
    stated = page.tags.valueof("ReferenceBlackWhite")
    return not page.is_subsampled and (
        stated is None or np.allclose(stated[::2], np.multiply(stated[1::2], _FULL_RANGE))
    )


def _load_rgb(load: Callable[[Box], NDArray[Any]], axis: int, mode: str, box: Box) -> NDArray[np.uint8]:
    all_samples = slice(0, PIL.Image.getmodebands(mode))
    samples = np.moveaxis(load((*box[:axis], all_samples, *box[axis + 1 :])), axis, -1)
    size = samples.shape[-2], samples[..., 0, 0].size
    rgb = np.asarray(PIL.Image.frombytes(mode, size, samples.tobytes()).convert("RGB"))
    return np.moveaxis(rgb.reshape(*samples.shape[:-1], 3)[..., box[axis]], -1, axis)


def _warning(series: Series, text: str) -> Series:
    return replace(series, header=replace(series.header, warnings=(*series.header.warnings, text)))
