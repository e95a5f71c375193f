"""The questions about a plate, and their tables. pandas loads only if a batch has wells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from rulesight.errors import InputError
from rulesight.io.exchange.tables import FORMULA_STARTS, write_table
from rulesight.tasks.batch import counted
from rulesight.tasks.segment.answer import Answer, Results
from rulesight.tasks.segment.plates.design import Design, Series, label
from rulesight.tasks.segment.plates.doses import Dosing
from rulesight.tasks.segment.plates.names import Well, listed, reading_order, standard_name
from rulesight.tasks.segment.plates.plate_map import PlateMap

if TYPE_CHECKING:
    from pandas import DataFrame

    from rulesight.tasks.segment.plates.wells import Rows

WELLS, CONDITIONS, Z_PRIME = "wells.csv", "conditions.csv", "zprime.csv"
COMPARISONS, CURVES = "comparisons.csv", "curves.csv"
EXPERIMENT_TABLES = {  # each with the start of its header
    WELLS: "plate,well,t,n_images,n_failed",
    CONDITIONS: "t,n_wells,n_images",
    Z_PRIME: "plate,t,measurement,z_prime",
    COMPARISONS: "t,measurement,control,n_wells,control_n_wells",
    CURVES: "t,measurement,ec50,ec50_low,ec50_high,unit",
}
_BEST_IN_TERMINAL, _BEST_IN_REPORT, _CURVES_IN_TERMINAL = 3, 10, 8


class Place(NamedTuple):
    """Where an image was taken."""

    image: str
    plate: str | None
    well: str | None
    acquisition: str | None = None


@dataclass
class Findings:
    tables: dict[str, "DataFrame"] = field(default_factory=dict)  # by the name of their file
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # for the report


class Experiment:
    signatures = EXPERIMENT_TABLES

    def __init__(self, places: Sequence[Place], plate_map: PlateMap | None, controls: Sequence[str] = ()) -> None:
        """Raise now if the plate map or the controls do not fit the images."""
        first: dict[tuple[str, str], Well] = {}
        found = {
            image: first.setdefault((plate or "", standard_name(name)), Well(plate or "", name))
            for image, plate, name, _ in places
            if name
        }
        self.wells = sorted(first.values(), key=reading_order)
        numbers = {well: number for number, well in enumerate(self.wells)}
        self._well_of = {image: numbers[well] for image, well in found.items()}
        self._without_well = [each.image for each in places if not each.well]
        known = sorted({each.acquisition for each in places if each.well and each.acquisition}, key=int) or [""]
        self._rounds: dict[str, dict[str, int]] = {name: {} for name in known}
        for each in places:
            if each.well:
                self._rounds[each.acquisition or known[0]][each.image] = self._well_of[each.image]
        self._design = None
        if plate_map is not None:
            if not self.wells:
                raise InputError(
                    f"The plate map {plate_map.path} describes wells, but no image names its well. "
                    r"Give --pattern with a well group, as in '(?P<well>[A-P]\d+)'."
                )
            self._design = Design.of(plate_map, self.wells, controls)

    @property
    def needed(self) -> list[str]:
        if (design := self._design) is None:
            return []
        asked = {Z_PRIME: design.controls, COMPARISONS: design.references, CURVES: design.dosing}
        return [name for name in EXPERIMENT_TABLES if asked.get(name, True)]

    def metadata(self) -> dict[str, dict[str, str]]:
        """Give the plate map's cells by image ID and column."""
        if (design := self._design) is None:
            return {}
        cells = [dict(zip(design.columns, each, strict=True)) for each in design.contents]
        return {image: cells[well] for image, well in self._well_of.items()}

    def answer(self, results: Results) -> Answer | None:
        if not self.wells:
            return None
        found = self.findings(results.objects, results.images)
        for name, rows in found.tables.items():
            with write_table(results.folder / name, list(rows.columns), durable=False) as table:
                table.add({column: rows[column].to_numpy() for column in rows.columns}, len(rows))

        return Answer(found.lines, "plates.html", lambda: found.facts, found.warnings)

    def findings(self, objects: "Rows", images: "Rows") -> Findings:
        from rulesight.tasks.segment.plates.wells import condition_table, side_by_side, well_table

        found, design, rounds = Findings(), self._design, {}
        for name, well_of in self._rounds.items():
            rounds[name], warnings = well_table(objects, images, well_of)
            found.warnings += [each for each in warnings if each not in found.warnings]
        if len(rounds) > 1:
            first, *later = rounds
            found.lines.append(
                f"The wells were imaged in {len(rounds)} acquisitions. Their plain columns describe acquisition "
                f"{first}, and those that end in {listed([f'_a{name}' for name in later])} the others."
            )
        if self._without_well:
            found.warnings.append(f"{listed(self._without_well, 3)}: It names no well, so it counts in none.")
        table = side_by_side(rounds)
        found.facts = {"table": table, "wells": self.wells, "well_of": self._well_of, "design": design}
        found.facts |= {"ranked": [], "best": [], "charts": [], "curves": None, "comparisons": None}
        rows = table.reset_index()
        numbers = rows["well"].tolist()
        rows["plate"], rows["well"] = zip(*(self.wells[well] for well in numbers), strict=True)
        if design is None:
            found.tables[WELLS] = _labelled(WELLS, rows, [], [])
            return found
        counts = counted(len(design.conditions), "condition"), counted(len(self.wells), "well")
        found.lines.append("Compared {} in {}.".format(*counts))
        found.warnings += design.warnings
        if design.references:
            rows = rows.join(self._compare(table, design, found).reset_index(drop=True))
        conditions = condition_table(table, design).reset_index("t")
        names = _free_names(design.columns, [*rows.columns, *conditions.columns])
        found.tables[WELLS] = _labelled(WELLS, rows, list(names.values()), [design.contents[each] for each in numbers])
        held = [design.conditions[number] for number in conditions.index]
        found.tables[CONDITIONS] = _labelled(CONDITIONS, conditions, [names[each] for each in design.factors], held)
        if design.controls:
            self._judge_controls(table, design, found)
        if design.dosing:
            _fit_curves(table, design, self.wells, design.dosing, found)
        return found

    def _compare(self, table: "DataFrame", design: Design, found: Findings) -> "DataFrame":
        """Give the wells as percentages of their controls."""
        from pandas import concat

        from rulesight.tasks.segment.plates.statistics import comparison_table, percentages

        scaled = percentages(table, design, self.wells)
        if (compared := comparison_table(table, design, self.wells, scaled)) is not None:
            found.facts["comparisons"] = compared
            names = [label(each) for each in design.conditions]
            rows = compared.drop(columns="condition").assign(control=[names[each] for each in compared["control"]])
            held = [design.conditions[each] for each in compared["condition"]]
            found.tables[COMPARISONS] = _labelled(COMPARISONS, rows, design.factors, held)
            controls = listed([repr(each) for each in dict.fromkeys(rows["control"])], 3)
            found.lines.append(f"{COMPARISONS} compares {counted(len(set(held)), 'condition')} with {controls}.")
            if not (has_control := compared.groupby("condition")["control_n_wells"].max() > 0).all():
                lone = listed([repr(names[each]) for each in has_control.index[~has_control]], 3)
                found.warnings.append(f"There is no test of {lone}, as no measured control lies on the same plate.")
        return concat([each.add_suffix(f"_{kind}") for kind, each in scaled.items()], axis=1)

    def _judge_controls(self, table: "DataFrame", design: Design, found: Findings) -> None:
        from rulesight.tasks.segment.plates.statistics import best_z_primes, z_prime_table

        z_primes = z_prime_table(table, design, self.wells)
        negative, positive = (label(design.conditions[each]) for each in design.controls)
        found.tables[Z_PRIME] = _labelled(Z_PRIME, z_primes.assign(negative=negative, positive=positive), [], [])
        ordered = best_z_primes(z_primes)
        best = _with_plates(ordered[:_BEST_IN_REPORT], z_primes)
        found.facts |= {"ranked": list(ordered["measurement"]), "best": best}
        if top := [_describe(each, bool(z_primes["t"].any())) for each in best[:_BEST_IN_TERMINAL]]:
            found.lines.append(f"The best Z' between {negative!r} and {positive!r}: {'; '.join(top)}.")
        found.warnings += _lacking_controls(z_primes)


