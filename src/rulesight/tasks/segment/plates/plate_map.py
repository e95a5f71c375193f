"""Read what each well holds, from a table with a row for each well or from grids in the shape of the plate."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from rulesight.errors import InputError
from rulesight.io.exchange.rows import Line, headed, is_total, is_units, read_sheets, tidy, whole_number
from rulesight.io.images.image import errors_naming
from rulesight.tasks.segment.plates.names import ROW_LETTERS, Well, locate_well, standard_name

UNTITLED = "condition"
_PLACES = {
    "well": re.compile(r"(metadata)?wells?(id|name|position|pos)?"),
    "plate": re.compile(r"(metadata)?plate(id|name|number|no|barcode)?"),
    "row": re.compile(r"(metadata)?(well)?rows?"),
    "column": re.compile(r"(metadata)?(well)?col(umn)?s?"),
}
_NO_TITLE = re.compile(r"(wells?|rows?|col(umn)?s?)*|plate(map|layout)?")
_PLATE_TITLE = re.compile(r"(plate|sheet|p)\d+.*|plate[a-z]")
_Wells = dict[tuple[str, str], dict[str, str]]  # the cells of each plate and standard name, by column


def bare(name: str) -> str:
    """Give a column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def listed(names: Sequence[object], most: int = 8) -> str:
    return ", ".join(map(str, names[:most])) + f" and {len(names) - most:,} more" * (len(names) > most)


@dataclass(frozen=True)
class PlateMap:
    path: Path
    columns: list[str]
    wells: dict[tuple[str, str], tuple[str, ...]]  # by plate in lower case, which is "" for any, and standard name

    def contents(self, wells: Sequence[Well]) -> list[tuple[str, ...]]:
        """Give the cells of each imaged well, or raise an InputError."""
        plates = list(dict.fromkeys(plate for plate, _ in self.wells))
        imaged = list(dict.fromkeys(well.plate for well in wells))
        only = plates[0] if plates == [""] or (len(plates) == 1 and imaged == [""]) else None
        if only is None and "" in imaged:
            raise InputError(
                f"The plate map {self.path} has the plates {listed(plates)}, but the images name none. "
                "Give --pattern a plate group, or keep one plate in the map."
            )
        keys = [(tidy(well.plate).casefold() if only is None else only, standard_name(well.name)) for well in wells]
        if unknown := [well.plate for well, key in zip(wells, keys, strict=True) if key[0] not in plates]:
            raise InputError(
                f"The plate map {self.path} lacks the plate {unknown[0]!r} of the images; it has {listed(plates)}. "
                "Spell the plates as --pattern finds them."
            )
        if missing := [well for well, key in zip(wells, keys, strict=True) if key not in self.wells]:
            raise InputError(
                f"The plate map {self.path} lacks the imaged well{'s' * (len(missing) > 1)} {listed(missing)}. "
                "Fill in every imaged well, or leave its images out."
            )
        return [self.wells[key] for key in keys]


def read_plate_map(path: Path) -> PlateMap:
    sheets = read_sheets(path, lambda lines: _start(lines) is not None)
    with errors_naming(f"The plate map {path}"):
        if not sheets:
            raise InputError(
                "is neither a table nor a grid. Give it a column named well and one for what the wells hold, "
                "or the numbers 1, 2, 3... above rows that start with A, B, C..."
            )
        tables = [lines[start:] for lines in sheets.values() if not _grid_at(lines, start := _start(lines) or 0)]
        if tables and len(sheets) > 1:
            raise InputError(f"has maps in the sheets {listed(list(sheets))}. Join them in one table, or keep one.")
        wells = _table(*tables) if tables else _grids(sheets)
        wells = {key: cells for key, cells in wells.items() if any(cells.values())}
        if not wells:
            raise InputError("says of no well what it holds. Fill in the wells, for example with their treatment.")
    columns = list(dict.fromkeys(name for cells in wells.values() for name in cells))
    return PlateMap(path, columns, {key: tuple(map(cells.__getitem__, columns)) for key, cells in wells.items()})


def _start(lines: list[Line]) -> int | None:
    """Find the first header, below any titles."""
    return next((at for at, line in enumerate(lines) if _grid_at(lines, at) or _is_header(line)), None)


def _role(name: str) -> str | None:
    return next((role for role, pattern in _PLACES.items() if pattern.fullmatch(bare(name))), None)


def _is_header(line: Line) -> bool:
    roles = set(map(_role, line.cells))
    return len(set(line.cells) - {""}) > 1 and ("well" in roles or {"row", "column"} <= roles)


def _whole(text: str) -> int | None:
    return number if (number := whole_number(text)) is not None and 0 <= number < 1000 else None


