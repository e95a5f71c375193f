"""The names of wells, plates, columns and controls, and the places of wells on standard plates."""

import re
from collections.abc import Collection, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from rulesight.errors import InputError
from rulesight.io.exchange.rows import Line, whole_number

STANDARD_PLATES = ((2, 3), (3, 4), (4, 6), (6, 8), (8, 12), (16, 24), (32, 48))  # rows and columns
ROW_LETTERS = (*ascii_uppercase, *(f"A{letter}" for letter in "ABCDEF"))
_LETTERED = re.compile(r"([A-Z]{1,2})[-_/: ]?0*([0-9]{1,2})")
_NUMBERED = re.compile(r"R0*([0-9]{1,2})[-_/ ]?C0*([0-9]{1,2})")
_BARE_NUMBERS = re.compile(r"0*([0-9]{1,2})/0*([0-9]{1,2})")
# In the order in which they serve as the negative control, where the user names none.
NEGATIVE = re.compile(r"neg(ative)?(con|ctrl|control)?")
VEHICLE = re.compile(r"\d*(dmso|vehicle|veh|solvent)(only|control|ctrl|\d+)?")
UNTREATED = re.compile(r"control|ctrl|(un|non)(treated|stimulated)|no(drug|compound|treatment)|mock")


class Well(NamedTuple):
    """An imaged well, spelled as in its first image."""

    plate: str
    name: str

    def __str__(self) -> str:
        return self.name + f" of plate {self.plate}" * bool(self.plate)


def locate_well(name: str) -> tuple[int, int] | None:
    """Give the row and column, from 0, of a name such as B3, b03, B/3, 2/3 or r02c03, or None if no plate has it."""
    name = name.strip().upper()
    if match := _NUMBERED.fullmatch(name) or _BARE_NUMBERS.fullmatch(name):
        row = int(match[1]) - 1
    elif (match := _LETTERED.fullmatch(name)) and match[1] in ROW_LETTERS:
        row = ROW_LETTERS.index(match[1])
    else:
        return None
    column = int(match[2]) - 1
    n_rows, n_columns = STANDARD_PLATES[-1]
    return (row, column) if 0 <= row < n_rows and 0 <= column < n_columns else None


def standard_name(name: str) -> str:
    """Give the one spelling by which wells are compared."""
    return f"{ROW_LETTERS[place[0]]}{place[1] + 1}" if (place := locate_well(name)) else name.strip().upper()


def well_at(row: str, column: str, line: Line) -> str:
    """Give the standard name for a row and a column in a line of a plate map."""
    number = whole_number(column)
    if locate_well(name := f"{row}{number}" if row.isalpha() else f"r{whole_number(row)}c{number}") is None:
        raise InputError(f"has the row {row!r} and column {column!r} in row {line.number}. Write them as in B and 3.")
    return standard_name(name)


def bare(name: str) -> str:
    """Give a name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def plate_number(name: str) -> str | None:
    """Give what a name such as "Plate 01", "p1", "1.0" or "plate B" counts its plate by."""
    match = re.fullmatch(r"(?:plate|p)?[\W_]*0*(\d{1,3})(?:[.,]0+)?|plate[\W_]*([a-z])", name.casefold())
    return match and (match[1] or match[2])


def listed(names: Sequence[object], most: int = 8) -> str:
    return ", ".join(map(str, names[:most])) + f" and {len(names) - most:,} more" * (len(names) > most)


def smallest_plate(places: Collection[tuple[int, int]]) -> tuple[int, int]:
    return next(size for size in STANDARD_PLATES if all(row < size[0] and column < size[1] for row, column in places))


def _natural_order(name: str) -> list[tuple[int, str]]:
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(re.split("([0-9]+)", name))]


def reading_order(well: Well) -> tuple[list[tuple[int, str]], tuple[int, int], list[tuple[int, str]]]:
    """Put plate 2 before plate 10, and odd names after the last row."""
    return _natural_order(well.plate), locate_well(well.name) or STANDARD_PLATES[-1], _natural_order(well.name)
