import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rulesight
from rulesight.tasks.locate.demo import demo_config


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny):
    stages = {"votes": {"steps": 80}, "imitation": {"steps": 20}, "q": {"steps": 10}}
    return rulesight.train(demo_config(tmp_path_factory.mktemp("locate"), backbone=tiny("dinov2"), **stages)).path


def test_the_first_boxes_find_the_drawn_shapes(run, cli):
    scores = cli("locate", "evaluate", run, run.parent / "val", "--json")
    assert scores["boxes"] == 31
    assert scores["recall_by_boxes"]["0.5"][2] > 0.6
    assert scores["recall"]["0.3"] >= scores["recall"]["0.5"] >= scores["recall"]["0.7"]
    assert sum(scores["action_pairs"].values()) == 15 * scores["images"]


@pytest.mark.parametrize("count", [3, 40])
def test_the_table_the_coco_file_and_python_give_the_same_ranked_boxes(run, cli, tmp_path, count):
    image = run.parent / "val/JPEGImages/002.png"
    cli("locate", "predict", run, image, "--out", tmp_path, "--boxes", count)
    rows = list(csv.DictReader((tmp_path / "boxes.csv").read_text().splitlines()))
    assert list(rows[0]) == ["image", "rank", "x1", "y1", "x2", "y2", "score"]
    assert [(row["image"], int(row["rank"])) for row in rows] == [("002.png", rank + 1) for rank in range(count)]
    found = rulesight.load(run).predict(np.array(Image.open(image)), boxes=count)
    assert [[int(row[name]) for name in ("x1", "y1", "x2", "y2")] for row in rows] == found.boxes.tolist()
    assert (np.diff(found.scores) <= 0).all()
    results = json.loads((tmp_path / "coco_results.json").read_text())
    assert [each["bbox"] for each in results] == np.hstack(
        [found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]]
    ).tolist()
    assert results[0]["image_id"] == 2


def test_a_thin_image_gets_boxes_inside_it(run):
    boxes = rulesight.load(run).predict(np.arange(300, dtype=np.uint8).reshape(1, 300)).boxes
    assert (boxes[:, 1::2] == (0, 1)).all()
    assert ((boxes[:, 0] >= 0) & (boxes[:, 0] < boxes[:, 2]) & (boxes[:, 2] <= 300)).all()


def test_init_keeps_an_earlier_runs_votes(run, tmp_path):
    earlier = rulesight.load(run)
    settings = {"votes": {"steps": 0}, "steps": 1, "data": [run.parent / "val"]}
    later = rulesight.load(rulesight.train(earlier.config.replace(out=tmp_path, init=run, **settings)).path)
    assert later.model.voter.first.weight.equal(earlier.model.voter.first.weight)
    assert later.model.reduction.axes.equal(earlier.model.reduction.axes)


def test_init_from_a_retired_agent_starts_afresh_and_says_so(run, tmp_path, capfd):
    first = Path(__file__).parents[2] / "product/stored/format-1/locate/run"
    rulesight.train(rulesight.load(run).config.replace(out=tmp_path, init=first, steps=1, data=[run.parent / "val"]))
    assert "starts anew" in capfd.readouterr().err
    assert rulesight.load(tmp_path).model.reduction.axes.any()
