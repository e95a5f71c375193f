"""Find the pixel size of an Opera or Operetta image. Its resolution tags hold that of the camera's sensor."""

import itertools
import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

import tifffile

from rulesight.io.formats.stored import even_interval, known_steps, micrometres

FLEX_TAG, HARMONY_TAG = 65200, 65500
_INDEX_NAMES = "Index.idx.xml", "Index.xml", "Index.ref.xml"
_MOST_RECORDS = 5000  # An index may list a million files, and repeats each channel's size for all of them.
_Sizes = dict[str, tuple[float, ...] | None]  # by channel number


def harmony_pixel_size(page: tifffile.TiffPage) -> tuple[float, ...] | None:
    """Harmony states it only in an index beside the files, and the first Opera in each .flex file."""
    flex = page.tags.valueof(FLEX_TAG, "")
    if isinstance(flex, str) and "ImageResolutionX" in flex:
        return _size(ElementTree.fromstring(flex))
    path = Path(page.parent.filehandle.path)
    own = re.search(r"<MeasurementID>([^<]+)", str(page.tags.valueof(HARMONY_TAG, "")[:2000]))
    channel = re.search(r"-ch(\d+)", path.name)
    for folder, name in itertools.product(path.parents[:2], _INDEX_NAMES):
        if (index := folder / name).is_file():
            measurement, sizes = _read_index(index, index.stat().st_mtime_ns)
            if not (own and measurement) or own[1] == measurement:
                choices = {sizes[channel[1]]} if channel and channel[1] in sizes else set(sizes.values())
                return choices.pop() if len(choices) == 1 else None
    return None


def _size(record: ElementTree.Element) -> tuple[float, ...] | None:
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
                sizes[channel] = sizes.get(channel) or _size(node)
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
