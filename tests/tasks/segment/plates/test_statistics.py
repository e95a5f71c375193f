import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import rulesight
from rulesight.cli.main import main
from rulesight.tasks.segment.plates.statistics import compare, fit_curve

DOSES = np.repeat([0, *3.0 ** np.arange(8)], 3)
PAGE = (Path(__file__).parents[4] / "docs/experiments.md").read_text("utf-8")


def logistic(doses, ec50, hill=1, bottom=10, top=50):
    return bottom + (top - bottom) * (
        doses ** abs(hill) / (doses ** abs(hill) + ec50 ** abs(hill)) - (hill < 0)
    ) * np.sign(hill)


def noise(seed=0, spread=1):
    return np.random.default_rng(seed).normal(0, spread, len(DOSES))


@settings(max_examples=15, deadline=None)
@given(st.floats(5, 200), st.floats(0.7, 3), st.sampled_from([-1, 1]), st.sampled_from([1e-9, 1, 1e6]))
def test_a_curve_without_noise_is_recovered_in_any_unit(ec50, hill, sign, unit):
    fit = fit_curve(DOSES * unit, logistic(DOSES, ec50, sign * hill) * unit)
    assert (fit.ec50, fit.bottom, fit.top) == pytest.approx(np.multiply([ec50, 10, 50], unit), rel=1e-2, abs=0)
    assert (fit.hill, fit.r_squared) == pytest.approx((sign * hill, 1), rel=1e-2)
    assert fit.ec50_low <= fit.ec50 <= fit.ec50_high


def test_the_fit_and_its_interval_agree_with_a_general_solver():
    values = logistic(DOSES, 40) + noise()
    (ec50, *_), covariance = optimize.curve_fit(logistic, DOSES, values, (30, 1, 10, 50))
    fit = fit_curve(DOSES, values)
    assert fit.ec50 == pytest.approx(ec50, rel=1e-3)
    assert fit.ec50_high - fit.ec50_low == pytest.approx(2 * stats.t.isf(0.025, 23) * covariance[0, 0] ** 0.5, rel=0.05)


@pytest.mark.parametrize(
    ("doses", "values", "cause"),
    [
        (DOSES, logistic(DOSES, 3000) + noise(spread=0.1), "Add higher doses"),
        (DOSES, logistic(DOSES, 3000, -1) + noise(), "Add higher doses"),
        (DOSES, 10 + 9 * (DOSES > 2000) + 4 * (DOSES == 729) - 2 * (DOSES == 243) + noise(), "Add higher doses"),
        (DOSES, logistic(DOSES, 0.2) + noise(), "Add lower doses"),
        (DOSES, 10 + noise(), "No response"),
        (DOSES, logistic(DOSES, 3, 2) - logistic(DOSES, 300, 2) + noise(), "steadily"),
        (DOSES, np.full(len(DOSES), 0.1), "same value"),
        (DOSES, np.where(DOSES < 20, DOSES, np.nan), "4 doses"),
    ],
)
def test_doses_that_do_not_bracket_a_response_give_a_cause_and_no_number(doses, values, cause):
    fit = fit_curve(doses, values)
    assert cause in fit.note
    assert np.isnan(fit[:6]).all()


@pytest.mark.parametrize("shift", [0.2, -3, 30])
def test_a_comparison_is_welchs_test_with_the_interval_of_the_noncentral_t(shift):
    treated, control = shift + noise(1)[:5], noise(2, 2)[:8]
    found = compare([np.append(treated, np.nan)[:, None]], [control[:, None]])
    welch, student = (stats.ttest_ind(treated, control, equal_var=each) for each in (False, True))
    assert found["p"][0] == pytest.approx(welch.pvalue)
    assert (found["difference_low"][0], found["difference_high"][0]) == pytest.approx(welch.confidence_interval())
    root = (5 * 8 / 13) ** 0.5
    assert found["effect_size"][0] == pytest.approx(student.statistic / root * 40 / 43)
    tails = [stats.nct.cdf(student.statistic, 11, found[f"effect_size_{end}"][0] * root) for end in ("low", "high")]
    assert tails == pytest.approx([0.975, 0.025], abs=0.005)


def test_a_single_well_is_judged_by_the_spread_of_the_control():
    control = noise()[:6]
    assert compare([np.array([[3.0]])], [control[:, None]])["p"][0] == pytest.approx(
        stats.ttest_ind([3], control).pvalue
    )
    assert np.isnan(compare([np.array([[3.0]])], [control[:1, None]])["p"][0])


def test_plates_with_one_pair_of_wells_each_give_a_paired_test():
    control = np.array([10.0, 50, 90, 20])
    treated = np.add(control, [2, 3, 2.5, 1])
    found = compare(treated[:, None, None], control[:, None, None])
    assert found["p"][0] == pytest.approx(stats.ttest_rel(treated, control).pvalue)


