import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from rulesight.errors import InputError
from rulesight.tasks.segment.plates import wells
from rulesight.tasks.segment.plates.doses import read_doses
from rulesight.tasks.segment.plates.experiment import EXPERIMENT_TABLES, Experiment, Place
from rulesight.tasks.segment.plates.plate_map import read_plate_map

MAP = "well,drug,dose,Rep #,notes\n" + "".join(
    f"{row}{rep},{held},{rep},{'bubble' * (rep == 2)}\n"
    for row, held in zip("ABC", ["DMSO,0", "drug,10", 'drug,"0,5"'], strict=True)
    for rep in (1, 2, 3)
)
# The medians are 1, 2 and 3, and 20, 22 and 24. Pooling the cells would weigh the first well of each a hundredfold.
RATIOS = {"A1": [1] * 100, "A2": [1, 2, 9], "A3": [3], "B1": [20] * 100, "B2": [22], "B3": [24], "C1": [5]}
IMAGES = [(None, well, ratios) for well, ratios in RATIOS.items()]


@pytest.mark.parametrize("rows_at_once", [2, 1000])
def test_a_well_pools_its_images_and_a_failure_is_no_empty_image(experiment, table, monkeypatch, rows_at_once):
    monkeypatch.setattr(wells, "_ROWS_AT_ONCE", rows_at_once)
    fields = [("A10", None), ("A01", [1, 2]), ("A2", []), ("B1", [7]), ("a1", [3, 4, 90]), ("A1", None), (None, [1])]
    answer = experiment([("007", *each) for each in fields])
    assert table("wells", "plate well n_images n_failed n_objects objects_per_image n_positive positive_frac") == [
        ["007", "A01", "2", "1", "5", "2.5", "3", "0.6"],
        ["007", "A2", "1", "0", "0", "0", "0", ""],
        ["007", "A10", "0", "1", "", "", "", ""],
        ["007", "B1", "1", "0", "1", "1", "1", "1"],
    ]
    assert table("wells", "median_c1_ratio mean_n_spots d50_px dv50_px")[0] == ["3", "20", "2.5", "4"]
    assert "names no well" in answer.warnings[0]
    with pytest.raises(KeyError):
        table("wells", "median_x_px")


def test_spread_and_z_prime_are_over_wells(experiment, table, tmp_path):
    answer = experiment(IMAGES, MAP, ("dmso", "Drug, 10"))
    assert table("conditions", "drug dose n_wells median_c1_ratio_mean median_c1_ratio_sd") == [
        ["DMSO", "0", "3", "2", "1"],
        ["drug", "10", "3", "22", "2"],
        ["drug", "0,5", "1", "5", ""],
    ]
    assert float(dict(table("zprime", "measurement z_prime"))["median_c1_ratio"]) == pytest.approx(1 - 3 * (1 + 2) / 20)
    assert "0.55 for median_" in answer.lines[2]
    assert "No EC50 of median_c1_ratio with drug. A curve needs values at 4 doses" in answer.lines[3]
    assert all((tmp_path / name).read_text().startswith(start) for name, start in EXPERIMENT_TABLES.items())


def test_each_plate_has_its_own_z_prime(experiment, table):
    images = [
        (plate, well, [ratio + shift for ratio in ratios])
        for plate, shift in (("p10", 4), ("p2", 0))
        for _, well, ratios in IMAGES
    ]
    images += [("p11", "A1", None), ("p11", "B1", None)]
    answer = experiment(images, MAP, ("0", "dose=10"))
    found = {plate: z for plate, name, z in table("zprime", "plate measurement z_prime") if name == "median_c1_ratio"}
    pooled = 1 - 3 * (np.sqrt(28 / 5) + np.sqrt(40 / 5)) / 20
    assert float(found.pop("")) == pytest.approx(pooled)
    assert list(found.items()) == [("p2", "0.55"), ("p10", "0.55"), ("p11", "")]
    assert "no Z' for the plate p11" in answer.warnings[0]


