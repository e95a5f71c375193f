"""Read the rows of one time point from a finished table, without reading the others."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rulesight.io.exchange.tables import TEXT_OPTIONS

_IDENTITY = "image", "plate", "well", "site", "t"
_ROWS_AT_ONCE = 10_000


@dataclass(frozen=True)
class Rows:
    """Some consecutive rows of a CSV file. It can be sent to a worker."""

    path: Path
    header: tuple[str, ...]
    start: int  # in bytes
    stop: int

    @classmethod
    def split(cls, path: Path, counts: Iterable[int]) -> Iterator[Self]:
        """Give the first so many rows, then the next so many, and so on."""
        with path.open("rb") as file:
            header = tuple(next(csv.reader([file.readline().decode()])))
            for count in counts:
                start, n_quotes = file.tell(), 0
                while count and (line := file.readline()):
                    n_quotes += line.count(b'"')
                    count -= n_quotes % 2 == 0  # A name in quotes may hold a line break.
                yield cls(path.absolute(), header, start, file.tell())

    @property
    def columns(self) -> list[str]:
        """Those that tell of an object. A profile's hundreds of features, which start in capitals, are left out."""
        return [name for name in self.header if name not in _IDENTITY and not name[0].isupper()]

    def read(self) -> tuple[list[str], dict[str, NDArray[np.float64]]]:
        """Give each row's `columns` joined by tabs, and each column as numbers, with NaN where it has none."""
        with self.path.open("rb") as file:
            file.seek(self.start)
            reader = csv.reader(io.TextIOWrapper(io.BytesIO(file.read(self.stop - self.start)), **TEXT_OPTIONS))
        names, lines = self.columns, list[str]()
        places, blocks = [self.header.index(name) for name in names], [np.zeros((len(names), 0))]
        while rows := [row for _, row in zip(range(_ROWS_AT_ONCE), reader, strict=False)]:
            every = list(zip(*rows, strict=True))
            cells = [every[place] for place in places]
            lines += map("\t".join, zip(*cells, strict=True))
            blocks.append(np.array([_numbers(name, each) for name, each in zip(names, cells, strict=True)]))
        return lines, dict(zip(names, np.hstack(blocks), strict=True))


def _numbers(name: str, cells: tuple[str, ...]) -> list[float]:
    """The flags become 1 for an object that an edge cuts."""
    if name == "flags":
        return ["border" in cell for cell in cells]
    try:
        return [float(cell) if cell else np.nan for cell in cells]
    except ValueError:
        return [np.nan] * len(cells)


def read_table(path: Path) -> Iterator[dict[str, str]]:
    if path.exists():
        with path.open(**TEXT_OPTIONS) as file:
            yield from csv.DictReader(file)
