"""Read tables that people typed, or that a spreadsheet saved, as text or as a workbook. Cells stay text.

`read_table` gives the rows below a header, and `read_sheets` all rows. Tables too long to hold in memory stream
through `read_lines` and `read_rows`.
"""

import csv
import math
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rulesight.errors import InputError
from rulesight.io.images.image import errors_naming

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

SEPARATORS = "\t;|,"
MAX_LINES, MAX_LINE = 10_000_000, 131_072
LARGEST_MB, MOST_CELLS = 20, 2_000_000  # of a table that is read whole
WORKBOOK_SUFFIXES = ".xlsx", ".xlsm"

_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_WHOLE = re.compile(r"[-+]?\d{1,30}([.,]\d{0,30})?(e[-+]?\d{1,2})?", re.IGNORECASE)
_TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)
_UNIT = re.compile(
    r"[-\u2013\u2014%]?|[(\[].*[)\]]|units?|([fpnuµμmck]?(m|g|l|s|mol|u)|h|hours?|min|sec|d|days?|px|cells)(/\w+)?",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE)
_TIDY = str.maketrans({"\N{MINUS SIGN}": "-"} | dict.fromkeys(" '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"))
_TIDY |= str.maketrans("\uff0e\uff0d", ".-")  # in full width; float reads such digits itself
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?") for mark, other in (",.", ".,")}
_FORMAT_PART = re.compile(
    r'"([^"]*)"|\\(.)|(\[.*?\]|[_*].)|(General|[#0?][#0?.,/ ]*?(?:E[-+]0+)?(?![#0?.,/]))|(.)', re.I
)


class QuoteError(InputError):
    """A cell opens with a quotation mark that nothing closes. The message is to be put after the file's name."""


class Line(NamedTuple):
    """A row that is not empty, and its number from 1."""

    number: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    """The rows below a header, less those of units and totals."""

    path: Path
    header: Line
    rows: list[Line]
    separator: str

    def column(self, *names: str) -> int | None:
        """Find the first of the names that the header has, apart from case, punctuation and a unit in brackets."""
        known = list(map(plain_name, self.header.cells))
        name = next((each for each in map(plain_name, names) if each in known), None)
        if name is not None and known.count(name) > 1:
            raise InputError(f"{self.path} has several columns for {name!r}. Remove or rename all but one.")
        return None if name is None else known.index(name)

    def numbers(self, *columns: int) -> list[list[float]]:
        """Give each row's numbers in these columns, which share one decimal mark. An empty cell gives NaN."""
        decimal = decimal_mark((row.cells for row in self.rows), columns, self.separator, self.path)

        def number(row: Line, column: int) -> float:
            cell = row.at(column)
            try:
                return math.nan if cell.casefold() in ("", "na", "n/a", "#n/a") else read_number(cell, decimal)
            except ValueError:
                where = f"{self.path}, row {row.number}, has {cell!r:.30} for {self.header.at(column)}"
                raise InputError(f"{where}. Give a number, or delete the row.") from None

        return [[number(row, column) for column in columns] for row in self.rows]


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """Read the file's one table, or give None if no row is its header. `is_header` gets a row's `plain_name`s."""

    def start(lines: list[Line]) -> int | None:
        return next((at for at, line in enumerate(lines) if is_header(list(map(plain_name, line.cells)))), None)

    separator, sheets = _read_whole(path, lambda lines: start(lines) is not None)
    if len(sheets) > 1:
        raise InputError(f"{path} has such a table in the sheets {', '.join(sheets)}. Join them, or keep one.")
    for lines in sheets.values():
        header, rows = headed(lines[start(lines) :])
        rows = rows[bool(rows) and is_units(rows[0].cells) :]
        while rows and is_total(rows[-1].cells):
            rows.pop()
        for row in rows:
            if any(row.cells[len(header.cells) :]):
                raise InputError(f"{path}, row {row.number}, has more cells than the header. Name every column.")
        return Table(path, header, rows, separator)
    return None


def headed(lines: list[Line]) -> tuple[Line, list[Line]]:
    """Part a header from its rows, and drop its repeats. R's write.table leaves out the header of its row names."""
    header, *rows = lines
    rows = [row for row in rows if row.cells != header.cells]
    numbers = [row.at(0) for row in rows if len(row.cells) == len(header.cells) + 1 and row.cells[-1]]
    if rows and numbers == [str(number) for number in range(1, len(rows) + 1)]:
        header = Line(header.number, ["", *header.cells])
    return header, rows


def read_sheets(path: Path, is_wanted: Callable[[list[Line]], bool]) -> dict[str, list[Line]]:
    """Give the wanted sheets by name. A text file is one sheet, split at the first separator that makes it wanted."""
    return _read_whole(path, is_wanted)[1]


