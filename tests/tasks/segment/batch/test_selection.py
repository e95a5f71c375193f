"""`--keep` and `--positive`: their tests, the classes, and the recipes of the manual."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.color import rgb_from_hdx

import rulesight
from rulesight.tasks.segment.batch.run import predict_files
from rulesight.tasks.segment.model.segmenter import Segmenter
from rulesight.tasks.segment.selection import class_columns, summarise_classes
from rulesight.tasks.segment.settings import PredictOptions, Selection
from rulesight.tasks.segment.settings.selection import Comparison, Criterion

PAGE = (Path(__file__).parents[4] / "docs/classes.md").read_text("utf-8")
COMMANDS = [shlex.split(text.replace("\\\n", " "))[1:] for text in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)]

comparisons = st.builds(
    Comparison,
    st.sampled_from(["c1_mean", "area_um2", "spot_snr"]),
    st.sampled_from([">", ">=", "<", "<=", "==", "!="]),
    st.floats(-1e30, 1e30).map(lambda value: float(f"{value:.15g}")),
)


@given(st.sampled_from(["", "ki67", "cd_8"]), st.lists(comparisons, min_size=1, max_size=3))
def test_a_criterion_reads_back_as_it_is_written(name, tests):
    criterion = Criterion(name, tuple(tests))
    assert Criterion.parse(str(criterion)) == criterion


@pytest.mark.parametrize("text", ["c1_mean>60", " C1_Mean > 6e1 ", "60<c1_mean", "c1_mean>+60.0"])
def test_spellings_of_one_test_agree(text):
    assert Selection(keep=text).keep == ("c1_mean>60",)


@pytest.mark.parametrize("text", ["c1_mean", "c1_mean>", "c1_mean>c2_mean", "a>1 or b>1", "a>1e999", "a>1,5", "f(x)>1"])
def test_what_is_no_test_is_refused(text):
    with pytest.raises(rulesight.ConfigError, match="and a number"):
        Selection(keep=text)


@pytest.mark.parametrize(
    "classes",
    [
        ("od>0.6", "od>0.2", "od>0.4"),
        ("a=od<=0.2", "b=0.2<od<=0.4", "c=0.4<od<=0.6", "d=od>0.6"),
        ("a=0<=od<0.2", "b=0.2<=od<0.4", "c=0.4<=od<0.6", "d=od>=0.6"),
        ("a=0<=od<0.2", "b=0.2<=od<0.4", "c=0.4<=od<0.6", "d=0.6<=od<3"),
        ("-1<dark<-0.6", "dark<-0.4", "dark<-0.2"),
    ],
)
def test_the_h_score_is_that_worked_by_hand_however_the_steps_are_written(classes):
    od = np.array([0.1, 0.3, 0.3, 0.5, 0.9, np.nan])
    columns = class_columns({"od": od, "dark": -od}, len(od), Selection(positive=classes))
    assert summarise_classes(columns)["h_score"] == pytest.approx(1 * 40 + 2 * 20 + 3 * 20)


def painted(*values):
    """Give a row of squares, in each time point that `values` has."""
    rows = [np.hstack([np.pad(np.full((10, 10), each, np.uint8), 5) for each in row]) for row in values]
    return np.squeeze(rows)


def test_removed_objects_are_counted_once_and_reach_no_summary_or_track(predictor, tmp_path):
    film = painted([60, 120, 180, 240], [60, 120, 180, 240])
    tifffile.imwrite(tmp_path / "A01.tif", film, imagej=True, metadata={"axes": "TYX"})
    asked = {"keep": ["c1_mean>100", "130<c1_max<200"], "track": True, "pattern": "(?P<well>A01)", "report": False}
    said = predict_files(predictor, [tmp_path / "A01.tif"], out := tmp_path / "out", PredictOptions(**asked)).to_text()
    assert re.findall(r"Removed (\d) objects by --keep (.*)\.", said) == [
        ("2", "c1_mean>100"),
        ("2", "c1_max>130"),
        ("2", "c1_max<200"),
    ]
    assert np.array_equal(tifffile.imread(out / "labels/A01.tif"), film == 180)
    assert pd.read_csv(out / "images.csv")[["n_objects", "n_removed"]].values.tolist() == [[1, 3]] * 2
    assert pd.read_csv(out / "wells.csv")["n_objects"].tolist() == [1, 1]
    assert pd.read_csv(out / "sizes.csv")["n_whole_objects"].tolist() == [2, 1, 1]
    assert pd.read_csv(out / "tracks.csv")["track"].tolist() == [1, 1]


@pytest.mark.parametrize("tile", [None, 32])
def test_another_selection_on_resuming_segments_nothing_and_equals_a_fresh_batch(tile, predictor, tmp_path):
    def tables(out, **asked):
        options = PredictOptions(report=False, tile=tile, workers=1, **asked)
        predict_files(predictor, [tmp_path / "a.tif"], tmp_path / out, options)
        return [(tmp_path / out / name).read_bytes() for name in ("objects.csv", "images.csv", "labels/a.tif")]

    tifffile.imwrite(tmp_path / "a.tif", painted([60, 120, 180, 240]))
    tables("out", keep="c1_mean>200")
    asked = {"keep": "positive_dim==1", "positive": {"dim": "c1_mean<200", "left": "x_px<40"}}
    fresh, predictor.segment = tables("fresh", **asked), None
    assert tables("out", resume=True, **asked) == fresh
    assert pd.read_csv(tmp_path / "out/objects.csv")["positive_dim_left"].tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("test", "message"), [("c1_maen>1", "closest are c1_mean"), ("area_um2>1", "--pixel-size"), ("snr>1", "--spots")]
)
def test_a_column_that_will_not_be_measured_is_refused_before_any_work(test, message, predictor, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", painted([60]))
    with pytest.raises(rulesight.RulesightError, match=message):
        predict_files(predictor, [tmp_path / "a.tif"], tmp_path / "out", PredictOptions(keep=test))
    assert not (tmp_path / "out").exists()


def test_spots_are_removed_before_their_objects_are_tested(cli, tmp_path):
    (y, x), labels = np.indices((40, 80)), np.zeros((40, 80), int)
    labels[4:36, 4:36], labels[4:36, 44:76] = 1, 2
    spots = (12, 12, 900), (28, 28, 200), (20, 60, 200)
    light = 100 + sum(height * np.exp(-((y - row) ** 2 + (x - at) ** 2) / 3.2) for row, at, height in spots)
    image, asked = np.random.default_rng(0).poisson(light), {"spots": 1, "spot_diameter": 3}
    assert rulesight.measure(image, labels, **asked).table["n_spots"].tolist() == [2, 1]
    found = rulesight.measure(image, labels, **asked, keep=["n_spots>0", "height>500"])
    assert (found.table["n_spots"].tolist(), len(found.spots)) == ([1], 1)
    assert (found.removed, found.removed_spots) == ({"--keep n_spots>0": 1}, {"--keep height>500": 2})
    assert np.array_equal(found.labels, labels == 1)
    for name, pixels in ("a", image), ("mask", labels):
        tifffile.imwrite(tmp_path / f"{name}.tif", pixels.astype("u2"))
    out = tmp_path / "out"
    command = "segment", "measure", tmp_path / "a.tif", tmp_path / "mask.tif", "--out", out
    for keep, counts in ("spot_height>500", [1, 0]), ("snr>0", [2, 1]):
        cli(*command, "--spots", 1, "--spot-diameter", 3, "--keep", keep, "--no-report", "--resume")
        assert pd.read_csv(out / "objects.csv")["n_spots"].tolist() == counts
        assert len(pd.read_csv(out / "spots.csv")) == pd.read_csv(out / "images.csv")["n_spots"][0] == sum(counts)


def test_find_keeps_in_python_what_the_command_keeps(cli, tmp_path):
    y, x = np.indices((48, 200))
    discs = [np.hypot(y - 24, x - at) < 11 for at in (4, 44, 84, 124, 174)]
    light = 100 + ndimage.gaussian_filter(np.tensordot([900.0, 900, 500, 900, 900], discs, 1), 1)
    film = np.random.default_rng(0).poisson([light, light[:, ::-1]]).astype("u2")
    tifffile.imwrite(path := tmp_path / "a.tif", film, imagej=True, metadata={"axes": "TYX"})
    found = rulesight.find(path, (16, 30), objects="bright", keep=["c1_mean>750", "confidence>0"], drop=["border"])
    assert found.removed == {"--drop border": 2, "--keep c1_mean>750": 2, "--keep confidence>0": 0}
    assert (found.count, found.labels.max(), len(found.confidence)) == (6, 3, 6)
    tests = "--keep", "c1_mean>750", "--drop", "border", "--no-report"
    cli("segment", "find", path, "--diameter", 16, 30, "--objects", "bright", *tests, "--out", tmp_path / "out")
    assert np.array_equal(found.labels, tifffile.imread(tmp_path / "out/labels/a.tif"))
    columns = ["t", "label", "c1_mean", "confidence", "nearest_px"]
    assert found.table[columns].values == pytest.approx(pd.read_csv(tmp_path / "out/objects.csv")[columns].values, 1e-4)
    with pytest.raises(rulesight.ConfigError, match="closest are c1_mean"):
        rulesight.find(film[0], (16, 30), objects="bright", keep="c1_maen>1")


def test_a_well_pools_the_classes_of_its_sites(predictor, tmp_path):
    for site, values in enumerate([[60, 120, 180], [240]]):
        tifffile.imwrite(tmp_path / f"A01_{site}.tif", painted(values))
    classes = "weak=c1_mean>100", "medium=c1_mean>150", "strong=c1_mean>200", "left=x_px<40"
    options = PredictOptions(positive=classes, pattern=r"(?P<well>A01)_(?P<site>\d)", report=False)
    said = predict_files(predictor, [tmp_path], tmp_path / "out", options).to_text()
    assert "3 of 4 objects (75.0%) are weak (c1_mean>100)." in said
    wells = pd.read_csv(tmp_path / "out/wells.csv")
    assert wells[["h_score", "n_positive_weak", "positive_weak_left_frac"]].values.tolist() == [[150, 3, 0.5]]


def test_the_recipe_for_two_markers(discs, cli, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    labels, numbers = discs(16)[1], np.arange(17)
    heights = np.where(numbers > 12, 400, 900), 500 * (numbers % 2 == 0), 500 * (numbers % 3 == 0)
    light = [100 + ndimage.gaussian_filter(1.0 * each[labels] * (labels > 0), 1) for each in heights]
    Path("markers").mkdir()
    pixels = np.random.default_rng(0).poisson(light).astype("u2")
    tifffile.imwrite("markers/A01.tif", pixels, imagej=True, metadata={"axes": "CYX"})
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    assert capsys.readouterr().out == "{'--keep c1_mean>600': 4} 2\n"
    counts = ["n_objects", "n_removed", "n_positive_ki67", "n_positive_gfp", "n_positive_ki67_gfp"]
    for command, expected in zip(COMMANDS, ([12, 4, 6, 4, 2], [16, 0, 8, 5, 2]), strict=False):
        cli(*command)
        assert pd.read_csv("classed/images.csv")[counts].values.tolist() == [expected]
        monkeypatch.setattr(Segmenter, "segment", None)
    assert "ki67 and gfp" in Path("classed/report.html").read_text("utf-8")


def test_the_recipe_for_an_h_score(discs, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels, grades = discs(16)[1], np.repeat([0, 0, 1, 2, 3], [1, 6, 5, 3, 2])
    stains = rgb_from_hdx[:2] / np.linalg.norm(rgb_from_hdx[:2], axis=1, keepdims=True)
    densities = np.dstack([0.5 * (labels > 0), np.array([0, 0.3, 0.5, 0.8])[grades[labels]]])
    light = 240 * 10 ** -(densities @ stains) + np.random.default_rng(0).normal(0, 1, (*labels.shape, 3))
    Path("section").mkdir()
    tifffile.imwrite("section/a.tif", light.astype("u1"))
    cli(*COMMANDS[2], "--no-report")
    assert pd.read_csv("scored/images.csv")["h_score"].tolist() == [100 * (5 + 2 * 3 + 3 * 2) / 16]
