"""Compare conditions. The well is the unit, since the cells of one well are no independent trials."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rulesight.tasks.segment.answers.design import Design
from rulesight.tasks.segment.answers.plates import Well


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
