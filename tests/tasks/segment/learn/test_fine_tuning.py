"""`train` from the ready model, on discs of which the user counts only the cores."""

import json
import re

import numpy as np
import pytest
import tifffile
import torch
from scipy import ndimage

import rulesight
from rulesight.metrics.instances import InstanceScores
from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment.evaluate import evaluate
from rulesight.tasks.segment.images.dataset import read_dataset
from rulesight.tasks.segment.images.listed import list_inputs
from rulesight.tasks.segment.learn.lessons import own_lessons
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.model.weights import read_ready
from rulesight.training.loop import Loop

DESCRIPTION = "--diameter", 14, 30, "--objects", "bright", "--no-tensorboard"


def field(seed):
    """Give an image of 16 discs, the labels of their cores, and their centres."""
    rng = np.random.default_rng(seed)
    centres = 25 + 40 * np.indices((4, 4)).reshape(2, -1).T + rng.uniform(-4, 4, (16, 2))
    distances = np.linalg.norm(np.moveaxis(np.indices((170, 170)), 0, -1) - centres[:, None, None], axis=-1)
    nearest = distances.min(0)
    image = (
        20 + ndimage.gaussian_filter(120.0 * (nearest < 13) + 30 * (nearest < 9), 1) + rng.normal(0, 3, nearest.shape)
    )
    return image.astype(np.uint8), ((distances.argmin(0) + 1) * (nearest < 9)).astype(np.uint8), centres


@pytest.fixture
def train(tmp_path, cli):
    for name in "images", "labels":
        (tmp_path / name).mkdir()
    for seed in range(2):
        tifffile.imwrite(tmp_path / f"images/{seed}.tif", field(seed)[0])
    return lambda *flags, out="run", code=0: cli(
        "segment", "train", tmp_path / "images", *DESCRIPTION, "--out", tmp_path / out, *flags, code=code
    )


def f1_on_cores(labels):
    scores = InstanceScores()
    scores.add(labels, field(9)[1])
    return scores.f1(0.7)


