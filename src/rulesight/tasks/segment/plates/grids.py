"""Read plate maps in the shape of the plate, with what is written along their margins.

The messages of errors are to be put after the file's name.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rulesight.errors import InputError
from rulesight.io.exchange.rows import Line, is_total, whole_number
from rulesight.tasks.segment.plates.doses import has_concentration, is_dose_name
from rulesight.tasks.segment.plates.names import ROW_LETTERS, bare, well_at

UNTITLED = "condition"
_LETTERS = frozenset(ROW_LETTERS)
_MOST_ABOVE = 3  # lines from the row of numbers down to the first row of wells
_NO_TITLE = re.compile(r"(wells?|rows?|col(umn)?s?)*|plate(map|layout)?|(sheet|tabelle|feuil|hoja|unnamed)\d+")
_PLATE_TITLE = re.compile(r"(plate[-_ #]*(?:\d+|[a-z](?![a-z]))|p\d$)[\W_]*(.*)|plate(?: ?id)? ?[:=] ?(\S+)$", re.I)
_LEGEND = re.compile(r"legend|key|mean|average|sd|n|count")

Wells = dict[tuple[str, str], dict[str, str]]  # the cells of each plate and standard name, by column


@dataclass(frozen=True)
class Frame:
    """Where a grid lies, by the indices of lines and of their cells."""

    head: int
    corner: int
    numbers: dict[int, int]  # the plate's column for each place in a line
    rows: range

    @property
    def places(self) -> range:
        return range(self.corner, max(self.numbers) + 1)


class _Grid(NamedTuple):
    plate: str
    title: str
    cells: dict[str, str]  # by well
    margins: list[tuple[str, dict[str, str]]]  # each with its name, and its cells by well


def plate_named(title: str) -> tuple[str, str]:
    """Part a title such as "Plate 2: dose" into the plate, which may be empty, and the rest."""
    match = _PLATE_TITLE.match(title)
    return (match[1] or match[3], match[2] or "") if match else ("", title)


def _numbers(line: Line, corner: int) -> dict[int, int]:
    """Give the rising numbers to the right of a corner. R puts X or V before them."""
    numbers: dict[int, int] = {}
    if line.at(corner).upper() in _LETTERS or whole_number(line.at(corner)) is not None:
        return numbers
    for place, cell in enumerate(line.cells[corner + 1 : corner + 100], corner + 1):
        if cell or not numbers:
            number = whole_number(re.sub(r"(?i)^([xv]|col(umn)?[ _.]?)", "", cell))
            if number is None or not max(numbers.values(), default=-1) < number < 1000:
                break
            numbers[place] = number
    is_alone = all(place == corner or place in numbers for place, cell in enumerate(line.cells[:100]) if cell)
    return numbers if len(numbers) > 1 or is_alone else {}


def with_corner(lines: list[Line]) -> list[Line]:
    """R's write.table leaves out the empty cell above the row names."""
    if len(lines) > 1 and len(lines[1].cells) == len(lines[0].cells) + 1 and lines[1].at(0).upper() in _LETTERS:
        shifted = Line(lines[0].number, ["", *lines[0].cells])
        if len(_numbers(shifted, 0)) == len(lines[0].cells):
            return [shifted, *lines[1:]]
    return lines


def frames_in(lines: Sequence[Line]) -> Iterator[Frame]:
    """Find each run of row letters that has a row of numbers above it."""
    ends: dict[int, int] = {}  # by place, the line below the last grid there
    for at, line in enumerate(lines):
        for corner, cell in enumerate(line.cells):
            if cell.upper() not in _LETTERS or at < ends.get(corner, 0):
                continue
            ranked = []
            for head in range(max(at - _MOST_ABOVE, ends.get(corner, 0)), at):
                # A row of doses may rise as well, but seldom in steps of one.
                if numbers := _numbers(lines[head], corner):
                    is_counting = max(numbers.values()) - min(numbers.values()) == len(numbers) - 1
                    ranked.append((is_counting, not is_dose_name(lines[head].at(corner)), head, numbers))
            if ranked:
                below = range(at, len(lines))
                end = next((each for each in below if lines[each].at(corner).upper() not in _LETTERS), len(lines))
                *_, head, numbers = max(ranked)
                yield (frame := Frame(head, corner, numbers, range(at, end)))
                ends |= dict.fromkeys(frame.places, end)


