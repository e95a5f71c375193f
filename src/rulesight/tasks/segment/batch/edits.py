"""What the user changed in our tables, which must outlive the batch that writes them anew."""

import hashlib
import itertools
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from rulesight.atomic import atomic_path
from rulesight.errors import InputError
from rulesight.io.exchange.rows import SEPARATORS, read_lines, read_rows
from rulesight.io.exchange.tables import add_columns
from rulesight.runs.results import PARTS, ResultsFolder
from rulesight.tasks.batch import counted

_WRITTEN = Path(PARTS, "tables.txt")  # for each table, its checksum and our own columns
# What tells the rows of each table apart. Labels do not, as they change with --keep.
_PLACE = "image", "t", "x_px", "y_px", "z_px"
_KEYS = {
    "objects.csv": _PLACE,
    "spots.csv": (*_PLACE, "channel"),
    "images.csv": ("image", "t"),
    "wells.csv": ("plate", "well", "t"),
}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _notes(out: Path) -> dict[str, Any]:
    try:
        notes: dict[str, Any] = json.loads((out / _WRITTEN).read_bytes())
    except (OSError, ValueError):
        return {}
    return notes


def _rows(path: Path) -> Iterator[list[str]]:
    """A spreadsheet may have saved the table with another separator."""
    lines = read_lines(path, "backslashreplace")
    first = next(lines, "")
    return (cells for _, cells in read_rows(itertools.chain([first], lines), max(SEPARATORS[::-1], key=first.count)))


def _header(path: Path) -> list[str]:
    """It is empty for a table that cannot be read."""
    with suppress(InputError):
        return next(_rows(path), [])
    return []


def is_saved_again(out: Path, path: Path) -> bool:
    """Tell whether this is one of our tables, whatever a spreadsheet, R or pandas has made of its header."""
    ours = set(_notes(out).get(path.relative_to(out).as_posix(), {}).get("columns", ()))
    return len(ours.intersection(_header(path))) > len(ours) / 2


def _keyed(path: Path, key: Sequence[str]) -> Iterator[tuple[tuple[Any, ...], dict[str, str]]]:
    def number_or_text(cell: str) -> float | str:
        with suppress(ValueError):
            return float(cell.replace(",", "."))  # Other programs write 35 as 35.0 or 35,0.
        return "" if cell == "NA" else cell

    rows = _rows(path)
    header = next(rows)
    for row in (dict(zip(header, cells, strict=False)) for cells in rows):
        yield tuple(row.get(name, "") if name == "image" else number_or_text(row.get(name, "")) for name in key), row


def _carry_over(old: Path, new: Path, names: Sequence[str]) -> int:
    """Copy the user's columns to the rows that are still there. Count the filled rows that are not."""
    key = _KEYS[new.name]
    cells = {at: own for at, row in _keyed(old, key) if any(own := [row.get(name, "") for name in names])}
    rows = [cells.pop(at, None) for at, _ in _keyed(new, key)]
    columns = {name: [row and _as_typed(row[index]) for row in rows] for index, name in enumerate(names)}
    add_columns(new, {name: np.array(values, object) for name, values in columns.items()})
    return len(cells)


def _as_typed(cell: str) -> str | Decimal:
    """As text, a negative number would get the apostrophe that guards against formulas."""
    with suppress(ArithmeticError):
        return Decimal(cell) if cell.startswith("-") else cell
    return cell


def _set_aside(path: Path) -> Path:
    names = (f"{path.stem}.edited{f'-{number}' if number > 1 else ''}.csv" for number in itertools.count(1))
    copy = next(each for each in map(path.with_name, names) if not each.exists())
    with atomic_path(copy) as temporary:
        shutil.copyfile(path, temporary)
    return copy


def _keep(old: Path, new: Path | None, written: dict[str, Any] | None) -> str | None:
    """Take what was noted when `old` was written. Without that, any difference may be the user's."""
    checksum = _checksum(old)
    if not written and new and checksum == _checksum(new):
        return None
    is_changed, carried = not written or checksum != written["checksum"], ""
    known = {"", *(written["columns"] if written else ()), *(_header(new) if new else ())}
    if written and (added := [name for name in _header(old) if name not in known]):
        n_left = None
        with suppress(InputError):  # The copy keeps what cannot be read.
            n_left = _carry_over(old, new, added) if new and new.name in _KEYS else None
        is_changed |= n_left != 0
        if n_left is not None:
            gone = f", less {counted(n_left, 'row')} that it no longer has" if n_left else ""
            carried = f" The new one has your columns too ({', '.join(added)}){gone}."
    if not is_changed:
        return None
    state = "was edited" if written else "may have been edited"
    return f"{old.name} {state}, so a copy is kept as {_set_aside(old).name}.{carried}"


@contextmanager
def keeping_edits(folder: ResultsFolder, scratch: Path, names: Sequence[str]) -> Iterator[list[str]]:
    """Save the user's edits before the block moves the tables `names` out of `scratch`. Yield warnings."""
    new = {name: scratch / name for name in names if name.endswith(".csv") and "/" not in name}
    ours, written = {name: _header(path) for name, path in new.items()}, _notes(folder.out)
    old = sorted(path for path in folder.earlier if path.suffix == ".csv" and path.parent == folder.out)
    # --overwrite asks for the earlier results to go, so only edits that can be proved are kept then.
    old = [path for path in old if path.name in written or folder.place == folder.out]
    warnings = [_keep(path, new.get(path.name), written.get(path.name)) for path in old]
    notes = {name: {"checksum": _checksum(path), "columns": ours[name]} for name, path in new.items()}
    yield [warning for warning in warnings if warning]
    with atomic_path(folder.place / _WRITTEN, durable=False) as temporary:
        temporary.write_text(json.dumps(notes))
