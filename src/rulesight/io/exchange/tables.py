"""Write CSV tables that grow on disk, appear whole, and are safe to open in a spreadsheet."""

import csv
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from rulesight.atomic import atomic_path

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# A file name that is not valid Unicode must not stop the table.
TEXT_OPTIONS: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}


class Table:
    """The rows of a table that is being written. A new column name is added after the known ones."""

    def __init__(self, columns: Sequence[str], rows: IO[str], digits: int = 7) -> None:
        self.columns = dict.fromkeys(columns)
        self._rows, self._writer, self._digits = rows, csv.writer(rows), digits

    def add(self, values: Mapping[str, Any], n_rows: int = 1) -> None:
        """Add rows. Each value is an array with a cell for each row, or one cell for all. None or absent is empty."""
        self.columns |= dict.fromkeys(values)
        cells = (_cells(values.get(name), n_rows, self._digits) for name in self.columns)
        self._writer.writerows(zip(*cells, strict=True))

    def append(self, path: Path) -> None:
        """Add the rows of a table that `write_table` wrote, whose columns begin as ours do."""
        with path.open(**TEXT_OPTIONS) as file:
            self.columns |= dict.fromkeys(next(csv.reader([file.readline()])))
            shutil.copyfileobj(file, self._rows)


@contextmanager
def write_table(path: Path, columns: Sequence[str], *, durable: bool = True, digits: int = 7) -> Iterator[Table]:
    """Collect rows, and put the table at `path` when the block ends without an error."""
    # The header is known only at the end, so the rows wait in a file of their own.
    with atomic_path(path, durable) as temporary, tempfile.TemporaryFile("w+", dir=path.parent, **TEXT_OPTIONS) as rows:
        table = Table(columns, rows, digits)
        yield table
        rows.seek(0)
        with temporary.open("w", **TEXT_OPTIONS) as file:
            writer = csv.writer(file)
            writer.writerow(table.columns)
            writer.writerows(row + [""] * (len(table.columns) - len(row)) for row in csv.reader(rows))


def _cells(value: Any, n_rows: int, digits: int) -> list[Any]:
    if not isinstance(value, np.ndarray):
        return [_cell(value, digits)] * n_rows
    return value.tolist() if value.dtype.kind in "iu" else [_cell(each, digits) for each in value.tolist()]


def _cell(value: Any, digits: int) -> Any:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        return f"'{value}"
    return value