def _margin_name(label: str, cells: Sequence[str], *, touches: bool) -> str | None:
    """Tell what a row or column beside a grid says of its wells, if anything. "" stands for something unnamed."""
    has_doses = any(map(has_concentration, cells))
    if is_dose_name(label) or (label and touches and (has_doses or all(cells))):
        return label
    if not label and has_doses and (touches or all(cells)):
        return "dose"
    return "" if touches and all(cells) else None


class _Sheet:
    def __init__(self, lines: list[Line], warnings: list[str]) -> None:
        self.lines, self.warnings, self.frames = lines, warnings, list(frames_in(lines))
        self._in_grids = {at for frame in self.frames for at in (frame.head, *frame.rows)}

    def grids(self, name: str) -> Iterator[_Grid]:
        plate, otherwise = plate_named(name)
        searched = 0
        for frame in self.frames:
            wells = {}  # by line and place
            for at in frame.rows:
                line = self.lines[at]
                for place, number in frame.numbers.items():
                    wells[at, place] = well_at(line.at(frame.corner), str(number), line)
            cells: dict[str, str] = {}
            for (at, place), well in wells.items():
                if well in cells:
                    raise InputError(
                        f"names the well {well} twice, again in row {self.lines[at].number}. "
                        "Give each grid its own row of column numbers, and each row its own letter."
                    )
                cells[well] = self.lines[at].at(place)
            used = {key: well for key, well in wells.items() if cells[well]}
            above = [self._title(at, frame) for at in range(searched, frame.head)]
            named = [plate_named(each) for each in (*above, self.lines[frame.head].at(frame.corner))]
            plate = next((each for each, _ in reversed(named) if each), plate)
            titles = named[-1][1], plate_named(self._title(frame.head - 1, frame))[1], otherwise
            title = next((each for each in titles if not _NO_TITLE.fullmatch(bare(each))), "")
            yield _Grid(plate, title, cells, [*self._beside(frame, used), *self._above_and_below(frame, used)])
            searched = max(frame.head - 1, 0)

    def _title(self, at: int, frame: Frame) -> str:
        if at < 0 or at in self._in_grids:
            return ""
        cells = self.lines[at].cells
        for some in cells, cells[frame.corner : frame.places.stop]:
            words = list(dict.fromkeys(filter(None, some)))
            if len(words) == 2 and bare(words[0]) in ("plate", "plateid"):
                return f"plate: {words[1]}"
            if len(words) == 1 and not words[0].startswith("sep="):
                return words[0].rstrip(": ")
        return ""

    def _beside(self, frame: Frame, used: dict[tuple[int, int], str]) -> Iterator[tuple[str, dict[str, str]]]:
        rows = [self.lines[at] for at in sorted({at for at, _ in used})]
        level = [each for each in self.frames if each.head < frame.rows.stop and frame.head < each.rows.stop]
        taken = {place for each in level for place in each.places}
        width = max((len(row.cells) for row in rows), default=0)
        spacers = [place for place in frame.places[1:] if place not in frame.numbers]
        for side in range(frame.corner - 1, -1, -1), range(frame.places.stop, width), spacers:
            touches = True
            for place in side:
                if place in taken and side is not spacers:
                    break
                label, cells = self.lines[frame.head].at(place), [row.at(place) for row in rows]
                if any(cells) and cells != [row.at(frame.corner) for row in rows] and not _is_legend(label):
                    name = _margin_name(label, cells, touches=touches) or (label if touches else "")
                    first = next(row for row in rows if row.at(place))
                    if name:
                        yield name, {well: self.lines[at].at(place) for (at, _), well in used.items()}
                    elif touches and place > frame.corner:
                        raise InputError(
                            f"has {first.at(place)!r} in row {first.number}, in a column without a number. "
                            "Number or name the column, or put quotation marks round a value that holds a comma."
                        )
                    elif label or touches or all(cells):
                        self._leave_out(f"the column of {first.at(place)!r} (row {first.number})", "column a heading")
                touches = side is spacers or (touches and any(cells))

    def _above_and_below(self, frame: Frame, used: dict[tuple[int, int], str]) -> Iterator[tuple[str, dict[str, str]]]:
        places, head = sorted({place for _, place in used}), self.lines[frame.head]
        for start, step in (frame.head, -1), (frame.head, 1), (frame.rows.stop - 1, 1):
            at, touches = start, True
            while 0 <= (at := at + step) < len(self.lines) and at not in self._in_grids:
                line = self.lines[at]
                touches &= abs(line.number - self.lines[at - step].number) == 1
                if not touches and any(self._is_nearer(at, each, frame) for each in self.frames):
                    break
                cells = [line.at(place) for place in places]
                label = next(filter(None, [*line.cells[frame.corner :: -1], line.at(frame.places.stop)]), "")
                if line.at(frame.corner).upper() in _LETTERS and any(cells):
                    raise InputError(
                        f"has wells in row {line.number}, apart from their grid. Remove the rows between them, "
                        "and give what those say in a grid of its own."
                    )
                is_title = len(set(line.cells) - {""}) < 2 or self._title(at, frame)
                is_repeat = not is_dose_name(label) and cells == [head.at(place) for place in places]
                if is_title or is_repeat or _is_legend(label) or not any(cells):
                    touches = False
                elif (name := _margin_name(label.rstrip(": "), cells, touches=touches)) is not None:
                    yield name or f"row {line.number}", {well: line.at(place) for (_, place), well in used.items()}
                elif sum(map(bool, cells)) > 1 and (touches or step > 0):
                    self._leave_out(f"row {line.number}", "row a name on the left and a cell for each column")

    def _is_nearer(self, at: int, other: Frame, frame: Frame) -> bool:
        def distance(each: Frame) -> int:
            return min(abs(self.lines[at].number - self.lines[end].number) for end in (each.head, each.rows[-1]))

        return distance(other) < distance(frame)

    def _leave_out(self, what: str, remedy: str) -> None:
        self.warnings.append(
            f"The plate map is read without {what}. If that describes wells, move it next to the grid, "
            f"and give the {remedy}."
        )


