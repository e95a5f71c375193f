import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import rulesight
from rulesight.runs import RunFolder
from rulesight.tasks.fewshot.demo import demo_config, draw_view
from rulesight.tasks.fewshot.predictor import FewshotPredictor


@pytest.fixture(scope="module")
def root(tmp_path_factory, tiny):
    root = tmp_path_factory.mktemp("fewshot")
    rulesight.train(demo_config(root, side=64, backbone=tiny("dinov2"), steps=100))
    return root


@pytest.fixture
def data(root, tmp_path):
    shutil.copy(root / "classes.txt", tmp_path)
    return shutil.copytree(root / "train", tmp_path / "data")


@pytest.fixture
def train(cli, tiny, data):
    def run(*flags, out="run", **expected):
        paths = data, "--classes", data.parent / "classes.txt", "--out", data.parent / out
        return cli("fewshot", "train", *paths, "--backbone", tiny("dinov2"), "--steps", 100, *flags, **expected)

    return run


def rewrite(path, change):
    Image.fromarray(change(np.array(Image.open(path).convert("RGB")))).save(path)


def test_the_prompts_learn_the_drawn_views_from_chance(root, cli):
    assert RunFolder(root / "run").read_curves()["prompts"]["val/score"][0][1] < 50
    scores = cli("fewshot", "evaluate", root / "run", root / "val", "--json")
    assert scores["miou"] > 90
    assert list(scores["iou"]) == ["field", "pond", "road"]


def test_predict_writes_indices_colours_and_areas_that_agree(root, cli, tmp_path):
    cli("fewshot", "predict", root / "run", root / "val", "--out", tmp_path)
    labels = Image.open(tmp_path / "labels/view0.png")
    assert labels.mode == "P"
    assert np.array_equal(labels.convert("RGB"), Image.open(tmp_path / "colours/view0.png"))
    assert np.array_equal(
        labels, rulesight.load(root / "run").predict(Image.open(root / "val/images/view0.png")).labels
    )
    rows = [
        row for row in csv.DictReader((tmp_path / "areas.csv").read_text().splitlines()) if row["image"] == "view0.png"
    ]
    assert [int(row["pixels"]) for row in rows] == np.bincount(np.ravel(labels)).tolist()
    assert "pond" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("shape", [(1, 1), (5, 300), (300, 621)])
def test_images_of_any_size_are_mapped(root, shape):
    window = tuple(map(slice, shape))
    picture, mask = (
        np.pad(each, [(0, 600)] * 2 + [(0, 0)] * (each.ndim - 2), "wrap")
        for each in draw_view(np.random.default_rng(5), 64)
    )
    labels = rulesight.load(root / "run").predict(picture[window]).labels
    assert labels.shape == shape
    assert (labels == mask[window]).mean() > 0.85 or shape == (1, 1)


def test_a_geotiffs_place_carries_over_and_gives_square_metres(root, cli, tmp_path):
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 3072, 0, 1, 32640, 3076, 0, 1, 9001)
    tags = [(33550, 12, 3, (0.5, 0.5, 0)), (33922, 12, 6, (0, 0, 0, 320000.5, 2770000, 0)), (34735, 3, len(keys), keys)]
    tags.append((34737, 2, 0, "Gauß-Krüger|".encode()))
    pixels = np.array(Image.open(root / "val/images/view0.png"))
    pixels[:16] = 0
    tifffile.imwrite(tmp_path / "=map.tif", pixels, extratags=[*tags, (42113, 2, 0, "0")])
    cli("fewshot", "predict", root / "run", tmp_path / "=map.tif", "--out", tmp_path / "out", "--no-report")
    with (
        tifffile.TiffFile(tmp_path / "=map.tif") as source,
        tifffile.TiffFile(tmp_path / "out/labels/=map.tif") as labels,
    ):
        assert labels.pages.first.tags.valueof(34737) == "Gauß-Krüger|"
        assert labels.geotiff_metadata == source.geotiff_metadata
        assert np.array_equal(labels.asarray(), Image.open(tmp_path / "out/labels/=map.png"))
    rows = list(csv.DictReader((tmp_path / "out/areas.csv").read_text().splitlines()))
    assert sum(float(row["area_m2"]) for row in rows) == 24 * 32
    assert sum(float(row["share"]) for row in rows) == pytest.approx(1)
    assert rows[0]["image"] == "'=map.tif"


@pytest.mark.parametrize("marks_only_the_new_class", [False, True])
def test_a_new_class_is_learned_and_the_old_prompts_do_not_change(root, data, train, cli, marks_only_the_new_class):
    train("--ignore", "Pond", out="base")
    assert 1 not in rulesight.load(data.parent / "base").predict(Image.open(data / "images/view0.png")).labels
    if marks_only_the_new_class:
        for path in data.glob("labels/*"):
            Image.fromarray(np.where(np.array(Image.open(path)) == 1, 1, 3).astype(np.uint8)).save(path)
    with (data.parent / "classes.txt").open("a") as file:
        file.write("other #FFFFFF\n")
    assert "Learning only: pond" in train("--init", data.parent / "base", "--ignore", "other")
    before, after = (RunFolder(data.parent / name).read_weights() for name in ("base", "run"))
    assert all(torch.equal(before[name], after[name]) for name in before.keys() - {"plan", "design"})
    image = Image.open(root / "val/images/view0.png")
    old, new = (rulesight.load(data.parent / name).predict(image).labels for name in ("base", "run"))
    assert np.array_equal(new[new != 1], old[new != 1])
    assert min(cli("fewshot", "evaluate", data.parent / "run", root / "val", "--json")["iou"].values()) > 80
    assert "no class that" in train("--init", data.parent / "run", "--ignore", "other", out="again", code=2)


