"""Sum up images.csv and objects.csv for each well and time point."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from rulesight.io.exchange.tables import FORMULA_STARTS
from rulesight.tasks.segment.answers.sizes import size_percentiles

KEYS = ["well", "t"]
_NO_MEASUREMENT = re.compile(r"image|plate|well|site|t|label|parent|flags|positive|[xyz]_(px|um)")
_ROWS_AT_ONCE = 100_000


def _read(path: Path, well_of: Mapping[str, int], numbers: list[str], text: str) -> Iterator[pd.DataFrame]:
    """Give the rows of images that have a well, with the well's number."""
    as_written = {
        "'" * name.startswith(FORMULA_STARTS) + name.encode(errors="backslashreplace").decode(): well
        for name, well in well_of.items()
    }
    types: dict[Any, Any] = {"image": str, text: str, "t": int} | dict.fromkeys(numbers, float)
    empty = {name: [""] for name in numbers}
    with pd.read_csv(
        path, usecols=list(types), dtype=types, keep_default_na=False, na_values=empty, chunksize=_ROWS_AT_ONCE
    ) as parts:
        for part in parts:
            yield part.assign(well=part["image"].map(as_written)).dropna(subset="well").astype({"well": int})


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


def _sizes(objects: pd.DataFrame) -> dict[str, float]:
    columns = {unit: objects[f"diameter_{unit}"] for unit in ("px", "um")}
    known = (size_percentiles(values.to_numpy(), unit) for unit, values in columns.items() if values.notna().all())
    return {name: value for each in known for name, value in each.items()}


def _summary(objects: pd.DataFrame, measurements: list[str]) -> pd.DataFrame:
    wells = objects.groupby(KEYS)
    parts = [wells[[name for name in measurements if name.endswith("n_spots")]].mean().add_prefix("mean_")]
    if "positive" in objects:
        parts.append(wells.agg(n_positive=("positive", "sum"), positive_frac=("positive", "mean")))
    parts.append(wells[measurements].median().add_prefix("median_"))
    whole = objects.loc[~objects["flags"].str.contains("border"), [*KEYS, "diameter_px", "diameter_um"]]
    sizes = {key: _sizes(group) for key, group in whole.groupby(KEYS)}
    parts.append(pd.DataFrame([sizes.get(key, {}) for key in parts[0].index], parts[0].index))
    return pd.concat(parts, axis=1)


def well_table(objects: Path, images: Path, well_of: Mapping[str, int]) -> tuple[pd.DataFrame, list[str]]:
    """Give numbers by well and time point, and warnings. `well_of` has the number of each image's well."""
    fields = pd.concat(_read(images, well_of, ["n_objects", "pixel_x_um"], "status"))
    table = _counts(fields)
    header = list(pd.read_csv(objects, nrows=0).columns)
    measurements = [name for name in header if not _NO_MEASUREMENT.fullmatch(name)]
    summaries, waiting = [], None
    # A screen's objects may not fit in memory, so each well is summed up as soon as its last object is read.
    for part in _read(objects, well_of, measurements + ["positive"] * ("positive" in header), "flags"):
        part = pd.concat([waiting, part], ignore_index=True)
        expected = table["n_objects"].reindex(pd.MultiIndex.from_frame(part[KEYS])).to_numpy()
        is_complete = part.groupby(KEYS)["t"].transform("size") == expected
        summaries += [_summary(part[is_complete], measurements)] if is_complete.any() else []
        waiting = part[~is_complete]
    if summaries:
        table = table.join(pd.concat(summaries).dropna(axis=1, how="all"))
    if "positive" in header:
        table = table.reindex(columns=table.columns.union(["n_positive", "positive_frac"], sort=False))
        table["n_positive"] = table["n_positive"].mask(table["n_objects"] == 0, 0)
    steps = fields["pixel_x_um"][fields["status"] != "failed"]
    is_mixed = steps.isna().any() != steps.isna().all() or steps.max() > 1.01 * steps.min()
    return table.sort_index(), ["The images differ in pixel size, so compare wells only in µm."] * bool(is_mixed)
