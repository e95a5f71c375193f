"""Wells and conditions against their controls: percentages, effect sizes, tests and Z'."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special

from rulesight.tasks.segment.plates.design import Design
from rulesight.tasks.segment.plates.names import Well
from rulesight.tasks.segment.plates.wells import by_condition, is_angle, measurements_of

Floats = NDArray[np.float64]
TAIL = 0.025  # on each side of an interval
PERCENTAGES = "percent_of_control", "percent_effect"


def comparable(table: pd.DataFrame) -> list[str]:
    return [name for name in measurements_of(table) if not is_angle(name)]


def percentages(table: pd.DataFrame, design: Design, wells: Sequence[Well]) -> dict[str, pd.DataFrame]:
    """Scale each well by the controls of its own plate: with the negative one as 100, and from it to the positive."""
    rows, values = by_condition(table, design), table[comparable(table)].astype(float)
    rows["plate"] = [wells[well].plate for well in rows["well"]]
    means = values.groupby([rows[name].to_numpy() for name in ("plate", "t", "condition")]).mean()

    def level(conditions: Sequence[int]) -> Floats:
        return means.reindex(pd.MultiIndex.from_arrays([rows["plate"], rows["t"], list(conditions)])).to_numpy()

    negative = level([design.references.get(each, -1) for each in rows["condition"]])
    found = {PERCENTAGES[0]: 100 * values.div(np.where(negative > 0, negative, np.nan))}
    if design.controls:
        window = level(design.controls[1:] * len(rows)) - negative
        window[abs(window) <= 1e-12 * abs(negative)] = np.nan
        found[PERCENTAGES[1]] = 100 * values.sub(negative).div(window)
    return found


def _moments(plates: Sequence[Floats]) -> tuple[Floats, Floats, Floats]:
    """Give the count, the mean and the sum of squares about it, each by plate and measurement."""
    counts = np.array([np.isfinite(each).sum(0) for each in plates], float)
    means = np.array([np.nansum(each, 0) for each in plates]) / np.maximum(counts, 1)
    return counts, means, np.array([np.nansum((each - mean) ** 2, 0) for each, mean in zip(plates, means, strict=True)])


def compare(treated: Sequence[Floats], control: Sequence[Floats]) -> dict[str, Floats]:
    """Take the wells (n, measurements) of each plate, where NaN is no value.

    On one plate this is Welch's test. Several plates are blocks with levels of their own, in a linear model. That
    model also serves a single well, which borrows the spread of the other side.
    """
    (n, mean, squares), (n0, mean0, squares0) = _moments(treated), _moments(control)
    with np.errstate(all="ignore"):
        weights = np.nan_to_num(n * n0 / (n + n0))
        is_shared, weight = weights > 0, weights.sum(0)
        difference = (weights * (mean - mean0)).sum(0) / weight
        degrees = (is_shared * (n + n0 - 1)).sum(0) - 1
        scatter = (is_shared * (squares + squares0) + weights * (mean - mean0 - difference) ** 2).sum(0)
        has_spread = (scatter > 1e-24 * (mean0**2).sum(0)) & (degrees > 0)  # Equal values may differ by rounding.
        spread = np.where(has_spread, np.sqrt(scatter / degrees), np.nan)
        own, other = (np.where(is_shared, x / (k - 1) / k, 0).sum(0) for x, k in ((squares, n), (squares0, n0)))
        count, count0 = (is_shared * n).sum(0), (is_shared * n0).sum(0)
        is_welch = has_spread & (is_shared.sum(0) == 1) & (np.minimum(count, count0) > 1)
        error = np.where(is_welch, np.sqrt(own + other), spread / np.sqrt(weight))
        freedom = np.where(is_welch, (own + other) ** 2 / (own**2 / (count - 1) + other**2 / (count0 - 1)), degrees)
        margin = special.stdtrit(freedom, 1 - TAIL) * error
        return {
            "n_wells": n.sum(0),
            "control_n_wells": count0,
            "difference": difference,
            "difference_low": difference - margin,
            "difference_high": difference + margin,
            **_effect_size(difference / spread, weight, degrees),
            "p": 2 * special.stdtr(freedom, -abs(difference / error)),
        }


def _effect_size(cohens_d: Floats, weight: Floats, degrees: Floats) -> dict[str, Floats]:
    """Give Hedges' g, and the interval of the true effect size.

    The margins of the difference and of the spread add in squares. That comes within a few percent of the interval
    from the noncentral t distribution, whose inverse is too slow for a screen.
    """
    least, median, most = (np.sqrt(special.chdtri(degrees, share) / degrees) for share in (1 - TAIL, 0.5, TAIL))
    centre, margin = cohens_d * median, special.ndtri(1 - TAIL) / np.sqrt(weight)
    low, high = np.sort([cohens_d * least, cohens_d * most], axis=0)
    return {
        "effect_size": cohens_d * np.where(degrees > 1, 1 - 3 / (4 * degrees - 1), 1),  # One degree has no mean.
        "effect_size_low": centre - np.hypot(margin, centre - low),
        "effect_size_high": centre + np.hypot(margin, high - centre),
    }


def holm(p: ArrayLike) -> Floats:
    """Correct p-values for being many (Holm, 1979). NaN is no test.

    Examples:
        >>> holm([0.04, np.nan, 0.01, 0.03]).tolist()
        [0.06, nan, 0.03, 0.06]
    """
    order, adjusted = np.argsort(p := np.asarray(p, float)), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * (np.isfinite(p).sum() - np.arange(len(p))))
    return np.minimum(adjusted, 1)


def comparison_table(
    table: pd.DataFrame, design: Design, wells: Sequence[Well], scaled: dict[str, pd.DataFrame]
) -> pd.DataFrame | None:
    """Compare each condition with the wells of its negative control on the same plates. `scaled` has `percentages`."""
    rows, names = by_condition(table, design), comparable(table)
    values, plates = rows[names].to_numpy(float), np.array([wells[well].plate for well in rows["well"]])
    members: dict[Any, Any] = rows.groupby(["t", "condition"]).indices
    shares = {
        kind: each.groupby([rows["t"].to_numpy(), rows["condition"].to_numpy()]).mean() for kind, each in scaled.items()
    }
    parts = []
    for (t, condition), own in members.items():
        if (control := design.references.get(condition, condition)) != condition and (t, control) in members:
            others, used = members[t, control], np.unique(plates[own])
            found = compare(*([values[some[plates[some] == each]] for each in used] for some in (own, others)))
            found |= {kind: each.loc[t, condition].to_numpy() for kind, each in shares.items()}
            parts.append(
                pd.DataFrame({"t": t, "measurement": names, "condition": condition, "control": control} | found)
            )
    if not parts:
        return None
    compared = pd.concat(parts, ignore_index=True)
    adjusted = compared.groupby(["t", "measurement"])["p"].transform(holm)
    compared.insert(list(compared.columns).index("p") + 1, "p_adjusted", adjusted)
    return compared


def z_prime_table(table: pd.DataFrame, design: Design, wells: Sequence[Well]) -> pd.DataFrame:
    """Give Z' (Zhang, Chung and Oldenburg, 1999), best first. Rows without a plate pool all plates."""
    rows, names = by_condition(table, design), comparable(table)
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