def _table(lines: list[Line]) -> _Wells:
    header, rows = headed(lines)
    places: dict[str, int] = {}
    columns: dict[str, int] = {}
    for at, name in enumerate(header.cells):
        if name and ((role := _role(name)) in places or name.casefold() in map(str.casefold, columns)):
            raise InputError(f"has two columns for {role or name!r} in row {header.number}. Remove or rename one.")
        if name:
            (places if role else columns)[role or name] = at
    wells: _Wells = {}
    first: dict[tuple[str, str], int] = {}
    for line in rows:
        if stray := [cell for at, cell in enumerate(line.cells) if cell and not header.at(at)]:
            raise InputError(
                f"has {stray[0]!r} in row {line.number}, in a column without a name. "
                "Name the column, or put quotation marks round a value that holds a comma."
            )
        place = {role: line.at(at) for role, at in places.items()}
        cells = {name: line.at(at) for name, at in columns.items()}
        is_remark = not any(cells.values()) and len(set(line.cells) - {""}) == 1
        is_well = locate_well(place.get("well", "")) or _whole(place.get("column", ""))
        is_sum = is_total(line.cells) and (is_total(list(place.values())) or not any(place.values()))
        if is_sum and not ("plate" in place and is_well):
            continue
        if not is_well and (is_remark or (line is rows[0] and is_units(line.cells))):
            continue
        for role in [*(["well"] if "well" in place else ["row", "column"]), *["plate"] * ("plate" in place)]:
            if not place[role]:
                raise InputError(f"names no {role} in row {line.number}. Fill it in, or remove the row.")
        well = place.get("well") or _well_at(place["row"], place["column"], line)
        key = place.get("plate", "").casefold(), standard_name(well)
        if first.setdefault(key, line.number) != line.number:
            raise InputError(
                f"names the well {Well(place.get('plate', ''), well)} twice, in rows {first[key]} and {line.number}. "
                + ("Keep one." if "plate" in place else "Keep one, or add a plate column.")
            )
        wells[key] = cells
    return wells


def _well_at(row: str, column: str, line: Line) -> str:
    number = _whole(column)
    if locate_well(name := f"{row}{number}" if row.isalpha() else f"r{_whole(row)}c{number}") is None:
        raise InputError(f"has the row {row!r} and column {column!r} in row {line.number}. Write them as in B and 3.")
    return standard_name(name)


def _grid_at(lines: list[Line], at: int) -> dict[int, int]:
    """Give the plate's column for each place in a line, if that line is the head of a grid, and else nothing."""
    filled = [(place, _whole(cell)) for place, cell in enumerate(lines[at].cells) if cell]
    numbers = {place: number for place, number in filled if number is not None}
    if not numbers or (corner := min(numbers) - 1) < 0 or at + 1 == len(lines):
        return {}
    is_head = all(place == corner for place, number in filled if number is None)
    is_head &= all(left < right for left, right in pairwise(numbers.values()))
    is_head &= lines[at].at(corner).upper() not in ROW_LETTERS and lines[at + 1].at(corner).upper() in ROW_LETTERS
    return numbers if is_head else {}


def _grids_in(lines: list[Line]) -> Iterator[tuple[str, dict[str, str]]]:
    """Give each grid's title, which stands in its corner or above it, and its cells by well."""
    heads = [at for at in range(len(lines)) if _grid_at(lines, at)]
    used = -1  # the last row of the grid before
    for head, end in pairwise([*heads, len(lines)]):
        numbers = _grid_at(lines, head)
        corner, above = min(numbers) - 1, set(lines[head - 1].cells) - {""} if head - 1 > used else set()
        titles = lines[head].at(corner), above.pop().rstrip(": ") if len(above) == 1 else ""
        title = next((each for each in titles if not (_NO_TITLE.fullmatch(bare(each)) or each.startswith("sep="))), "")
        used = max(at for at in range(head + 1, end) if lines[at].at(corner).upper() in ROW_LETTERS)
        cells: dict[str, str] = {}
        for line in lines[head + 1 : used + 1]:
            # A legend may stand beside the grid, beyond an empty column.
            for place in range(corner + 1, max(numbers) + 2):
                if place in numbers:
                    well = _well_at(line.at(corner), str(numbers[place]), line)
                    if well in cells:
                        raise InputError(
                            f"names the well {well} twice, again in row {line.number}. "
                            "Give each grid its own row of column numbers, and each row its own letter."
                        )
                    cells[well] = line.at(place)
                elif line.at(place):
                    raise InputError(
                        f"has {line.at(place)!r} in row {line.number}, in a column without a number. "
                        "Number the column, or put quotation marks round a value that holds a comma."
                    )
        yield title, cells


def _grids(sheets: dict[str, list[Line]]) -> _Wells:
    found = [
        (title or sheet * (len(sheets) > 1), cells)
        for sheet, lines in sheets.items()
        for title, cells in _grids_in(lines)
    ]
    titles = [title for title, _ in found]
    if len(found) == 1:
        titles = [titles[0] if titles[0] and not _PLATE_TITLE.fullmatch(bare(titles[0])) else UNTITLED]
    elif "" in titles or len(set(map(str.casefold, titles))) < len(titles):
        raise InputError(
            f"has {len(found)} grids, and not each has a title of its own. Write one above each, such as treatment "
            "and dose. For plates that differ, use a table with a plate column."
        )
    elif plates := [title for title in titles if _PLATE_TITLE.fullmatch(bare(title))]:
        raise InputError(
            f"has a grid titled {plates[0]!r}, but all grids must describe the same plate. Title each by what it "
            "holds, such as dose. For plates that differ, use a table with a plate column."
        )
    return {
        ("", well): {title: cells.get(well, "") for title, (_, cells) in zip(titles, found, strict=True)}
        for _, each in found
        for well in each
    }
