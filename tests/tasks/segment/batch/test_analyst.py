"""Plates, channels, time series, tiles, workers and resuming, from files to files."""

import json
import multiprocessing
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from rulesight.errors import RunError
from rulesight.tasks.segment.batch import writing
from rulesight.tasks.segment.batch.run import predict_files
from rulesight.tasks.segment.batch.writing import Canvas
from rulesight.tasks.segment.settings.options import PredictOptions

PATTERN = r"(?P<plate>p\d)/(?P<well>[A-H]\d\d)_s(?P<site>\d)_w(?P<channel>\d)"


def discs(*centres, radius=6, shape=(64, 96)):
    y, x = np.indices(shape) + 0.5
    return sum((200 * (np.hypot(y - row, x - column) < radius) for row, column in centres), 0 * y).astype(np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, **options)


@pytest.fixture
def predict(predictor, tmp_path):
    def run(out="out", on_progress=None, **options):
        options = PredictOptions(**{"report": False} | options)
        return predict_files(predictor, [tmp_path / "in"], tmp_path / out, options, on_progress)

    return run


def tables(folder):
    return [(folder / name).read_text() for name in ("objects.csv", "images.csv")]


def test_a_time_series_has_a_row_for_each_frame(predict, tmp_path, rows):
    frames = np.stack([discs((20, 20), (40, 60)), discs(), discs((22, 20), (40, 70))])
    save(tmp_path / "in/x.tif", frames, imagej=True, metadata={"axes": "TYX"})
    assert "x, t = 1: It looks blank" in predict(report=True).warnings[0]
    assert [(row["t"], row["n_objects"]) for row in rows(tmp_path / "out/images.csv")] == [
        ("0", "2"),
        ("1", "0"),
        ("2", "2"),
    ]
    assert [row["t"] + row["label"] for row in rows(tmp_path / "out/objects.csv")] == ["01", "02", "21", "22"]
    with tifffile.TiffFile(tmp_path / "out/labels/x.tif") as written:
        assert written.series[0].axes == "TYX"
        assert ((written.asarray() > 0) == (frames > 0)).all()


def test_scenes_and_equal_names_get_files_of_their_own(predict, tmp_path):
    save(tmp_path / "in/a/x.tif", discs((20, 20)))
    save(tmp_path / "in/b/x.tif", discs((20, 20), (40, 60)))
    with tifffile.TiffWriter(tmp_path / "in/two.ome.tif") as writer:
        writer.write(discs((20, 20)))
        writer.write(discs((20, 20), shape=(40, 40)))
    assert predict().n_objects == 5
    written = {path.relative_to(tmp_path / "out/labels").as_posix() for path in tmp_path.glob("out/labels/**/*.tif")}
    assert written == {"a/x.tif", "b/x.tif", "two_s1.tif", "two_s2.tif"}


