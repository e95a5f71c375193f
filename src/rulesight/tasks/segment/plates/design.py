"""Which imaged wells share a condition, and which conditions are the controls."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from rulesight.errors import InputError
from rulesight.io.exchange.rows import tidy
from rulesight.tasks.segment.plates.names import Well
from rulesight.tasks.segment.plates.plate_map import PlateMap, bare, listed

Condition = tuple[str, ...]
_REPLICATES = r"(bio(logical)?|tech(nical)?)?(rep|repl|replica|replicate|repeat)s?(id|no|nr|num|number)?"
_NO_FACTOR = re.compile(rf"(metadata)?({_REPLICATES}|(note|comment|remark)s?)")


@dataclass(frozen=True)
class Design:
    columns: list[str]  # of the plate map
    contents: list[tuple[str, ...]]  # of each imaged well, by column
    factors: list[str]  # the columns that tell conditions apart
    conditions: list[Condition]  # the imaged ones in the order of the map, by factor
    of_well: list[int]  # each imaged well's condition
    controls: list[int]  # the negative and the positive condition, or none

    @classmethod
    def of(cls, plate_map: PlateMap, wells: Sequence[Well], controls: Sequence[str]) -> Self:
        contents = plate_map.contents(wells)
        places = [at for at, name in enumerate(plate_map.columns) if not _NO_FACTOR.fullmatch(bare(name))]
        if not places:
            raise InputError(
                f"The plate map {plate_map.path} has only {listed(plate_map.columns)}, which tell no conditions apart. "
                "Add a column such as treatment."
            )
        factors = [plate_map.columns[at] for at in places]
        condition_of = {cells: tuple(cells[at] for at in places) for cells in plate_map.wells.values()}
        mapped, held = list(dict.fromkeys(condition_of.values())), [condition_of[cells] for cells in contents]
        imaged = set(held)
        numbers = {each: number for number, each in enumerate(filter(imaged.__contains__, mapped))}
        chosen = [_control(name, plate_map, factors, mapped, held) for name in controls]
        if len(set(chosen)) < len(chosen):
            raise InputError(f"Both --controls name the condition {label(chosen[0])!r}. Name two that differ.")
        of_well = [numbers[each] for each in held]
        return cls(plate_map.columns, contents, factors, list(numbers), of_well, [numbers[each] for each in chosen])

    def warnings(self) -> list[str]:
        """Point at slips of typing, which split a condition without notice."""
        lines = []
        for name, values in zip(self.factors, zip(*self.conditions, strict=True), strict=True):
            first: dict[str, str] = {}
            for value in dict.fromkeys(values):
                if (other := first.setdefault(_plain(value).replace(" ", ""), value)) != value:
                    lines.append(f"The plate map has {other!r} and {value!r} under {name}, which count as different.")
        return lines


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


def _control(
    name: str, plate_map: PlateMap, factors: list[str], mapped: list[Condition], held: list[Condition]
) -> Condition:
    def spellings(condition: Condition) -> list[tuple[str, str]]:
        return [(_plain(cell), _plain(f"{factor}={cell}")) for factor, cell in zip(factors, condition, strict=True)]

    fitting = [each for each in mapped if ",".join(each) == name]
    fitting = fitting or [each for each in mapped if _describes(_plain(name), spellings(each))]
    subject, where = f"The control {name!r}", f"the plate map {plate_map.path}"
    choices = listed([repr(",".join(each)) for each in fitting or mapped], 12)
    if not fitting:
        raise InputError(f"{subject} is no condition of {where}. Give --controls two of {choices}.")
    if len(fitting) > 1:
        raise InputError(f"{subject} covers {len(fitting)} conditions of {where}. Name one of {choices}.")
    if (n_wells := held.count(fitting[0])) < 2:
        raise InputError(
            f"{subject} of {where} has {'only one imaged well' if n_wells else 'no imaged wells'}, but Z' needs the "
            "spread of at least two. Add the images of more wells, or leave out --controls."
        )
    return fitting[0]
