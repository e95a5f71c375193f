"""Wells against their controls and their doses: percentages, tests, Z' and four-parameter curves."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special

from rulesight.tasks.segment.plates.design import Design, Series
from rulesight.tasks.segment.plates.names import Well
from rulesight.tasks.segment.plates.wells import by_condition, is_angle, measurements_of

Floats = NDArray[np.float64]
TAIL = 0.025  # on each side of an interval
PERCENTAGES = "percent_of_control", "percent_effect"
FEWEST_DOSES = 4
_LOG_SLOPES = np.log([0.2, 20])
_BEYOND = np.log(10)  # how far outside the doses a midpoint is sought
_LEAST_SHARE = 0.75  # of the way to each plateau, which some dose must reach
_CHANCE = 0.01  # below which a response counts as real
_WORST_MISFIT = 0.25  # of the mean of a dose, as a share of the whole response
_NO_PLATEAU = "The response has not levelled off at the highest dose. Add higher doses."
_NO_BASELINE = "The response is under way at the lowest dose. Add lower doses."
_NOT_LEVELLED = "The plates share no control or dose, so their levels are taken to be equal."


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


class Fit(NamedTuple):
    """The response is bottom + (top - bottom) / (1 + (ec50 / dose) ** hill), so `hill` is below 0 where it falls."""

    ec50: float = np.nan
    ec50_low: float = np.nan
    ec50_high: float = np.nan
    hill: float = np.nan
    bottom: float = np.nan
    top: float = np.nan
    r_squared: float = np.nan
    note: str = ""


class _Wells:
    """Wells, pooled by dose. For a given midpoint and slope, both as logarithms, the plateaus are linear."""

    def __init__(self, log_doses: Floats, of_well: NDArray[np.intp], values: Floats) -> None:
        self.log_doses, self.counts = log_doses, np.bincount(of_well)
        self.means = np.bincount(of_well, values) / self.counts
        self.level = values.mean()
        self.within = float(((values - self.means[of_well]) ** 2).sum())
        self.total = float(((values - self.level) ** 2).sum())

    def shares(self, midpoint: ArrayLike, slope: ArrayLike) -> Floats:
        return special.expit(np.exp(slope)[..., None] * (self.log_doses - np.asarray(midpoint)[..., None]))

    def curve(self, midpoint: ArrayLike, slope: ArrayLike) -> tuple[Floats, Floats]:
        """Give the best curve's value at each dose, and its rise from plateau to plateau."""
        shares = self.shares(midpoint, slope)
        shares -= (shares @ self.counts / self.counts.sum())[..., None]
        rise = shares @ (self.counts * (self.means - self.level)) / (shares**2 @ self.counts + 1e-300)
        return self.level + rise[..., None] * shares, rise

    def profile(self, midpoints: Floats) -> tuple[Floats, Floats]:
        """Give the least sum of squares for each midpoint, and its slope, from ever finer grids of slopes."""
        slopes, reach = np.full(len(midpoints), _LOG_SLOPES.mean()), np.ptp(_LOG_SLOPES) / 2
        for _ in range(3):
            tried = np.clip(slopes[:, None] + np.linspace(-reach, reach, 25), *_LOG_SLOPES)
            squares = (self.curve(midpoints[:, None], tried)[0] - self.means) ** 2 @ self.counts
            slopes, reach = tried[np.arange(len(tried)), squares.argmin(1)], reach / 12
        return self.within + squares.min(1), slopes

    def best(self, grid: Floats, squares: Floats, slopes: Floats) -> tuple[float, float, float]:
        """Give the midpoint, the slope and the sum of squares, starting from the best of a `profile`."""
        found = optimize.least_squares(
            lambda both: np.sqrt(self.counts) * (self.curve(*both)[0] - self.means),
            (grid[squares.argmin()], slopes[squares.argmin()]),
            bounds=np.transpose([grid[[0, -1]], _LOG_SLOPES]),
            max_nfev=30,
        )
        return found.x[0], found.x[1], self.within + 2 * found.cost


def _chance(gain: float, n_more: int, rest: float, degrees: int) -> float:
    """The F test: how often noise alone gains so much of a sum of squares from `n_more` parameters."""
    return float(special.fdtrc(n_more, degrees, max(gain, 0) / n_more / (max(rest, 1e-12) / degrees)))


