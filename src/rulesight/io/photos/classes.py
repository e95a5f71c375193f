"""The names and colours of classes, and the file that lists them: one on each line, with an optional colour."""

import colorsys
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.exchange.rows import SEPARATORS, QuoteError, is_total, is_units, read_lines, read_rows, whole_number
from rulesight.io.images.image import errors_naming

IGNORE = 255  # in a mask: a pixel of no known class

Colour = tuple[int, int, int]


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


def hex_of(colour: Iterable[int]) -> str:
    return "#" + bytes(map(int, colour)).hex().upper()


MAX_BYTES = 2**16
_LONGEST = 200
_GAP = " \t,;:|="
_VALUE = r'"?(\d[\d.]*(?:e[-+]?\d+)?)"?'
_HEX = re.compile(rf"""(?:^|[{_GAP}])["']?(?:#|0x)([0-9a-f]{{6}})["']?$""", re.IGNORECASE)
_TRIPLE = re.compile(
    rf'(?:(?:^|[{_GAP}])"?(?:rgb\(|[(\[])?|[(\[]){_VALUE}[ \t,;|]+{_VALUE}[ \t,;|]+{_VALUE}[)\]]?"?$', re.IGNORECASE
)
_INDEX = re.compile(rf'("\d+"|\d+(?:\.0*)?|\d(?:\.\d+)?e\+\d+)[{_GAP}]+(.+)', re.IGNORECASE)
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_COLUMNS = ("index", "id"), ("name", "class", "label"), ("color", "colour", "hex", "rgb")
_CHANNELS = ("r", "red"), ("g", "green"), ("b", "blue")
_HEADER_WORDS = {word for words in (*_COLUMNS, *_CHANNELS) for word in words}


class _Entry(NamedTuple):
    number: str | None
    name: str
    colour: Colour | None


def read_classes(path: Path) -> Classes:
    """Read lines such as `road`, `road #6EC1E4` or `2, road, 110, 193, 228`. Empty lines and a header do not count."""
    lines, size = [], 0
    for line in read_lines(path):
        if (size := size + len(line.encode())) > MAX_BYTES:
            raise InputError(f"{path} is larger than 64 KiB, the limit for a classes file.")
        lines.append("\n" if re.match(r"\s*(#(\s|$)|sep=.?$|```)", line) else unicodedata.normalize("NFC", line))
    with errors_naming(path):
        entries = _table_entries(lines) or _line_entries(lines)
    if not 2 <= len(entries) <= IGNORE:
        raise InputError(f"{path} lists {len(entries)} classes. List from 2 to {IGNORE}, one on each line.")
    for index, (number, name, _) in enumerate(entries):
        if not 0 < len(name) <= _LONGEST:
            raise InputError(
                f"{path} has {name!r:.40} as class {index}. Give it a name of up to {_LONGEST} characters."
            )
        if number is not None and whole_number(number) != index:
            raise InputError(
                f"{path} numbers {name!r} {number}, but it is class {index}. List classes from 0, or put quotation "
                "marks round names that start with a number."
            )
    names, colours = [each.name for each in entries], [each.colour for each in entries if each.colour]
    if 0 < len(colours) < len(names):
        plain = next(each.name for each in entries if each.colour is None)
        raise InputError(f"{path} gives colours, but none for {plain!r}. Add one such as #6EC1E4, or remove that line.")
    _refuse_repeats((name.casefold() for name in names), path)
    _refuse_repeats(map(hex_of, colours), path)
    return Classes(tuple(names), tuple(colours))


def _table_entries(lines: list[str]) -> list[_Entry]:
    """Read a table whose header names its columns. Give nothing for any other file."""
    for separator in SEPARATORS:
        try:
            rows = [cells for _, cells in read_rows(lines, separator) if any(cells)]
        except QuoteError:
            continue
        for at, cells in enumerate(rows[:8]):
            header = [re.sub(r"[(\[].*", "", cell).strip(_GAP).casefold() for cell in cells]
            number, name, colour, *channels = (
                next((header.index(word) for word in words if word in header), None) for words in _COLUMNS + _CHANNELS
            )
            places = [each for each in ([colour] if None in channels else channels) if each is not None]
            if name is None and None not in channels:
                raise InputError("has no column of names. Head one with `name`.")
            if name is None or (number is None and not places):
                continue
            body = rows[at + 1 :]
            # A colour such as 1, 2, 3 may spill over into further cells.
            if not body or any(len(row) != len(header) for row in body):
                continue
            if not places and any(channels):
                raise InputError("lacks one of the columns r, g and b. Add it.")
            if is_units(body[0]) and not body[0][name].isalpha():
                body = body[1:]
            if body and is_total(body[-1]) and (not body[-1][name] or _sums_up(body, places)):
                body = body[:-1]
            return [
                _Entry(
                    None if number is None else row[number],
                    " ".join(row[name].splitlines()),
                    _cell_colour([row[place] for place in places], row[name]),
                )
                for row in body
            ]
    return []


