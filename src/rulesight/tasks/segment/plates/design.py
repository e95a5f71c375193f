"""Which imaged wells share a condition, which conditions are the controls, and which form a series of doses."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

from rulesight.errors import InputError
from rulesight.io.exchange.rows import tidy
from rulesight.tasks.segment.plates.doses import (
    Cells,
    Dose,
    Dosing,
    find_doses,
    has_concentration,
    is_dose_name,
    spelling_key,
)
from rulesight.tasks.segment.plates.names import NEGATIVE, UNTREATED, VEHICLE, Well, bare, listed
from rulesight.tasks.segment.plates.plate_map import PlateMap, is_remarks

Condition = Cells
_REPLICATES = re.compile(
    r"(metadata)?(bio(logical)?|tech(nical)?)?(rep|repl|replica|replicate|repeat)s?(id|no|nr|num|number)?"
)
_IDENTIFIER = re.compile(
    r"(metadata)?(sample|specimen|tube|vial|animal|mouse|rat|fish|embryo|subject|patient|donor|image|file|lims|unique)?"
    r"(u?u?id|identifier|name|no|nr|num|number|code|barcode|label|serial|index)?|unnamed\d+|x\d*|\d+"
)


class Series(NamedTuple):
    """Conditions that differ only in their dose."""

    cells: Cells  # what they share
    unit: str
    points: list[tuple[float, int]]  # each dose in that unit, with its condition, in rising order


@dataclass(frozen=True)
class Design:
    columns: list[str]  # of the plate map
    contents: list[Cells]  # of each imaged well, by column
    factors: list[str]  # the columns that tell conditions apart
    conditions: list[Condition]  # the imaged ones in the order of the map, by factor
    of_well: list[int]  # each imaged well's condition
    controls: list[int]  # the negative and the positive condition, if both were named
    references: dict[int, int]  # the negative control of each condition that has one
    dosing: Dosing | None  # of the conditions
    warnings: list[str]

    @classmethod
    def of(cls, plate_map: PlateMap, wells: Sequence[Well], controls: Sequence[str]) -> Self:
        keys, warnings = plate_map.keys_of(wells), list(plate_map.warnings)
        places = _factor_places(plate_map, warnings)
        factors = [plate_map.columns[at] for at in places]
        typed = {key: tuple(cells[at] for at in places) for key, cells in plate_map.wells.items()}
        condition_of = _merged_spellings(factors, list(dict.fromkeys(typed.values())), plate_map.units)
        held = [condition_of[typed[key]] for key in keys]
        conditions = list(filter(set(held).__contains__, dict.fromkeys(condition_of.values())))
        numbers = {each: number for number, each in enumerate(conditions)}
        chosen = [
            [numbers[each] for each in _control(name, plate_map, factors, condition_of, held, len(controls))]
            for name in controls
        ]
        if len(chosen) == 2 and chosen[0] == chosen[1]:
            raise InputError(
                f"Both --controls name the condition {label(conditions[chosen[0][0]])!r}. Name two that differ."
            )
        try:
            dosing = find_doses(factors, conditions, plate_map.units)
        except ValueError as error:
            dosing = None
            warnings.append(str(error))
        warnings += _slips(factors, conditions) + _blanks(factors, typed, dict(zip(keys, wells, strict=True)))
        warnings += _unread(dosing) if dosing else []
        undosed = [number for number, dose in enumerate(dosing.doses if dosing else ()) if dose and not dose.amount]
        named = (_named(factors, conditions, each) for each in (NEGATIVE, VEHICLE, UNTREATED))
        negatives = next(filter(None, [*chosen, *named]), undosed)
        contents, of_well = [plate_map.wells[key] for key in keys], [numbers[each] for each in held]
        both = [each[0] for each in chosen] if len(chosen) == 2 else []
        references = _matched(conditions, negatives)
        if negatives and (lone := [repr(label(each)) for each in conditions if numbers[each] not in references]):
            warnings.append(
                f"The negative controls {listed([repr(label(conditions[each])) for each in negatives], 3)} differ, and "
                f"none matches {listed(lone, 3)}, so there is no comparison. Name one with --controls."
            )
        return cls(plate_map.columns, contents, factors, conditions, of_well, both, references, dosing, warnings)

    def series(self) -> list[Series]:
        """Give each treatment's doses, in its commonest unit. Without a 0 of its own, it borrows an undosed control."""
        if self.dosing is None:
            return []
        doses, rest = self.dosing.doses, self.dosing.rest
        groups: dict[tuple[Cells, str], list[tuple[Dose, int]]] = defaultdict(list)
        zeros = {}
        for number, dose in enumerate(doses):
            if dose and dose.amount:
                groups[rest[number], dose.scale[0]].append((dose, number))
            elif dose:
                zeros[rest[number]] = number
        named = (_named(self.factors, self.conditions, each) for each in (VEHICLE, UNTREATED))
        vehicles = _matched(self.conditions, next(filter(None, named), []))
        undosed = {number: control for number, control in self.references.items() if control in zeros.values()}
        overall, found = Counter(dose.unit for dose in doses if dose and dose.amount), []
        for (cells, _), given in groups.items():
            units = Counter(dose.unit for dose, _ in given)
            unit = max(units, key=lambda each: (units[each], overall[each]))
            points = [(dose.amount * dose.scale[1] / Dose(1, unit).scale[1], number) for dose, number in given]
            shared = {vehicles.get(number, undosed.get(number)) for _, number in given}
            zero = zeros.get(cells, shared.pop() if len(shared) == 1 else None)
            is_own = any(number == zero for _, number in given)
            found.append(Series(cells, unit, sorted(points + ([] if zero is None or is_own else [(0, zero)]))))
        return found


