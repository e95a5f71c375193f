"""Batches, reports and evaluation, from files to files, with a threshold in place of a trained model."""

import json
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import PIL.Image
import pytest
import tifffile

from rulesight.errors import InputError, RunError
from rulesight.io.images.labels import read_labels, write_labels
from rulesight.tasks.segment.batch.run import predict_files
from rulesight.tasks.segment.evaluate import evaluate
from rulesight.tasks.segment.settings.options import PredictOptions


def square(value=200):
    pixels = np.zeros((40, 60), np.uint8)
    pixels[10:20, 30:40] = value
    return pixels


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(path)


def known(row):
    return " ".join(f"{name}={value}" for name, value in row.items() if value)


def test_a_calibrated_square_gives_the_values_worked_on_paper(tmp_path, predictor, rows):
    path, out = tmp_path / "x.tif", tmp_path / "out"
    tifffile.imwrite(path, square(), imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    result = predict_files(predictor, [path], out, PredictOptions(report=False))
    assert (result.n_images, result.n_objects, result.failures, result.warnings, result.report) == (1, 1, [], [], None)
    assert sorted(each.name for each in out.iterdir()) == [
        ".rulesight",
        "config.toml",
        "images.csv",
        "labels",
        "objects.csv",
        "sizes.csv",
    ]
    assert np.array_equal(read_labels(out / "labels/x.tif"), square(1))
    assert known(*rows(out / "objects.csv")) == (
        "image=x t=0 label=1 x_px=35 y_px=15 x_um=17.5 y_um=7.5 area_px=100 area_um2=25 diameter_px=11.28379 "
        "diameter_um=5.641896 major_px=11.48913 minor_px=11.48913 solidity=1 rule_fit=1 "
        "c1_mean=200 c1_min=200 c1_max=200 c1_sum=20000 confidence=1 perimeter_px=36 perimeter_um=18 "
        "circularity=0.9696274 eccentricity=0 orientation_deg=0 feret_max_px=14.14214 feret_max_um=7.071068 "
        "feret_min_px=10 feret_min_um=5 n_neighbours=0 major_um=5.744563 minor_um=5.744563 c1_median=200 c1_std=0 "
        f"edge_weight={40 * 60 / (29 * 49):.7g}"
    )
    assert known(*rows(out / "images.csv")) == (
        f"image=x t=0 path={path} axes=YX shape=40x60 dtype=uint8 pixel_x_um=0.5 pixel_y_um=0.5 pixel_source=file "
        "n_objects=1 n_flagged=0 n_removed=0 median_diameter_px=11.28379 foreground_frac=0.04166667 "
        "saturated_frac=0 rule_fit=1 status=ok trust=1"
    )


def test_a_stack_has_volumes(tmp_path, predictor, rows):
    stack = np.stack([square(0), square(), square(0)])
    predictor.set(ndim=3)
    metadata = {"axes": "ZYX", "unit": "um", "spacing": 2}
    tifffile.imwrite(tmp_path / "x.tif", stack, imagej=True, resolution=(2, 2), metadata=metadata)
    predict_files(predictor, [tmp_path / "x.tif"], tmp_path / "out")
    (row,) = rows(tmp_path / "out/objects.csv")
    assert [row[name] for name in ("z_px", "z_um", "volume_vox", "volume_um3", "area_px")] == [
        "1.5",
        "3",
        "100",
        "50",
        "",
    ]
    assert read_labels(tmp_path / "out/labels/x.tif").shape == stack.shape


def test_outliers_are_flagged_and_kept(tmp_path, predictor, rows):
    pixels = np.zeros((60, 90), np.uint8)
    pixels[0:10, 2:12] = pixels[14:16, 2:4] = pixels[20:50, 2:32] = 200
    pixels[22:32, 40:50], pixels[24:34, 60:70] = 60, 255
    save(tmp_path / "x.png", pixels)
    predict_files(predictor, [tmp_path / "x.png"], tmp_path / "out")
    assert [row["flags"] for row in rows(tmp_path / "out/objects.csv")] == [
        "border",
        "small",
        "large",
        "shape",
        "saturated",
    ]
    assert rows(tmp_path / "out/images.csv")[0]["flags"].endswith("saturated")


def test_a_range_that_most_objects_miss_gives_a_warning(tmp_path, predictor):
    save(tmp_path / "x.png", np.tile(square(), (2, 3)))
    predictor.set(diameter=(6, 9))
    (warning,) = predict_files(predictor, [tmp_path / "x.png"], tmp_path / "out", PredictOptions(report=False)).warnings
    assert "stated diameters" in warning


def test_a_mixed_batch_finishes_and_accounts_for_every_file(tmp_path, predictor, rows):
    source, out, progress = tmp_path / "in", tmp_path / "out", []
    save(source / "=Kø 细胞, <b>.png", square())
    save(source / "a/blank.png", square(0))
    save(source / "b/colour.png", np.dstack([square(), square(7), square(9)]))
    save(source / "tiny.png", square()[:2])
    (source / "broken.tif").write_bytes(b"II*\0 cut")
    (source / "notes.txt").touch()
    result = predict_files(predictor, [source], out, on_progress=lambda *counts: progress.append(counts))
    assert (result.n_images, result.n_objects, progress[-1]) == (3, 2, (4, 4))
    assert [(row["image"], row["status"], row["n_objects"]) for row in rows(out / "images.csv")] == [
        ("'=Kø 细胞, <b>", "ok", "1"),
        ("a/blank", "blank", "0"),
        ("b/colour", "ok", "1"),
        ("broken", "failed", ""),
        ("tiny", "failed", ""),
    ]
    assert [row["c3_max"] for row in rows(out / "objects.csv")] == ["", "9"]
    assert not read_labels(out / "labels/a/blank.tif").any()
    html = result.report.read_text()
    order = ["broken.tif", "tiny.png is too small", "looks blank", "To measure the accuracy", "Stage 1: evidence"]
    order += ["notes.txt", "torch 2.0"]
    assert sorted(order, key=html.index) == order
    assert "<b>" not in html
    assert not re.search(r'(src|href)="(?!data:|#)', html)


def test_a_batch_in_which_all_fail_still_has_tables_and_a_report(tmp_path, predictor):
    (tmp_path / "x.png").touch()
    result = predict_files(predictor, [tmp_path / "x.png"], tmp_path / "out")
    assert result.failures[0].replace(f"{tmp_path}/", "") in result.report.read_text()
    assert (tmp_path / "out/objects.csv").read_text().startswith("image,plate,well,site,t,label")


def test_a_long_batch_keeps_no_pictures_in_memory(tmp_path, predictor):
    for index in range(12):
        save(tmp_path / f"in/field{index:02}.png", np.tile(square(150 - index), (10, 8)))
    held = []

    def note_memory(done, total):
        if done == 2:  # All imports are done by now.
            tracemalloc.start()
        if done == total:
            held.append(tracemalloc.get_traced_memory()[0])
            tracemalloc.stop()

    predict_files(predictor, [tmp_path / "in"], tmp_path / "out", PredictOptions(workers=1, report=False), note_memory)
    assert 0 < held[0] < 3 * 400 * 480  # one picture in colour


def test_overwrite_removes_earlier_results_and_nothing_else(tmp_path, predictor):
    out = tmp_path / "out"
    for name in "old", "new":
        save(tmp_path / f"{name}.png", square())
    predict_files(predictor, [tmp_path / "old.png"], out)
    save(out / "labels/drawn.tif", square())
    with pytest.raises(RunError, match="--overwrite"):
        predict_files(predictor, [tmp_path / "new.png"], out)
    with pytest.raises(InputError, match="does not exist"):
        predict_files(predictor, [tmp_path / "typo.png"], out, PredictOptions(overwrite=True))
    assert (out / "labels/old.tif").exists()
    predict_files(predictor, [tmp_path / "new.png"], out, PredictOptions(overwrite=True, report=False))
    assert {path.name for path in [*out.glob("*.csv"), *out.glob("labels/*")]} == {
        "sizes.csv",
        "drawn.tif",
        "new.tif",
        "objects.csv",
        "images.csv",
    }


@pytest.mark.parametrize("name", ["labels/x.tif", "objects.csv"])
def test_overwrite_never_replaces_a_file_of_the_users(tmp_path, predictor, name):
    save(tmp_path / "images/x.png", square())
    (tmp_path / "labels").mkdir()
    (tmp_path / name).write_text("a week of work")
    with pytest.raises(RunError, match="is kept"):
        predict_files(predictor, [tmp_path], tmp_path, PredictOptions(overwrite=True))
    assert (tmp_path / name).read_text() == "a week of work"


def test_the_reports_libraries_load_only_for_a_report():
    code = "import sys, rulesight.tasks.segment.batch.run; print({'matplotlib', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_evaluation_scores_the_usable_pairs_and_names_the_rest(tmp_path, predictor):
    for name in "exact", "shifted", "cropped", "broken":
        save(tmp_path / f"images/{name}.png", square())
    save(tmp_path / "labels/exact.png", square(1))
    write_labels(tmp_path / "labels/shifted.tif", np.roll(square(1), 2))  # IoU 80 / 120
    save(tmp_path / "labels/cropped.png", square(1)[:30])
    (tmp_path / "labels/broken.png").touch()
    evaluation = evaluate(predictor, tmp_path)
    scores = json.loads(json.dumps(evaluation.to_dict(), allow_nan=False))
    assert (scores["n_images"], scores["by_iou"]["0.5"]["f1"], scores["by_iou"]["0.75"]["f1"]) == (2, 1, 0.5)
    assert scores["average_precision"] == pytest.approx((1 + 0.4) / 2)
    assert scores["symmetric_best_dice"] == pytest.approx((1 + 0.8) / 2)
    assert "broken.png" in evaluation.failures[0]
    assert "cropped.png has shape (30, 60)" in evaluation.failures[1]
    assert re.search(r"0\.75 +0\.500 +0\.500 +0\.500 +1 +1 +1", evaluation.to_text())


def test_evaluation_refuses_data_that_it_cannot_score(tmp_path, predictor):
    save(tmp_path / "images/x.png", square())
    with pytest.raises(InputError, match="labels is not a folder"):
        evaluate(predictor, tmp_path)
    (tmp_path / "labels").mkdir()
    with pytest.raises(InputError, match=r"x\.png has no labels"):
        evaluate(predictor, tmp_path)
    (tmp_path / "labels/x.png").touch()
    with pytest.raises(InputError, match="No image could be scored"):
        evaluate(predictor, tmp_path)