def test_a_run_of_format_1_can_be_given_a_new_class(data, cli, tmp_path):
    first = Path(__file__).parents[2] / "product/stored/format-1/fewshot/run"
    for path in data.glob("images/*"):
        rewrite(path, lambda picture: np.where(np.arange(64)[:, None, None] < 16, np.uint8(250), picture))
        rewrite(
            data / "labels" / path.name, lambda mask: np.where(np.arange(64)[:, None, None] < 16, np.uint8(255), mask)
        )
    with (tmp_path / "classes.txt").open("a") as file:
        file.write("snow #FFFFFF\n")
    flags = "--classes", tmp_path / "classes.txt", "--init", first, "--steps", 100
    cli("fewshot", "train", data, *flags, "--out", tmp_path / "run")
    before, after = (RunFolder(path).read_weights() for path in (first, tmp_path / "run"))
    assert all(torch.equal(before[name], after[name]) for name in before.keys() - {"plan", "design", "channels"})
    assert cli("fewshot", "evaluate", tmp_path / "run", data, "--json")["iou"]["snow"] > 80


def test_pixels_without_data_are_neither_learned_nor_scored(root, data, train, cli):
    (data.parent / "classes.txt").write_text("field\npond\nroad\nsnow")
    for path in list(data.glob("images/*")):
        pixels, mask = np.array(Image.open(path)), np.array(Image.open(data / "labels" / path.name))
        pixels[:24], mask[:24] = 0, 3
        tifffile.imwrite(path.with_suffix(".tif"), pixels, extratags=[(42113, 2, 0, "0")])
        Image.fromarray(mask).save(data / "labels" / path.name)
        path.unlink()
    assert "'snow', which no mask" in train(code=2)
    scores = []
    for index in range(2):
        for path in data.glob("labels/*"):
            Image.fromarray(np.where(np.arange(64)[:, None] < 24, np.uint8(index), Image.open(path))).save(path)
        scores.append(cli("fewshot", "evaluate", root / "run", data, "--json"))
    assert scores[0] == scores[1]
    assert scores[0]["pixel_accuracy"] > 80


def test_workers_give_the_same_files_and_name_a_bad_one(root, data, cli, tmp_path, monkeypatch):
    (data / "images/view1.png").write_bytes((data / "images/view1.png").read_bytes()[:300])
    predict = "fewshot", "predict", root / "run", data, "--no-report", "--device", "cpu", "--workers"
    cli(*predict, 1, "--out", tmp_path / "1", code=1)
    classify, parent = FewshotPredictor.classify, os.getpid()
    monkeypatch.setattr(FewshotPredictor, "classify", lambda *given: os.getpid() != parent and classify(*given))
    assert "view1.png" in cli(*predict, 2, "--out", tmp_path / "2", code=1)
    for name in "areas.csv", "labels/view0.png", "labels/view2.png":
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


def spoil_size(data):
    rewrite(data / "labels/view1.png", lambda mask: mask[:50])


def spoil_colour(data):
    rewrite(data / "labels/view1.png", lambda mask: np.where(np.arange(64)[:, None] < 9, np.uint8([1, 2, 3]), mask))


@pytest.mark.parametrize(
    ("spoil", "fragments"),
    [
        (spoil_size, ["view1.png", "64 x 50", "64 x 64"]),
        (spoil_colour, ["view1.png", "#010203"]),
        (lambda data: (data / "labels/view2.png").unlink(), ["view2.png has no mask"]),
        (lambda data: (data.parent / "classes.txt").write_text("field\npond\nroad\nsnow"), ["classes.txt", "'snow'"]),
    ],
)
def test_bad_input_is_named_before_anything_is_written(data, train, spoil, fragments):
    spoil(data)
    message = train(code=2).splitlines()[-1]
    assert all(fragment in message for fragment in fragments)
    assert not (data.parent / "run").exists()


def test_stray_pixels_get_a_warning(data, train):
    rewrite(data / "labels/view1.png", lambda mask: mask * (np.arange(64 * 64) > 2).reshape(64, 64, 1))
    assert "view1.png has 3 pixels of a colour" in train("--steps", 1)


def test_a_model_that_cannot_be_had_gets_one_line_with_the_remedy(train, tiny, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "give --backbone that folder" in train("--backbone", "nobody/nothing", code=2).splitlines()[-1]
    assert "is a seggpt model" in train("--backbone", tiny("seggpt"), code=2)


def test_one_bad_image_stops_no_other_and_overwrite_spares_the_users_files(root, data, cli):
    (data / "images/bad.png").write_bytes(b"no image")
    predict = "fewshot", "predict", root / "run", data, "--no-report", "--out"
    assert "bad.png" in cli(*predict, data.parent / "out", code=1)
    assert len(list(data.parent.glob("out/labels/*"))) == 3
    assert "--overwrite" in cli(*predict, data.parent / "out", code=2)
    cli(*predict, data.parent / "out", "--overwrite", code=1)
    assert "is kept" in cli(*predict, data, "--overwrite", code=2)
    assert (data / "labels/view0.png").read_bytes() == (root / "train/labels/view0.png").read_bytes()


def test_two_processes_count_each_validation_pixel_once(root, tiny, torchrun, tmp_path):
    out = torchrun(
        "-m", "rulesight", "fewshot", "train", "--config", root / "run/config.toml", "--out", tmp_path, "--steps", 50
    )
    assert out.count("Report:") == 1
    alone, together = (RunFolder(path).read_curves()["prompts"] for path in (root / "run", tmp_path))
    assert together["val/pixels"][0] == alone["val/pixels"][0]
    assert together["val/score"][-1][1] > 80
