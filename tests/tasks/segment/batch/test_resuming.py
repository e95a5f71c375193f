"""`--resume` loses nothing, and changes no result for the sake of later images."""

import json
import os
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

from rulesight.tasks.segment import find
from rulesight.tasks.segment.batch.run import predict_files
from rulesight.tasks.segment.batch.stored import read_stored, write_stored
from rulesight.tasks.segment.images import listed
from rulesight.tasks.segment.model.segmenter import Segmenter
from rulesight.tasks.segment.settings import PredictOptions
from rulesight.tasks.segment.sizes import Sample

STORED = Path(__file__).parents[3] / "product/stored/format-4/results"


def squares(*values):
    return np.pad(np.hstack([np.pad(np.full((10, 10), each, np.uint8), 5) for each in values]), 5)


@pytest.fixture
def predict(predictor, tmp_path):
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/a.tif", squares(60, 120, 180))

    def run(**options):
        return predict_files(predictor, [tmp_path / "in"], tmp_path / "out", PredictOptions(report=False, **options))

    return run


@pytest.mark.parametrize(
    "style",
    [
        {"index": False},
        {"index": False, "sep": ";", "decimal": ",", "encoding": "utf-8-sig"},
        {"quoting": 2, "na_rep": "NA"},
    ],
    ids=["pandas", "Excel in Europe", "R"],
)
def test_added_columns_stay_with_their_objects_however_the_table_was_saved(style, predict, tmp_path, rows):
    predict()
    table = pd.read_csv(path := tmp_path / "out/objects.csv")
    table.insert(1, "call", ["dead", "mitotic", "=odd"])
    table.assign(score=[-1, 2, -3]).to_csv(path, **style)
    saved = path.read_bytes()
    (warning,) = predict(resume=True, keep="c1_mean>100").warnings
    assert "(call, score), less 1 row" in warning
    assert (tmp_path / "out/objects.edited.csv").read_bytes() == saved
    for _ in range(2):
        found = [(row["c1_mean"], row["call"], row["score"]) for row in rows(path)]
        assert found == [("120", "mitotic", "2"), ("180", "'=odd", "-3")]
        assert predict(resume=True, keep="c1_mean>100").warnings == []


@pytest.mark.parametrize("flag", ["resume", "overwrite"])
def test_each_edit_of_a_table_is_kept_in_a_copy_of_its_own(flag, predict, tmp_path):
    predict()
    for word in "first", "second":
        with (tmp_path / "out/sizes.csv").open("a") as table:
            table.write(f"{word} thought\n")
        predict(**{flag: True})
    assert "first" in (tmp_path / "out/sizes.edited.csv").read_text()
    assert "second" in (tmp_path / "out/sizes.edited-2.csv").read_text()


@pytest.mark.skipif(os.name != "posix", reason="links need privileges on Windows")
def test_an_input_out_of_reach_keeps_its_labels_and_rows(predict, predictor, tmp_path):
    def results():
        return {path: path.read_bytes() for path in tmp_path.glob("out/[!.]*/*")} | {
            path: path.read_bytes() for path in tmp_path.glob("out/*.csv")
        }

    tifffile.imwrite(drive := tmp_path / "drive.tif", squares(90, 90))
    (tmp_path / "in/b.tif").symlink_to(drive)
    predict(rois=True)
    before = results()
    drive.rename(tmp_path / "unplugged.tif")
    resumed = predict(rois=True, resume=True)
    assert (resumed.n_objects, resumed.failures, results()) == (5, [], before)
    assert "out of reach" in resumed.warnings[0]
    # Under other settings its rows would mislead, so it fails. Its files stay.
    assert len(predict(resume=True, ring=2).failures) == 1
    assert results()[tmp_path / "out/labels/b.tif"] == before[tmp_path / "out/labels/b.tif"]
    (tmp_path / "unplugged.tif").rename(drive)
    assert (predict(resume=True, ring=2).n_objects, predictor.calls) == (5, 2)


def test_only_the_column_of_paths_tells_where_a_failed_file_lies(predictor, tmp_path):
    (folder := tmp_path / "Jane Doe").mkdir()
    tifffile.imwrite(folder / "good.tif", squares(60))
    tifffile.imwrite(folder / "tiny.tif", squares(60)[:2])
    (folder / "broken.tif").write_text("no image")
    (folder / "notes.txt").touch()
    predict_files(predictor, [folder], out := tmp_path / "out")
    images = pd.read_csv(out / "images.csv")
    assert [each.split()[0].rstrip(":") for each in images["message"].dropna()] == ["broken.tif", "tiny.tif"]
    images.drop(columns="path").to_csv(out / "images.csv")
    assert [path.name for path in out.rglob("*.*") if ".rulesight" not in path.parts and "Jane" in text_of(path)] == []


def text_of(path):
    return path.read_text("latin-1")


@pytest.fixture
def find_in(cli, tmp_path, discs):
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/small.tif", discs(16)[0])

    def run(*flags, out="out"):
        cli("segment", "find", tmp_path / "in", "--out", tmp_path / out, "--no-report", "--workers", 1, *flags)
        return tomllib.loads((tmp_path / out / "config.toml").read_text())

    return run


