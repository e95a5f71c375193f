"""Where a table of tracks has its header and its columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rulesight.errors import InputError
from rulesight.io.exchange.rows import decimal_mark, is_number, plain_name, split_each_way

HEAD_LINES = 500

# For each role, its column's usual names, the most telling first. TrackMate has both ID and TRACK_ID.
ROLES = {
    "frame": "frame frameid frameindex framenumber frameno framenum slice slicen sliceno t time timepoint "
    "timestep timestamp positiont",
    "track": "track trackid trackindex tracknumber trackno trackn particle trajectory trajectoryid agent agentid "
    "person personid ped pedid pedestrian pedestrianid vehicleid cellid objectid id",
    "x": "x positionx posx xposition xpos centroidx centerx centrex",
    "y": "y positiony posy yposition ypos centroidy centery centrey",
}


@dataclass(frozen=True)
class Layout:
    separator: str
    columns: tuple[int, ...]  # of frame, track, x and y
    first_line: int  # of the data, from 0
    header: list[str] | None
    decimal: str

    @cached_property
    def has_images(self) -> bool:
        """Tell whether `segment --track` wrote it, so that the first column names each row's time-lapse."""
        return (self.header or [])[:3] == ["image", "track", "parent_track"]


def find_layout(head: Sequence[str], path: Path, names: Sequence[str] | None) -> Layout:
    """Work out the layout from a file's first lines. `names` are the user's own for the four columns."""
    tables = split_each_way(head)
    numbered = tuple(int(name) - 1 for name in names) if names and all(map(_is_position, names)) else None

    def layout(separator: str, columns: tuple[int, ...], first: int, header: list[str] | None) -> Layout:
        decimal = decimal_mark(tables[separator][first:], (columns[0], *columns[2:]), separator, path)
        return Layout(separator, columns, first, header, decimal)

    for line in () if numbered else range(len(head)):
        for separator, rows in tables.items():
            header = rows[line]
            if header[:1] == ["#"]:  # the mark of a comment, or the name of a column of row numbers
                below = next((row for row in rows[line + 1 :] if row[:1] != ["#"] and any(map(is_number, row))), [])
                header = header[len(below) < len(header) :]
            if columns := _named_columns(header, names, path):
                # TrackMate repeats its header in three more lines, of long names, short names and units.
                first = line + 1
                while first < min(line + 4, len(rows)) and not any(map(is_number, rows[first])):
                    first += 1
                return layout(separator, columns, first, header)
    if names and not numbered:
        raise InputError(f"{path} has no header with the columns {', '.join(names)}. Check --columns.")

    for line in range(len(head)):
        for separator, rows in tables.items():
            filled = [index for index, cell in enumerate(rows[line]) if cell]
            columns = numbered or tuple(filled[:4])
            if (
                len(columns) == 4
                and max(columns) < len(rows[line])
                and all(is_number(rows[line][columns[role]]) for role in (0, 2, 3))
            ):
                # A first row with a bad cell is no title, and must be named like any other.
                while line and len(rows[line - 1]) == len(rows[line]) and is_number(rows[line - 1][columns[0]]):
                    line -= 1
                above = next((row for row in reversed(rows[:line]) if any(row)), [])
                is_header = sum(map(bool, above)) >= max(len(filled) - 1, 4) and not above[0].startswith("#")
                if not numbered and (len(filled) > 4 or is_header):
                    found = (
                        f"the columns {', '.join(above)!r:.100}"
                        if is_header
                        else f"{len(filled)} columns and no header"
                    )
                    raise InputError(f"{path} has {found}. Say which are frame, track, x and y, with --columns.")
                return layout(separator, columns, line, None)
    raise InputError(f"{path} has no rows of frame, track, x and y. Give a table with these columns, as text or CSV.")


def _is_position(name: str) -> bool:
    return bool(re.fullmatch(r"[1-9]\d{0,5}", name))


def _named_columns(cells: list[str], names: Sequence[str] | None, path: Path) -> tuple[int, ...] | None:
    plain, exact = list(map(plain_name, cells)), [cell.casefold() for cell in cells]
    known = exact if names and all(name.casefold() in exact for name in names) else plain
    wanted = [[name.casefold() if known is exact else plain_name(name)] for name in names or ()] or map(
        str.split, ROLES.values()
    )
    found = [next((name for name in choices if name in known), "") for choices in wanted]
    if not all(found):
        return None
    if repeated := [name for name in found if known.count(name) > 1]:
        raise InputError(f"{path} has several columns for {repeated[0]!r}. Choose by name or number, with --columns.")
    return tuple(map(known.index, found))
