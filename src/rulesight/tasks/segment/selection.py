"""Tests of columns: which rows to keep, the classes that they fall into, and what those add up to."""

import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.batch import counted
from rulesight.tasks.segment.answer import Answer
from rulesight.tasks.segment.settings.selection import Comparison, Criterion, Selection, named_classes

Floats = NDArray[np.float64]
Totals = dict[str, list[float]]  # for each class column: its sum, and the number of objects that have a value

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {">": operator.gt, ">=": operator.ge, "<": operator.lt}
_OPERATORS |= {"<=": operator.le, "==": operator.eq, "!=": operator.ne}


def column_named(name: str, names: Iterable[str]) -> str | None:
    """Tests are in lower case, and some columns are not."""
    return next((each for each in names if each.casefold() == name), None)


def spot_column_named(name: str, of_objects: Iterable[str], of_spots: Iterable[str]) -> str | None:
    """A name means the spots' column if it starts with `spot_`, or if objects have no such column."""
    if column_named(name, of_objects):
        return None
    return column_named(name.removeprefix("spot_").removeprefix("spots_").removeprefix("spots."), of_spots)


def meets(values: NDArray[Any], comparison: Comparison) -> Floats:
    """Give 1 for each value that passes the test, 0 for the others, and NaN for those that are empty."""
    numbers = values.astype(float)
    if comparison.column.startswith("nearest_"):  # A lone object is as far from others as can be.
        numbers = np.where(np.isnan(numbers), np.inf, numbers)
    return np.where(np.isnan(numbers), np.nan, _OPERATORS[comparison.operator](numbers, comparison.value))


def _graded(classes: Sequence[Criterion]) -> dict[str, list[Criterion]]:
    """Find three classes that are the steps of one column, weakest first, under the name of their grade's column."""
    found = {}
    for column in dict.fromkeys(each.comparisons[0].column for each in classes):
        own = [each for each in classes if each.columns == {column}]
        for sign, side in (1, ">"), (-1, "<"):
            steps = {sign * test.value: each for each in own for test in each.comparisons if side in test.operator}
            ordered = [steps[value] for value in sorted(steps)]
            # A fourth class, which is a range below the others, holds the negative objects.
            if len(ordered) == 3 or (len(ordered) == 4 and len(ordered[0].comparisons) > 1):
                found[column] = ordered[-3:]
            if len(ordered) >= 3:  # The upper ends of rising ranges are no falling steps.
                break
    return {"grade" if len(found) == 1 else f"grade_{column}": steps for column, steps in found.items()}


def _combinations(classes: Sequence[Criterion]) -> dict[str, Sequence[Criterion]]:
    """Give each class, each pair of classes that test other columns, and all of them together if all do."""
    groups: list[Sequence[Criterion]] = [*itertools.combinations(classes, 1), *itertools.combinations(classes, 2)]
    if len(classes) > 2:
        groups.append(classes)
    groups = [group for group in groups if len({each.columns for each in group}) == len(group)]
    return {"_".join(["positive", *(each.name for each in group if each.name)]): group for group in groups}


def class_names(asked: Selection) -> list[str]:
    classes = named_classes(asked.positive)
    return [*_combinations(classes), *_graded(classes)]


def class_columns(columns: Mapping[str, NDArray[Any]], count: int, asked: Selection) -> dict[str, Floats]:
    """Give the columns of `class_names` for `count` objects. An object that lacks a tested value is in no class."""

    def passes(test: Comparison) -> Floats:
        name = column_named(test.column, columns)
        return meets(columns[name], test) if name else np.full(count, np.nan)

    classes = named_classes(asked.positive)
    met = {each: np.prod([passes(test) for test in each.comparisons], axis=0) for each in classes}
    found = {name: np.prod([met[each] for each in group], axis=0) for name, group in _combinations(classes).items()}
    for name, steps in _graded(classes).items():
        found[name] = np.max([grade * met[each] for grade, each in enumerate(steps, 1)], axis=0)
    return found


def is_class_column(name: str) -> bool:
    return name.partition("_")[0] in ("positive", "grade")


def class_totals(columns: Mapping[str, Any]) -> Totals:
    found = {name: np.asarray(columns[name], float) for name in columns if is_class_column(name)}
    return {name: [float(np.nansum(values)), int(np.isfinite(values).sum())] for name, values in found.items()}


def summarise_totals(totals: Totals) -> dict[str, float]:
    """Give the count and share of each class. The H-score (McCarty and others, 1985) is 100 times the mean grade."""
    row: dict[str, float] = {}
    for name, (total, count) in totals.items():
        mean = total / count if count else np.nan
        if name.startswith("grade"):
            row[name.replace("grade", "h_score", 1)] = 100 * mean
        else:
            row |= {f"n_{name}": int(total), f"{name}_frac": mean}
    return row


def summarise_classes(columns: Mapping[str, Any]) -> dict[str, float]:
    """Sum up the class columns among those of some objects.

    Examples:
        >>> summarise_classes({"area_px": [5, 6], "positive_ki67": [1, 0], "grade": [3, 0]})
        {'n_positive_ki67': 1, 'positive_ki67_frac': 0.5, 'h_score': 150.0}
    """
    return summarise_totals(class_totals(columns))


def answer_selection(asked: Selection, totals: Totals, removed: Counter[str], spots: Counter[str]) -> Answer | None:
    """Tell what each test removed, of objects and of `spots`, and how many objects each class has."""
    if not (asked.keep or asked.positive):
        return None
    classes = named_classes(asked.positive)
    gone = [
        (counted(count, noun), reason)
        for noun, counts in (("object", removed), ("spot", spots))
        for reason, count in counts.items()
    ]
    lines, shares, scores = [f"Removed {count} by {reason}." for count, reason in gone], [], []
    for name, group in _combinations(classes).items():
        total, count = totals.get(name, (0, 0))
        if count:
            test, title = " and ".join(each.test for each in group), " and ".join(each.name for each in group)
            what = f"are {title} ({test})" if title else f"have {test}"
            lines.append(f"{total:,.0f} of {count:,.0f} objects ({total / count:.1%}) {what}.")
            shares.append((title, test, int(total), int(count), total / count))
    for name, steps in _graded(classes).items():
        total, count = totals.get(name, (0, 0))
        if count:
            scores.append(f"The H-score of {steps[0].comparisons[0].column} is {100 * total / count:.1f}, of 300.")
    return Answer(lines + scores, "selection.html", lambda: {"removed": gone, "shares": shares, "scores": scores})