def test_an_inferred_description_is_stored_and_kept_and_files_are_listed_once(find_in, discs, tmp_path, monkeypatch):
    first = find_in()
    assert first["diameter"][0] < 19 < first["diameter"][1]
    assert first["objects"] == "bright"
    labels = (tmp_path / "out/labels/small.tif").stat()
    find_in("--config", tmp_path / "out/config.toml", out="again")
    assert (tmp_path / "again/objects.csv").read_text() == (tmp_path / "out/objects.csv").read_text()
    for seed in 1, 2:
        tifffile.imwrite(tmp_path / f"in/large{seed}.tif", np.kron(discs(16, seed)[0][:64, :64], np.ones((3, 3), "u2")))
    calls, catalogue = [], listed.catalogue
    monkeypatch.setattr(listed, "catalogue", lambda *paths, **how: calls.append(paths) or catalogue(*paths, **how))
    assert find_in("--resume") == first
    assert (tmp_path / "out/labels/small.tif").stat().st_mtime_ns == labels.st_mtime_ns
    assert len(calls) == 1
    with monkeypatch.context() as patch:
        patch.setattr(Segmenter, "segment", None)
        patch.setattr(find, "_infer", None)
        find_in("--resume", "--keep", "x_px>40", "--positive", "y_px>40", "--ring", 2)
    assert find_in("--overwrite")["diameter"] != first["diameter"]


def test_each_nucleus_has_the_number_of_its_cell_also_after_a_selection(cli, tmp_path, rows):
    y, x = np.indices((128, 128)) % 64 - 32
    light = [100 + 600 * (np.hypot(y, x) < 22), 100 + 900 * (np.hypot(y, x - 4) < 10)]
    pixels = np.random.default_rng(0).poisson(light).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", pixels, imagej=True, metadata={"axes": "CYX"})
    said = "--channel 1 --nuclei 2 --diameter 30 60 --objects bright --no-report --resume"
    for flags, count in ((), 4), (("--keep", "x_px>64"), 2):
        cli("segment", "find", tmp_path / "a.tif", "--out", out := tmp_path / "out", *said.split(), *flags)
        cells, nuclei = (tifffile.imread(out / kind / "a.tif") for kind in ("labels", "nuclei"))
        assert np.array_equal(nuclei, cells * (nuclei > 0))
        areas = [int(row["nucleus_area_px"]) for row in rows(out / "objects.csv")]
        assert areas == np.bincount(nuclei.ravel())[1:].tolist() == pytest.approx([314] * count, rel=0.15)


def test_a_size_that_was_only_assumed_is_not_kept(find_in, discs, tmp_path):
    tifffile.imwrite(tmp_path / "in/small.tif", discs(0)[0])
    assert "diameter" not in find_in()
    tifffile.imwrite(tmp_path / "in/later.tif", discs(16)[0])
    assert "diameter" in find_in("--resume")


@pytest.mark.parametrize("flag", ["--resume", "--overwrite"])
def test_results_of_format_4_are_taken_up_whole(flag, cli, tmp_path, rows):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    out, said = tmp_path / "found", "--diameter 16 28 --objects bright --ring 3 --positive c1_ratio>1 --rois --geojson"
    cli("segment", "find", tmp_path / "input", "--out", out, flag, "--workers", 1, *said.split())
    for old in (path for path in STORED.glob("found/**/*.*") if ".rulesight" not in path.parts):
        new = out / old.relative_to(STORED / "found")
        assert new.stat().st_size
        if old.suffix == ".csv":
            columns = list(rows(old)[0])
            assert list(rows(new)[0])[: len(columns)] == columns
            # Nothing tells whether the user has edited these tables.
            if flag == "--resume" and new.read_bytes() != old.read_bytes():
                assert new.with_suffix(".edited.csv").read_bytes() == old.read_bytes()
    for image in rows(out / "images.csv"):
        assert int(image["n_objects"]) == tifffile.imread(out / f"labels/{image['image']}.tif").max() > 0
    assert "Warning: objects.csv" not in cli(
        "segment", "find", tmp_path / "input", "--out", out, "--resume", *said.split()
    )


def test_results_of_format_4_keep_the_files_of_an_image_that_is_gone(cli, tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    (tmp_path / "input/A02.png").unlink()
    flags = "--diameter", 16, 28, "--objects", "bright", "--no-report", "--resume"
    assert "leave out earlier images" in cli("segment", "find", tmp_path / "input", "--out", tmp_path / "found", *flags)
    for name in "labels/A02.tif", "rois/A02.zip", "geojson/A02.geojson":
        assert (tmp_path / "found" / name).read_bytes() == (STORED / "found" / name).read_bytes()
    assert "A02" in (tmp_path / "found/objects.edited.csv").read_text()


def test_stored_work_comes_back_as_it_was_and_builds_only_our_records(tmp_path):
    value = {"sample": Sample("a", 1, np.eye(2), np.array([None, "x"]), None), "window": (slice(1, 2),)}
    write_stored(path := tmp_path / "work", value)
    np.testing.assert_equal(back := read_stored(path), value)
    assert type(back["sample"]) is Sample
    path.write_bytes(path.read_bytes()[:-3])
    assert read_stored(path) is None
    for module in "pathlib", "rulesight.tasks.segment.sizes":
        path.write_text(json.dumps([{"class": [module, "Path", {}]}, []]))
        assert read_stored(path) is None