def write_outlines(path, centres):
    angles = np.linspace(0, 2 * np.pi, 33)[[*range(32), 0]]
    rings = [[(centre[::-1] + 0.5 + 9 * np.c_[np.cos(angles), np.sin(angles)]).tolist()] for centre in centres]
    features = [
        {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": each}, "properties": {}} for each in rings
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_half_of_the_objects_of_one_image_correct_the_outlines_and_the_others_are_not_unlearned(
    device, train, tmp_path
):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no cuda device")
    write_outlines(tmp_path / "labels/0.geojson", field(0)[2][::2])
    said = train("--labels", tmp_path / "labels", "--partial", "--steps", 50, "--device", device)
    assert re.search(r"teaching: kept. The F1 on 8 of your objects went from 0.\d+ to 1.00", said)
    assert f1_on_cores(rulesight.find(field(9)[0], (14, 30), objects="bright").labels) < 0.1
    assert f1_on_cores(rulesight.load(tmp_path / "run").predict(field(9)[0]).labels) > 0.9


@pytest.mark.parametrize("stage", ["teaching", "adaptation-1"])
def test_a_stage_that_harms_is_refused_and_leaves_the_ready_network(stage, train, tmp_path):
    tifffile.imwrite(tmp_path / "labels/0.tif", ndimage.grey_dilation(field(0)[1], 7))
    flags = ("--labels", tmp_path / "labels", "--network.rate") if stage == "teaching" else ("--adaptation.rate",)
    assert f"{stage}: refused" in train(*flags, 30, "--steps", 3)
    weights = RunFolder(tmp_path / "run").read_arrays()
    for name, values in read_ready().specialised(rulesight.load(tmp_path / "run").description).items():
        assert np.array_equal(weights[f"evidence.unet.{name}"], values)
    run = rulesight.load(tmp_path / "run", "cpu").predict(field(9)[0])
    found = rulesight.find(field(9)[0], (14, 30), objects="bright", views=weights["views"].item())
    assert np.array_equal(run.labels, found.labels)
    assert run.confidence == pytest.approx(found.confidence, abs=1e-4)


def lessons_without_feedback(folder, **said):
    said |= {"diameter": (14, 30), "objects": "bright", "ndim": 2, "network": {"widths": read_ready().widths}}
    config = rulesight.SegmentConfig(images=folder / "images", out="a", **said).completed()
    (model := Model(config)).start_from(read_ready())
    return own_lessons(model, read_dataset(config, list_inputs(config.images, config), print))


def test_no_pixel_of_an_exam_is_taught(train, tmp_path):
    lessons, exams = lessons_without_feedback(tmp_path)
    for lesson, exam in zip(lessons, exams, strict=True):
        assert exam.feedback.score(lesson.labels).n_judged == 4
        assert lesson.targets[3].any()
        assert not lesson.targets[3][exam.feedback.zone].any()


def test_a_run_that_is_stopped_in_every_stage_resumes_to_the_same_weights(train, tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "labels/0.tif", field(0)[1])
    flags, step, stopped = ("--labels", tmp_path / "labels", "--steps", 6, "--device", "cpu"), Loop._step, []
    train(*flags, out="whole")

    def stop_once(loop):
        if loop.state.step == 3 and loop.stage.name not in stopped:
            stopped.append(loop.stage.name)
            loop._save()
            raise KeyboardInterrupt
        step(loop)

    monkeypatch.setattr(Loop, "_step", stop_once)
    for code in 130, 130, 0:
        train(*flags, "--resume", code=code)
    whole, resumed = (RunFolder(tmp_path / name).read_weights() for name in ("whole", "run"))
    assert stopped == ["labels", "label-rating"]
    assert all(weights.equal(resumed[name]) for name, weights in whole.items())


def test_partial_labels_must_be_there_and_outline_something(train, tmp_path):
    tifffile.imwrite(tmp_path / "labels/0.tif", 0 * field(0)[1])
    assert "add --labels" in train("--partial", code=2)
    assert "outlines no object" in train("--labels", tmp_path / "labels", "--partial", code=2)


def test_sparse_labels_are_warned_of(train, tmp_path):
    tifffile.imwrite(tmp_path / "labels/0.tif", field(0)[1] * (field(0)[1] < 3))
    assert "2 objects where the model finds 16" in train("--labels", tmp_path / "labels", "--steps", 1)


def test_dots_on_the_dim_objects_teach_to_leave_out_the_bright_ones(train, tmp_path):
    def mixed(seed):
        image, labels, centres = field(seed)
        is_dim = np.random.default_rng(seed).permutation(16) < 8
        gains = np.where(is_dim, 0.45, 1)[labels[tuple(ndimage.distance_transform_edt(labels == 0, None, 0, 1))] - 1]
        return ((image - 20.0) * gains + 20).astype(np.uint8), centres[is_dim] + np.array([3, -2])

    for folder, seed in (tmp_path, 0), (tmp_path, 1), (tmp_path / "new", 9):
        image, dots = mixed(seed)
        for name in "images", "points":
            (folder / name).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"images/{seed}.tif", image)
        np.savetxt(folder / f"points/{seed}.csv", dots, "%.1f", ";", header="Y;X", comments="")
    said = train("--points", tmp_path / "points", "--steps", 30)
    assert "teaching: kept. The F1 on 16 of your objects went from 0.67 to 1.00" in said
    scores = evaluate(rulesight.load(tmp_path / "run"), tmp_path / "new").to_dict()
    assert (scores["n_true_objects"], scores["n_predicted_objects"], scores["by_dots"]["f1"]) == (8, 8, 1)


def test_a_marker_in_another_channel_becomes_a_rule():
    def stained(seed):
        image, labels, centres = field(seed)
        return np.stack([image, 50 + 40 * (labels % 2)]).astype(np.uint8), centres[::2]

    image, dots = stained(0)
    model = rulesight.train(image, points=dots, diameter=(14, 30), objects="bright", axes="CYX", channel=1, steps=1)
    image, dots = stained(9)
    found = model.predict(image, axes="CYX")
    assert found.count == len(np.unique(found.labels[*dots.astype(int).T])) == 8
    assert model.config.rules[-1].channels == ("2",)


def test_erased_objects_teach():
    def with_rings(seed):
        image, labels, _ = field(seed)
        return np.where(ndimage.binary_erosion(labels % 2, iterations=3), 50, image).astype(np.uint8)

    said = {"diameter": (14, 30), "objects": "bright"}
    clicks, centres = rulesight.find(with_rings(0), **said).clicks(), field(0)[2]
    assert rulesight.find(with_rings(9), **said).count == 16
    for centre in centres[:10:2]:
        clicks.reject(centre)
    found = rulesight.train(with_rings(0), clicks=clicks, steps=40, **said).predict(with_rings(9)).labels
    assert (found[*field(9)[2].astype(int).T] > 0).tolist() == [False, True] * 8


def test_counts_make_the_model_stricter():
    def with_crumbs(seed):
        image, _, centres = field(seed)
        distances = np.linalg.norm(np.moveaxis(np.indices(image.shape), 0, -1) - centres[:6, None, None] - 20, axis=-1)
        return np.where(distances.min(0) < 6, image + 80, image).astype(np.uint8)

    said = {"diameter": (12, 30), "objects": "bright"}
    model = rulesight.train([with_crumbs(0), with_crumbs(1)], counts=[16, 16], steps=30, **said)
    assert rulesight.find(with_crumbs(9), **said).count > 19
    assert model.predict(with_crumbs(9)).count == 16


def test_a_spoilt_frame_without_labels_is_passed_over_and_an_outline_in_a_wide_image_counts_once(train, tmp_path):
    film, labels = np.tile(field(0)[0][:90], (2, 1, 4)).astype(np.float32), np.zeros((2, 90, 680), np.uint8)
    film[1, 5, 5], labels[0, 30:50, 330:350] = np.nan, 1
    for name, values in ("images", film), ("labels", labels):
        tifffile.imwrite(tmp_path / name / "film.tif", values, metadata={"axes": "TYX"})
    said = train("--labels", tmp_path / "labels", "--partial", "--steps", 1, code=1)
    assert "F1 on 1 of your objects" in said
    assert (tmp_path / "run/model.safetensors").exists()


def test_with_labels_the_stages_on_synthetic_images_are_undone_if_they_harm(train, tmp_path):
    tifffile.imwrite(tmp_path / "labels/0.tif", ndimage.grey_dilation(field(0)[1], 7))
    assert "synthetic images: refused" in train("--labels", tmp_path / "labels", "--policy.rate", 30, "--steps", 3)
    assert rulesight.load(tmp_path / "run").predict(field(9)[0]).count == 16


def test_what_a_rule_on_number_leaves_out_is_not_taught_as_background(train, tmp_path):
    lessons, _ = lessons_without_feedback(tmp_path, rules=[rulesight.rules.Spacing(distance=60)])
    assert [lesson.labels.max() for lesson in lessons] == [16, 16]