def _read_whole(path: Path, is_wanted: Callable[[list[Line]], bool]) -> tuple[str, dict[str, list[Line]]]:
    """Give the separator too, which hints at the decimal mark."""
    with errors_naming(path):
        _check_size(path.stat().st_size if path.is_file() else 0)
        if path.is_file() and path.read_bytes().startswith(_OLD_WORKBOOK):
            raise InputError("is a workbook in Excel's old format, or has a password. Save it as .xlsx or as CSV.")
        if path.is_file() and (path.suffix.lower() in WORKBOOK_SUFFIXES or zipfile.is_zipfile(path)):
            return "", {name: lines for name, lines in _read_workbook(path).items() if is_wanted(lines)}
    text, broken = list(read_lines(path)), None
    for separator in SEPARATORS + " ":
        lines: list[Line] = []
        try:
            lines.extend(_filled(read_rows(text, separator)))
        except QuoteError as error:
            broken = broken or (error if is_wanted(lines) else None)
            continue
        if is_wanted(lines) and not (broken and separator == " "):
            return separator, {"": lines}
    if broken:
        raise InputError(f"{path} {broken}")
    return "", {}


def read_xml(path: Path, root: str, what: str) -> "Element":
    """Read a list that a program saved as XML, whose outermost tag must be `root`. Errors do not name the file."""
    from defusedxml.ElementTree import ParseError, parse

    try:
        _check_size(path.stat().st_size)
        found = parse(path).getroot()
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}). Check the path.") from None
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"is no complete XML ({error}). Save it again.") from None
    if found is None or found.tag != root:
        raise InputError(f"is XML, but not {what}. Give a table in its place.")
    return found


def _check_size(n_bytes: int) -> None:
    if n_bytes > LARGEST_MB * 10**6:
        raise InputError(f"holds over {LARGEST_MB} MB. Keep only the rows that you need, and save it as CSV.")


def _filled(rows: Iterable[tuple[int, Iterable[str]]]) -> Iterator[Line]:
    return (line for number, cells in rows if any((line := Line(number, list(map(tidy, cells)))).cells))


def _read_workbook(path: Path) -> dict[str, list[Line]]:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(sum(part.file_size for part in archive.infolist()))
        # Unless it only reads, openpyxl makes an object for each cell of a merged range, which may have millions.
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and drop-down lists
            path.open("rb") as file,
            closing(load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            return {sheet.title: _read_sheet(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise InputError("is no readable Excel workbook. Save it again as .xlsx or as CSV.") from error


def _read_sheet(sheet: Any) -> list[Line]:
    too_many = InputError(f"has over {MOST_CELLS:,} cells in {sheet.title!r}. Copy the table to a new workbook.")
    sheet.reset_dimensions()  # Many programs state them wrongly.
    rows: dict[int, list[str]] = {}
    n_cells = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if (n_cells := n_cells + max(len(cells), 1)) > MOST_CELLS:
            raise too_many
        if any(texts := list(map(_shown, cells))):
            rows[number] = texts
    width = max(map(len, rows.values()), default=0)
    for left, top, right, bottom in _merged_ranges(sheet):
        value, right = Line(top, rows.get(top, [])).at(left - 1), min(right, width)
        if value and (n_cells := n_cells + min(bottom - top + 1, len(rows)) * right) > MOST_CELLS:
            raise too_many
        # A merged cell counts for each row of its range that holds anything else.
        for number in (range(top, bottom + 1) if bottom - top < len(rows) else rows) if value else ():
            if top <= number <= bottom and number in rows:
                rows[number] += [""] * (right - len(rows[number]))
                rows[number][left - 1 : right] = [value] * (right - left + 1)
    return list(_filled(rows.items()))


def _merged_ranges(sheet: Any) -> Iterator[Any]:
    """Yield left, top, right and bottom, from 1. Refuse a formula that no spreadsheet has worked out yet."""
    from defusedxml.ElementTree import iterparse
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:
        for _, node in iterparse(source):
            if node.tag.endswith("}mergeCell"):
                yield range_boundaries(node.get("ref", ""))
            elif node.tag.endswith("}row"):
                for cell in node:
                    if cell.find("{*}f") is not None and cell.get("t", "n") == "n" and not cell.findtext("{*}v"):
                        raise InputError(
                            f"has a formula without a result in {cell.get('r')}. Open it in Excel, and save it again."
                        )
                node.clear()


def _shown(cell: Any) -> str:
    """Give a cell as Excel shows it, with any unit of its number format, but never rounded."""
    value = cell.value
    if type(value) not in (int, float):
        text = str(value).removesuffix(" 00:00:00") if isinstance(value, datetime) else str(value)
        return "" if value is None else text.upper() if isinstance(value, bool) else text
    if type(value) is int and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))
    if (words := _format_words(cell.number_format)) is None:
        raise InputError(
            f"has a number format in {cell.coordinate} that changes the value or its unit. Type both into the cell."
        )
    before, factor, after = words
    return f"{before}{factor * value:.15g}{after}"


@cache
def _format_words(style: str) -> tuple[str, int, str] | None:
    """Give the words before a number, its factor, and the words after it, or None if they depend on its size.

    Examples:
        >>> [_format_words(style) for style in ('0.0" nM"', '"day "General', "0.0%", "#,##0_);[Red](#,##0)")]
        [('', 1, ' nM'), ('day ', 1, ''), ('', 100, '%'), ('', 1, '')]
    """
    before, after, digits, factor = "", "", "", 1
    for quoted, escaped, _, number, other in _FORMAT_PART.findall(style):
        if other == ";":
            break
        digits, factor = digits + number, 100 if other == "%" else factor
        text = quoted + escaped + other.strip("@")
        before, after = (before, after + text) if digits else (before + text, after)
    before, after = (text if re.search(r"[^\W\d]|%", text) else "" for text in (before, after))
    is_unclear = (before or after) and (digits.endswith(",") or re.search(r"\[[<>=]", style))
    return None if is_unclear else (before, factor, after)


def read_lines(path: Path, errors: str = "strict") -> Iterator[str]:
    """Yield the lines of a file in UTF-8. `errors` is as for `open`."""
    too_large = InputError(f"{path} is past the limit of {MAX_LINES:,} lines of {MAX_LINE:,} characters. Split it.")
    not_text = InputError(f'{path} is not text in UTF-8. Save it in that encoding, which Excel calls "CSV UTF-8".')
    try:
        with path.open(encoding="utf-8-sig", errors=errors) as file:
            if file.seekable():  # Counting takes a hundredth of the time of parsing.
                count = 0
                for block in iter(partial(file.read, 2**20), ""):
                    if (count := count + block.count("\n")) > MAX_LINES:
                        raise too_large
                    if "\n" not in block and len(block) > MAX_LINE:
                        raise too_large
                file.seek(0)
            for count, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), "")):
                if len(line) > MAX_LINE or count >= MAX_LINES:
                    raise too_large
                if count == 0 and "\0" in line:  # UTF-16, or no text at all
                    raise not_text
                yield line.replace("\0", "")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise not_text from None


