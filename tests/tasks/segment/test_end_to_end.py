"""The real pipeline, from files to files, with small networks and short stages."""

import json
import shutil

import numpy as np
import PIL.Image
import pytest
import tifffile
from scipy import ndimage

import rulesight
from rulesight.cli.main import main
from rulesight.runs.folder import RunFolder
from rulesight.training.loop import Loop

SMALL = {
    "diameter": (16, 28),
    "network": {"steps": 400, "scenes": 400, "widths": (12, 24, 32)},
    "policy": {"steps": 200, "scenes": 50, "width": 16},
    "learner": {"steps": 20},
}


def field(seed):
    """Draw nine discs, two of which touch, and give the image and its labels."""
    rng = np.random.default_rng(seed)
    y, x = np.indices((140, 150))
    centres = [np.array([row, column]) + rng.uniform(-4, 4, 2) for row in (25, 70, 115) for column in (25, 75, 125)]
    centres[1] = centres[0] + (0, 21)
    distances = np.array([np.hypot(y - row, x - column) for row, column in centres])
    labels = (distances.argmin(0) + 1) * (distances.min(0) < 11)
    image = 20 + 150 * ndimage.gaussian_filter(1.0 * (labels > 0), 1) + rng.normal(0, 3, labels.shape)
    return image.astype(np.uint8), labels.astype(np.uint8)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for seed in range(4):
        for name, pixels in zip(("images", "labels"), field(seed), strict=True):
            (folder / name).mkdir(exist_ok=True)
            PIL.Image.fromarray(pixels).save(folder / name / f"{seed}.png")
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return rulesight.train(rulesight.SegmentConfig(images=data / "images", out=tmp_path_factory.mktemp("run"), **SMALL))


def test_rules_alone_find_the_discs(run, data, capsys):
    assert main(["segment", "evaluate", str(run.path), str(data), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["by_iou"]["0.75"]["f1"] > 0.9
    assert run.report.exists()


def test_three_files_of_the_run_predict_as_training_did(run, data, tmp_path):
    for name in ("config.toml", "run.json", "model.safetensors"):
        shutil.copy(run.path / name, tmp_path)
    assert main(["segment", "predict", str(tmp_path), str(data), "--out", str(tmp_path / "out")]) == 0
    assert (tmp_path / "out" / "objects.csv").read_text() == (run.path / "objects.csv").read_text()
    assert (rulesight.load(tmp_path).predict(field(0)[0]).labels == tifffile.imread(run.path / "labels/0.tif")).all()


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype(np.uint16) * 16 + 32768,
        lambda image: image.astype(np.int16) - 500,
        lambda image: image / np.float32(255),
        lambda image: np.dstack([image] * 3),
    ],
)
def test_the_number_type_does_not_change_the_objects(run, convert):
    predictor, image = rulesight.load(run.path), field(9)[0]
    assert (predictor.predict(convert(image)).labels == predictor.predict(image).labels).all()


@pytest.mark.parametrize(
    "image", [np.zeros((64, 64)), np.random.default_rng(0).poisson(20, (300, 300)), np.ones((1, 1)), np.eye(2)]
)
def test_a_field_without_objects_gives_none(run, image):
    assert rulesight.load(run.path).predict(image).count == 0


@pytest.mark.parametrize(
    ("content", "fragment"), [(None, "holds no images"), (b"no picture", "a.png"), (np.zeros((50, 50)), "blank")]
)
def test_unusable_images_stop_training_before_it_writes(content, fragment, tmp_path, capsys):
    if isinstance(content, bytes):
        (tmp_path / "a.png").write_bytes(content)
    elif content is not None:
        tifffile.imwrite(tmp_path / "a.tif", content)
    assert main(["segment", "train", str(tmp_path), "--diameter", "8", "20", "--out", str(tmp_path / "run")]) == 2
    assert fragment in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_a_run_that_is_stopped_in_every_stage_resumes_to_the_same_weights(run, data, tmp_path, monkeypatch):
    config = rulesight.SegmentConfig(images=data, out=tmp_path / "whole", init=run.path, steps=6, **SMALL)
    whole = RunFolder(rulesight.train(config).path)
    step, stopped = Loop._step, set()

    def stop_once(loop):
        if loop.state.step == 3 and loop.stage.name not in stopped:
            stopped.add(loop.stage.name)
            loop._save()
            raise KeyboardInterrupt
        step(loop)

    monkeypatch.setattr(Loop, "_step", stop_once)
    config = config.replace(out=tmp_path / "broken", resume=True)
    for _ in whole.info.stages:
        with pytest.raises(KeyboardInterrupt):
            rulesight.train(config)
    resumed = RunFolder(rulesight.train(config).path).read_weights()
    assert "rewards" in stopped
    assert all(weights.equal(resumed[name]) for name, weights in whole.read_weights().items())
