"""Sum up a batch for each well and each condition. The well is the unit, as its cells are not independent."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rulesight.tasks.segment.answer import as_written
from rulesight.tasks.segment.plates.design import Design
from rulesight.tasks.segment.selection import is_class_column, summarise_classes, summarise_totals
from rulesight.tasks.segment.sizes import direction_spread, mean_direction, median_direction, size_percentiles

KEYS = ["well", "t"]
COUNT = "objects_per_image"
_NO_MEASUREMENT = re.compile(
    r"image|plate|well|site|t|flags|edge_weight|(.*_)?[xyz]_(px|um)|label|parent|(.*_)?track|lineage"
    r"|(Nuclei|Cells|Cytoplasm)_.*"  # These have profiles.csv.
)
_COUNTED = re.compile(r"(.*_)?n_(spots|colocalised)(_.*)?")
_ASKED = re.compile(r".*_ratio|positive(_.*)?_frac|h_score|mean_n_(spots|colocalised)")
_ROWS_AT_ONCE = 100_000


Rows = Path | pd.DataFrame  # objects.csv or images.csv, or what they would hold


def _read(path: Rows, well_of: Mapping[str, int], numbers: list[str], text: str) -> Iterator[pd.DataFrame]:
    """Give the rows of images that have a well, with the well's number."""
    if isinstance(path, pd.DataFrame):
        yield path.assign(well=path["image"].map(well_of))
        return
    written = {as_written(name): well for name, well in well_of.items()}
    types: dict[Any, Any] = {"image": str, text: str, "t": int} | dict.fromkeys(numbers, float)
    empty = {name: [""] for name in numbers}
    with pd.read_csv(
        path, usecols=list(types), dtype=types, keep_default_na=False, na_values=empty, chunksize=_ROWS_AT_ONCE
    ) as parts:
        for part in parts:
            wells = part["image"].map(written).dropna().astype(int)
            yield part.loc[wells.index].copy().assign(well=wells)  # The copy joins the columns, or pandas would warn.


def _counts(images: pd.DataFrame) -> pd.DataFrame:
    has_failed = images["status"] == "failed"
    done = images[~has_failed].groupby(KEYS)["n_objects"].agg(n_images="size", n_objects="sum")
    # An image that fails as a whole has one row, but is missing at every time point.
    is_gap = has_failed & images["image"].isin(images["image"][~has_failed])
    failed, gaps = images[has_failed & ~is_gap].groupby("well").size(), images[is_gap].groupby(KEYS).size()
    lost = failed.index.difference(images["well"][~has_failed].tolist())
    rows = done.index.union(gaps.index).union(pd.MultiIndex.from_product([lost, images["t"].unique()], names=KEYS))
    table = done.reindex(rows)
    table["n_images"] = table["n_images"].fillna(0).astype(int)
    n_failed = failed.reindex(rows.get_level_values("well"), fill_value=0).to_numpy()
    table.insert(1, "n_failed", n_failed + gaps.reindex(rows, fill_value=0).to_numpy())
    return table.assign(objects_per_image=table["n_objects"] / table["n_images"])


def is_angle(name: str) -> bool:
    """An axis at 90 degrees is the one at -90, so sums and differences of such numbers mean nothing."""
    return "orientation" in name.casefold()


def _sizes(objects: pd.DataFrame) -> dict[str, float]:
    weights = objects["edge_weight"].to_numpy(float) if "edge_weight" in objects else None
    found: dict[str, float] = {}
    for unit in "px", "um":
        if (name := f"diameter_{unit}") in objects and objects[name].notna().all():
            found |= size_percentiles(objects[name].to_numpy(float), unit, weights)
    return found


