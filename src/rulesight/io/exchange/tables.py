"""Write CSV tables that grow on disk, appear whole, and are safe to open in a spreadsheet."""

import csv
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from rulesight.atomic import atomic_path

_ROWS_AT_ONCE = 10_000  # as text, a cell takes eight times its memory
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# A file name that is not valid Unicode must not stop the table.
TEXT_OPTIONS: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}


class Table:
    """The rows of a table that is being written. A new column name is added after the known ones."""

    def __init__(self, columns: Sequence[str], rows: IO[str], digits: int = 7) -> None:
        self.columns = dict.fromkeys(columns)
        self._rows, self._writer, self._digits = rows, csv.writer(rows), digits
        self.narrowest: int | None = None  # the fewest cells in any row so far

    def add(self, values: Mapping[str, Any], n_rows: int = 1) -> None:
        """Add rows. Each value is an array with a cell for each row, or one cell for all. None and NaN are empty."""
        self.columns |= dict.fromkeys(values)
        self.narrowest = self.narrowest or len(self.columns)
        for start in range(0, n_rows, _ROWS_AT_ONCE):
            rows = range(start, min(start + _ROWS_AT_ONCE, n_rows))
            cells = (_cells(values.get(name), rows, self._digits) for name in self.columns)
            self._writer.writerows(zip(*cells, strict=True))

    def append(self, path: Path) -> None:
        """Add the rows of a table that `write_table` wrote."""
        with path.open(**TEXT_OPTIONS) as file:
            header = next(csv.reader([file.readline()]))
            self.columns |= dict.fromkeys(header)
            self.narrowest = self.narrowest or len(self.columns)
            if header == list(self.columns):
                shutil.copyfileobj(file, self._rows)
            else:
                csv.DictWriter(self._rows, list(self.columns)).writerows(csv.DictReader(file, header))


@contextmanager
def write_table(
    path: Path,
    columns: Sequence[str],
    *,
    durable: bool = True,
    digits: int = 7,
    rank: Callable[[str], int] | None = None,
) -> Iterator[Table]:
    """Collect rows, and put the table at `path` when the block ends without an error. `rank` sorts the columns."""
    # The header is known only at the end, so the rows wait in a file of their own.
    with atomic_path(path, durable) as temporary, tempfile.TemporaryFile("w+", dir=path.parent, **TEXT_OPTIONS) as rows:
        table = Table(columns, rows, digits)
        yield table
        rows.seek(0)
        with temporary.open("w", **TEXT_OPTIONS) as file:
            writer = csv.DictWriter(file, sorted(table.columns, key=rank) if rank else list(table.columns))
            writer.writeheader()
            if writer.fieldnames == list(table.columns) and table.narrowest == len(table.columns):
                shutil.copyfileobj(rows, file)
            else:
                writer.writerows(csv.DictReader(rows, list(table.columns)))


def add_columns(path: Path, columns: Mapping[str, NDArray[Any]], digits: int = 7) -> None:
    """Append columns, each with a cell for every row, to a table that `write_table` wrote."""
    with (
        atomic_path(path) as temporary,
        path.open(**TEXT_OPTIONS) as old,
        temporary.open("w", **TEXT_OPTIONS) as new,
    ):
        rows, writer, start = csv.reader(old), csv.writer(new), 0
        writer.writerow([*next(rows), *columns])
        while some := list(islice(rows, _ROWS_AT_ONCE)):
            added = [_cells(values, range(start, start + len(some)), digits) for values in columns.values()]
            writer.writerows([*row, *more] for row, *more in zip(some, *added, strict=True))
            start += len(some)


def _cells(value: Any, rows: range, digits: int) -> list[Any]:
    if not isinstance(value, np.ndarray):
        return [_cell(value, digits)] * len(rows)
    cells = value[rows.start : rows.stop].tolist()
    if value.dtype.kind == "f":
        form = f"%.{digits}g"
        return [form % each if each == each else "" for each in cells]
    return cells if value.dtype.kind in "iu" else [_cell(each, digits) for each in cells]


def _cell(value: Any, digits: int) -> Any:
    if isinstance(value, float):
        return f"{value:.{digits}g}" if value == value else ""
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        return f"'{value}"
    return value
