"""Write CSV tables that grow on disk, appear whole, and are safe to open in a spreadsheet."""

import csv
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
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
        """Add the rows of a table that `write_table` wrote."""
        with path.open(**TEXT_OPTIONS) as file:
            header = next(csv.reader([file.readline()]))
            self.columns |= dict.fromkeys(header)
            if header == list(self.columns)[: len(header)]:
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
            writer.writerows(csv.DictReader(rows, list(table.columns)))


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