def test_controls_that_failed_or_found_nothing_give_no_z_prime(experiment, table):
    images = [(None, "A1", []), (None, "A2", None), (None, "B1", []), (None, "B2", [])]
    assert "fewer than two wells" in experiment(images, MAP, ("DMSO", "10")).warnings[0]
    assert {z for (z,) in table("zprime", "z_prime")} == {""}


def test_wells_named_by_numbers_meet_a_map_in_any_spelling(experiment, table):
    experiment([(None, name, [1]) for name in ("r01c12", "r11c02", "r02c02")], "well,drug\n1/12,a\nK2,b\nr2c2,c\n")
    assert table("wells", "well drug") == [["r01c12", "a"], ["r02c02", "c"], ["r11c02", "b"]]


def test_rounds_of_staining_are_neither_sites_nor_replicates(experiment, table):
    images = [(None, "A1", [1, 1]), (None, "A2", [3]), (None, "A1", [7, 7]), (None, "A3", [9])]
    answer = experiment(images, MAP, rounds=["2", "2", "10", "10"])
    assert table("wells", "well n_images n_objects median_c1_ratio n_objects_a10 median_c1_ratio_a10") == [
        ["A1", "1", "2", "1", "2", "7"],
        ["A2", "1", "1", "3", "", ""],
        ["A3", "0", "", "", "1", "9"],
    ]
    assert table("conditions", "n_wells median_c1_ratio_mean median_c1_ratio_a10_mean") == [["2", "2", "8"]]
    assert "2 acquisitions" in answer.lines[0]


def test_time_points_are_kept_apart(experiment, table):
    experiment([(None, "A1", [1], 0), (None, "A1", [1, 1], 1), (None, "A2", None), (None, "A3", [], 1)], MAP)
    assert table("wells", "well t n_failed") == [
        each.split() for each in ("A1 0 0", "A1 1 0", "A2 0 1", "A2 1 1", "A3 1 0")
    ]
    assert table("conditions", "t n_wells n_objects_mean") == [["0", "1", "1"], ["1", "2", "1"]]


def test_the_names_and_cells_of_a_map_corrupt_nothing(experiment, table):
    answer = experiment(IMAGES[:2], "well,t,map_t,n_objects,=x,n_wells\nA1,a,b,c,=1+1,DMSO\nA2,a,b,c,-,dmso\n")
    assert table("wells", "t map_map_t map_t n_objects map_n_objects map_=x map_n_wells")[0] == [
        *("0", "a", "b", "100", "c", "'=1+1", "DMSO")
    ]
    assert table("conditions", "n_wells map_n_wells") == [["1", "DMSO"], ["1", "dmso"]]
    assert "'DMSO' and 'dmso'" in answer.warnings[0]


@pytest.mark.parametrize(
    ("imaged", "controls", "cause"),
    [
        ([None], None, "--pattern with a well group"),
        (["A1", "D04"], None, "lacks the imaged well D04"),
        (RATIOS, ("water", "10"), "'water' is no condition .* 'DMSO,0', 'drug,10'"),
        (RATIOS, ("DMSO", "drug"), "covers 2 conditions .* 'drug,10', 'drug,0,5'"),
        (RATIOS, ("DMSO", "0,5,drug"), "only one imaged well"),
        (["A1", "A2"], ("DMSO", "10"), "no imaged wells"),
        (RATIOS, ("DMSO", "0"), "Both --controls"),
    ],
)
def test_a_map_that_does_not_fit_stops_the_batch_at_once(tmp_path, imaged, controls, cause):
    (tmp_path / "map.csv").write_text(MAP)
    with pytest.raises(InputError, match=cause):
        Experiment([Place(str(x), None, x) for x in imaged], read_plate_map(tmp_path / "map.csv"), controls or ())