def test_python_compares_wells_and_scales_each_plate_by_its_own_controls():
    drugs = ["DMSO", "DMSO", "x", "x", "poison", "poison"]
    plate_map = pd.DataFrame({"drug": drugs}, [f"A{number}" for number in range(1, 7)])
    results = {
        (plate, well): pd.DataFrame({"level": [gain * level] * count, "orientation_deg": angle})
        for plate, gain in (("p1", 1), ("p2", 10))
        for well, level, count, angle in zip(
            plate_map.index, [9, 11, 14, 16, 29, 31], [50, 1] * 3, [88, -86] * 3, strict=True
        )
    }
    results["p1", "A1"] = [
        results["p1", "A1"],
        pd.DataFrame({"level": [9, 9], "orientation_deg": [-89, 87]}),
        pd.DataFrame(),
    ]
    found = rulesight.compare(results, plate_map, controls=("DMSO", "poison"))
    assert found.wells.loc[0, ["n_images", "n_objects", "median_orientation_deg"]].tolist() == pytest.approx(
        [3, 52, 88]
    )
    assert found.wells["median_level_percent_effect"].tolist() == pytest.approx([-5, 5, 20, 30, 95, 105] * 2)
    assert found.conditions["median_orientation_deg_mean"].tolist() == pytest.approx([-89] * 3)
    rows = found.comparisons.query("measurement == 'median_level'")
    assert rows[["drug", "control", "n_wells"]].values.tolist() == [["x", "DMSO", 4], ["poison", "DMSO", 4]]
    assert rows["percent_of_control"].tolist() == pytest.approx([150, 300])
    assert rows["p_adjusted"].iloc[1] == pytest.approx(2 * rows["p"].iloc[1])
    assert found.curves is None


def test_the_manuals_recipes_give_the_ec50_of_a_drawn_plate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plate").mkdir()
    (tmp_path / "layout.csv").write_text(re.search(r"```text\n(treatment,1,.*?)```", PAGE, re.S)[1], "utf-8")
    y, x = np.indices((48, 96))
    distance, random = np.hypot(y - 24, x % 48 - 24), np.random.default_rng(0)
    for row in "AB":
        for column, dose in enumerate([0, 1, 3, 10, 30, 100, 300, 1000], 1):
            ratio = logistic(dose, 20, 1, 0.5, 3) + random.normal(0, 0.03)
            stains = [900 * (distance < 10), 400 * np.where(distance < 8, ratio, distance < 17)]
            pixels = random.normal(np.add(stains, 100), 3).astype("u2")
            tifffile.imwrite(f"plate/{row}{column}.tif", pixels, imagej=True, metadata={"axes": "CYX"})
    command = re.search(r"rulesight (segment find plate.*?)```", PAGE, re.S)[1]
    assert not main([*shlex.split(command.replace("\\\n", " ")), "--workers", "1"])
    assert "The EC50 of median_c2_ratio with drug is" in capsys.readouterr().out
    (curve,) = pd.read_csv("results/curves.csv").query("measurement == 'median_c2_ratio'").itertuples()
    assert (curve.treatment, curve.unit, curve.n_wells, curve.ec50) == ("drug", "nM", 16, pytest.approx(20, rel=0.15))
    assert len(pd.read_csv("results/comparisons.csv").query("measurement == 'median_c2_ratio'")) == 7
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], names := {})
    in_python = names["plate"].curves.set_index("measurement").loc["median_c2_ratio", "ec50"]
    assert in_python == pytest.approx(curve.ec50, rel=1e-3)


def fitted(plate_map, levels):
    """Take the level of each well by plate, and give the row of its curve."""
    results = {key: pd.DataFrame({"level": [level]}) for key, level in levels.items()}
    (row,) = rulesight.compare(results, plate_map).curves.query("measurement == 'median_level'").itertuples()
    return row


@pytest.mark.parametrize(("hill", "bottom"), [(-1, 10), (1, 10), (1, 0)])
def test_plates_of_different_levels_that_each_hold_some_doses_give_one_curve(hill, bottom):
    doses = {"low": [0, 1, 3, 10, 30], "high": [0, 100, 300, 1000, 3000], "other": [0]}
    gains = {"low": 1, "high": 2 if bottom else 1, "other": 50}
    rows, levels = [], {}
    for plate, own in doses.items():
        for column, dose in enumerate(own, 1):
            rows.append((plate, f"A{column}", "x" if dose else "water", dose))
            levels[rows[-1][:2]] = gains[plate] * logistic(dose, 40, hill, bottom) + 0.1 * (plate == "high")
    curve = fitted(pd.DataFrame(rows, columns=["plate", "well", "drug", "dose"]), levels)
    assert (curve.ec50, curve.n_wells, curve.note) == (pytest.approx(40, rel=0.02), 10, "")


@pytest.mark.parametrize(
    ("name", "written", "unit"),
    [
        ("log10 dose (M)", np.log10, "M"),
        ("log[M]", np.log10, "M"),
        ("logConc", np.log10, ""),
        ("log(dose)", np.log10, ""),
        ("dose", np.log10, ""),
        ("ln dose", np.log, ""),
        ("log2_conc", np.log2, ""),
        ("-log dose", lambda dose: -np.log10(dose), ""),
    ],
)
def test_doses_may_be_logarithms_with_a_0_for_none(name, written, unit):
    doses = {f"A{at}": dose for at, dose in enumerate([0, *1e-9 * 3.0 ** np.arange(8)], 1)}
    plate_map = pd.DataFrame({"drug": "x", name: [dose and written(dose) for dose in doses.values()]}, list(doses))
    curve = fitted(plate_map, {well: logistic(dose, 4e-8) for well, dose in doses.items()})
    assert (curve.ec50, curve.unit, curve.n_wells) == (pytest.approx(4e-8, rel=0.01), unit, 9)


def test_a_shorter_movie_has_no_count_for_the_frames_that_it_lacks():
    movie = np.zeros((3, 40, 40), np.uint8)
    movie[0, 10:30, 10:30] = 200
    found = rulesight.find(movie, diameter=(15, 30), objects="bright", axes="TYX")
    results = {"A1": found, "A2": pd.DataFrame({"t": [0, 1], "area_px": 400})}
    wells = rulesight.compare(results, pd.DataFrame({"drug": ["x", "y"]}, pd.Index(["A1", "A2"], name="well"))).wells
    counts = wells.set_index(["well", "t"])["n_objects"].dropna()
    assert counts.tolist() == [found.count, 0, 0, 1, 1]
    assert found.n_times == 3
