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
from rulesight.tasks.segment.images.dataset import read_dataset
from rulesight.tasks.segment.learn.lessons import Course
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
    said = train("--labels", tmp_path / "labels", "--partial", "--network.steps", 1200, "--device", device)
    before, after = re.search(
        r"labels: kept.* 2 of your objects, which were held out.* (\S+) to (\S+)\.", said
    ).groups()
    assert float(after) > float(before)
    assert f1_on_cores(rulesight.find(field(9)[0], (14, 30), objects="bright").labels) < 0.1
    assert f1_on_cores(rulesight.load(tmp_path / "run").predict(field(9)[0]).labels) > 0.9


@pytest.mark.parametrize("stage", ["labels", "adaptation-1"])
def test_a_stage_that_harms_is_refused_and_leaves_the_ready_network(stage, train, tmp_path):
    tifffile.imwrite(tmp_path / "labels/0.tif", ndimage.grey_dilation(field(0)[1], 7))
    flags = ("--labels", tmp_path / "labels", "--network.rate") if stage == "labels" else ("--adaptation.rate",)
    assert f"{stage}: refused" in train(*flags, 30, "--steps", 3)
    model = rulesight.load(tmp_path / "run").model
    for name, values in read_ready().specialised(model.description).items():
        assert np.array_equal(model.evidence.unet.state_dict()[name].cpu(), values)
    run = rulesight.load(tmp_path / "run", "cpu").predict(field(9)[0])
    found = rulesight.find(field(9)[0], (14, 30), objects="bright", views=model.evidence.views)
    assert np.array_equal(run.labels, found.labels)
    assert run.confidence == pytest.approx(found.confidence, abs=1e-4)


@pytest.mark.parametrize("labelled", [None, "all", "some"])
def test_no_pixel_of_an_exam_is_taught(labelled, train, tmp_path):
    labels = field(0)[1]
    tifffile.imwrite(tmp_path / "labels/0.tif", labels * (labels % 2 == 0) if labelled == "some" else labels)
    given = {"labels": labelled and tmp_path / "labels", "partial": labelled == "some", "objects": "bright"}
    config = rulesight.SegmentConfig(images=tmp_path / "images", out="a", diameter=(14, 30), **given)
    dataset = read_dataset(config.replace(network={"widths": read_ready().widths}), print, lambda config, _: config)
    (model := Model(dataset.config)).start_from(read_ready())
    course = Course.of(model, dataset)
    assert course.n_examined == {None: 8, "all": 4, "some": 2}[labelled]
    for exam in course.exams:
        (lesson,) = (each for each in course.given + course.own if each.tile is exam.tile)
        assert lesson.targets[3].any()
        assert not lesson.targets[3][exam.zone].any()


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
    for code in 130, 130, 130, 0:
        train(*flags, "--resume", code=code)
    whole, resumed = (RunFolder(tmp_path / name).read_weights() for name in ("whole", "run"))
    assert stopped == ["labels", "label-rating", "objects"]
    assert all(weights.equal(resumed[name]) for name, weights in whole.items())


def test_partial_labels_must_be_there_and_outline_something(train, tmp_path):
    tifffile.imwrite(tmp_path / "labels/0.tif", 0 * field(0)[1])
    assert "add --labels" in train("--partial", code=2)
    assert "outlines no object" in train("--labels", tmp_path / "labels", "--partial", code=2)


def test_labels_that_are_empty_or_sparse_are_warned_of_and_cannot_teach_the_model_to_find_nothing(train, tmp_path):
    tifffile.imwrite(tmp_path / "labels/0.tif", 0 * field(0)[1])
    assert "0 objects where the model finds 16" in train("--labels", tmp_path / "labels", "--steps", 30)
    assert rulesight.load(tmp_path / "run").predict(field(9)[0]).count > 0


def test_a_labelled_image_among_many_is_learned_from_whole(train, tmp_path):
    image, labels, _ = field(0)
    for number in range(2, 64):
        tifffile.imwrite(tmp_path / f"images/{number}.tif", image[:60, :60])
    tifffile.imwrite(tmp_path / "images/0.tif", np.tile(image, (4, 4)))
    tifffile.imwrite(tmp_path / "labels/0.tif", np.tile(labels, (4, 4)))
    given = {"images": tmp_path / "images", "labels": tmp_path / "labels", "diameter": (14, 30), "objects": "bright"}
    tiles = read_dataset(rulesight.SegmentConfig(out="a", **given), print, lambda config, _: config).tiles
    assert sum(ndimage.label(tile.labels)[1] for tile in tiles if tile.labels is not None) == 16 * 16


def test_with_labels_the_stages_on_synthetic_images_are_undone_if_they_harm(train, tmp_path):
    tifffile.imwrite(tmp_path / "labels/0.tif", ndimage.grey_dilation(field(0)[1], 7))
    assert "synthetic images: refused" in train("--labels", tmp_path / "labels", "--policy.rate", 30, "--steps", 3)
    assert rulesight.load(tmp_path / "run").predict(field(9)[0]).count == 16


def test_what_a_rule_on_number_leaves_out_is_not_taught_as_background(train, tmp_path):
    said = {"diameter": (14, 30), "objects": "bright", "rules": [rulesight.rules.Spacing(distance=60)]}
    config = rulesight.SegmentConfig(
        images=tmp_path / "images", out="a", network={"widths": read_ready().widths}, **said
    )
    dataset = read_dataset(config, print, lambda config, _: config)
    (model := Model(dataset.config)).start_from(read_ready())
    assert [lesson.labels.max() for lesson in Course.of(model, dataset).own] == [16, 16]
