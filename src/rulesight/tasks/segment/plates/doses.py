"""Find the doses in a plate map, and sort its conditions into dose-response curves."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from rulesight.tasks.segment.plates.design import Design, label
from rulesight.tasks.segment.plates.plate_map import listed

_DOSE_NAME = re.compile(r"dos(e|age|is)|concentration|(?<![a-z])conc(?![a-z])")
_QUANTITY = re.compile(r"((?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d{1,2})?) ?([^\W\d][^\d]*|%|)", re.IGNORECASE)
_GROUPED = r"[1-9]\d{0,2}#\d{3}"
_PREFIXES = {"": 1, "m": 1e-3, "u": 1e-6, "μ": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_UNITS = {f"{prefix}{molar}": ("molar", size) for prefix, size in _PREFIXES.items() for molar in ("m", "mol/l")}
_UNITS |= {f"{top}g/{under}l": ("mass", _PREFIXES[top] / _PREFIXES[under]) for top in _PREFIXES for under in _PREFIXES}


class Dose(NamedTuple):
    amount: float
    unit: str

    @property
    def scale(self) -> tuple[str, float]:
        """The kind of unit, within which doses can be compared, and this unit's size."""
        unit = self.unit.casefold().replace(" ", "")
        return _UNITS.get(unit, (unit, 1))


def _ungrouped(cell: str) -> str:
    """Drop the marks of thousands that can be nothing else: spaces, and those before a decimal mark.

    Examples:
        >>> [_ungrouped(cell) for cell in ("1 250 nM", "1,250.5", "1.250,5", "1,250")]
        ['1250 nM', '1250.5', '1250,5', '1,250']
    """
    cell = unicodedata.normalize("NFKC", cell) if re.search("[\uff10-\uff19]", cell) else cell
    grouped = r"^[1-9]\d{0,2}(( \d{3})+(?!\d)|(,\d{3})+(?=\.\d)|(\.\d{3})+(?=,\d))"
    return re.sub(grouped, lambda match: re.sub(r"\D", "", match[0]), cell)


def read_doses(cells: Sequence[str]) -> list[Dose | None]:
    """Give None for a cell that is no dose. Raise a ValueError with a cell whose comma or point has two meanings.

    Examples:
        >>> read_doses(["0,5 µM", "1,250nM", "none"])
        [Dose(amount=0.5, unit='µM'), Dose(amount=1.25, unit='nM'), None]
    """
    matches = [_QUANTITY.fullmatch(_ungrouped(cell)) for cell in cells]
    numbers = [match[1] for match in matches if match]
    has_decimal_commas = any("," in each and not re.fullmatch(_GROUPED.replace("#", ","), each) for each in numbers)
    for match in filter(None, matches):
        if re.fullmatch(_GROUPED.replace("#", r"\." if has_decimal_commas else ","), match[1]):
            raise ValueError(match[0])
    doses = [match and Dose(float(match[1].replace(",", ".")), match[2]) for match in matches]
    return [dose if dose and math.isfinite(dose.amount) else None for dose in doses]


def _dose_column(design: Design) -> int | None:
    """Take the first column that is named as a dose, or else the first that has a unit of concentration."""
    named, with_units = [], []
    for at, name in enumerate(design.factors):
        if units := [match[2] for each in design.conditions if (match := _QUANTITY.fullmatch(_ungrouped(each[at])))]:
            units += re.findall(r"[^\W_]+(?:/\w+)?", name)[1:]
            named += [at] * bool(_DOSE_NAME.search(name.casefold()))
            # In lower case, um and nm may be lengths.
            with_units += [at] * any(unit.casefold() in _UNITS and not unit.endswith("m") for unit in units)
    return next(iter(named + with_units), None)


def dose_charts(design: Design) -> tuple[list[dict[str, Any]], list[str]]:
    """Give a chart for each kind of unit, and warnings. A curve has a name, and each point a dose and a condition."""
    if (at := _dose_column(design)) is None:
        return [], []
    try:
        doses = read_doses([each[at] for each in design.conditions])
    except ValueError as error:
        return [], [f"The dose {error} may or may not mark thousands, so no curve is drawn. Write it without the mark."]
    treatments = [label((*each[:at], *each[at + 1 :])) if len(each) > 1 else "" for each in design.conditions]
    known = [(number, dose) for number, dose in enumerate(doses) if dose]
    dosed = {treatments[number] for number, dose in known if dose.amount}
    charts = []
    for kind in dict.fromkeys(dose.scale[0] for _, dose in known if dose.amount):
        given = [(number, dose) for number, dose in known if dose.amount and dose.scale[0] == kind]
        unit = Counter(dose.unit for _, dose in given).most_common(1)[0][0]
        curves = defaultdict(list)
        for number, dose in given:
            curves[treatments[number]].append((dose.amount * dose.scale[1] / Dose(1, unit).scale[1], number))
        for number, dose in known:
            # A treatment with no other dose than 0 is a vehicle, to which every chart compares.
            if not dose.amount and (treatments[number] in curves or treatments[number] not in dosed):
                curves[treatments[number]].append((0, number))
        if len({dose for points in curves.values() for dose, _ in points if dose}) > 1:
            axis = design.factors[at] + f" ({unit})" * bool(unit)
            charts.append({"axis": axis, "curves": [(name, sorted(points)) for name, points in curves.items()]})
    cells = (each[at] for each, dose in zip(design.conditions, doses, strict=True) if dose is None)
    unread = [repr(cell) for cell in dict.fromkeys(cells) if re.search(r"\d", cell)]
    advice = f"The curves leave out {listed(unread)}. Write each dose as one number, such as 1250.5 or 10 nM."
    return charts, [advice] * bool(unread)
