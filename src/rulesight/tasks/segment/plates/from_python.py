"""`rulesight.compare`: the tables of a plate, for results that are held in memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from rulesight.errors import ConfigError, InputError
from rulesight.io.exchange.rows import Line, tidy
from rulesight.tasks.segment.plates.experiment import COMPARISONS, CONDITIONS, CURVES, WELLS, Z_PRIME, Experiment, Place
from rulesight.tasks.segment.plates.plate_map import PlateMap, plate_map_of, read_plate_map


@dataclass(frozen=True)
class Comparison:
    """The data frames of wells.csv, conditions.csv, comparisons.csv, curves.csv and zprime.csv.

    Each of the last three is None if the plate lacks a negative control, doses, or two controls.
    """

    wells: pd.DataFrame
    conditions: pd.DataFrame
    comparisons: pd.DataFrame | None
    curves: pd.DataFrame | None
    z_primes: pd.DataFrame | None


def _plate_map(given: str | Path | pd.DataFrame) -> PlateMap:
    if not isinstance(given, pd.DataFrame):
        return read_plate_map(Path(given))
    rows = [[given.index.name or "", *given.columns], *given.itertuples()]
    lines = [Line(at, ["" if pd.isna(cell) else tidy(str(cell)) for cell in row]) for at, row in enumerate(rows, 1)]
    return plate_map_of(Path("(a data frame)"), {"": lines})


def compare_results(
    results: Mapping[Any, Any],
    plate_map: str | Path | pd.DataFrame,
    controls: Sequence[str],
    note: Callable[[str], None],
) -> Comparison:
    if len(controls) > 2:
        raise ConfigError("Give controls as the negative condition, or as the negative and the positive one.")
    if not isinstance(results, Mapping) or not results:
        raise InputError('Give the results by well, as in {"A1": result, "A2": [one, another]}.')
    places, tables, times = list[Place](), [], list[tuple[str, int]]()
    for key, given in results.items():
        plate, well = key if isinstance(key, tuple) else ("", key)
        for each in given if isinstance(given, list | tuple) else [given]:
            table = each if isinstance(each, pd.DataFrame) else getattr(each, "table", None)
            if not isinstance(table, pd.DataFrame):
                raise InputError(f"The well {well} has neither a result nor its table, but {type(each).__name__}.")
            places.append(Place(str(len(places)), str(plate), str(well)))
            own = table.select_dtypes(["number", "bool"]).astype(float)
            flags = table["flags"].fillna("").astype(str) if "flags" in table else ""
            tables.append(own.assign(image=places[-1].image, t=own.get("t", 0), flags=flags).astype({"t": int}))
            # A time point without objects has no row, and must still count. Only a result knows of those at its end.
            length = getattr(each, "n_times", max(tables[-1]["t"], default=0) + 1)
            times += [(places[-1].image, t) for t in range(length)]
    experiment = Experiment(places, _plate_map(plate_map), controls)
    objects = pd.concat([each for each in tables if len(each)] or tables, ignore_index=True)
    frames = pd.MultiIndex.from_tuples(times, names=["image", "t"])
    counts = objects.groupby(["image", "t"]).size().reindex(frames, fill_value=0)
    images = counts.reset_index(name="n_objects").assign(status="ok", pixel_x_um=float("nan"))
    found = experiment.findings(objects, images)
    for warning in found.warnings:
        note(f"Warning: {warning}")
    optional = map(found.tables.get, (COMPARISONS, CURVES, Z_PRIME))
    return Comparison(found.tables[WELLS], found.tables[CONDITIONS], *optional)
