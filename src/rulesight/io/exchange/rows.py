"""Read the rows of tables that people typed, or that a spreadsheet saved. Cells stay text."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from pathlib import Path

from rulesight.errors import InputError

SEPARATORS = "\t;|,"
MAX_LINES, MAX_LINE = 10_000_000, 131_072

_NUMBER = re.compile(r"[-+]?\d{1,30}([.,]\d{0,30})?(e[-+]?\d{1,2})?", re.IGNORECASE)
_TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)
_UNIT = re.compile(
    r"[-\u2013\u2014%]?|[(\[].*[)\]]|units?|([fpnuµμmck]?(m|g|l|s|mol|u)|h|hours?|min|sec|d|days?|px|cells)(/\w+)?",
    re.IGNORECASE,
)


class QuoteError(InputError):
    """A cell opens with a quotation mark that nothing closes. The message is to be put after the file's name."""


def read_lines(path: Path, errors: str = "strict") -> Iterator[str]:
    """Yield the lines of a file in UTF-8. `errors` is as for `open`."""
    too_large = InputError(f"{path} is past the limit of {MAX_LINES:,} lines of {MAX_LINE:,} characters. Split it.")
    not_text = InputError(f"{path} is not text in UTF-8. Save it in that encoding.")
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


def whole_number(cell: str) -> int | None:
    """Read a whole number as a spreadsheet may write it.

    Examples:
        >>> [whole_number(cell) for cell in ("10", "10,0", "1.0E+01", "10.5", "ten")]
        [10, 10, 10, None, None]
    """
    if not _NUMBER.fullmatch(cell := unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")):
        return None
    value = Decimal(cell.replace(",", "."))
    return int(value) if value == int(value) else None


def is_total(cells: Sequence[str]) -> bool:
    return bool(_TOTAL.fullmatch(next(filter(None, cells), "")))


def is_units(cells: Sequence[str]) -> bool:
    return all(map(_UNIT.fullmatch, cells))