def test_doses_share_a_unit_and_the_vehicle_stands_at_zero(experiment):
    plate_map = "well;drug;Conc.\nA1;DMSO;0\nA2;x;1 µM\nA3;x;10 nM\nB1;y;0,5nM\nB2;y;n/a\nB3;y;10 to 20 nM\n"
    answer = experiment(IMAGES[:6], plate_map)
    assert "leave out '10 to 20 nM'." in answer.warnings[0]
    (chart,) = answer.shown()["charts"]
    assert chart["axis"] == "Conc. (nM)"
    assert dict(chart["curves"]) == {"x": [(0, 0), (10, 2), (pytest.approx(1000), 1)], "y": [(0, 0), (0.5, 3)]}


@pytest.mark.parametrize("cells", [["10", "1,000"], ["0,5", "1.000"]])
def test_a_dose_with_two_readings_is_not_guessed(cells):
    with pytest.raises(ValueError, match=cells[1]):
        read_doses(cells)


def test_a_batch_without_wells_needs_no_pandas():
    code = """import sys
import rulesight.tasks.segment.batch.run as batch
assert batch.Experiment([batch.Place("a", None, None)], None).answer(None) is None
print({"pandas", "matplotlib", "openpyxl"} & set(sys.modules))"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_a_vehicle_without_a_dose_does_not_take_that_of_the_well_before_it(experiment, table):
    images = [(None, well, [1]) for well in ("A1", "A2", "B1", "B2")]
    experiment(images, "well,drug,dose\nA1,x,1\nA2,DMSO,\nB1,x,10\nB2,DMSO,\n")
    assert table("conditions", "drug dose n_wells") == [["x", "1", "1"], ["DMSO", "", "2"], ["x", "10", "1"]]


def test_two_negative_controls_of_which_neither_fits_are_named(experiment):
    answer = experiment(IMAGES[:3], "well,drug\nA1,DMSO\nA2,vehicle\nA3,x\n")
    assert "'DMSO', 'vehicle' differ, and none matches 'x'" in answer.warnings[0]


@pytest.mark.parametrize(
    "plate_map",
    [
        "well,drug,uM\nA1,DMSO,0\nA2,x,1\nA3,x,10\n",
        "well,drug,mmoles_per_liter\nA1,DMSO,\nA2,x,1\nA3,x,10\n",
        "well,drug\nA1,no drug\nA2,x 1 mg/kg\nA3,x 10 mg/kg\n",
        "well,drug,dose,Volume (nL),role\nA1,water,0,0,\nA2,x,1,5,sample\nA3,x,10,50,positive\n",
    ],
)
def test_one_series_is_found_however_its_doses_are_headed(experiment, plate_map):
    (chart,) = experiment(IMAGES[:3], plate_map).shown()["charts"]
    assert chart["curves"] == [("x", [(0, 0), (1, 1), (10, 2)])]


def test_a_dose_that_lacks_the_unit_of_its_series_is_pointed_out(experiment):
    assert "Give each its unit" in experiment(IMAGES[:2], "well,drug,dose\nA1,x,1 uM\nA2,x,10\n").warnings[0]


@pytest.mark.filterwarnings("error")
def test_a_wide_table_is_summed_up_without_a_warning_from_pandas(tmp_path):
    (tmp_path / "map.csv").write_text(MAP)
    rows = pd.DataFrame({"image": list(RATIOS), "t": 0, "n_objects": 1, "pixel_x_um": 1.0, "status": "ok"})
    rows.to_csv(tmp_path / "images.csv", index=False)
    values = pd.DataFrame(np.random.default_rng(0).random((len(rows), 110))).add_prefix("c")
    rows[["image", "t"]].assign(flags="").join(values).to_csv(tmp_path / "objects.csv", index=False)
    made = Experiment([Place(well, None, well) for well in RATIOS], read_plate_map(tmp_path / "map.csv"), ("0", "10"))
    found = made.findings(tmp_path / "objects.csv", tmp_path / "images.csv")
    assert found.tables["wells.csv"]["median_c109"].tolist() == pytest.approx(values["c109"].tolist())
