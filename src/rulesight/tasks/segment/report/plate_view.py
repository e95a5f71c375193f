"""Choose what the report shows of an experiment, as plain data of bounded size for its script."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from rulesight.tasks.segment.plates.design import Design, label
from rulesight.tasks.segment.plates.names import ROW_LETTERS, Well, locate_well, smallest_plate
from rulesight.tasks.segment.plates.wells import measurements_of

MOST_WELLS = 16_000
MOST_NUMBERS = 400_000
COUNT = "objects_per_image"


def most_telling(table: pd.DataFrame, ranked: Sequence[str]) -> str:
    """Prefer what the user asked to have measured. `ranked` has the measurements with a Z', best first."""
    asked = [name for name in table.columns if name.endswith("_ratio") or name in ("positive_frac", "mean_n_spots")]
    if asked := [name for name in asked if table[name].notna().any()]:
        variation = (table[asked].std() / table[asked].mean().abs()).fillna(0)
        return next((name for name in ranked if name in asked), str(variation.idxmax()))
    return ranked[0] if ranked else COUNT


def _plates(wells: Sequence[Well]) -> list[dict[str, Any]]:
    """Each plate has rows of well numbers, with None where nothing was imaged, and the wells that fit no plate."""
    plates = []
    for name, members in groupby(range(len(wells)), lambda number: wells[number].plate):
        places = {number: locate_well(wells[number].name) for number in members}
        at = {place: number for number, place in places.items() if place}
        n_rows, n_columns = smallest_plate(at) if at else (0, 0)
        rows = [[at.get((row, column)) for column in range(n_columns)] for row in range(n_rows)]
        plates.append({"name": name, "rows": rows, "odd": [number for number, place in places.items() if not place]})
    return plates


def plate_view(
    table: pd.DataFrame, wells: Sequence[Well], design: Design | None, first: str, charts: list[dict[str, Any]]
) -> dict[str, Any]:
    """Take numbers by well and time point, the column to show first, and the dose charts."""
    shown = list(wells[:MOST_WELLS])
    if len(shown) < len(wells):
        shown = [well for well in shown if well.plate != wells[MOST_WELLS].plate] or shown
    names, all_times = [*measurements_of(table), "n_images", "n_failed"], sorted(set(table.index.get_level_values("t")))
    needed = [first, COUNT, "n_images", "n_failed"]
    kept = list(dict.fromkeys(needed + names))[: MOST_NUMBERS // len(shown)]
    n_times = min(len(all_times), MOST_NUMBERS // (len(shown) * len(kept)))
    times = [int(all_times[at]) for at in np.linspace(len(all_times) - 1, 0, n_times).round().astype(int)[::-1]]
    values = table.reindex(pd.MultiIndex.from_product([range(len(shown)), times]))

    def rounded(name: str) -> list[list[float | None]]:
        by_time = values[name].to_numpy(float).reshape(len(shown), -1).T
        return [[float(f"{each:.5g}") if np.isfinite(each) else None for each in row] for row in by_time]

    parts: dict[str, Any] = {"wells": (shown, wells), "columns": (kept, names), "time points": (times, all_times)}
    n_conditions = max(design.of_well[: len(shown)]) + 1 if design else 0
    conditions = design.conditions[:n_conditions] if design else []
    return {
        "left_out": [
            f"{len(some):,} of {len(of):,} {noun}" for noun, (some, of) in parts.items() if len(some) < len(of)
        ],
        "first": first,
        "times": times,
        "columns": [(name, rounded(name)) for name in names if name in kept],
        "letters": ROW_LETTERS,
        "plates": _plates(shown),
        "wells": [well.name for well in shown],
        "factors": design.factors if design else [],
        "conditions": [(label(each), each) for each in conditions],
        "condition_of": design.of_well[: len(shown)] if design else [],
        "controls": design.controls if design else [],
        "doses": charts,
    }
