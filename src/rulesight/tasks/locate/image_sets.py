"""The lists of images in a Pascal VOC folder's ImageSets/Main."""

import re
from collections.abc import Container
from pathlib import Path, PureWindowsPath

from rulesight.io.exchange.rows import read_lines, whole_number

_FLAGGED = re.compile(r"(.*[^\s,;])[\s,;]+([^\s,;]+)")


def read_image_set(path: Path, known: Container[str]) -> list[str]:
    """Give the listed stems. `known` holds those that have annotations, in lower case.

    In a list for one class, a flag follows each name: 1 if the image shows the class, 0 if it shows only difficult
    objects of it, and -1 if none. The last are left out.
    """

    def stem_of(name: str) -> str:
        return name if name.casefold() in known else PureWindowsPath(name).stem

    stems = []
    for line in filter(None, map(str.strip, read_lines(path))):
        # A name may itself end like a flag, as "scan 1" does.
        match = None if line.casefold() in known else _FLAGGED.fullmatch(line[-1000:])
        if not match or (flag := whole_number(match[2])) not in (-1, 0, 1):
            stems.append(stem_of(line))
        elif flag != -1:
            stems.append(stem_of(match[1]))
    return list(dict.fromkeys(stems))