def _is_legend(label: str) -> bool:
    return bool(_LEGEND.fullmatch(bare(label))) or is_total([label])


def read_grids(sheets: dict[str, list[Line]], warnings: list[str]) -> Wells:
    """Each grid and each margin becomes a column. Grids whose titles name plates describe those plates."""
    plates: dict[str, list[_Grid]] = {}
    for name, lines in sheets.items():
        for grid in _Sheet(lines, warnings).grids(name if len(sheets) > 1 else ""):
            plates.setdefault(grid.plate.casefold(), []).append(grid)
    if "" in plates and len(plates) > 1:
        raise InputError("names the plate of some grids, and not of others. Write it above the first grid of each.")
    all_titles = {grid.title for grids in plates.values() for grid in grids}
    is_untitled = all(len(grids) == 1 for grids in plates.values()) and (len(all_titles) > 1 or all_titles == {""})
    wells: Wells = {}
    for plate, grids in plates.items():
        titles = [UNTITLED] if is_untitled else [grid.title for grid in grids]
        if "" in titles or len(set(map(str.casefold, titles))) < len(titles):
            raise InputError(
                f"has {len(grids)} grids, and not each has a title of its own. Write one above each, such as "
                "treatment and dose, or Plate 1 and Plate 2."
            )
        columns = [(title, grid.cells) for title, grid in zip(titles, grids, strict=True)]
        for name, cells in columns + [margin for grid in grids for margin in grid.margins]:
            for well, cell in cells.items():
                known = wells.setdefault((plate, well), {})
                if cell and known.get(name) not in (None, "", cell):
                    raise InputError(f"gives the well {well} both {known[name]!r} and {cell!r} as {name}. Keep one.")
                known[name] = known.get(name) or cell
    return wells