def _summary(objects: pd.DataFrame, measurements: list[str], classes: list[str]) -> pd.DataFrame:
    wells = objects.groupby(KEYS)
    medians = wells[measurements].median()
    for name in filter(is_angle, measurements):
        medians[name] = wells[name].agg(median_direction)
    counts = wells[list(filter(_COUNTED.fullmatch, measurements))].mean()
    shares = {key: summarise_classes({name: group[name] for name in classes}) for key, group in wells if classes}
    whole = objects[~objects["flags"].str.contains("border")].filter(regex="^(well|t|diameter_..|edge_weight)$")
    sizes = {key: _sizes(group) for key, group in whole.groupby(KEYS)}
    shares_table, sizes_table = (
        pd.DataFrame([each.get(key, {}) for key in medians.index], medians.index) for each in (shares, sizes)
    )
    return pd.concat([counts.add_prefix("mean_"), shares_table, medians.add_prefix("median_"), sizes_table], axis=1)


def well_table(objects: Rows, images: Rows, well_of: Mapping[str, int]) -> tuple[pd.DataFrame, list[str]]:
    """Give numbers by well and time point, and warnings. `well_of` has the number of each image's well."""
    fields = pd.concat(_read(images, well_of, ["n_objects", "pixel_x_um"], "status"))
    table = _counts(fields)
    header = list((pd.read_csv(objects, nrows=0) if isinstance(objects, Path) else objects).columns)
    classes = list(filter(is_class_column, header))
    measurements = [name for name in header if not _NO_MEASUREMENT.fullmatch(name) and name not in classes]
    summaries, waiting = [], None
    # A screen's objects may not fit in memory, so each well is summed up as soon as its last object is read.
    for part in _read(objects, well_of, measurements + classes + ["edge_weight"] * ("edge_weight" in header), "flags"):
        part = pd.concat([waiting, part], ignore_index=True)
        expected = table["n_objects"].reindex(pd.MultiIndex.from_frame(part[KEYS])).to_numpy()
        is_complete = part.groupby(KEYS)["t"].transform("size") == expected
        summaries += [_summary(part[is_complete], measurements, classes)] if is_complete.any() else []
        waiting = part[~is_complete]
    if summaries:
        table = table.join(pd.concat(summaries).dropna(axis=1, how="all"))
    for name, value in summarise_totals({name: [0, 0] for name in classes}).items():
        table[name] = np.where(table["n_objects"] == 0, value, table.get(name, np.nan))
    steps = fields["pixel_x_um"][fields["status"] != "failed"]
    is_mixed = steps.isna().any() != steps.isna().all() or steps.max() > 1.01 * steps.min()
    return table.sort_index(), ["The images differ in pixel size, so compare wells only in µm."] * bool(is_mixed)


def side_by_side(rounds: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Join the tables of a plate's acquisitions. They show the same cells again, so they are no further wells."""
    (_, first), *later = rounds.items()
    table = pd.concat([first, *(each.add_suffix(f"_a{name}") for name, each in later)], axis=1).sort_index()
    return table.fillna({"n_images": 0, "n_failed": 0}) if later else first


def measurements_of(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if not name.startswith(("n_images", "n_failed"))]


def most_telling(table: pd.DataFrame, ranked: Sequence[str]) -> str:
    """Prefer what the user asked to have measured. `ranked` has the measurements with a Z', best first."""
    if asked := [name for name in table.columns if _ASKED.fullmatch(name) and table[name].notna().any()]:
        variation = (table[asked].std() / table[asked].mean().abs()).fillna(0)
        return next((name for name in ranked if name in asked), str(variation.idxmax()))
    return ranked[0] if ranked else COUNT


def by_condition(table: pd.DataFrame, design: Design) -> pd.DataFrame:
    rows = table.reset_index()
    return rows.assign(condition=np.take(design.of_well, rows["well"]))


def condition_table(table: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Take numbers by well and time point, and give their means and spreads by condition and time point."""
    groups = by_condition(table, design).groupby(["condition", "t"])
    counts = groups.agg(n_wells=("n_objects", "count"), n_images=("n_images", "sum"))
    names = measurements_of(table)
    statistics = {"mean": groups[names].mean(), "sd": groups[names].std(ddof=1)}
    for name in filter(is_angle, names):
        statistics["mean"][name] = groups[name].agg(mean_direction)
        statistics["sd"][name] = groups[name].agg(direction_spread)
    return counts.join(
        pd.DataFrame({f"{name}_{kind}": statistics[kind][name] for name in names for kind in statistics})
    )
