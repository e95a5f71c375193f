"""`evaluate --compare` on real runs with filter evidence, which train in seconds."""

import json
import re

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import rulesight
from rulesight.cli.main import main
from rulesight.errors import ConfigError
from rulesight.metrics.overlap import Overlap
from rulesight.tasks.segment.learn.compare import METHODS, Comparison
from rulesight.tasks.segment.learn.networks.embedder import Embedder
from rulesight.tasks.segment.learn.networks.run_model import Model


def write_data(folder, ndim):
    """Write an image of three balls, two of which touch, and a blank field that is labelled with the same three."""
    position = np.moveaxis(np.indices((28, 40, 90)[-ndim:]), 0, -1)
    distances = np.array([np.linalg.norm(position - (14, 20, x)[-ndim:], axis=-1) for x in (15, 34, 70)])
    labels = ((distances.argmin(0) + 1) * (distances.min(0) < 10)).astype(np.uint8)
    noise = np.random.default_rng(0).normal(0, 2, labels.shape)
    image = (20 + 150 * ndimage.gaussian_filter(1.0 * (labels > 0), 1) + noise).astype(np.uint8)
    halves = (2 * labels + (position[..., -2] > 20)) * (labels > 0)
    for name, pixels in {"images": image, "labels": labels, "halves": halves.astype(np.uint8)}.items():
        (folder / name).mkdir(parents=True)
        for file, values in ("balls", pixels), ("blank", pixels * (name != "images")):
            tifffile.imwrite(folder / name / f"{file}.tif", values, imagej=True, metadata={"axes": "ZYX"[-ndim:]})
    return folder


def train(data, out, **settings):
    small = {"diameter": (16, 28), "evidence": "filters", "steps": 3, "tensorboard": False, "policy": {"width": 8}}
    return rulesight.train(rulesight.SegmentConfig(images=data / "images", out=out, **small, **settings)).path


@pytest.fixture(scope="module", params=[2, 3])
def run_and_data(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    data = write_data(folder / "data", request.param)
    return train(data, folder / "run", labels=data / "labels" if request.param == 3 else None), data


@pytest.fixture
def evaluate(run_and_data, capsys):
    def run(*flags):
        capsys.readouterr()
        assert main(["segment", "evaluate", *map(str, (*run_and_data, *flags))]) == 0
        return json.loads(capsys.readouterr().out) if "--json" in flags else capsys.readouterr().out

    return run


@pytest.mark.parametrize("own_superpixels", [False, True])
def test_compare_adds_one_key_and_the_ceiling_is_at_least_the_policy(evaluate, run_and_data, own_superpixels):
    flags = ["--json", *(["--superpixels", run_and_data[1] / "halves"] if own_superpixels else [])]
    plain, scores = evaluate(*flags), evaluate(*flags, "--compare")
    compared = scores.pop("compare")
    assert scores == plain
    assert tuple(compared) == METHODS
    ceiling, policy = compared["superpixel_ceiling"], compared["policy"]
    assert policy["pooled"]["f1_0.5"] == plain["by_iou"]["0.5"]["f1"]
    assert ceiling["mean"]["average_precision"] >= policy["mean"]["average_precision"]
    # All three balls are found in one image, and missed in the blank one.
    assert [ceiling[part]["f1_0.5"] for part in ("pooled", "mean", "std")] == pytest.approx([2 / 3, 0.5, 0.5])
    if own_superpixels:
        assert ceiling["mean"]["symmetric_best_dice"] == 0.5  # The user's outlines stay exact.


def test_the_text_has_a_row_for_each_method_and_the_graph_is_built_once(evaluate, monkeypatch):
    calls, regions = [], Model.regions
    monkeypatch.setattr(Model, "regions", lambda model, image: calls.append(image) or regions(model, image))
    text = evaluate("--compare")
    assert len(calls) == 3  # and for a run without embeddings, an excerpt to learn them on and one to judge by
    assert text.startswith(evaluate().rstrip())
    assert all(re.search(rf"^{method.replace('_', ' ')}( +\d+\.\d{{3}}){{9}}$", text, re.M) for method in METHODS)


def test_embeddings_are_trained_only_when_asked_for_and_prediction_leaves_them_alone(
    run_and_data, tmp_path, monkeypatch
):
    plain = rulesight.load(run_and_data[0])
    assert "embeddings" not in plain.folder.info.stages
    assert not [name for name in plain.folder.read_weights() if name.startswith("embedder")]
    predictor = rulesight.load(train(run_and_data[1], tmp_path, init=run_and_data[0], embeddings={"loss": "affinity"}))
    assert "embeddings" in predictor.folder.info.stages
    assert [name for name in predictor.folder.read_weights() if name.startswith("embedder")]
    monkeypatch.setattr(Embedder, "forward", lambda *_: pytest.fail("the embeddings were computed"))
    assert not predictor.predict(tifffile.imread(run_and_data[1] / "images/balls.tif")).blank


def test_the_loss_with_labels_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ConfigError, match="--labels"):
        train(write_data(tmp_path / "data", 2), tmp_path / "run", embeddings={"loss": "labels"})
    assert not (tmp_path / "run").exists()


def test_pooled_scores_weigh_objects_and_means_weigh_images():
    comparison = Comparison()
    comparison.add({"policy": Overlap.between(np.array([1, 2, 3, 4]), np.array([1, 2, 3, 4]))})
    comparison.add({"policy": Overlap.between(np.array([1, 0, 0, 0]), np.array([0, 0, 1, 1]))})
    scores = comparison.to_dict()["policy"]
    assert [scores[part]["f1_0.5"] for part in ("pooled", "mean", "std")] == [0.8, 0.5, 0.5]
    assert re.search(r"policy +0\.800 +0\.800 +0\.500 .*\n +\(0\.50\)", comparison.to_text())
