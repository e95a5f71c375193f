"""Read what each well holds: from a table with a row for each well, from grids, or from an Incucyte's file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from rulesight.errors import InputError
from rulesight.io.exchange.rows import Line, headed, is_total, is_units, read_sheets, read_xml, tidy, whole_number
from rulesight.io.images.image import errors_naming
from rulesight.tasks.segment.plates.doses import Cells, is_dose_name
from rulesight.tasks.segment.plates.grids import Wells, frames_in, plate_named, read_grids, with_corner
from rulesight.tasks.segment.plates.names import (
    UNTREATED,
    VEHICLE,
    Well,
    bare,
    listed,
    locate_well,
    plate_number,
    standard_name,
    well_at,
)

_PLACES = {
    "well": re.compile(r"(image)?(metadata)?(dest|destination|assay)?wells?(id|name|position|pos|location|label)?"),
    "plate": re.compile(r"(image)?(metadata)?(dest|destination|assay)?plate(id|name|number|no|barcode)?"),
    "row": re.compile(r"(metadata)?(well)?rows?"),
    "column": re.compile(r"(metadata)?(well)?col(umn)?s?"),
}
_MAY_BE_WELLS = re.compile(r"|position|pos|location|address|index|unnamed0")
_REMARKS = re.compile(r"(metadata)?(note|comment|remark)s?")


@dataclass(frozen=True)
class PlateMap:
    path: Path
    columns: list[str]
    wells: dict[tuple[str, str], Cells]  # by plate in lower case, which is "" for any, and standard name
    units: dict[str, str]  # by column, from a row below the header
    warnings: list[str]

    def keys_of(self, wells: Sequence[Well]) -> list[tuple[str, str]]:
        """Find each imaged well in the map, or raise an InputError."""
        imaged = list(dict.fromkeys(well.plate for well in wells))
        mapped = list(dict.fromkeys(plate for plate, _ in self.wells))
        plates = {name: self._plate(name, mapped, is_alone=len(imaged) == 1) for name in imaged}
        keys = [(plates[well.plate], standard_name(well.name)) for well in wells]
        if missing := [well for well, key in zip(wells, keys, strict=True) if key not in self.wells]:
            raise InputError(
                f"The plate map {self.path} lacks the imaged well{'s' * (len(missing) > 1)} {listed(missing)}. "
                "Fill in every imaged well, or leave its images out."
            )
        return keys

    def _plate(self, name: str, plates: list[str], *, is_alone: bool) -> str:
        if (exact := tidy(name).casefold()) in plates or plates == [""]:
            return exact if exact in plates else ""
        number = plate_number(exact)
        alike = [each for each in plates if bare(each) == bare(exact) or (number and plate_number(each) == number)]
        if len(alike) == 1:
            return alike[0]
        # "Plate 1" on the only map says nothing against a barcode on the only plate.
        is_barcode = not number and not re.search(r"plate[\W_]*(\d{1,3}|[a-z])(?![^\W_])", exact)
        if len(plates) == 1 and is_alone and (not name or (is_barcode and plate_number(plates[0]))):
            return plates[0]
        if not name:
            raise InputError(
                f"The plate map {self.path} has the plates {listed(plates)}, but the images name none. "
                "Give --pattern a plate group, or keep one plate in the map."
            )
        raise InputError(
            f"The plate map {self.path} lacks the plate {name!r} of the images; it has {listed(plates)}. "
            "Spell the plates as --pattern finds them, or name none in a map that serves all."
        )


def is_remarks(column: str) -> bool:
    return bool(_REMARKS.fullmatch(bare(column)))


def read_plate_map(path: Path) -> PlateMap:
    if path.suffix.lower() in (".platemap", ".xml"):
        with errors_naming(f"The plate map {path}"):
            wells = _incucyte(path)
        return _completed(path, wells, {}, [])
    return plate_map_of(path, read_sheets(path, lambda lines: _table_start(lines) is not None or _has_grid(lines)))


def plate_map_of(path: Path, sheets: dict[str, list[Line]]) -> PlateMap:
    """Take the rows of each sheet. `path` only names them."""
    units: dict[str, str] = {}
    warnings: list[str] = []
    with errors_naming(f"The plate map {path}"):
        tables = {name: lines[at:] for name, lines in sheets.items() if (at := _table_start(lines)) is not None}
        if not tables and not any(map(_has_grid, sheets.values())):
            raise InputError(
                "is neither a table nor a grid. Give it a column named well and one for what the wells hold, "
                "or the numbers 1, 2, 3... above rows that start with A, B, C..."
            )
        plates = {name: plate_named(name)[0] * (len(sheets) > 1) for name in tables}
        if tables and len(sheets) > 1 and len(set(plates.values()) - {""}) < len(sheets):
            raise InputError(
                f"has maps in the sheets {listed(list(sheets))}. Keep one, or name the sheets Plate 1, Plate 2..."
            )
        wells = {} if tables else read_grids({name: with_corner(lines) for name, lines in sheets.items()}, warnings)
        for name, lines in tables.items():
            wells |= _table(lines, plates[name], units)
    return _completed(path, wells, units, warnings)


def _completed(path: Path, wells: Wells, units: dict[str, str], warnings: list[str]) -> PlateMap:
    if not any(any(cells.values()) for cells in wells.values()):
        raise InputError(
            f"The plate map {path} says of no well what it holds. Fill in the wells, for example with their treatment."
        )
    columns = list(dict.fromkeys(name for cells in wells.values() for name in cells))
    filled = [cells for cells in wells.values() if any(cells.values())]
    for name in columns:
        if not is_remarks(name) and (runs := _merged_runs(filled, name)):
            for first, *others in runs:
                for cells in others:
                    cells[name] = first[name]
            warnings.append(
                f"The empty cells under {name} in the plate map look like merged ones, so each repeats the cell "
                "before it. If they mean none, write that in them."
            )
    rows = {key: tuple(cells.get(name, "") for name in columns) for key, cells in wells.items()}
    return PlateMap(path, columns, rows, units, list(dict.fromkeys(warnings)))


def _merged_runs(rows: list[dict[str, str]], name: str) -> list[list[dict[str, str]]]:
    """Saved as text, a merged cell fills only the first of its rows, which other columns tell apart."""
    starts = [at for at, cells in enumerate(rows) if cells.get(name)]
    runs = [rows[start:end] for start, end in pairwise([*starts, len(rows)])]

    def is_undosed(cells: dict[str, str]) -> bool:
        return any(each.fullmatch(bare(cell)) for cell in cells.values() for each in (VEHICLE, UNTREATED))

    def is_merged(run: list[dict[str, str]]) -> bool:
        others = {tuple(cell for key, cell in cells.items() if key != name) for cells in run}
        return len(others) == len(run) > 1 and not (is_dose_name(name) and any(map(is_undosed, run[1:])))

    is_regular = len(runs) > 1 and starts[0] == 0 and all(map(is_merged, runs))
    return runs if is_regular and all(one[0][name] != other[0][name] for one, other in pairwise(runs)) else []


def _has_grid(lines: list[Line]) -> bool:
    return any(frames_in(with_corner(lines)))


def _table_start(lines: list[Line]) -> int | None:
    """Find the header of a table, below any titles, unless a grid comes first."""
    for at, line in enumerate(lines):
        roles, n_names = set(map(_role, line.cells)), len(set(line.cells) - {""})
        is_named = n_names > 1 and ("well" in roles or {"row", "column"} <= roles)
        if is_named or (n_names and _unnamed_wells(line, lines[at + 1 : at + 3]) is not None):
            is_grid = any(frame.head <= at for frame in frames_in(with_corner(lines[: at + 4])))
            return None if is_grid else at
    return None


def _role(name: str) -> str | None:
    return next((role for role, pattern in _PLACES.items() if pattern.fullmatch(bare(name))), None)


def _unnamed_wells(header: Line, rows: list[Line]) -> int | None:
    """Find wells under a vague name or none, as pandas saves its index."""
    for at, name in enumerate(header.cells if rows and all(header.cells[1:]) and len(header.cells) > 1 else ()):
        if _MAY_BE_WELLS.fullmatch(bare(name)) and all(locate_well(row.at(at)) for row in rows):
            return at
    return None


def _layout(header: Line, rows: list[Line]) -> tuple[dict[str, int], dict[str, int]]:
    """Give the places of the columns that say where a well is, by role, and of those that say what it holds."""
    places: dict[str, int] = {}
    columns: dict[str, int] = {}
    wells = [at for at, name in enumerate(header.cells) if _role(name) == "well"]
    if wells:  # Of two, one may only count them.
        places["well"] = max(wells, key=lambda at: sum(bool(locate_well(row.at(at))) for row in rows))
    elif (unnamed := _unnamed_wells(header, rows[:2])) is not None:
        places["well"] = unnamed
    for at, name in enumerate(header.cells):
        if not name or at == places.get("well"):
            continue
        if (role := _role(name)) == "well" and all(
            locate_well(row.at(at)) in (None, locate_well(row.at(places["well"]))) for row in rows
        ):
            continue
        if role in places or name.casefold() in map(str.casefold, columns):
            raise InputError(f"has two columns for {role or name!r} in row {header.number}. Remove or rename one.")
        (places if role else columns)[role or name] = at
    return places, columns


def _table(lines: list[Line], plate: str, units: dict[str, str]) -> Wells:
    """Add the cells of a row of units to `units`."""
    header, rows = headed(lines)
    places, columns = _layout(header, rows)
    # pandas and R number the rows, in a first column without a name.
    numbers = [row.at(0) for row in rows if not is_total(row.cells)]
    is_numbered = not header.at(0) and all(not each or whole_number(each) is not None for each in numbers)
    known = {*places.values(), *[0] * is_numbered, *(at for at, name in enumerate(header.cells) if name)}
    needed = [*(["well"] if "well" in places else ["row", "column"]), *["plate"] * ("plate" in places)]
    wells: Wells = {}
    first: dict[tuple[str, str], int] = {}
    above: dict[str, str] = {}
    for line in rows:
        place = {role: line.at(at) for role, at in places.items()}
        cells = {name: line.at(at) for name, at in columns.items()}
        is_remark = len(set(line.cells) - {""}) == 1 and (not any(cells.values()) or line.at(0).startswith("#"))
        is_well = locate_well(place.get("well", "")) or whole_number(place.get("column", ""))
        is_sum = is_total(line.cells) and (is_total(list(place.values())) or not any(place.values()))
        if (is_sum and not ("plate" in place and is_well)) or (is_remark and not is_well):
            continue
        if not is_well and line is rows[0] and is_units(line.cells):
            units |= {name: cell.strip("()[]-\u2013\u2014") for name, cell in cells.items()}
            continue
        if stray := [cell for at, cell in enumerate(line.cells) if cell and at not in known]:
            raise InputError(
                f"has {stray[0]!r} in row {line.number}, in a column without a name. "
                "Name the column, or put quotation marks round a value that holds a comma."
            )
        # Every well has a plate and a row, so an empty cell there was a merged one.
        place |= {role: above[role] for role in above if not place[role]}
        above = {role: place[role] for role in ("plate", "row") if role in place}
        if lacking := [role for role in needed if not place[role]]:
            raise InputError(f"names no {lacking[0]} in row {line.number}. Fill it in, or remove the row.")
        well = place.get("well") or well_at(place["row"], place["column"], line)
        key = place.get("plate", plate).casefold(), standard_name(well)
        if first.setdefault(key, line.number) != line.number and wells[key] != cells:
            raise InputError(
                f"names the well {Well(place.get('plate', ''), well)} twice, in rows {first[key]} and {line.number}. "
                + ("Keep one." if "plate" in place else "Keep one, or add a plate column.")
            )
        wells[key] = cells
    return wells


def _incucyte(path: Path) -> Wells:
    """Each item in a well is a compound, a cell type or a growth condition, and may have amounts."""
    wells: Wells = {}
    for well in read_xml(path, "plateMap", "a plate map of an Incucyte").iterfind("wellStore/wells/well"):
        row, column = (whole_number(well.get(name, "")) for name in ("row", "col"))
        if row is None or column is None:
            raise InputError("has a well without a row or a column. Save it again.")
        cells = wells["", standard_name(f"r{row + 1}c{column + 1}")] = {}
        items = [
            (tidy(named.get("displayName") or named.get("description", "")), item)
            for item in well.iterfind("items/wellItem")
            for named in item.iterfind("referenceItem")
        ]
        counts = Counter[str]()
        for name, item in sorted(items, key=lambda each: each[0]):
            counts[kind := item.get("type", "item")] += 1
            found = {kind: name} | {key: value for key, value in item.items() if not re.search("type|Units$", key)}
            for key, value in found.items():
                is_diluted = key != kind and re.fullmatch(r"\d+\.\d{7,}", value)  # and stated in full precision
                unit = item.get(f"{key}Units", "")
                column_name = re.sub("(?<=.)(?=[A-Z])", "_", key).lower() + f"_{counts[kind]}" * (counts[kind] > 1)
                cells[column_name] = tidy(f"{f'{float(value):.6g}' if is_diluted else value} {unit}")
    return wells