def fit_curve(doses: ArrayLike, values: ArrayLike, n_plates: int = 1) -> Fit:
    """Take the dose and the value of each well. The interval holds each EC50 that an F test does not reject.

    Each further plate whose level was fitted takes a degree of freedom.

    Examples:
        >>> doses = np.array([0, 1, 3, 10, 30, 100, 300])
        >>> round(fit_curve(doses, 5 + 2 * doses / (doses + 20)).ec50, 2)
        20.0
    """
    doses, values = np.asarray(doses, float), np.asarray(values, float)
    (levels, of_well), values = np.unique(doses[np.isfinite(values)], return_inverse=True), values[np.isfinite(values)]
    if np.count_nonzero(levels) < FEWEST_DOSES or (degrees := len(values) - 3 - n_plates) < 1:
        return Fit(note=f"A curve needs values at {FEWEST_DOSES} doses above 0, and from 5 wells.")
    if (scale := values.std()) <= 1e-12 * abs(values).max():
        return Fit(note="All wells have the same value.")
    with np.errstate(divide="ignore"):
        log_doses = np.log(levels)
    lowest, highest = log_doses[levels > 0][[0, -1]]
    grid, values = np.linspace(lowest - _BEYOND, highest + _BEYOND, 60), values / scale
    wells = _Wells(log_doses, of_well, values)
    squares, slopes = wells.profile(grid)
    least, fitted = squares.min(), wells.curve(grid[squares.argmin()], slopes[squares.argmin()])[0]
    is_far = len(values) > len(levels) > 4 and abs(fitted - wells.means).max() > _WORST_MISFIT * np.ptp(wells.means)
    if (
        is_far
        and _chance(least - wells.within, len(levels) - 4, wells.within, len(values) - len(levels)) < _CHANCE / 10
    ):
        return Fit(note="The response does not rise or fall steadily with the dose, so no sigmoid describes it.")
    if _chance(wells.total - least, 3, least, degrees) >= _CHANCE:
        return Fit(note="No response to the dose stands out from the scatter of the wells.")

    midpoint, slope, least = wells.best(grid, squares, slopes)
    shares, (fitted, rise) = wells.shares(midpoint, slope), wells.curve(midpoint, slope)
    r_squared = 1 - least / wells.total
    limit = max(least, 1e-9) * (1 + special.fdtri(1, degrees, 1 - 2 * TAIL) / degrees)
    if shares[-1] < _LEAST_SHARE or squares[-1] <= limit:
        return Fit(r_squared=r_squared, note=_NO_PLATEAU)
    if midpoint < lowest or shares[0] > 1 - _LEAST_SHARE or squares[0] <= limit:
        return Fit(r_squared=r_squared, note=_NO_BASELINE)

    def excess(each: float) -> float:
        return float(wells.profile(np.array([each]))[0][0] - limit)

    def end(inner: float, outer: float) -> float:
        return optimize.brentq(excess, inner, outer, xtol=1e-4) if excess(inner) < 0 < excess(outer) else inner

    inside = np.append(grid[squares <= limit], midpoint)
    low, high = end(inside.min(), grid[grid < inside.min()][-1]), end(inside.max(), grid[grid > inside.max()][0])
    n_on_slope = np.count_nonzero((shares > 0.05) & (shares < 0.95))
    # A steep curve can take the highest dose for a plateau. Only the doses on its slope can bear that out.
    if high > log_doses[-2] and (high - low > np.log(2) or n_on_slope < 2):
        return Fit(r_squared=r_squared, note=_NO_PLATEAU)
    start = fitted[0] - rise * shares[0]
    bottom, top = (np.sort([start, start + rise]) * scale).tolist()
    is_step = not n_on_slope or bool(slope > _LOG_SLOPES[1] - 0.01)
    note = "The response is too steep for these doses to show its slope." * is_step
    ec50, ec50_low, ec50_high = np.exp([midpoint, low, high]).tolist()
    return Fit(ec50, ec50_low, ec50_high, float(np.exp(slope) * np.sign(rise)), bottom, top, float(r_squared), note)


def levelled(values: Floats, plates: NDArray[np.intp], conditions: NDArray[np.intp]) -> Floats | None:
    """Bring the wells of several plates to their mean level, by the conditions that all have, if there are any.

    Plates mostly differ by a factor, in their cells or their stain. Wells near 0 cannot tell one, and give a shift.
    """
    is_known = np.isfinite(values)
    plates, conditions = (np.unique(each[is_known], return_inverse=True)[1] for each in (plates, conditions))
    if not plates.any():
        return values
    sums, counts = np.zeros((2, plates.max() + 1, conditions.max() + 1))
    np.add.at(sums, (plates, conditions), values[is_known])
    np.add.at(counts, (plates, conditions), 1)
    if not (is_shared := counts.all(0)).any():
        return None
    own, weights = sums[:, is_shared] / counts[:, is_shared], counts[:, is_shared].sum(0)
    usual, found = own.mean(0), values.copy()
    highest = (sums / np.maximum(counts, 1)).max(1)
    if (own >= 0).all() and (own.max(1) > highest / 10).all():
        found[is_known] *= (usual @ weights / (own @ weights))[plates]
    else:
        found[is_known] -= ((own - usual) @ weights / weights.sum())[plates]
    return found


def curve_table(
    table: pd.DataFrame, design: Design, wells: Sequence[Well], all_series: Sequence[Series]
) -> pd.DataFrame | None:
    """Fit each measurement at each time point to each series that has several doses. `series` has its index."""
    rows, names, found = by_condition(table, design), comparable(table), []
    rows["plate"] = np.unique([well.plate for well in wells], return_inverse=True)[1][rows["well"]]
    for number, series in enumerate(all_series):
        dose_of = {condition: dose for dose, condition in series.points}
        if np.count_nonzero(list(dose_of.values())) < 2:
            continue
        # The vehicle of a plate on which the series does not lie says nothing about it.
        dosed = rows["plate"][rows["condition"].map(dose_of) > 0]
        controls = [design.references.get(each) for each in dose_of] + design.controls
        is_used = rows["plate"].isin(dosed) & rows["condition"].isin([*dose_of, *controls])
        for t, used in rows[is_used].groupby("t"):
            doses = used["condition"].map(dose_of).to_numpy(float)
            plates, conditions = used[["plate", "condition"]].to_numpy().T
            for name, raw in zip(names, used[names].to_numpy(float).T, strict=True):
                is_point = np.isfinite(doses) & np.isfinite(raw)
                if (values := levelled(raw, plates, conditions)) is None:
                    fit = fit_curve(doses[is_point], raw[is_point])
                    fit = fit._replace(note=f"{fit.note} {_NOT_LEVELLED}".strip())
                else:
                    fit = fit_curve(doses[is_point], values[is_point], len(set(plates[is_point])))
                *numbers, _ = fit._asdict().items()
                found.append(
                    {"series": number, "t": t, "measurement": name, "unit": series.unit}
                    | dict(numbers)
                    | {"n_doses": len(set(doses[is_point]) - {0}), "n_wells": is_point.sum(), "note": fit.note}
                )
    return pd.DataFrame(found) if found else None
