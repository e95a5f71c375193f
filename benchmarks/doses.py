"""Dose responses: wortmannin on a real plate, and how often the intervals of simulated plates hold the truth."""

import time
import warnings

import numpy as np
import pandas as pd
from harness import DATA, WORK, header, print_tables, row, run_command
from scipy import optimize, special, stats

from rulesight.tasks.segment.plates.statistics import fit_curve

PLATES = 1000
# The doses, the wells at each, and the wells' scatter: as a share of the response's span, and of their own level.
DESIGNS = {
    "8 threefold doses, 3 wells, even scatter of 5%": (3.0 ** np.arange(8), 3, 0.05, 0),
    "9 twofold doses, 1 well, even scatter of 4%": (2.0 ** np.arange(9), 1, 0.04, 0),
    "6 fivefold doses, 2 wells, even scatter of 10%": (5.0 ** np.arange(6), 2, 0.1, 0),
    "8 threefold doses, 3 wells, scatter of 10% of the level": (3.0 ** np.arange(8), 3, 0, 0.1),
}


def logistic(doses, log_ec50, hill, start, end):
    with np.errstate(divide="ignore"):
        return start + (end - start) * special.expit(abs(hill) * (np.log(doses) - log_ec50))


def plain_fit(doses, values):
    """Give the EC50 and its usual interval, from SciPy's `curve_fit` and its covariance."""
    start = np.log(doses[doses > 0]).mean(), 1, values[0], values[-1]
    with warnings.catch_warnings(action="ignore"):  # of a covariance that is infinite
        best, covariance = optimize.curve_fit(logistic, doses, values, start, maxfev=10_000)
    margin = stats.t.isf(0.025, len(doses) - 4) * covariance[0, 0] ** 0.5
    return np.exp(np.clip(best[0] + np.array([0, -margin, margin]), -99, 99))


def wortmannin():
    plate, out = DATA / "assays" / "bbbc013", WORK / "doses"
    pattern = r"Channel(?P<channel>\d)-\d+-(?P<well>[A-H]-\d+)"
    asked = "--channel", 2, "--background", "--ring", 3, "--plate-map", plate / "layout.csv", "--controls", "neg", "pos"
    run_command(
        "segment", "find", plate / "images", "--pattern", pattern, *asked, "--out", out, "--overwrite", "--workers", 1
    )
    curve = pd.read_csv(out / "curves.csv").set_index("measurement").loc["median_c1_ratio"]
    wells = pd.read_csv(out / "wells.csv").query("treatment == 'wortmannin'")
    doses = wells["dose"].str.removesuffix(" nM").to_numpy(float)
    header("Wortmannin, nuclear ratio of FKHR-GFP", "Wells", "EC50, nM", "95% interval")
    row("curves.csv", len(wells), f"{curve.ec50:.1f}", f"{curve.ec50_low:.1f} to {curve.ec50_high:.1f}")
    ec50, low, high = plain_fit(doses, wells["median_c1_ratio"].to_numpy())
    row("`curve_fit` on the same wells", len(wells), f"{ec50:.1f}", f"{low:.1f} to {high:.1f}")
    row("Reference: SciPy's fit to all four rows of the plate", 40, 10.9, "")


def intervals():
    header("Simulated plates, with a vehicle", "Get a number", "Interval holds", "That of `curve_fit`", "ms a fit")
    for seed, (name, (steps, n_wells, even, growing)) in enumerate(DESIGNS.items()):
        random, doses, held, seconds = np.random.default_rng(seed), np.repeat([0, *steps], n_wells), [], 0
        for _ in range(PLATES):
            ec50, plateaus = steps[-1] ** random.uniform(0.3, 0.6), random.permutation([0.2, 1.2])
            truth = logistic(doses, np.log(ec50), random.uniform(0.8, 2), *plateaus)
            values = random.normal(truth, even + growing * truth)
            began = time.process_time()
            fit = fit_curve(doses, values)
            seconds += time.process_time() - began
            if np.isfinite(fit.ec50):
                _, low, high = plain_fit(doses, values)
                held.append((fit.ec50_low <= ec50 <= fit.ec50_high, low <= ec50 <= high))
        shares = len(held) / PLATES, *np.mean(held, axis=0)
        row(name, *(f"{each:.1%}" for each in shares), f"{1000 * seconds / PLATES:.0f}")


def refusals():
    header("Simulated plates that should get no number", "Get one")
    random, doses = np.random.default_rng(9), np.repeat([0, *3.0 ** np.arange(8)], 3)
    for name, ec50 in (
        ("No response", 1e30),
        ("EC50 at thrice the highest dose", 3**8),
        ("At a third of the lowest", 1 / 3),
    ):
        fits = (
            fit_curve(doses, random.normal(logistic(doses, np.log(ec50), 1, 0.2, 1.2), 0.05))
            for _ in range(PLATES // 2)
        )
        row(name, f"{np.mean([np.isfinite(fit.ec50) for fit in fits]):.1%}")


if __name__ == "__main__":
    print_tables(__doc__, wortmannin, intervals, refusals)
