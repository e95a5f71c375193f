"""What the user changed in our tables, which must outlive the batch that writes them anew."""

import csv
import hashlib
import itertools
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from rulesight.atomic import atomic_path
from rulesight.io.exchange.tables import TEXT_OPTIONS, add_columns
from rulesight.runs.results import PARTS, ResultsFolder

_WRITTEN = Path(PARTS, "tables.txt")  # for each table, its checksum and our own columns
# What tells the rows of each table apart. Labels do not, as they change with --keep.
_PLACE = "image", "t", "x_px", "y_px", "z_px"
_KEYS = {"objects.csv": _PLACE, "spots.csv": _PLACE, "images.csv": ("image", "t"), "wells.csv": ("plate", "well", "t")}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _rows(path: Path) -> Iterator[list[str]]:
    """A spreadsheet may have saved the table with a byte order mark, or in another encoding."""
    with path.open(**TEXT_OPTIONS | {"encoding": "utf-8-sig"}) as file:
        yield from csv.reader(file)


def _keyed(path: Path, key: Sequence[str]) -> Iterator[tuple[tuple[Any, ...], dict[str, str]]]:
    def number_or_text(cell: str) -> float | str:
        with suppress(ValueError):
            return float(cell)  # Other programs write 35 as 35.0.
        return cell

    rows = _rows(path)
    header = next(rows)
    for row in (dict(zip(header, cells, strict=False)) for cells in rows):
        yield tuple(row.get(name, "") if name == "image" else number_or_text(row.get(name, "")) for name in key), row


def _carry_over(old: Path, new: Path, names: Sequence[str]) -> bool:
    """Copy the user's columns to the rows that are still there. Tell whether every cell found its row."""
    key = _KEYS[new.name]
    cells = {at: own for at, row in _keyed(old, key) if any(own := [row.get(name, "") for name in names])}
    rows = [cells.pop(at, None) for at, _ in _keyed(new, key)]
    columns = {name: [row and row[index] for row in rows] for index, name in enumerate(names)}
    add_columns(new, {name: np.array(values, object) for name, values in columns.items()})
    return not cells


def _set_aside(path: Path) -> Path:
    names = (f"{path.stem}.edited{f'-{number}' * (number > 1)}.csv" for number in itertools.count(1))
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
    with suppress(csv.Error):  # The copy keeps what cannot be read.
        known = {*(written["columns"] if written else ()), *(next(_rows(new)) if new else ())}
        if written and (added := [name for name in next(_rows(old)) if name and name not in known]):
            if new and new.name in _KEYS:
                is_changed |= not _carry_over(old, new, added)
                carried = f" The new one has your columns too: {', '.join(added)}."
            else:
                is_changed = True
    if not is_changed:
        return None
    state = "was" if written else "may have been"
    return f"{old.name} {state} edited, so a copy is kept as {_set_aside(old).name}.{carried}"


@contextmanager
def keeping_edits(folder: ResultsFolder, scratch: Path, names: Sequence[str]) -> Iterator[list[str]]:
    """Save the user's edits before the block moves the tables `names` out of `scratch`. Yield warnings."""
    new = {name: scratch / name for name in names if name.endswith(".csv") and "/" not in name}
    ours = {name: next(_rows(path), []) for name, path in new.items()}
    try:
        written = json.loads((folder.out / _WRITTEN).read_bytes())
    except (OSError, ValueError):
        written = {}
    old = sorted(path for path in folder.earlier if path.suffix == ".csv" and path.parent == folder.out)
    # --overwrite asks for the earlier results to go, so only edits that can be proved are kept then.
    old = [path for path in old if path.name in written or folder.place == folder.out]
    warnings = [_keep(path, new.get(path.name), written.get(path.name)) for path in old]
    notes = {name: {"checksum": _checksum(path), "columns": ours[name]} for name, path in new.items()}
    yield [warning for warning in warnings if warning]
    with atomic_path(folder.place / _WRITTEN, durable=False) as temporary:
        temporary.write_text(json.dumps(notes))