def test_a_plate_joins_channels_and_fails_only_the_well_that_lacks_one(predict, tmp_path, rows):
    for well, channel in ("A01", 1), ("A01", 2), ("A02", 1), ("B03", 1), ("B03", 2):
        save(tmp_path / f"in/p1/{well}_s1_w{channel}.tif", discs((20, 20)) // (1 if channel == 2 else 20))
    assert all("--channel" in failure for failure in predict("first", pattern=PATTERN).failures if "A02" not in failure)
    result = predict(pattern=PATTERN, channel=2, report=True)
    statuses = [(row["plate"], row["well"], row["site"], row["status"]) for row in rows(tmp_path / "out/images.csv")]
    assert statuses == [("p1", "A01", "1", "ok"), ("p1", "A02", "1", "failed"), ("p1", "B03", "1", "ok")]
    assert [(row["c1_mean"], row["c2_mean"]) for row in rows(tmp_path / "out/objects.csv")] == [("10", "200")] * 2
    assert "by well" in result.report.read_text()


def test_the_runs_channel_must_be_there(predict, predictor, tmp_path):
    predictor.set(channel=2)
    save(tmp_path / "in/x.tif", discs((20, 20)))
    assert "x.tif" in predict().failures[0]
    assert predict("other", channel=1).n_objects == 1


def test_one_truncated_file_of_three_fails_alone(predict, tmp_path, rows):
    for name in "abc":
        save(tmp_path / f"in/{name}.tif", discs((20, 20)))
    (tmp_path / "in/b.tif").write_bytes((tmp_path / "in/b.tif").read_bytes()[:3000])
    predict()
    assert [(row["status"], row["n_objects"]) for row in rows(tmp_path / "out/images.csv")] == [
        ("ok", "1"),
        ("failed", ""),
        ("ok", "1"),
    ]


def test_only_drop_removes_objects_and_they_are_counted(predict, tmp_path, rows):
    save(tmp_path / "in/x.tif", discs((2, 20), (40, 60)))
    assert predict(drop=["border"]).n_removed == 1
    assert [(row["label"], row["x_px"]) for row in rows(tmp_path / "out/objects.csv")] == [("1", "60")]
    assert (tifffile.imread(tmp_path / "out/labels/x.tif") == discs((40, 60)) // 200).all()


def test_parents_region_and_truth(predict, tmp_path, rows):
    save(tmp_path / "in/x.tif", discs((20, 20), (20, 50), (40, 60), (40, 85)))
    x = np.indices((64, 96))[1]
    save(tmp_path / "cells/x.tif", np.select([x < 18, x < 35], [4, 900]).astype(np.uint16))
    save(tmp_path / "region.tif", (x < 62).astype(np.uint8))
    save(tmp_path / "truth/x.tif", discs((20, 20)) // 200 + discs((55, 10)) // 100)
    result = predict(parents=tmp_path / "cells", region=tmp_path / "region.tif", truth=tmp_path / "truth")
    objects = rows(tmp_path / "out/objects.csv")
    assert [(row["parent"], "border" in row["flags"]) for row in objects] == [("900", False), ("", False), ("", True)]
    assert "IoU 0.5: precision 0.333, recall 0.500" in result.to_text()


@pytest.mark.parametrize("tile", [None, 48])
def test_an_object_is_right_if_it_holds_exactly_one_dot(tile, predict, predictor, tmp_path):
    """The first disc lies on a seam, with its dot beyond it. The others have two dots and none."""
    for name in "x", "uncounted":
        save(tmp_path / f"in/{name}.tif", discs((20, 46), (20, 20), (40, 70)))
    (tmp_path / "dots").mkdir()
    (tmp_path / "dots/x.csv").write_text("x,y\n50,20\n18,20\n22,20\n5,60\n")
    result = predict(truth=tmp_path / "dots", tile=tile)
    assert "By the dots: precision 0.333, recall 0.250" in result.to_text()
    assert "1 of the 2 images" in result.warnings[0]
    (tmp_path / "dots/x.csv").write_text("x,y\n50,20\n18,20\n")
    predictor.calls = 0
    assert "precision 0.667, recall 1.000" in predict(truth=tmp_path / "dots", tile=tile, resume=True).to_text()
    assert predictor.calls == 0


def test_discs_of_30_pixels_are_at_odds_with_a_range_of_5_to_10(predict, predictor, tmp_path, rows):
    predictor.set(diameter=(5, 10))
    save(tmp_path / "in/x.tif", discs((50, 50), (50, 150), (140, 100), radius=15, shape=(200, 200)))
    assert int(predict().warnings[0].split()[4]) == pytest.approx(30, abs=4)
    assert rows(tmp_path / "out/images.csv")[0]["flags"] == "prior"


def test_flags_follow_the_pixel_size(predict, predictor, tmp_path, rows):
    predictor.set(diameter=("4um", "10um"), pixel_um=0.5)
    for name, per_micrometre in ("as_trained", 2), ("coarse", 1), ("fine", 4):
        save(
            tmp_path / f"in/{name}.tif",
            discs((20, 20)),
            imagej=True,
            resolution=(per_micrometre,) * 2,
            metadata={"unit": "um"},
        )
    save(tmp_path / "in/printed.tif", discs((20, 20)), resolution=(72, 72), resolutionunit="inch")
    assert "--pixel-size" in predict().failures[0]
    assert [row["flags"] for row in rows(tmp_path / "out/objects.csv")] == ["", "large", "small"]


def test_70000_objects_stay_distinct(predict, tmp_path):
    pixels = np.zeros((560, 500), np.uint8)
    pixels[::2, ::2] = 200
    save(tmp_path / "in/x.tif", pixels)
    predict()
    labels = tifffile.imread(tmp_path / "out/labels/x.tif")
    assert (labels.dtype, len(np.unique(labels))) == (np.uint32, 70_001)


@pytest.mark.parametrize("ndim", [2, 3])
def test_tiles_give_the_objects_of_the_whole(ndim, predict, predictor, tmp_path, rows):
    """One disc lies on the corner of four tiles, one on a seam, one at the edge, and one is far beyond the margin."""
    pixels = discs((128, 128), (60, 128), (128, 2), (30, 30), shape=(256, 384))
    pixels[200:206, 40:340] = 200
    pixels = pixels if ndim == 2 else np.stack([0 * pixels, pixels, 0 * pixels])
    predictor.set(ndim=ndim)
    for folder in "in", "truth":
        save(
            tmp_path / folder / "x.tif",
            pixels,
            tile=(32, 32),
            photometric="minisblack",
            metadata={"axes": "ZYX"[-ndim:]},
        )
    options = {"truth": tmp_path / "truth", "drop": ["border"], "geojson": True, "rois": True, "report": True}
    results = [predict(out, tile=tile, **options) for out, tile in (("whole", None), ("tiled", 128))]
    assert predictor.calls > 6
    assert [(each.n_objects, each.n_removed, each.matches["0.75"].false_negatives) for each in results] == [
        (4, 1, 1)
    ] * 2
    whole, tiled = (rows(tmp_path / out / "objects.csv") for out in ("whole", "tiled"))
    labels = tifffile.imread(tmp_path / "tiled/labels/x.tif")
    assert np.bincount(labels.ravel())[1:].tolist() == [int(row["area_px"] or row["volume_vox"]) for row in tiled]
    assert {(*(row | {"label": 0}).values(),) for row in whole} == {(*(row | {"label": 0}).values(),) for row in tiled}
    assert len(json.loads((tmp_path / "tiled/geojson/x.geojson").read_text())["features"]) == 4
    assert len(zipfile.ZipFile(tmp_path / "tiled/rois/x.zip").namelist()) == 4


windows = st.tuples(*(st.lists(st.integers(0, side), min_size=2, max_size=2).map(sorted) for side in (2, 150, 1100)))


@given(st.lists(windows, min_size=1, max_size=4))
def test_a_canvas_acts_as_an_array(tmp_path_factory, painted):
    canvas, array = Canvas((2, 150, 1100), tmp_path_factory.getbasetemp()), np.zeros((2, 150, 1100), np.int32)
    for value, ends in enumerate(painted, start=1):
        window = tuple(slice(*pair) for pair in ends)
        assert (canvas[window] == array[window]).all()
        array[window] = value
        canvas.paint(window, array[window])
    assert (canvas[(slice(None),)] == array).all()
    canvas.close()


@pytest.fixture
def four(tmp_path):
    for index in range(4):
        save(tmp_path / f"in/{index}.tif", discs(*[(20, 15 + 20 * each) for each in range(index + 1)]))


def stop_after(count):
    def on_progress(done, total):
        if done == count:
            raise KeyboardInterrupt

    return on_progress


@pytest.mark.usefixtures("four")
def test_a_stopped_batch_resumes_to_the_same_tables(predict, predictor, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        predict(on_progress=stop_after(2))
    predict(resume=True)
    assert predictor.calls == 4
    predict("unbroken")
    assert tables(tmp_path / "out") == tables(tmp_path / "unbroken")


@pytest.mark.usefixtures("four")
def test_a_resume_repeats_just_what_changed(predict, predictor, tmp_path):
    def repeated(**options):
        predictor.calls = 0
        predict(resume=True, **options)
        return predictor.calls

    assert [repeated(), repeated(report=True)] == [4, 0]
    save(tmp_path / "in/0.tif", discs((30, 30), (30, 60)))
    (tmp_path / "out/labels/1.tif").unlink()
    assert [repeated(), repeated(rois=True), repeated()] == [1, 0, 0]
    assert tifffile.imread(tmp_path / "out/labels/1.tif").max() == 2
    assert not list(tmp_path.glob("out/rois/*"))
    predictor.stamp = "another model"
    assert repeated() == 4


def test_a_stopped_slide_keeps_its_finished_tiles(predict, predictor, tmp_path):
    save(tmp_path / "in/x.tif", discs((128, 128), shape=(256, 256)))
    with pytest.raises(KeyboardInterrupt):
        predict(tile=128, on_progress=stop_after(3))
    assert predict(tile=128, resume=True).n_objects == 1
    assert predictor.calls == 4
    assert not list(tmp_path.glob("out/**/*.npz"))


@pytest.mark.usefixtures("four")
def test_a_full_disk_loses_nothing_that_was_finished(predict, predictor, tmp_path, monkeypatch):
    write_labels = writing.write_labels

    def fill_up(path, *arguments, **options):
        if path.stem == "2":
            raise OSError(28, "No space left on device")
        write_labels(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(writing, "write_labels", fill_up)
        with pytest.raises(RunError, match=r"No space left.*--resume"):
            predict()
    assert predict(resume=True).n_objects == 10
    assert predictor.calls == 4


@pytest.mark.usefixtures("four")
def test_a_file_that_kills_its_worker_fails_alone(predict, tmp_path, rows):
    PIL.Image.new("L", (20, 20), 13).save(tmp_path / "in/1b.png")
    (failure,) = predict(workers=2).failures
    assert "1b.png killed its worker" in failure
    assert [row["n_objects"] for row in rows(tmp_path / "out/images.csv")] == ["1", "2", "", "3", "4"]


@pytest.mark.usefixtures("four")
def test_a_second_batch_on_one_folder_is_refused(predict):
    refused = []

    def intrude(done, total):
        with pytest.raises(RunError, match="Another prediction") as caught:
            predict(overwrite=True)
        refused.append(caught)

    assert predict(on_progress=intrude).n_objects == 10
    assert refused


@pytest.mark.parametrize(
    "wrong", [{"channel": "3", "resume": True}, {"channel": "3", "overwrite": True}, {"resume": True}]
)
def test_a_wrong_channel_costs_no_finished_result(wrong, tmp_path, predict, predictor):
    save(tmp_path / "in/x.tif", np.stack([discs((20, 20)), discs()]), imagej=True, metadata={"axes": "CYX"})
    predict(channel="1")
    assert predict(**wrong).n_images == 0
    predictor.calls = 0
    assert predict(channel="1", resume=True).n_objects == 1
    assert predictor.calls == 0


@pytest.mark.parametrize("wrong", [{"channel": "3"}, {}])
def test_a_call_that_fails_altogether_does_not_block_the_corrected_one(wrong, tmp_path, predict):
    save(tmp_path / "in/x.tif", np.stack([discs((20, 20)), discs()]), imagej=True, metadata={"axes": "CYX"})
    assert predict(**wrong).n_images == 0
    assert predict(channel="1").n_objects == 1


def test_a_resume_says_when_the_tables_lose_earlier_images(tmp_path, predict):
    save(tmp_path / "in/a.tif", discs((20, 20)))
    assert predict().warnings == []
    (tmp_path / "in/a.tif").rename(tmp_path / "in/b.tif")
    assert "leave out earlier images" in predict(resume=True).warnings[0]


def test_a_stray_channel_file_fails_no_other_site_and_unmatched_images_warn(tmp_path, predict):
    for name in "A01_s1_w1", "A01_s1_w2", "A01_s1_w3", "A02_s1_w1", "A02_s1_w2", "A03_s1_w1", "A03_s1_w2", "A4_s1_w1":
        save(tmp_path / f"in/p1/{name}.tif", discs((20, 20)))
    result = predict(pattern=PATTERN, channel="1")
    assert (result.n_images, result.failures) == (3, [])
    assert "A4_s1_w1.tif" in result.warnings[0]


def test_channels_in_another_order_are_put_in_one(tmp_path, predict, rows):
    stains = {"DAPI": discs((20, 20)), "GFP": discs((20, 20)) // 10}
    for names in ["DAPI", "GFP"], ["GFP", "DAPI"]:
        metadata = {"axes": "CYX", "Channel": {"Name": names}}
        save(tmp_path / f"in/{names[0]}.ome.tif", np.stack([stains[name] for name in names]), metadata=metadata)
    assert "1 is DAPI, 2 is GFP" in predict(channel="1").warnings[0]
    assert [(row["c1_mean"], row["c2_mean"]) for row in rows(tmp_path / "out/objects.csv")] == [("200", "20")] * 2
    for name in "ab":  # The order of a resumed batch stays, although most of its images now have another.
        shutil.copy(tmp_path / "in/GFP.ome.tif", tmp_path / f"in/{name}.ome.tif")
    predict(channel="1", resume=True)
    assert [row["c1_mean"] for row in rows(tmp_path / "out/objects.csv")] == ["200"] * 4


def test_true_objects_outside_the_region_are_not_missed(tmp_path, predict):
    save(tmp_path / "in/x.tif", discs((20, 20), (20, 70)))
    save(tmp_path / "truth.tif", discs((20, 20)) + discs((20, 70)) // 2)
    save(tmp_path / "left.tif", discs((20, 20), radius=20))
    assert predict(truth=tmp_path / "truth.tif", region=tmp_path / "left.tif").matches["0.5"].recall == 1


def test_a_run_folder_is_refused_as_output(tmp_path, predict):
    save(tmp_path / "in/x.tif", discs((20, 20)))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/run.json").touch()
    with pytest.raises(RunError, match="is a run folder"):
        predict(overwrite=True)


def visible(folder):
    return {path.name: path.read_bytes() for path in [*folder.glob("*.*"), *folder.glob("labels/*")] if path.is_file()}


@pytest.mark.usefixtures("four")
def test_a_stopped_overwrite_keeps_the_earlier_results_and_can_be_resumed(predict, predictor, tmp_path):
    predict(report=True)
    before = visible(tmp_path / "out")
    (tmp_path / "in/3.tif").unlink()
    save(tmp_path / "in/0.tif", discs((30, 30), (30, 60)))
    with pytest.raises(KeyboardInterrupt):
        predict(overwrite=True, on_progress=stop_after(2))
    assert visible(tmp_path / "out") == before
    predictor.calls = 0
    assert [predict(resume=True).n_objects for _ in range(2)] == [2 + 2 + 3] * 2
    assert predictor.calls == 1
    assert visible(tmp_path / "out").keys() == before.keys() - {"3.tif", "report.html"}


@pytest.mark.parametrize("flag", ["resume", "overwrite"])
def test_pixels_that_cannot_be_read_cost_no_result_and_no_column(flag, predict, tmp_path):
    save(tmp_path / "in/x.tif", np.stack([discs((20, 20))] * 2), imagej=True, metadata={"axes": "CYX"})
    predict(channel="1")
    before = visible(tmp_path / "out")
    save(tmp_path / "in/x.tif", np.full((2, 64, 96), np.nan, "f4"), imagej=True, metadata={"axes": "CYX"})
    assert len(predict(channel="1", **{flag: True}).failures) == 1
    assert visible(tmp_path / "out") == before
    predict("fresh", channel="1")
    for table in "objects.csv", "images.csv":
        assert visible(tmp_path / "fresh")[table].splitlines()[0] == before[table].splitlines()[0]


@pytest.mark.usefixtures("four")
def test_finished_inputs_that_go_or_change_are_shown_as_outlines_only(predict, tmp_path):
    def meddle(done, total):
        if done == total:
            (tmp_path / "in/0.tif").unlink(missing_ok=True)
            save(tmp_path / "in/1.tif", discs(shape=(30, 30)))
            (tmp_path / "in/2.tif").write_text("no image")

    assert predict(report=True, on_progress=meddle).report.read_text().count('"jpeg":') == 1


@pytest.mark.usefixtures("four")
def test_a_worker_that_is_killed_as_it_writes_leaves_no_unfinished_file(predict, tmp_path, monkeypatch):
    if multiprocessing.get_start_method() != "fork":
        pytest.skip("only forked workers inherit the fault")
    rename = Path.replace
    monkeypatch.setattr(Path, "replace", lambda path, to: os._exit(1) if to.name == "2.tif" else rename(path, to))
    assert len(predict(workers=2).failures) == 1
    assert not list(tmp_path.rglob(".partial-*"))
