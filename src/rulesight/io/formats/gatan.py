"""Read DigitalMicrograph's DM3 and DM4 files. Each image but the thumbnail is a series."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
from nionswift_plugin.DM_IO import dm3_image_utils, parse_dm3

from rulesight.errors import InputError
from rulesight.io.formats import stored
from rulesight.io.formats.stored import AllSeries, Header, Series

# By DataType. The library takes all bytes as signed, so its own arrays would turn values over 127 negative.
_TYPES = {1: "i2", 2: "f4", 6: "u1", 7: "i4", 9: "i1", 10: "u2", 11: "u4", 12: "f8", 14: "u1", 39: "i8", 40: "u8"}
_COLOUR = 23  # blue, green, red and an unused byte
_parsing = threading.Lock()  # The library keeps the file's version in a global.


def list_series(path: Path) -> AllSeries:
    stored.check_size((path.stat().st_size,), "C", itemsize=1)  # It cannot read the tags without the pixels.
    with _parsing, path.open("rb") as file:
        tags = parse_dm3.dm_read_header(file)
    thumbnails = {each["ImageIndex"] for each in tags.get("Thumbnails") or ()}
    images = [image for index, image in enumerate(tags["ImageList"]) if index not in thumbnails]
    return [_series(dm3_image_utils.fix_strings(image)) for image in images] or [InputError("holds no image.")]


def _series(image: dict[str, Any]) -> Series | InputError:
    data = image["ImageData"]
    shape, kind = tuple(data["Dimensions"][::-1]), data["DataType"]
    if len(shape) < 2 or kind not in (*_TYPES, _COLOUR):
        return InputError("holds a spectrum or a Fourier transform, which is no picture. Leave it out.")
    if kind == _COLOUR:
        pixels = np.frombuffer(data["Data"], np.uint8).reshape(*shape, 4)[..., 2::-1]
    else:
        pixels = np.frombuffer(data["Data"], _TYPES[kind]).reshape(shape)
    scales = (data.get("Calibrations") or {}).get("Dimension") or ()
    x, y, z, *_ = [(each.get("Scale", 0), each.get("Units") or "") for each in scales] + [(0, "")] * 3
    outer = "Q" * (len(shape) - 2)
    if len(shape) == 3:
        is_sequence = ((image.get("ImageTags") or {}).get("Meta Data") or {}).get("IsSequence")
        is_spectrum = z[1].endswith("eV")
        outer = (
            "Z" if stored.micrometres(*z) else "C" if is_spectrum else "T" if is_sequence or stored.seconds(*z) else "Q"
        )
    header = Header(
        axes=outer + "YX" + "S" * (kind == _COLOUR),
        shape=pixels.shape,
        dtype=pixels.dtype.name,
        rgb=kind == _COLOUR,
        pixel_size=stored.known_steps(*(stored.micrometres(*each) for each in (z, y, x))),
        interval=stored.seconds(*z),
    )
    return Series(header, pixels.__getitem__)