def label(condition: Condition) -> str:
    return ", ".join(filter(None, condition)) or "(empty)"


def _plain(text: str) -> str:
    return re.sub(r" ?([,=]) ?", r"\1", tidy(text).casefold())


def _describes(name: str, spellings: list[tuple[str, str]]) -> bool:
    """Tell whether `name` lists some of the cells, in any order. A cell may itself hold commas."""
    return any(
        name == each
        or (name.startswith(f"{each},") and _describes(name[len(each) + 1 :], spellings[:at] + spellings[at + 1 :]))
        for at, both in enumerate(spellings)
        for each in both
    )


def _factor_places(plate_map: PlateMap, warnings: list[str]) -> list[int]:
    """Leave out the columns that number replicates, hold remarks, or give each well an ID."""
    names, rows = plate_map.columns, {key: cells for key, cells in plate_map.wells.items() if any(cells)}
    places = [at for at, name in enumerate(names) if not (is_remarks(name) or _REPLICATES.fullmatch(bare(name)))]
    if not places:
        raise InputError(
            f"The plate map {plate_map.path} has only {listed(names)}, which tell no conditions apart. "
            "Add a column such as treatment."
        )

    def is_unique(at: int) -> bool:
        filled = [(plate, spelling_key(cells[at])) for (plate, _), cells in rows.items() if cells[at]]
        return len(set(filled)) == len(filled) > len(rows) / 2

    def count_without(left_out: Sequence[int]) -> int:
        return len({tuple(cells[at] for at in places if at not in left_out) for cells in rows.values()})

    unique = list(filter(is_unique, places))
    if count_without(ids := [at for at in unique if _IDENTIFIER.fullmatch(bare(names[at]))]) > 1:
        places = [at for at in places if at not in ids]
    for at in unique:
        is_dose = is_dose_name(names[at]) or any(has_concentration(cells[at]) for cells in rows.values())
        if at in places and not is_dose and 1 < count_without([at]) < count_without([]):
            warnings.append(
                f"Each well has its own {names[at]} in the plate map, so no condition has replicates. "
                "If that column only tells wells apart, name it note."
            )
    return places


def _merged_spellings(factors: list[str], rows: list[Cells], units: Mapping[str, str]) -> dict[Cells, Condition]:
    """Give each row of a map in the first spelling of its numbers, so that 10 and 10.0, or 1 µM and 1000 nM, agree."""
    firsts: list[dict[str, str]] = [{} for _ in factors]
    respelled = [
        tuple(first.setdefault(spelling_key(cell), cell) for first, cell in zip(firsts, row, strict=True))
        for row in rows
    ]
    try:
        dosing = find_doses(factors, respelled, units)
    except ValueError:  # The imaged conditions meet the same error, if it concerns them.
        dosing = None
    first: dict[object, Condition] = {}
    for at, row in enumerate(respelled):
        if dosing and (dose := dosing.doses[at]):
            respelled[at] = first.setdefault((dosing.rest[at], dose.key), row)
    return dict(zip(rows, respelled, strict=True))


