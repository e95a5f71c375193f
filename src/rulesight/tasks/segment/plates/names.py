"""The names of wells, and their places on standard plates."""

import re
from collections.abc import Collection
from string import ascii_uppercase
from typing import NamedTuple

STANDARD_PLATES = ((2, 3), (3, 4), (4, 6), (6, 8), (8, 12), (16, 24), (32, 48))  # rows and columns
ROW_LETTERS = (*ascii_uppercase, *(f"A{letter}" for letter in "ABCDEF"))
_LETTERED = re.compile(r"([A-Z]{1,2})[-_/: ]?0*([0-9]{1,2})")
_NUMBERED = re.compile(r"R0*([0-9]{1,2})[-_/ ]?C0*([0-9]{1,2})")
_BARE_NUMBERS = re.compile(r"0*([0-9]{1,2})/0*([0-9]{1,2})")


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


def smallest_plate(places: Collection[tuple[int, int]]) -> tuple[int, int]:
    return next(size for size in STANDARD_PLATES if all(row < size[0] and column < size[1] for row, column in places))


def _natural_order(name: str) -> list[tuple[int, str]]:
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(re.split("([0-9]+)", name))]


def reading_order(well: Well) -> tuple[list[tuple[int, str]], tuple[int, int], list[tuple[int, str]]]:
    """Put plate 2 before plate 10, and odd names after the last row."""
    return _natural_order(well.plate), locate_well(well.name) or STANDARD_PLATES[-1], _natural_order(well.name)
