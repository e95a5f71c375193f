"""What the report shows of an experiment: the plates, and the plots and tables of conditions and doses."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rulesight.io.report.plots import COLOURS, Axis, Plot, link, number_text
from rulesight.tasks.batch import counted, spread_indices
from rulesight.tasks.segment.plates.design import Design, label
from rulesight.tasks.segment.plates.names import ROW_LETTERS, Well, locate_well, smallest_plate
from rulesight.tasks.segment.plates.wells import COUNT, is_angle, measurements_of, most_telling
from rulesight.tasks.segment.report.parts import Parts

MOST_WELLS = 16_000
MOST_NUMBERS = 400_000
_MOST_MEASUREMENTS = 80
_MOST_DOTS = 40_000  # in all plots together, beyond those of the first measurement
_ROWS_IN_A_PLOT, _MOST_CONDITIONS, _MOST_DOSE_PLOTS, _MOST_TIMES = 24, 96, 12, 12
_COMPARED = ["control", "difference", "difference_low", "difference_high", "effect_size", "p_adjusted"]
_FITTED = ["ec50", "ec50_low", "ec50_high", "hill", "bottom", "top", "r_squared"]


def usual_time(table: pd.DataFrame) -> int:
    """Give the last of the time points at which the most wells have an image."""
    imaged = (table["n_images"] > 0).groupby("t").sum()[::-1]
    return int(imaged.index.to_numpy()[imaged.argmax()])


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


def _plain(values: NDArray[np.floating]) -> list[list[float | None]]:
    return [[float(f"{each:.7g}") if math.isfinite(each) else None for each in row] for row in values.tolist()]


def _lookup(table: pd.DataFrame | None, view: Mapping[str, Any], columns: list[str]) -> dict[str, list[list[Any]]]:
    """Give the rows that concern the view, under "measurement t", those of the first measurement foremost."""
    if table is None or table.empty:
        return {}
    rows = table[table["measurement"].isin(dict(view["columns"])) & table["t"].isin(view["times"])]
    rows = rows.sort_values("measurement", key=lambda names: names != view["first"], kind="stable")
    found = defaultdict(list)
    for name, t, *cells in rows[["measurement", "t", *columns]].head(MOST_NUMBERS // 8).itertuples(index=False):
        found[f"{name} {t}"].append(
            [each if isinstance(each, str) else _plain(np.array([[each]]))[0][0] for each in cells]
        )
    return found


def plate_view(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Take what an experiment's answer shows, and give plain data of bounded size for the page's script."""
    table, wells, design = facts["table"], facts["wells"], facts["design"]
    first, opening = most_telling(table, facts["ranked"]), usual_time(table)
    shown = list(wells[:MOST_WELLS])
    if len(shown) < len(wells):
        shown = [well for well in shown if well.plate != wells[MOST_WELLS].plate] or shown
    names, all_times = [*measurements_of(table), "n_images", "n_failed"], sorted(set(table.index.get_level_values("t")))
    kept = list(dict.fromkeys([first, COUNT, "n_images", "n_failed", *names]))[: MOST_NUMBERS // len(shown)]
    others, n_times = [int(t) for t in all_times if t != opening], MOST_NUMBERS // (len(shown) * len(kept))
    times = sorted([opening, *(others[at] for at in (spread_indices(len(others), n_times - 1) if n_times > 1 else ()))])
    values = table.reindex(pd.MultiIndex.from_product([range(len(shown)), times]))
    parts: dict[str, Any] = {"wells": (shown, wells), "columns": (kept, names), "time points": (times, all_times)}
    view = {
        "left_out": [
            f"{len(some):,} of {len(of):,} {noun}" for noun, (some, of) in parts.items() if len(some) < len(of)
        ],
        "first": first,
        "times": times,
        "opening": opening,
        "columns": [
            (name, _plain(values[name].to_numpy(float).reshape(len(shown), -1).T)) for name in names if name in kept
        ],
        "angles": list(filter(is_angle, kept)),
        "letters": ROW_LETTERS,
        "plates": _plates(shown),
        "wells": [well.name for well in shown],
        "factors": design.factors if design else [],
        "conditions": [(label(each), each) for each in design.conditions] if design else [],
        "condition_of": design.of_well[: len(shown)] if design else [],
        "controls": design.controls if design else [],
        "series": [[name or chart["axis"] for name, _ in chart["curves"]] for chart in facts["charts"]],
    }
    view["comparisons"] = _lookup(facts["comparisons"], view, ["condition", *_COMPARED])
    view["curves"] = _lookup(facts["curves"], view, ["chart", "curve", "unit", "note", *_FITTED])
    return view


class _Groups:
    """The wells of each condition that have a value of one measurement, at one time point."""

    def __init__(self, name: str, t: int, column: pd.Series, wells: Sequence[Well], design: Design) -> None:
        self.name, self.t, self._wells, self._design = name, t, wells, design
        self._values: dict[int, dict[int, float]] = defaultdict(dict)
        for well, value in column[np.isfinite(column)].items():
            self._values[design.of_well[well]][int(well)] = float(value)

    def has(self, condition: int) -> bool:
        return condition in self._values

    def statistics(self, condition: int) -> tuple[float, float]:
        values = list(self._values[condition].values())
        mean = sum(values) / len(values)
        return mean, math.sqrt(sum((each - mean) ** 2 for each in values) / max(len(values) - 1, 1))

    def reach(self, conditions: Sequence[int]) -> Iterator[float]:
        for condition in conditions:
            mean, sd = self.statistics(condition)
            yield from (mean - sd, mean + sd, *self._values[condition].values())

    def draw(
        self, plot: Plot, condition: int, place: Callable[[float, float], tuple[float, float]], colour: str, dots: bool
    ) -> None:
        """Mark the mean, the standard deviation and each well. `place` takes a value and a step sideways."""
        values, (mean, sd) = self._values[condition], self.statistics(condition)
        plot.line([place(mean - sd, 0), place(mean + sd, 0)], colour, 1.5)
        plot.line([place(mean, -7), place(mean, 7)], colour, 2.5)
        spread = f" ± {number_text(sd, 3)}" if len(values) > 1 else ""
        tip = (
            f"{label(self._design.conditions[condition])}: {number_text(mean)}{spread}, {counted(len(values), 'well')}"
        )
        (left, right), (top, bottom) = map(sorted, zip(place(mean - sd, -8), place(mean + sd, 8), strict=True))
        plot.box((left - 3, top - 3), (right + 3, bottom + 3), "none", link("condition", [condition, self.t], tip))
        for number, (well, value) in enumerate(values.items() if dots else ()):
            aside = 4 * (2 * number / (len(values) - 1) - 1) if len(values) > 1 else 0
            tip = f"Well {self._wells[well]}: {number_text(value)}"
            plot.dot(*place(value, aside), colour, link("well", [well, self.t], tip), 3)


def _condition_plots(groups: _Groups, design: Design, when: str) -> Iterator[Plot]:
    order = list(filter(groups.has, dict.fromkeys([*design.controls, *range(len(design.conditions))])))
    shown, signs = order[:_MOST_CONDITIONS], dict(zip(design.controls, ("(\N{MINUS SIGN}) ", "(+) "), strict=False))
    x = Axis.linear(groups.name, groups.reach(shown))
    for start in range(0, len(shown), _ROWS_IN_A_PLOT):
        some = shown[start : start + _ROWS_IN_A_PLOT]
        names = [signs.get(each, "") + label(design.conditions[each]) for each in some]
        plot = Plot(f"{groups.name} by condition{when}", x, names)
        for condition, y in zip(some, plot.rows, strict=True):

            def place(value: float, aside: float, plot: Plot = plot, y: float = y) -> tuple[float, float]:
                return plot.x(value), y + aside

            groups.draw(plot, condition, place, COLOURS[condition in signs], dots=True)
        plot.key(None, "Dots are wells; bars are their mean ± SD.")
        if len(shown) < len(order):
            plot.key(None, f"Only the first {len(shown)} of {len(order):,} conditions are plotted.")
        yield plot


def _dose_plot(groups: _Groups, axis: str, curves: Sequence[tuple[str, Any, Any]], when: str) -> Plot:
    """Each curve has a name, its points as dose and condition, and its fit or None."""
    points = [point for _, some, _ in curves for point in some]
    doses = [dose for dose, _ in points if dose] or [1]
    # No logarithmic axis has a 0, so that dose is put apart, before the others.
    zero = min(doses) / max(max(doses) / min(doses), 10) ** 0.2 if any(not dose for dose, _ in points) else None
    x = Axis.log(axis, [*doses, zero or doses[0]])
    if zero:
        ticks = [(zero, "0"), *(tick for tick in x.ticks if tick[0] > math.sqrt(zero * min(doses)))]
        x = Axis(axis, x.low, x.high, ticks, is_log=True)
    plot = Plot(f"{groups.name} by dose{when}", x, Axis.linear(groups.name, groups.reach([each for _, each in points])))
    if zero:
        gap = plot.x(math.sqrt(zero * min(doses)))
        plot.box((gap - 4, plot.base - 2), (gap + 4, plot.base + 2), "#fff")
    for (name, some, fit), colour in zip(curves, COLOURS, strict=False):
        given = [(dose, groups.statistics(condition)[0]) for dose, condition in some if dose]
        is_fitted = fit is not None and math.isfinite(fit.ec50)
        if is_fitted and given:
            along = np.geomspace(given[0][0], given[-1][0], 80)
            share = (1 + np.tanh(fit.hill * np.log(along / fit.ec50) / 2)) / 2  # the logistic, without overflow
            given = list(zip(along.tolist(), (fit.bottom + (fit.top - fit.bottom) * share).tolist(), strict=True))
        plot.line([plot.at(*each) for each in given], colour, 1.5, dashed=not is_fitted)
        for dose, condition in some:

            def place(value: float, aside: float, dose: float = dose) -> tuple[float, float]:
                return plot.x(dose or zero or 1) + aside, plot.y(value)

            groups.draw(plot, condition, place, colour, dots=True)
        result = f"EC50 {number_text(fit.ec50, 3)} {fit.unit}" if is_fitted else "no fit; dashes join the means"
        plot.key(colour, ": ".join(filter(None, [name, result if len(given) > 1 else ""])) or "Wells")
    plot.key(None, "Dots are wells; bars are their mean ± SD.")
    return plot


def _dose_plots(
    groups: _Groups, charts: Sequence[Mapping[str, Any]], fits: Mapping[Any, Any], when: str
) -> Iterator[Plot]:
    for number, chart in enumerate(charts):
        curves = [
            (name, measured, fits.get((groups.name, groups.t, number, index)))
            for index, (name, points) in enumerate(chart["curves"])
            if (measured := [point for point in points if groups.has(point[1])])
        ]
        for start in range(0, len(curves), len(COLOURS)):
            yield _dose_plot(groups, chart["axis"], curves[start : start + len(COLOURS)], when)


def _time_plots(column: pd.Series, design: Design) -> Iterator[Plot]:
    known = column[np.isfinite(column)]
    means = known.groupby([np.take(design.of_well, known.index.get_level_values("well")), "t"]).mean()
    conditions = means.index.unique(0).tolist()[: 3 * len(COLOURS)]
    x = Axis.linear("Time point", known.index.unique("t").tolist(), whole=True)
    for start in range(0, len(conditions), len(COLOURS)):
        plot = Plot(f"{column.name} over time", x, Axis.linear(str(column.name), means.tolist()))
        for condition, colour in zip(conditions[start:], COLOURS, strict=False):
            course, name = list(means[condition].items()), label(design.conditions[condition])
            plot.line([plot.at(*each) for each in course], colour, 1.5)
            for t, mean in (course[at] for at in spread_indices(len(course), 40)):
                tip = f"{name} at time point {t}: {number_text(mean)}"
                plot.dot(*plot.at(t, mean), colour, link("condition", [condition, t], tip), 3)
            plot.key(colour, name)
        plot.key(None, "Each dot is the mean of a condition's wells.")
        yield plot


def write_plots(parts: Parts, facts: Mapping[str, Any], view: Mapping[str, Any]) -> dict[str, list[str]]:
    """Plot the first measurement at several time points, and as many others as is cheap at the opening one.

    Returns:
        The names of the parts, under "measurement t", or under the measurement alone for plots over time.
    """
    table, design, first, opening = facts["table"], facts["design"], view["first"], view["opening"]
    if design is None:
        return {}
    curves, has_time = facts["curves"], len(view["times"]) > 1
    rows = () if curves is None else curves.itertuples()
    fits = {(row.measurement, row.t, row.chart, row.curve): row for row in rows}
    names = sorted((name for name in measurements_of(table) if name in dict(view["columns"])), key=first.__ne__)
    names = [name for name in names if not is_angle(name)][:_MOST_MEASUREMENTS]
    wanted = [(name, opening) for name in names]
    wanted[1:1] = [(first, view["times"][at]) for at in spread_indices(len(view["times"]), _MOST_TIMES)]
    written: dict[str, list[str]] = {}

    def write(key: str, file: str, plots: Iterator[Plot]) -> None:
        for number, plot in zip(range(_MOST_DOSE_PLOTS), plots, strict=False):
            written.setdefault(key, []).append(parts.plot(f"{file}_{number + 1}" if number else file, plot))

    for name, t in list(dict.fromkeys(wanted))[: max(_MOST_DOTS // len(facts["wells"]), 1)]:
        groups = _Groups(name, t, table[name].xs(t, level="t").astype(float), facts["wells"], design)
        when, suffix = (f", at time point {t}", f"_t{t}") if has_time else ("", "")
        write(f"{name} {t}", f"dose_{name}{suffix}", _dose_plots(groups, facts["charts"], fits, when))
        write(f"{name} {t}", f"conditions_{name}{suffix}", _condition_plots(groups, design, when))
        if has_time and t == opening:
            write(name, f"time_{name}", _time_plots(table[name].astype(float), design))
    return written