def _fit_curves(table: "DataFrame", design: Design, wells: Sequence[Well], dosing: Dosing, found: Findings) -> None:
    from rulesight.tasks.segment.plates.statistics import curve_table
    from rulesight.tasks.segment.plates.wells import most_telling

    all_series = design.series()
    found.facts["charts"], places = _charts(all_series, dosing.name)
    if (curves := curve_table(table, design, wells, all_series)) is None:
        return
    chart, curve = zip(*(places[each] for each in curves["series"]), strict=True)
    found.facts["curves"] = curves.assign(chart=chart, curve=curve)
    held = [all_series[each].cells for each in curves["series"]]
    found.tables[CURVES] = _labelled(CURVES, curves.drop(columns="series"), dosing.columns, held)
    name, last = most_telling(table, found.facts["ranked"]), curves["t"].max()
    shown = curves[(curves["measurement"] == name) & (curves["t"] == last)].to_dict("records")
    for row in shown[:_CURVES_IN_TERMINAL]:
        cells = all_series[row["series"]].cells
        subject = name + f" with {label(cells)}" * any(cells) + f" at t = {last}" * bool(last)
        if row["ec50"] == row["ec50"]:
            ec50, low, high = (f"{float(f'{row[key]:.3g}'):g}" for key in ("ec50", "ec50_low", "ec50_high"))
            found.lines.append(f"The EC50 of {subject} is {ec50} {row['unit']}".rstrip() + f" (95%: {low} to {high}).")
        else:
            found.lines.append(f"No EC50 of {subject}. {row['note']}")
    found.lines.append(f"{CURVES} has {counted(curves['series'].nunique(), 'dose response')} for each measurement.")


def _charts(all_series: Sequence[Series], axis: str) -> tuple[list[dict[str, Any]], dict[int, tuple[int, int]]]:
    """Give a chart for each unit that has several doses, and the chart and the curve of each series in one."""
    charts: list[dict[str, Any]] = []
    places: dict[int, tuple[int, int]] = {}
    for unit in dict.fromkeys(each.unit for each in all_series):
        own = {number: each for number, each in enumerate(all_series) if each.unit == unit}
        if len({dose for each in own.values() for dose, _ in each.points if dose}) > 1:
            places |= {number: (len(charts), at) for at, number in enumerate(own)}
            curves = [(label(each.cells) if any(each.cells) else "", each.points) for each in own.values()]
            charts.append({"axis": axis + f" ({unit})" * (unit not in axis), "curves": curves})
    return charts, places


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


def _labelled(name: str, rows: "DataFrame", columns: list[str], contents: Sequence[Sequence[str]]) -> "DataFrame":
    """Put the plate map's `columns` after the fixed start of the header. `contents` has their cells for each row."""
    from pandas import DataFrame, concat

    start, rows = EXPERIMENT_TABLES[name].split(","), rows.reset_index(drop=True)
    cells = (
        DataFrame(contents, rows.index, list(_free_names(columns, list(rows.columns)).values()), object)
        if columns
        else None
    )
    return concat([rows[start], cells, rows.drop(columns=start)], axis=1)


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
