"""Read a CSV file or an Excel workbook as rows of text. The errors are to be put after the file's name."""

import io
import json
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from rulesight.errors import InputError
from rulesight.io.exchange.rows import SEPARATORS, QuoteError, read_rows

LARGEST_MB = 20
MOST_CELLS = 2_000_000


class Line(NamedTuple):
    """A row that is not empty."""

    number: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def tidy(text: str) -> str:
    """Remove the differences that nobody can see in a spreadsheet."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\0\u200b\u2060\ufeff]", "", text)).split())


def read_sheets(path: Path, is_wanted: Callable[[list[Line]], bool]) -> dict[str, list[Line]]:
    """Give the wanted sheets by name. A text file is one sheet, split at the first separator that makes it wanted."""
    try:
        _check_size(path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}). Check its path.") from error
    if content.startswith(b"PK\x03\x04"):
        return {name: lines for name, lines in _workbook(content).items() if is_wanted(lines)}
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeError as error:
        raise InputError('is neither Unicode text nor .xlsx. Save it as "CSV UTF-8" or as .xlsx.') from error
    broken = None
    for separator in SEPARATORS:
        lines: list[Line] = []
        try:
            lines.extend(_lines(cells for _, cells in read_rows(io.StringIO(text, newline=""), separator)))
        except QuoteError:
            broken = broken or (lines[-1].number if is_wanted(lines) else None)
            continue
        if is_wanted(lines):
            return {"": lines}
    if broken:
        raise InputError(f"has a stray quotation mark after row {broken}. Remove it, or save the file as .xlsx.")
    return {}


def _check_size(n_bytes: int) -> None:
    if n_bytes > LARGEST_MB * 10**6:
        raise InputError(f"holds over {LARGEST_MB} MB. Keep only the plates that were imaged, and save it as CSV.")


def _lines(rows: Iterable[Iterable[str]]) -> Iterable[Line]:
    return (line for number, row in enumerate(rows, 1) if any((line := Line(number, list(map(tidy, row)))).cells))


def _workbook(content: bytes) -> dict[str, list[Line]]:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_size(sum(part.file_size for part in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles and drop-down lists
            shown, typed = (load_workbook(io.BytesIO(content), data_only=only) for only in (True, False))
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise InputError("is no readable Excel workbook. Save it again as .xlsx or as CSV.") from error
    sheets = {}
    for sheet in (each for each in shown.worksheets if each.sheet_state == "visible"):
        if sheet.max_row * sheet.max_column > MOST_CELLS:
            raise InputError(f"has over {MOST_CELLS:,} cells in {sheet.title!r}. Copy the map to a new workbook.")
        rows = [[_text(cell, typed[sheet.title]) for cell in row] for row in sheet.iter_rows()]
        for merged in sheet.merged_cells.ranges:
            for row, column in merged.cells:
                rows[row - 1][column - 1] = rows[merged.min_row - 1][merged.min_col - 1]
        sheets[sheet.title] = list(_lines(rows))
    return sheets


def _text(cell: Any, typed: Any) -> str:
    """Give a cell as Excel shows it, but never rounded."""
    value, style = cell.value, cell.number_format
    if value is None and cell.data_type == "n" and typed.cell(cell.row, cell.column).data_type == "f":
        raise InputError(f"has a formula without a result in {cell.coordinate}. Open it in Excel, and save it again.")
    if type(value) is int and set(style) == {"0"}:
        return str(value).zfill(len(style))
    if type(value) in (int, float):
        return f"{100 * value:.15g}%" if style.endswith("%") else f"{value:.15g}"
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value).upper() if isinstance(value, bool) else str(value)
