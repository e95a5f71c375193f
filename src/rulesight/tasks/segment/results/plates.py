"""Lay out the counts of objects by well, as plain data for the report's plate maps."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np

STANDARD_PLATES = ((2, 3), (3, 4), (4, 6), (6, 8), (8, 12), (16, 24), (32, 48))  # rows and columns
ROW_LETTERS = (*ascii_uppercase, *(f"A{letter}" for letter in "ABCDEF"))

# Lightness falls steadily, so the order shows in grey and to the colour-blind.
_RAMP = ((236, 244, 250), (116, 178, 216), (22, 115, 168), (10, 48, 84))
_UNUSED, _FAILED = (255, 255, 255), (253, 222, 218)
_LETTERED = re.compile(r"([A-Z]{1,2})[-_/ ]?0*([0-9]{1,2})")
_NUMBERED = re.compile(r"R0*([0-9]{1,2})[-_/ ]?C0*([0-9]{1,2})")


@dataclass(frozen=True)
class Cell:
    well: str
    mean: float | None  # objects per field, over the fields that did not fail; None if there is none
    n_fields: int  # with the failed ones
    n_failed: int
    background: str  # as #rrggbb
    text: str


@dataclass(frozen=True)
class PlateMap:
    name: str | None
    rows: list[str]
    columns: list[int]
    cells: list[list[Cell]]  # by row, then column; empty if no well could be placed
    unplaced: list[Cell]  # wells whose names fit no standard plate; fields without a well are under ""
    scale: tuple[float, float]  # the means with the lightest and the darkest colour, the same on all plates
    ramp: list[str]


@dataclass
class _Well:
    n_objects: int = 0
    n_fields: int = 0
    n_failed: int = 0

    @property
    def mean(self) -> float | None:
        return self.n_objects / (self.n_fields - self.n_failed) if self.n_fields > self.n_failed else None


def plate_maps(counts: Iterable[tuple[str | None, str | None, int | None]]) -> list[PlateMap]:
    """Make a map for each plate that names a well, from each time point's plate, well and count (None if it failed)."""
    plates: defaultdict[str, defaultdict[tuple[int, int] | str, _Well]] = defaultdict(lambda: defaultdict(_Well))
    for plate, name, n_objects in counts:
        well = plates[plate or ""][locate_well(name or "") or name or ""]
        well.n_objects += int(n_objects or 0)
        well.n_fields += 1
        well.n_failed += n_objects is None
    named = {plate: wells for plate, wells in plates.items() if any(wells)}
    means = [well.mean for wells in named.values() for well in wells.values() if well.mean is not None]
    scale = 0.0, max(means, default=0.0)
    return [_lay_out(plate, named[plate], scale) for plate in sorted(named, key=_natural_order)]


def locate_well(name: str) -> tuple[int, int] | None:
    """Give the row and column, from 0, of a name such as B3, b03, B/3 or r02c03. Give None if no plate has it."""
    name = name.strip().upper()
    if match := _NUMBERED.fullmatch(name):
        row = int(match[1]) - 1
    elif (match := _LETTERED.fullmatch(name)) and match[1] in ROW_LETTERS:
        row = ROW_LETTERS.index(match[1])
    else:
        return None
    column = int(match[2]) - 1
    n_rows, n_columns = STANDARD_PLATES[-1]
    return (row, column) if 0 <= row < n_rows and 0 <= column < n_columns else None


def _lay_out(name: str, wells: dict[tuple[int, int] | str, _Well], scale: tuple[float, float]) -> PlateMap:
    places = [key for key in wells if isinstance(key, tuple)]
    fitting = (size for size in STANDARD_PLATES if all(row < size[0] and column < size[1] for row, column in places))
    n_rows, n_columns = next(fitting) if places else (0, 0)
    rows, columns = list(ROW_LETTERS[:n_rows]), list(range(1, n_columns + 1))
    cells = [
        [_cell(f"{letter}{column}", wells.get((row, column - 1), _Well()), scale) for column in columns]
        for row, letter in enumerate(rows)
    ]
    others = sorted((key for key in wells if isinstance(key, str)), key=_natural_order)
    unplaced = [_cell(key, wells[key], scale) for key in others]
    return PlateMap(name or None, rows, columns, cells, unplaced, scale, [_hex(colour) for colour in _RAMP])


def _cell(name: str, well: _Well, scale: tuple[float, float]) -> Cell:
    colour: tuple[int, ...] = _FAILED if well.n_failed else _UNUSED
    if well.mean is not None:
        stops = np.linspace(scale[0], scale[1] or 1, len(_RAMP))
        colour = tuple(round(np.interp(well.mean, stops, channel)) for channel in zip(*_RAMP, strict=True))
    return Cell(name, well.mean, well.n_fields, well.n_failed, _hex(colour), _text_on(colour))


def _text_on(colour: tuple[int, ...]) -> str:
    """Choose black or white. The better of the two always has a contrast ratio above 4.5."""
    red, green, blue = (v / 255 / 12.92 if v <= 10 else ((v / 255 + 0.055) / 1.055) ** 2.4 for v in colour)
    shifted = 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05
    return "#000000" if shifted / 0.05 > 1.05 / shifted else "#ffffff"


def _hex(colour: tuple[int, ...]) -> str:
    return "#" + bytes(colour).hex()


def _natural_order(name: str) -> list[tuple[int, str]]:
    """Put plate 2 before plate 10."""
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(re.split("([0-9]+)", name))]