def _sums_up(rows: list[list[str]], places: list[int]) -> bool:
    return bool(places) and all(
        whole_number(rows[-1][place]) == sum(whole_number(row[place]) or 0 for row in rows[:-1]) for place in places
    )


def _cell_colour(cells: list[str], name: str) -> Colour | None:
    if not any(cells):
        return None
    if len(cells) == 3:
        return _colour(cells, f"{name}: {', '.join(cells)}")
    rest, colour = _split_colour(re.sub(r"^(?=[0-9a-fA-F]{6}$)", "#", cells[0][:_LONGEST]))
    if rest:
        raise _unclear(f"{name}: {cells[0]}")
    return colour


def _line_entries(lines: list[str]) -> list[_Entry]:
    """Read lines of a name, which an index may precede and a colour may follow."""
    lines = [
        text for line in lines if (text := re.sub(r'(?<![^\t,;|])""(?![^\t,;|])', "", line.strip()).strip(" \t,;|"))
    ]
    header = next((number for number, line in enumerate(lines[:8]) if _is_header(line)), -1)
    parts = [_line_parts(line) for line in lines[header + 1 :]]
    matches = [match for text, _ in parts if (match := _INDEX.fullmatch(text))]
    if len(matches) < len(parts):
        return [_Entry(None, _unquoted(text), colour) for text, colour in parts]
    return [
        _Entry(_unquoted(match[1]), _unquoted(match[2]), colour)
        for match, (_, colour) in zip(matches, parts, strict=True)
    ]


def _is_header(line: str) -> bool:
    words = set(re.findall(rf"""[^{_GAP}_"']+""", line.casefold()))
    return len(words) > 1 and words <= _HEADER_WORDS and not words.isdisjoint({"class", "name", "label"})


def _line_parts(line: str) -> tuple[str, Colour | None]:
    if len(line) > _LONGEST:
        raise InputError(f"has a line that is no class: {line!r:.40}. Put one name on each line.")
    # A spreadsheet puts quotation marks round a whole line that it holds in one cell.
    is_quoted = _QUOTED.fullmatch(line)
    text, colour = _split_colour(_unquoted(line) if is_quoted else line)
    if is_quoted and not colour:
        return line, None
    # Further numbers in cells of their own are a colour gone wrong, or a fourth channel.
    stray = r"[^\d.][\t,;|]\s*[\d.]+$" if colour else r"[\t,;|][^\t,;|]*\d[^\t,;|]*[\t,;|]\s*\d[\d.eE+]*$"
    if re.search(stray, text):
        raise _unclear(line)
    return text, colour


def _split_colour(text: str) -> tuple[str, Colour | None]:
    """Give what stands before a colour at the end of the text, and that colour."""
    if not (match := _HEX.search(text) or _TRIPLE.search(text)):
        return text, None
    values = map(str, bytes.fromhex(match[1])) if match.re is _HEX else match.groups()
    return text[: match.start()].rstrip(_GAP), _colour(values, text)


def _colour(values: Iterable[str], text: str) -> Colour:
    red, green, blue = map(whole_number, values)
    if red is None or green is None or blue is None or min(red, green, blue) < 0:
        raise _unclear(text)
    if max(red, green, blue) > 255:
        raise InputError(f"has a colour value above 255 in {text!r}. Give values from 0 to 255.")
    return red, green, blue


def _unclear(text: str) -> InputError:
    return InputError(f"has no clear colour in {text!r}. Write it as `road 110 193 228`, in whole numbers up to 255.")


def _unquoted(text: str) -> str:
    if _QUOTED.fullmatch(text):
        return text[1:-1].replace('""', '"').strip()
    return text[1:-1] if re.fullmatch(r"'[^']+'", text) else text


def _refuse_repeats(values: Iterable[str], path: Path) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise InputError(f"{path} lists {value!r} {count} times. Give each class its own name and colour.")