def _slips(factors: list[str], conditions: list[Condition]) -> list[str]:
    """Point at what may be slips of typing. It may also be meant, as in the genotypes Aa and aa."""
    lines = []
    for name, values in zip(factors, zip(*conditions, strict=True), strict=True):
        first: dict[str, str] = {}
        for value in dict.fromkeys(values):
            plain = re.sub(r"^0+(?=\d+$)|(?<=\.\d)0+$|[ _]|(?<=\w)-(?=\w)|\.$", "", _plain(value))
            if (other := first.setdefault(plain, value)) != value:
                lines.append(f"The plate map has {other!r} and {value!r} under {name}, which count as different.")
    return lines


def _blanks(factors: list[str], typed: dict[tuple[str, str], Cells], imaged: dict[tuple[str, str], Well]) -> list[str]:
    """Point at empty cells that may have been merged ones: nothing before them in their row says what changed."""
    lines = []
    for at, name in enumerate(factors):
        doubtful = [
            imaged[key]
            for (_, above), (key, cells) in pairwise([(None, ()), *typed.items()])
            if key in imaged and not cells[at] and (not any(cells[:at]) or (cells[:at] == above[:at] and above[at]))
        ]
        if doubtful and any(cells[at] for cells in typed.values()):
            lines.append(
                f"The plate map is empty under {name} for {listed(doubtful, 4)}, which counts as one value. "
                "If those cells were merged with others, fill them in."
            )
    return lines[:1]


def _unread(dosing: Dosing) -> list[str]:
    cells = (cell for cell, dose in zip(dosing.written, dosing.doses, strict=True) if dose is None)
    unread = [repr(cell) for cell in dict.fromkeys(cells) if re.search(r"\d", cell)]
    advice = f"The curves leave out {listed(unread)}. Write each dose as one number, such as 1250.5 or 10 nM."
    dosed = [(rest, dose.unit) for rest, dose in zip(dosing.rest, dosing.doses, strict=True) if dose and dose.amount]
    is_mixed = bool({rest for rest, unit in dosed if unit} & {rest for rest, unit in dosed if not unit})
    mixed = "Only some doses of a treatment have a unit, so they form separate curves. Give each its unit."
    return [advice] * bool(unread) + [mixed] * is_mixed


def _named(factors: list[str], conditions: list[Condition], name: re.Pattern[str]) -> list[int]:
    """Find the conditions with such a cell. One that all have, or that names a drug's solvent, marks no control."""
    for factor, cells in zip(factors, zip(*conditions, strict=True), strict=True):
        found = [number for number, cell in enumerate(cells) if name.fullmatch(bare(cell))]
        if 0 < len(found) < len(cells) and not re.search("solvent|vehicle|diluent", factor.casefold()):
            return found
    return []


def _matched(conditions: list[Condition], controls: list[int]) -> dict[int, int]:
    """Give each condition the control that agrees with it wherever the controls differ, as in their cell line."""
    places = [at for at in range(len(conditions[0])) if len({conditions[each][at] for each in controls}) > 1]
    by_cells = {tuple(conditions[each][at] for at in places): each for each in controls}
    found = {number: by_cells.get(tuple(cells[at] for at in places)) for number, cells in enumerate(conditions)}
    return {number: control for number, control in found.items() if control is not None}


def _control(
    name: str,
    plate_map: PlateMap,
    factors: list[str],
    condition_of: dict[Cells, Condition],
    held: list[Condition],
    n_named: int,
) -> list[Condition]:
    """A negative control that is named alone may cover several conditions, such as one for each cell line."""

    def spellings(cells: Cells) -> list[tuple[str, str]]:
        return [(_plain(cell), _plain(f"{factor}={cell}")) for factor, cell in zip(factors, cells, strict=True)]

    rows = [each for each in condition_of if ",".join(each) == name]
    rows = rows or [each for each in condition_of if _describes(_plain(name), spellings(each))]
    fitting, imaged = list(dict.fromkeys(condition_of[each] for each in rows)), Counter(held)
    fitting = [each for each in fitting if imaged[each]] or fitting
    subject, where = f"The control {name!r}", f"the plate map {plate_map.path}"
    choices = listed([repr(",".join(each)) for each in fitting or dict.fromkeys(condition_of.values())], 12)
    if not fitting:
        raise InputError(f"{subject} is no condition of {where}. Give --controls one or two of {choices}.")
    if len(fitting) > 1 and n_named > 1:
        raise InputError(f"{subject} covers {len(fitting)} conditions of {where}. Name one of {choices}.")
    if (n_wells := imaged[fitting[0]]) < n_named:
        lack = "only one imaged well, but Z' needs the spread of at least two" if n_wells else "no imaged wells"
        raise InputError(f"{subject} of {where} has {lack}. Add the images of more wells, or leave out --controls.")
    return fitting
