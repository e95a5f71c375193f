"""Sum up a batch for each well, and compare conditions. The well is the unit, as its cells are not independent."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rulesight.io.exchange.tables import FORMULA_STARTS
from rulesight.tasks.segment.plates.design import Design
from rulesight.tasks.segment.plates.names import Well
from rulesight.tasks.segment.sizes import size_percentiles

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


def measurements_of(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if name not in ("n_images", "n_failed")]


def _by_condition(table: pd.DataFrame, design: Design) -> pd.DataFrame:
    rows = table.reset_index()
    return rows.assign(condition=np.take(design.of_well, rows["well"]))


def condition_table(table: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Take numbers by well and time point, and give their means and spreads by condition and time point."""
    groups = _by_condition(table, design).groupby(["condition", "t"])
    counts = groups.agg(n_wells=("n_objects", "count"), n_images=("n_images", "sum"))
    names = measurements_of(table)
    statistics = {"mean": groups[names].mean(), "sd": groups[names].std(ddof=1)}
    return counts.join(
        pd.DataFrame({f"{name}_{kind}": statistics[kind][name] for name in names for kind in statistics})
    )


def z_prime_table(table: pd.DataFrame, design: Design, wells: Sequence[Well]) -> pd.DataFrame:
    """Give Z' (Zhang, Chung and Oldenburg, 1999), best first. Rows without a plate pool all plates."""
    rows, names = _by_condition(table, design), measurements_of(table)
    plates = [wells[well].plate for well in rows["well"]]
    scopes = [rows.assign(plate="")] + [rows.assign(plate=plates).query("plate != ''")] * (len(set(plates)) > 1)
    parts = []
    for (plate, t), scope in pd.concat(scopes).groupby(["plate", "t"], sort=False):
        part = pd.DataFrame({"plate": plate, "t": t, "measurement": names, "z_prime": np.nan}, names)
        for side, condition in zip(("negative", "positive"), design.controls, strict=True):
            values = scope.loc[scope["condition"] == condition, names]
            part[f"{side}_n_wells"], part[f"{side}_mean"] = values.count(), values.mean()
            part[f"{side}_sd"] = values.std(ddof=1)
        window = (part["positive_mean"] - part["negative_mean"]).abs()
        # Equal values can have means that differ by rounding, and with no spread that would pass for a perfect assay.
        window = window.where(window > 1e-12 * part["positive_mean"].abs())
        part["z_prime"] = 1 - 3 * (part["positive_sd"] + part["negative_sd"]) / window
        parts.append(part.sort_values("z_prime", ascending=False, kind="stable"))
    return pd.concat(parts, ignore_index=True)


def best_z_primes(z_primes: pd.DataFrame) -> pd.DataFrame:
    """Give each measurement's row for all plates together, at its best time point."""
    pooled = z_primes[z_primes["plate"] == ""].dropna(subset="z_prime")
    return pooled.sort_values("z_prime", ascending=False, kind="stable").drop_duplicates("measurement")
