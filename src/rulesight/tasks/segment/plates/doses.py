"""Read doses as people write them: with any unit, in the cell, in the header, or beside the name of the drug."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rulesight.io.exchange.rows import plain_name
from rulesight.tasks.segment.plates.names import bare

Cells = tuple[str, ...]

_DOSE_NAME = re.compile(
    r"dos(e|age|is)|[ck]on[cz]entration|molarity|moles_per_l|((?<![a-z])|(?<=log))(conc|moi)(?![a-z])"
)
_LOGARITHM = re.compile(r"(-?) ?(?<![a-z])(log[ _]?(?:10|2)?|ln|lg)(?=dos|conc|[^a-z]|$)")
_BASES = {"ln": math.e, "log2": 2}  # Any other is 10, as in pharmacology.
_UNIT_NAME = re.compile(r"(metadata)?(dos(e|age)|conc(entration)?)?units?")
_NUMBER = r"(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d{1,2})?"
_QUANTITY = re.compile(rf"({_NUMBER}) ?([^\W\d][^\d]*|%|)", re.IGNORECASE)
_DOSE_UNIT = r"[munpfµμ]?M|(?:[munpfµμ]?g|I?U)/(?:[muµμ]?[lL]|kg)|Gy"
_WITHIN = re.compile(rf"(?<![^ _(@:=;])({_NUMBER}[ _]?(?:{_DOSE_UNIT}))(?![^ _),;])")
_FOLLOWS_DOSE = re.compile(r"(metadata)?((transfer|dispensed?)?vol(ume)?([num]l)?|dilution|(well|control)type|role)")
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

    @property
    def key(self) -> str:
        """The same for all spellings of a dose, such as 1 µM and 1000.0 nM."""
        return f"{self.amount * self.scale[1]:.9g} {self.scale[0]}" if self.amount else "0"


class Dosing(NamedTuple):
    """The rows of a plate map, each parted into its dose and the rest."""

    name: str
    doses: list[Dose | None]
    written: list[str]  # the doses as they were typed
    columns: list[str]  # of the rest
    rest: list[Cells]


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


def _signed(cell: str) -> float | None:
    """Give the number that starts a cell. A logarithm has no thousands, so a comma is a decimal one."""
    try:
        return float(cell.partition(" ")[0].replace("\N{MINUS SIGN}", "-").replace(",", "."))
    except ValueError:
        return None


def _are_negative(cells: Sequence[str]) -> bool:
    """Several doses below 0 can only be logarithms. A single one may be a code for none."""
    return len({number for number in map(_signed, cells) if number and number < 0}) > 2


def _powers(cells: Sequence[str], name: str) -> list[Dose | None]:
    """Read the logarithms in a column of this name.

    Examples:
        >>> [dose and dose.amount for dose in _powers(["-7", "-5,0", "0", "-Inf", "none"], "log10 dose")]
        [1e-07, 1e-05, 0.0, 0.0, None]
    """
    named = _LOGARITHM.search(name.casefold())
    sign, base = (-1 if named[1] else 1, _BASES.get(bare(named[2]), 10)) if named else (1, 10)
    exponents = [None if number is None else sign * number for number in map(_signed, cells)]
    # A 0 that lies a thousandfold above all other doses was typed for the wells that got none.
    is_zero_none = max(filter(None, exponents), default=0) * math.log10(base) < -3
    return [
        Dose(0.0 if is_zero_none and not each else float(base) ** each, cell.partition(" ")[2])
        if each is not None and each < 99
        else None
        for each, cell in zip(exponents, cells, strict=True)
    ]


def is_dose_name(name: str) -> bool:
    return bool(_DOSE_NAME.search(name.casefold())) and not _UNIT_NAME.fullmatch(bare(name))


def _is_concentration(unit: str) -> bool:
    return unit.casefold() in _UNITS and not unit.endswith("m")  # In lower case, um and nm may be lengths.


def has_concentration(cell: str) -> bool:
    return bool((match := _QUANTITY.fullmatch(_ungrouped(cell))) and _is_concentration(match[2]))


def _unit_in(name: str) -> str:
    """Find the unit in a header such as "Dose (Gy)", "conc_uM" or "dose_ng_ml"."""
    words = re.findall(r"[^\W_]+(?:/\w+)?", re.sub(r"(?<=g)_(?:per_)?(?=[mu]?[lL]\b)", "/", name))
    words = words if len(words) == 1 and len(name) > 1 else words[1:]  # "uM" may stand alone, but M may be a sex.
    known = [word for word in words if _is_concentration(word) or (is_dose_name(name) and word in _UNITS)]
    bracketed = [] if _LOGARITHM.search(name.casefold()) else re.findall(r"[(\[]([^\d]+)[)\]]$", name)
    return next(iter(known + bracketed), "")


def _dose_column(columns: Sequence[str], rows: Sequence[Cells], units: Mapping[str, str]) -> int | None:
    """Prefer a column that is named as a dose to one that has a unit of concentration, and then the richest."""
    ranks = {}
    for at, name in enumerate(columns):
        cells = {row[at] for row in rows if _QUANTITY.fullmatch(_ungrouped(row[at].lstrip("-\N{MINUS SIGN}")))}
        has_unit = _is_concentration(units.get(name) or _unit_in(name)) or any(map(has_concentration, cells))
        if cells and (is_dose_name(name) or has_unit):
            ranks[at] = len(cells) > 1 and "stock" not in name.casefold(), is_dose_name(name), len(cells)
    return max(ranks, key=ranks.__getitem__, default=None)


def find_doses(columns: Sequence[str], rows: Sequence[Cells], units: Mapping[str, str]) -> Dosing | None:
    """Raise a ValueError that says why, if the doses cannot be read. `units` are those of a row below the header."""
    if (at := _dose_column(columns, rows, units)) is not None:
        name, unit = columns[at], units.get(columns[at]) or _unit_in(columns[at])
        taken = [at, *[place for place, each in enumerate(columns) if _UNIT_NAME.fullmatch(bare(each))][:1]]
        written = [" ".join(filter(None, (row[place] for place in taken))) if row[at] else "" for row in rows]
        kept = [place for place in range(len(columns)) if place not in taken]
        # A volume that was dispensed, or the role of the top dose as a control, would cut a series apart.
        fewer = [place for place in kept if not _FOLLOWS_DOSE.fullmatch(plain_name(columns[place]))]
        if len({tuple(row[place] for place in fewer + taken) for row in rows}) == len(set(rows)):
            kept = fewer
        others, rest = [columns[place] for place in kept], [tuple(row[place] for place in kept) for row in rows]
    else:
        counts = [sum(len(_WITHIN.findall(row[at])) == 1 for row in rows) for at in range(len(columns))]
        if not any(counts):
            return None
        at, name, unit, others, written, rest = counts.index(max(counts)), "dose", "", list(columns), [], []
        for row in rows:
            before, dose, after = parts if len(parts := _WITHIN.split(row[at])) == 3 else (row[at], "", "")
            treatment = f"{before.rstrip(' _(@:=;,')} {after.lstrip(' _),;')}".strip() if dose else before
            written.append(dose.replace("_", " "))
            rest.append((*row[:at], treatment, *row[at + 1 :]))
    try:
        is_logarithmic = _LOGARITHM.search(name.casefold()) or _are_negative(written)
        read = _powers(written, name) if is_logarithmic else read_doses(written)
        doses = [dose and Dose(dose.amount, dose.unit or unit) for dose in read]
    except ValueError as error:
        raise ValueError(
            f"The dose {error} may or may not mark thousands, so no curve is fitted. Write it without the mark."
        ) from None
    return Dosing("dose" if is_logarithmic else name, doses, written, others, rest)


def spelling_key(cell: str) -> str:
    """Give the same text for cells that differ only in how they spell a whole number, or a number with a unit.

    Examples:
        >>> [spelling_key(cell) for cell in ("10.0", "007", "1.10", "24.0h", "24 h")]
        ['10', '007', '1.10', '24 h', '24 h']
    """
    cell = unicodedata.normalize("NFKC", cell) if re.search("[\uff01-\uff5e]", cell) else cell  # typed in full width
    if (match := _QUANTITY.fullmatch(cell)) and match[2] and not re.match(r"0\d|\d+,\d{3}", cell):
        return Dose(float(match[1].replace(",", ".")), match[2]).key
    return match[1] if (match := re.fullmatch(r"(-?\d+)[.,]00?", cell)) else cell
