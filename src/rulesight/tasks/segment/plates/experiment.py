"""Wells and conditions. pandas loads only if a batch has wells."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rulesight.errors import InputError
from rulesight.io.exchange.tables import FORMULA_STARTS, write_table
from rulesight.tasks.batch import counted
from rulesight.tasks.segment.answer import Answer
from rulesight.tasks.segment.plates.design import Design, label
from rulesight.tasks.segment.plates.doses import dose_charts
from rulesight.tasks.segment.plates.names import Well, reading_order, standard_name
from rulesight.tasks.segment.plates.plate_map import listed, read_plate_map
from rulesight.tasks.segment.settings import Questions

if TYPE_CHECKING:
    from pandas import DataFrame

WELLS, CONDITIONS, Z_PRIME = "wells.csv", "conditions.csv", "zprime.csv"
EXPERIMENT_TABLES = {  # each with the start of its header
    WELLS: "plate,well,t,n_images,n_failed",
    CONDITIONS: "t,n_wells,n_images",
    Z_PRIME: "plate,t,measurement,z_prime",
}
_BEST_IN_TERMINAL, _BEST_IN_REPORT = 3, 10


class Experiment:
    def __init__(self, asked: Questions, wells: Sequence[tuple[str, str | None, str | None]]) -> None:
        """Take each image's ID, plate and well. Raise now if the plate map or the controls do not fit them."""
        first: dict[tuple[str, str], Well] = {}
        found = {
            image: first.setdefault((plate or "", standard_name(name)), Well(plate or "", name))
            for image, plate, name in wells
            if name
        }
        self.wells = sorted(first.values(), key=reading_order)
        numbers = {well: number for number, well in enumerate(self.wells)}
        self._well_of = {image: numbers[well] for image, well in found.items()}
        self._without_well = [image for image, _, name in wells if not name]
        self._design = None
        if asked.plate_map is not None:
            if not self.wells:
                raise InputError(
                    f"The plate map {asked.plate_map} describes wells, but no image names its well. "
                    r"Give --pattern with a well group, as in '(?P<well>[A-P]\d+)'."
                )
            self._design = Design.of(read_plate_map(asked.plate_map), self.wells, asked.controls or ())

    def metadata(self) -> dict[str, dict[str, str]]:
        """Give the plate map's cells by image ID and column."""
        if (design := self._design) is None:
            return {}
        cells = [dict(zip(design.columns, each, strict=True)) for each in design.contents]
        return {image: cells[well] for image, well in self._well_of.items()}

    def answer(self, objects: Path, images: Path, wells: Path | None) -> Answer | None:
        """Write the tables beside `objects`. `wells` is None if that file must be left alone."""
        if not self.wells:
            return None
        from rulesight.tasks.segment.plates.wells import best_z_primes, condition_table, well_table, z_prime_table

        design, (table, warnings) = self._design, well_table(objects, images, self._well_of)
        if self._without_well:
            warnings.append(f"{listed(self._without_well, 3)}: It names no well, so it counts in none.")
        rows = table.reset_index()
        contents = [design.contents[well] for well in rows["well"]] if design else []
        rows["plate"], rows["well"] = zip(*(self.wells[well] for well in rows["well"]), strict=True)
        lines, charts, ranked, best = [], list[dict[str, Any]](), [], []
        names: dict[str, str] = {}
        if design:
            conditions = condition_table(table, design).reset_index("t")
            names = _free_names(design.columns, [*rows.columns, *conditions.columns])
            held = [design.conditions[number] for number in conditions.index]
            _write(objects.with_name(CONDITIONS), conditions, [names[each] for each in design.factors], held)
            counts = counted(len(design.conditions), "condition"), counted(len(self.wells), "well")
            lines.append("Compared {} in {}.".format(*counts))
            charts, doubts = dose_charts(design)
            warnings += design.warnings() + doubts
        if wells:
            _write(wells, rows, list(names.values()), contents)
        if design and design.controls:
            z_primes = z_prime_table(table, design, self.wells)
            negative, positive = (label(design.conditions[each]) for each in design.controls)
            _write(objects.with_name(Z_PRIME), z_primes.assign(negative=negative, positive=positive), [], [])
            ordered = best_z_primes(z_primes)
            ranked, best = list(ordered["measurement"]), _with_plates(ordered[:_BEST_IN_REPORT], z_primes)
            if top := [_describe(each, bool(rows["t"].any())) for each in best[:_BEST_IN_TERMINAL]]:
                lines.append(f"The best Z' between {negative!r} and {positive!r}: {'; '.join(top)}.")
            warnings += _lacking_controls(z_primes)

        def shown() -> dict[str, Any]:
            facts: dict[str, Any] = {"table": table, "wells": self.wells, "well_of": self._well_of, "design": design}
            return facts | {"ranked": ranked, "best": best, "charts": charts, "curves": None, "comparisons": None}

        return Answer(lines, "plates.html", shown, warnings)


def _free_names(columns: Sequence[str], ours: Sequence[str]) -> dict[str, str]:
    """Put map_ before a column of the plate map that has a name of ours, or that a spreadsheet would run."""
    names: dict[str, str] = {}
    for column in columns:
        name = column
        others = {each.casefold() for each in (*ours, *columns, *names.values()) if each != column or each in ours}
        while name.casefold() in others or name.startswith(FORMULA_STARTS):
            name = f"map_{name}"
        names[column] = name
    return names


def _write(path: Path, rows: "DataFrame", columns: list[str], contents: Sequence[Sequence[str]]) -> None:
    """Put the plate map's `columns` after the fixed start of the header. `contents` has their cells for each row."""
    cells = {name: np.array([each[at] for each in contents], object) for at, name in enumerate(columns)}
    with write_table(path, EXPERIMENT_TABLES[path.name].split(",") + columns) as table:
        table.add(cells | {name: rows[name].to_numpy() for name in rows.columns}, len(rows))


def _with_plates(best: "DataFrame", z_primes: "DataFrame") -> list[dict[Any, Any]]:
    """Add the lowest and highest Z' of a single plate to each row."""
    plates = z_primes[z_primes["plate"] != ""].groupby(["measurement", "t"])["z_prime"].agg(lowest="min", highest="max")
    return best.join(plates, on=["measurement", "t"]).to_dict("records")


def _describe(row: Mapping[str, Any], has_time: bool) -> str:
    plates = f" ({row['lowest']:.2f} to {row['highest']:.2f} by plate)" * (row["lowest"] == row["lowest"])
    return f"{row['z_prime']:.2f} for {row['measurement']}" + f" at t = {row['t']}" * has_time + plates


def _lacking_controls(z_primes: "DataFrame") -> list[str]:
    counts = z_primes[z_primes["measurement"] == "n_objects"]
    fewest = counts[["negative_n_wells", "positive_n_wells"]].min(axis=1).groupby(counts["plate"], sort=False).max()
    plates = list(fewest.index[fewest < 2])
    where = "" if "" in plates else f" for the plate{'s' * (len(plates) > 1)} {listed(plates)}"
    return [f"There is no Z'{where}, as a control has fewer than two wells with a measured image."] * bool(plates)
