"""Read Leica LIF files. Each image, and each tile of a tile scan, is a series."""

import itertools
from functools import partial
from pathlib import Path
from typing import Any

import liffile
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.formats import stored
from rulesight.io.formats.stored import AllSeries, Box, Header, Series, read_raw


def list_series(path: Path) -> AllSeries:
    found: AllSeries = []
    with _open(path) as file:
        for index, image in enumerate(file.images):
            if isinstance(image, liffile.LifImage):
                found += stored.split_positions(_series(path, index, image), "M")
            else:
                found.append(InputError("holds photon counts over lifetime (FLIM). Export an intensity image."))
    return found or [InputError("holds no image. Export it again.")]


def _open(path: Path) -> liffile.LifFile:
    file = liffile.LifFile(path)
    # liffile lists images by name, so of two with one name it would drop the first without a word.
    for number, element in enumerate(file.xml_element.iter("Element")):
        element.set("Name", str(number))
    return file


def _series(path: Path, index: int, image: liffile.LifImage) -> Series:
    try:
        block = image.memory_block
    except KeyError:
        raise ValueError("the pixels of an image are missing") from None
    if block.size < image.nbytes or block.offset + block.size > path.stat().st_size:
        raise ValueError("it ends before its last pixels")
    # Leica gives the distance from the first pixel's centre to the last one's, in metres.
    places = {axis: at for axis, at in image.coords.items() if axis in ("Z", "Y", "X")}  # others may hold names
    steps = {axis: stored.micrometres(abs(at[1] - at[0]), "m") for axis, at in places.items() if len(at) > 1}
    # The wavelengths of a scan are channels. A second such axis counts as the samples of each.
    spectral = [axis for axis in image.dims if axis in ("λ", "Λ", "C")]
    letters = {axis: axis for axis in "TZYXSM"} | dict(zip(spectral, "CS", strict=False))
    axes = "".join(letters.get(axis, "Q") for axis in image.dims)
    if is_section := "Z" in axes and "Y" not in axes:
        axes, steps = axes.replace("Z", "Y"), {"Y": steps.get("Z"), "X": steps.get("X")}
    times = image.coords.get("T", ())
    in_seconds = image.xml_element.find("./Data/Image//DimensionDescription[@DimID='4'][@Unit='s']") is not None
    header = Header(
        axes=axes,
        shape=image.shape,
        dtype=image.dtype.name,
        rgb=image.sizes.get("S") == 3,
        can_stream="S" not in image.dims,
        pixel_size=stored.known_steps(*map(steps.get, "ZYX")),
        interval=stored.even_interval(list(times)) if in_seconds else None,
        channel_names=_channel_names(image, spectral),
        warnings=("It is an xz scan, so y in its results is the depth.",) * is_section,
    )
    if header.can_stream:
        return Series(header, partial(read_raw, path, block.offset, image.shape, image.dtype))
    return Series(header, partial(_load_colours, path, index, header))


def _channel_names(image: liffile.LifImage, spectral: list[str]) -> tuple[str, ...]:
    """Name channels by wavelength, or by the dyes that LAS X notes."""
    channels = image.xml_element.findall("./Data/Image/ImageDescription/Channels/ChannelDescription")
    channels.sort(key=lambda channel: int(channel.get("BytesInc", 0)))
    dyes = [each.findtext("ChannelProperty[Key='DyeName']/Value", "").rpartition("/")[2] for each in channels]
    parts = [
        [dye or f"channel {number}" * (len(spectral) > 1) for number, dye in enumerate(dyes, 1)]
        if axis == "C"
        else [f"{1e9 * metres:.4g} nm" for metres in image.coords.get(axis, ())]
        for axis in spectral
    ]
    return tuple(map(" ".join, itertools.product(*parts)))


def _load_colours(path: Path, index: int, header: Header, box: Box) -> NDArray[Any]:
    """Leave padded rows and the order of the colours to liffile, which reads all of the image."""
    with _open(path) as file:
        image = file.images[index]
        stored.check_size(header.shape, header.axes, image.dtype.itemsize)
        return image.asarray()[box]
