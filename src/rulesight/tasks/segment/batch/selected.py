"""The user's selection applied to measured objects: those that are kept, and their classes."""

from collections import Counter
from dataclasses import replace
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import ConfigError, InputError
from rulesight.io.images.lazy import LazyImage
from rulesight.tasks.segment.batch.request import is_feature, object_columns, spot_columns
from rulesight.tasks.segment.batch.rows import Measured
from rulesight.tasks.segment.selection import class_columns, class_names, column_named, meets, spot_column_named
from rulesight.tasks.segment.settings import PredictOptions, Selection
from rulesight.tasks.segment.settings.selection import Comparison, Criterion

_TEXT = "image", "plate", "well", "site", "flags", "channel"
_LAST = ("edge_weight",)  # Scripts may count on the places of the columns before it.


class Selected(NamedTuple):
    kept: Measured  # with the columns of the classes
    is_kept: NDArray[np.bool_]  # for each object that was measured
    removed: Counter[str]  # by the first flag or test that each fails
    removed_spots: Counter[str]


def table_columns(asked: PredictOptions, n_channels: int) -> list[str]:
    """List the columns of objects.csv."""
    measured = object_columns(asked, n_channels)
    at = next((measured.index(name) for name in _LAST if name in measured), len(measured))
    return measured[:at] + class_names(asked) + measured[at:]


def _tests(texts: tuple[str, ...]) -> list[Comparison]:
    return [test for text in texts for test in Criterion.parse(text).comparisons]


def check_selection(asked: PredictOptions, n_channels: int) -> None:
    """Refuse a test of a column that will not be measured."""
    measured = [name for name in object_columns(asked, n_channels) if name not in _TEXT]
    of_spots = [name for name in spot_columns(asked) if name not in _TEXT] if asked.spots else []
    for flag, texts, known, spots in (
        ("--positive", asked.positive, measured, []),
        ("--keep", asked.keep, measured + class_names(asked), of_spots),
    ):
        for column, *_ in _tests(texts):
            if not (
                (asked.profile and is_feature(column))
                or column_named(column, known)
                or spot_column_named(column, known, spots)
            ):
                close = ", ".join(get_close_matches(column, known + [f"spot_{name}" for name in spots], cutoff=0.3))
                raise ConfigError(
                    f"{flag} names {column!r}, which is no measured column"
                    + f" (the closest are {close})" * bool(close)
                    + ". Ratios need --ring, densities --stains, spots and their counts --spots, and cell_ and "
                    "cytoplasm_ columns --cells."
                )


def check_units(asked: Selection, source: LazyImage) -> None:
    """Raise an InputError, to be put after the image's name, if `--keep` needs a pixel size that it lacks."""
    for column, *_ in _tests(asked.keep) if source.pixel_size is None else ():
        if column.rstrip("23").endswith("_um"):
            raise InputError(f"has no pixel size, which --keep {column} needs. Give --pixel-size.")


def select(found: Measured, asked: Selection) -> Selected:
    """Remove spots first, since the objects' counts of them may be tested too. The errors follow the image's name."""
    removed, removed_spots, of_objects = Counter[str](), Counter[str](), []
    for test in _tests(asked.keep):
        if name := spot_column_named(test.column, found.columns, found.spots):
            passes = meets(found.spots[name], test) == 1
            removed_spots[f"--keep {test}"] += int((~passes).sum())
            found = found.with_spots(passes)
        else:
            of_objects.append(test)
    found = replace(found, columns=found.columns | class_columns(found.columns, len(found), asked))
    tests = {f"--drop {flag}": ~found.flags.get(flag, np.zeros(len(found), bool)) for flag in asked.drop}
    for test in of_objects if len(found) else ():
        if (name := column_named(test.column, found.columns)) is None:  # To remove all objects would be a silent loss.
            remedy = "Give --pixel-size." if "_um" in test.column else "Test another, or leave the image out."
            raise InputError(f"has no column {test.column}, which --keep names. {remedy}")
        tests[f"--keep {test}"] = meets(found.columns[name], test) == 1
    is_kept = np.ones(len(found), bool)
    for reason, passes in tests.items():
        removed[reason] = int((is_kept & ~passes).sum())
        is_kept &= passes
    return Selected(found.only(is_kept), is_kept, removed, removed_spots)
