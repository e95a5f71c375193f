"""The classes file: one class on each line, with an optional colour."""

import colorsys
import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError

IGNORE = 255  # in a mask: a pixel of no known class
MAX_BYTES = 2**16

Colour = tuple[int, int, int]

_GAP = " \t,;:|=\"'"
_HEX = re.compile(rf"[{_GAP}](?:#|0x)([0-9a-f]{{6}})$", re.IGNORECASE)
_TRIPLE = re.compile(rf"[{_GAP}(\[](?:rgb\()?(\d{{1,3}})[ \t,;|]+(\d{{1,3}})[ \t,;|]+(\d{{1,3}})[)\]]?$", re.IGNORECASE)
_INDEX = re.compile(rf"(\d{{1,9}})\.?[{_GAP}]+(.+)")
_COLUMNS = ("index", "id"), ("name", "class", "label"), ("color", "colour", "hex", "rgb")
_CHANNELS = ("r", "red"), ("g", "green"), ("b", "blue")
_HEADER_WORDS = {word for words in (*_COLUMNS, *_CHANNELS) for word in words}


@dataclass(frozen=True)
class Classes:
    """Names in the order of their indices, and the colours that the file gave, if it gave any."""

    names: tuple[str, ...]
    colours: tuple[Colour, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> Self:
        """Undo a round trip of `vars(classes)` through JSON."""
        return cls(tuple(values["names"]), tuple(map(tuple, values["colours"])))

    def find(self, name: str) -> int | None:
        """Give the index of a name, in any letter case."""
        return next((index for index, each in enumerate(self.names) if each.casefold() == name.casefold()), None)

    def palette(self) -> NDArray[np.uint8]:
        """Give a colour (256, 3) for each index: the file's, or else distinct ones. Unknown pixels are black."""
        hues = (colorsys.hsv_to_rgb(0.58 + 0.382 * index, 0.75, (1, 0.75, 0.55)[index % 3]) for index in range(255))
        palette = np.zeros((256, 3), np.uint8)
        palette[: len(self)] = self.colours or np.rint(255 * np.array(list(hues)))[: len(self)]
        return palette


def read_classes(path: Path) -> Classes:
    """Read lines such as `road`, `road #6EC1E4` or `2, road, 110, 193, 228`. Empty lines and a header do not count."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is larger than 64 KiB, the limit for a classes file.")
        lines = _known_columns(content.decode("utf-8-sig").splitlines())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text in UTF-8. Save it in that encoding.") from None
    lines = [text for line in lines if (text := re.sub(r'"|(?<=\d)\.0+\b', "", line).strip().strip(_GAP))]
    lines = [line for line in lines if not re.match(r"#(\s|$)|sep=?$", line)]
    header = next((number for number, line in enumerate(lines[:8]) if _is_header(line)), -1)
    entries = [_entry(line, path) for line in lines[header + 1 :]]
    if not 2 <= len(entries) <= IGNORE:
        raise InputError(f"{path} lists {len(entries)} classes. List from 2 to {IGNORE}, one on each line.")
    names, colours = _without_indices([name for name, _ in entries], path), [each for _, each in entries if each]
    if 0 < len(colours) < len(names):
        plain = next(name for name, colour in entries if colour is None)
        raise InputError(f"{path} gives colours, but none for {plain!r}. Add one such as #6EC1E4, or remove that line.")
    _refuse_repeats((name.casefold() for name in names), path)
    _refuse_repeats(map(hex_of, colours), path)
    return Classes(tuple(names), tuple(colours))


def hex_of(colour: Iterable[int]) -> str:
    return "#" + bytes(map(int, colour)).hex().upper()


def _known_columns(lines: list[str]) -> list[str]:
    """Of a table with a header, keep the index, the name and the colour, in that order."""
    for (number, line), separator in product(enumerate(lines[:8]), "\t;|,"):
        header = [cell.strip(_GAP).casefold() for cell in line.split(separator)]
        places = [
            next((header.index(word) for word in words if word in header), None) for words in _COLUMNS + _CHANNELS
        ]
        if None not in places[3:]:
            places[2] = None
        if places[1] is None or places.count(None) == len(places) - 1:
            continue
        # A colour such as "1, 2, 3" may spill over into further cells, so only a table of even rows is rearranged.
        rows = [row for row in csv.reader(lines[number + 1 :], delimiter=separator) if any(row)]
        if all(len(row) == len(header) for row in rows):
            return ["\t".join(row[place] for place in places if place is not None) for row in rows]
    return lines


def _is_header(line: str) -> bool:
    words = set(re.split(rf"[{_GAP}_]+", line.casefold()))
    return len(words) > 1 and words <= _HEADER_WORDS and not words.isdisjoint({"class", "name", "label"})


def _entry(line: str, path: Path) -> tuple[str, Colour | None]:
    if len(line) > 200 or "\0" in line:
        raise InputError(f"{path} has a line that is no class: {line!r:.40}. Put one name on each line, in UTF-8.")
    if not (match := _HEX.search(line) or _TRIPLE.search(line)):
        if re.search(r"[\t,;|][^\t,;|]*\d[^\t,;|]*[\t,;|]\s*\d[\d.eE+]*$", line):
            raise InputError(f"{path} has no clear colour in {line!r}. Write it as `road 110 193 228`.")
        return line, None
    red, green, blue = bytes.fromhex(match[1]) if match.re is _HEX else map(int, match.groups())
    if max(red, green, blue) > 255:
        raise InputError(f"{path} has a colour value above 255 in {line!r}. Give values from 0 to 255.")
    return line[: match.start()].strip(_GAP), (red, green, blue)


def _without_indices(names: list[str], path: Path) -> list[str]:
    matches = [match for name in names if (match := _INDEX.fullmatch(name))]
    if len(matches) < len(names):
        return names
    for index, match in enumerate(matches):
        if int(match[1]) != index:
            raise InputError(f"{path} numbers {match[2]!r} {match[1]}, but it is class {index}. List classes from 0.")
    return [match[2] for match in matches]


def _refuse_repeats(values: Iterable[str], path: Path) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise InputError(f"{path} lists {value!r} {count} times. Give each class its own name and colour.")