def read_rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's first line, from 1, and its cells. A space as the separator stands for any white space."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in lines:
            taken.append(" ".join(line.split()) + "\n" if separator == " " else line)
            yield taken[-1]

    parse, number = partial(csv.reader, delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in parse(feed()):
            if len(taken) > 1:  # A stray quotation mark would swallow the rows below it.
                next(parse(taken, strict=True))
            yield number, [] if taken[0].startswith("```") else [cell.strip() for cell in cells]
            number += len(taken)
            taken.clear()
    except csv.Error:
        raise QuoteError(f"has a stray quotation mark in line {number}. Remove it, or close the quotation.") from None


def split_each_way(head: Sequence[str]) -> dict[str, list[list[str]]]:
    """Give, for each separator, the cells of the row that starts in each line."""
    tables: dict[str, list[list[str]]] = {separator: [[] for _ in head] for separator in SEPARATORS + " "}
    for separator, rows in tables.items():
        with suppress(QuoteError):  # The separator may be the wrong one, or the head may end within a cell.
            for line, cells in read_rows(head, separator):
                rows[line - 1] = cells
    return tables


def tidy(text: str) -> str:
    """Remove the differences that nobody can see in a spreadsheet."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\0\u200b\u2060\ufeff]", "", text)).split())


def plain_name(name: str) -> str:
    """Drop letter case, punctuation, a unit in brackets, and bytes that were not UTF-8."""
    return re.sub(r"[(\[].*|\\x[0-9a-f]{2}|[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.translate(_TIDY)))


def with_point(cell: str, decimal: str) -> str:
    """Spell a number as Python does, or raise a ValueError."""
    grouping = "," if decimal == "." else "."
    if grouping in (cell := cell.translate(_TIDY)) and not _GROUPED[grouping].fullmatch(cell):
        raise ValueError
    return cell.replace(grouping, "").replace(",", ".")


def read_number(cell: str, decimal: str) -> float:
    """Raises ValueError."""
    if decimal == ".":
        try:
            return float(cell)  # five times as quick
        except ValueError:
            pass
    return float(with_point(cell, decimal))


def decimal_mark(rows: Iterable[list[str]], columns: Sequence[int], separator: str, path: Path) -> str:
    cells = [row[column].translate(_TIDY) for row in rows for column in columns if column < len(row)]
    commas, points = ([cell for cell in cells if mark in cell and is_number(cell)] for mark in ",.")
    if not commas or any(not _GROUPED["."].fullmatch(cell) for cell in points):
        return "."
    if separator == ";" or any(not _GROUPED[","].fullmatch(cell) for cell in commas):
        return ","
    raise InputError(f"In {path}, {commas[0]!r} may have a decimal comma or a thousands comma. Use decimal points.")


def whole_number(cell: str) -> int | None:
    """Read a whole number as a spreadsheet may write it.

    Examples:
        >>> [whole_number(cell) for cell in ("10", "10,0", "1.0E+01", "10.5", "ten")]
        [10, 10, 10, None, None]
    """
    if not _WHOLE.fullmatch(cell := unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")):
        return None
    value = Decimal(cell.replace(",", "."))
    return int(value) if value == int(value) else None


def is_total(cells: Sequence[str]) -> bool:
    return bool(_TOTAL.fullmatch(next(filter(None, cells), "")))


def is_units(cells: Sequence[str]) -> bool:
    return all(map(_UNIT.fullmatch, cells))
