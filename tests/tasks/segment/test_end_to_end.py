"""The real pipeline, from files to files, with small networks and short stages."""

import csv
import itertools
import json
import os
import re
import shutil
import signal

import distributed
import numpy as np
import PIL.Image
import pytest
import tifffile
from scipy import ndimage

import rulesight
from rulesight.cli.main import main
from rulesight.io.images.image import image_from_array
from rulesight.metrics.instances import InstanceScores
from rulesight.runs.checkpoint import Checkpoint
from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment.batch.run import predict_files
from rulesight.tasks.segment.images.listed import LoadedImage, list_inputs
from rulesight.tasks.segment.images.working import to_working
from rulesight.tasks.segment.learn.rl.environment import Environment, Rollouts
from rulesight.tasks.segment.settings.options import PredictOptions, Reading
from rulesight.training import Validation
from rulesight.training.loop import Loop

SMALL = {
    "diameter": (16, 28),
    "network": {"steps": 400, "scenes": 400, "widths": (12, 24, 32)},
    "policy": {"steps": 200, "scenes": 50, "width": 16},
    "adaptation": {"steps": 40},
    "embeddings": {"steps": 4},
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


def test_a_network_from_random_weights_finds_the_discs(run, data, capsys):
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


def quick(images, out, **settings):
    """Train on filter evidence, which takes seconds."""
    settings = {"diameter": (16, 28), "learner": {"steps": 120}, "embeddings": {"steps": 2}} | settings
    config = rulesight.SegmentConfig(images=images, out=out, evidence="filters", tensorboard=False, **settings)
    return rulesight.load(rulesight.train(config).path)


@pytest.mark.parametrize("sign", [1, -1])
def test_rules_alone_teach_a_random_policy_to_find_the_discs_unless_the_reward_is_negated(
    sign, data, tmp_path, monkeypatch
):
    """Each disc is given in quarters, and nothing but the reward tells the policy to join them."""
    rewards, rising = Rollouts.rewards, itertools.count()
    monkeypatch.setattr(Rollouts, "rewards", lambda *arguments: sign * rewards(*arguments))
    monkeypatch.setattr(Environment, "validate", lambda *_: Validation(next(rising)))  # so the last weights are kept

    def quarters(labels):
        centres = np.array([(0, 0), *ndimage.center_of_mass(labels, labels, range(1, 10))])[labels]
        return ((4 * labels + (np.moveaxis(np.indices(labels.shape), 0, -1) > centres) @ (1, 2)) * (labels > 0)).astype(
            "u1"
        )

    for seed in range(4):
        PIL.Image.fromarray(quarters(field(seed)[1])).save(tmp_path / f"{seed}.png")
    predictor = quick(
        data / "images", tmp_path / "run", superpixels=tmp_path, learner={"steps": 200, "actor_rate": 3e-3}
    )
    (image, truth), scores = field(7), InstanceScores()
    scores.add(predictor.predict(image, superpixels=quarters(truth)).labels, truth)
    assert scores.f1(0.75) > 0.75 if sign > 0 else scores.f1(0.75) < 0.3


def test_dark_coloured_objects_of_any_size_need_no_flag(tmp_path):
    image = ndimage.zoom(field(0)[0], 8, order=1)
    PIL.Image.fromarray(np.dstack([255 - image, 255 - image // 2, np.full_like(image, 200)])).save(tmp_path / "a.png")
    predictor = quick(tmp_path / "a.png", tmp_path / "run", diameter=(130, 220))
    assert predictor.config.objects == "dark"
    labels = tifffile.imread(tmp_path / "run/labels/a.tif")
    assert np.bincount(labels.ravel())[1:] == pytest.approx([np.pi * 88**2] * 9, rel=0.15)


def test_balls_in_a_stack_with_a_long_z_step_keep_their_volume(tmp_path):
    z, y, x = np.indices((14, 60, 90))
    inside = np.minimum(*(np.sqrt((4 * z - 26) ** 2 + (y - 30) ** 2 + (x - at) ** 2) for at in (25, 65))) < 12
    stack = 20 + 100 * ndimage.gaussian_filter(1.0 * inside, 0.5) + np.random.default_rng(0).normal(0, 3, z.shape)
    tifffile.imwrite(tmp_path / "a.tif", stack.astype(np.uint8), metadata=None)
    predictor = quick(tmp_path / "a.tif", tmp_path / "run", axes="ZYX", pixel_size=(2, 0.5, 0.5))
    labels = predictor.predict(stack, pixel_size=(2, 0.5, 0.5)).labels
    assert 4 * np.bincount(labels.ravel())[1:] == pytest.approx([4 / 3 * np.pi * 12**3] * 2, rel=0.15)
    with pytest.raises(rulesight.InputError, match="ZYX"):
        predictor.predict(stack[0])


def test_own_superpixels_keep_their_outlines(run):
    image, truth = field(5)
    halves = 1000 + truth.astype(int) * 2 + (np.indices(truth.shape)[0] % 45 > 25) * (truth > 0)
    labels = rulesight.load(run.path).predict(image, superpixels=halves).labels
    assert ((labels > 0) == (truth > 0)).all()
    assert len(np.unique(halves * 100 + labels)) == len(np.unique(halves))


def test_an_own_boundary_map_cuts_where_the_image_shows_nothing(run):
    image, truth = field(5)
    predictor, boundaries = rulesight.load(run.path), np.zeros(truth.shape)
    row = round(ndimage.center_of_mass(truth == 5)[0])
    boundaries[row - 1 : row + 2, 50:100] = 1
    regions = predictor.regions(to_working(LoadedImage(image_from_array(image, "YX"), boundaries), predictor.config))
    above, below = (
        set(regions.superpixels[rows][truth[rows] == 5]) - {0} for rows in (slice(row - 1), slice(row + 2, None))
    )
    assert above
    assert below
    assert not above & below


def test_a_few_labels_overrule_the_rules(data, tmp_path):
    """By these labels, the two discs that touch are one object."""
    (tmp_path / "labels").mkdir()
    for seed in range(2):
        PIL.Image.fromarray(np.where((labels := field(seed)[1]) == 2, 1, labels)).save(tmp_path / f"labels/{seed}.png")
    predictor = quick(data, tmp_path / "run", labels=tmp_path / "labels", policy={"steps": 150}, learner={"steps": 20})
    assert predictor.predict(field(7)[0]).count == 8


def test_a_few_labels_overrule_the_ready_model(data, tmp_path):
    for seed in range(2):
        PIL.Image.fromarray(np.where((labels := field(seed)[1]) == 2, 1, labels)).save(tmp_path / f"{seed}.png")
    short = {"network": {"steps": 600, "scenes": 60}, "policy": {"scenes": 20}, "learner": {"steps": 2}}
    config = rulesight.SegmentConfig(
        images=data / "images",
        diameter=(16, 32),
        labels=tmp_path,
        out=tmp_path / "run",
        adaptation={"rounds": 0},
        **short,
    )
    assert rulesight.find(field(7)[0], (16, 32)).count == 9
    assert rulesight.load(rulesight.train(config).path).predict(field(7)[0]).count == 8


def test_labels_of_another_shape_are_named(data, tmp_path):
    PIL.Image.fromarray(field(0)[1][:100]).save(tmp_path / "0.png")
    with pytest.raises(
        rulesight.InputError, match=r"0.png has shape \(100, 150\), but its image has shape \(140, 150\)"
    ):
        quick(data, tmp_path / "run", labels=tmp_path)


@pytest.mark.parametrize(("use", "changes"), [("frozen", False), ("critic", True)])
def test_only_the_critic_trains_embeddings_further(use, changes, data, tmp_path, monkeypatch):
    rising = itertools.count()  # so that the last weights are the ones kept
    monkeypatch.setattr(Environment, "validate", lambda *_: Validation(next(rising)))
    quick(data / "images/0.png", tmp_path, embeddings={"use": use, "steps": 2}, learner={"steps": 40})
    warmed_up = Checkpoint.read(tmp_path / "checkpoints/embeddings/checkpoint.pt").best_weights
    final = RunFolder(tmp_path).read_weights()
    assert any(not weights.equal(final[f"embedder.{name}"]) for name, weights in warmed_up.items()) == changes


def test_a_round_of_adaptation_that_harms_is_refused(run, data, tmp_path, capsys):
    ruinous = {
        "network": SMALL["network"] | {"steps": 1, "rate": 1e-9},
        "adaptation": {"steps": 3, "rate": 1.0, "rounds": 2},
    }
    gentle = {"policy": SMALL["policy"] | {"steps": 1, "rate": 1e-9}, "learner": {"steps": 1}}
    rulesight.train(rulesight.SegmentConfig(images=data, out=tmp_path, init=run.path, **SMALL | ruinous | gentle))
    assert "adaptation-1: refused" in capsys.readouterr().err
    assert "adaptation-2" not in RunFolder(tmp_path).info.stages
    assert rulesight.load(tmp_path).predict(field(9)[0]).count == 9


def test_one_image_in_every_encoding_gives_the_same_objects(run, tmp_path):
    image = field(3)[0]
    encodings = {
        "8-bit": (image, {}),
        "12-bit": (image.astype(np.uint16) * 16 + 32768, {}),
        "16-bit": (image.astype(np.uint16) * 257, {}),
        "signed": (image.astype(np.int16) - 500, {}),
        "float": (image / np.float32(255), {}),
        "big-endian": (image.astype(np.uint16), {"byteorder": ">"}),
        "tiled": (image, {"tile": (32, 32), "compression": "zlib"}),
        "rgba": (np.dstack([image] * 3 + [np.full_like(image, 255)]), {}),
    }
    for name, (pixels, options) in encodings.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", pixels, **options)
    assert (
        main(["segment", "predict", str(run.path), str(tmp_path), "--out", str(tmp_path / "out"), "--no-report"]) == 0
    )
    first, *others = (tifffile.imread(tmp_path / f"out/labels/{name}.tif") for name in encodings)
    assert first.max() == 9
    assert all((labels == first).all() for labels in others)
    highest = {row["image"]: float(row["c1_max"]) for row in read_rows(tmp_path / "out/objects.csv")}
    assert highest["12-bit"] == highest["8-bit"] * 16 + 32768


def test_evaluate_scores_only_the_region(run, data, cli, tmp_path):
    PIL.Image.fromarray(np.indices((140, 150))[0] < 93).save(tmp_path / "top.png")
    scores = cli("segment", "evaluate", run.path, data, "--region", tmp_path / "top.png", "--json")
    assert scores["n_true_objects"] == 4 * 6


def test_one_label_file_serves_only_the_image_of_its_name(data):
    entries = list_inputs([data], Reading(), labels=data / "labels/2.png", some_labels=True).entries
    assert [entry.source.id for entry in entries if entry.maps] == ["2"]


def test_a_boundary_map_has_one_scale_in_all_tiles(run, data, tmp_path):
    noise = np.random.default_rng(0).integers(4, size=(140, 150), dtype=np.uint8)
    noise[0, 0] = 255
    PIL.Image.fromarray(noise).save(tmp_path / "0.png")
    predictor, image = rulesight.load(run.path), [data / "images/0.png"]
    whole, tiled = (
        predict_files(predictor, image, tmp_path / str(tile), PredictOptions(boundaries=tmp_path / "0.png", tile=tile))
        for tile in (None, 48)
    )
    assert whole.n_objects == tiled.n_objects


def test_edited_labels_in_a_run_are_kept(run, cli, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "run")
    tifffile.imwrite(copy / "labels/0.tif", np.ones((140, 150), np.uint16))
    assert "0.tif was edited" in cli(
        "segment", "train", "--config", copy / "config.toml", "--out", copy, "--overwrite", code=2
    )
    assert tifffile.imread(copy / "labels/0.tif").all()


def test_a_flag_overrides_what_a_stored_config_only_inferred(run):
    config = rulesight.SegmentConfig.from_toml(run.path / "config.toml", shape="rod", algorithm="actor").completed()
    fresh = rulesight.SegmentConfig(images="x", out="y", shape="rod", algorithm="actor", **SMALL).completed()
    assert (config.rules, config.learner) == (fresh.rules, fresh.learner)


def test_a_diameter_beyond_the_images_is_named(data, cli, tmp_path):
    assert "longest image side, 150" in cli(
        "segment", "train", data, "--diameter", 1e300, 1e301, "--out", tmp_path, code=2
    )


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def discs(shape, *circles):
    y, x = np.indices(shape)
    inside = np.any([np.hypot(y - row, x - column) < radius for row, column, radius in circles], axis=0)
    noise = np.random.default_rng(0).normal(0, 3, shape)
    return (20 + 150 * ndimage.gaussian_filter(1.0 * inside, 1) + noise).astype(np.uint8)


@pytest.mark.parametrize(
    ("circle", "flags", "more"),
    [
        ((200, 300, 11), "", []),
        ((200, 300, 19), "large", []),
        ((3, 300, 13), "border", []),
        ((256, 256, 11), "", ["--tile", "256"]),
    ],
)
def test_one_disc_in_a_wide_field_is_one_object(circle, flags, more, run, tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", discs((512, 512), circle))
    main(["segment", "predict", str(run.path), str(tmp_path), "--out", str(tmp_path / "out"), "--no-report", *more])
    assert [row["flags"] for row in read_rows(tmp_path / "out/objects.csv")] == [flags]


def test_micrometres_carry_over_to_another_camera(data, tmp_path):
    with pytest.raises(rulesight.InputError, match="--pixel-size"):
        quick(data, tmp_path, diameter=("8um", "14 µm"))
    predictor = quick(data, tmp_path, diameter=("8um", "14 µm"), pixel_size=(0.5, 0.5))
    assert predictor.config.diameter_px == (16, 28)
    assert predictor.predict(ndimage.zoom(field(6)[0], 4, order=1), pixel_size=(0.125, 0.125)).count == 9


def test_a_dry_run_writes_nothing_and_a_preview_leaves_the_folder_free(run, data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    train = ["segment", "train", str(data), "--diameter", "16", "28"]
    for command in train, ["segment", "predict", str(run.path), str(data)]:
        assert main([*command, "--dry-run"]) == 0
        assert re.search(r"^3 +YX +140x150 +uint8 +1 +unknown +16 to 28 +1 +0.4$", capsys.readouterr().out, re.M)
    assert not list(tmp_path.iterdir())
    assert main([*train, "--preview", "2", "--out", "run"]) == 0
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["preview.png"]
    assert main([*train, "--out", "run", "--evidence", "filters", "--steps", "1"]) == 0


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Twelve fields, and an image of six tiles."""
    folder = tmp_path_factory.mktemp("mixed")
    for seed in range(12):
        tifffile.imwrite(folder / f"{seed}.tif", field(seed)[0])
    tifffile.imwrite(folder / "5-slide.tif", np.tile(field(0)[0], (2, 3)), tile=(64, 64))
    return folder


def predicted(run, inputs, out, on_progress=None, **options):
    options = PredictOptions(tile=160, report=False, **options)
    assert not predict_files(rulesight.load(run.path), [inputs], out, options, on_progress).failures
    return {path.name: path.read_bytes() for path in [*out.glob("*.csv"), *out.glob("labels/*")]}


def test_two_processes_write_what_one_does(run, mixed, tmp_path):
    assert predicted(run, mixed, tmp_path / "two", workers=2) == predicted(run, mixed, tmp_path / "one", workers=1)


def test_a_cluster_that_loses_a_worker_writes_what_one_process_does(run, mixed, tmp_path):
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, local_directory=str(tmp_path), **loopback
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        victim = next(iter(client.run(os.getpid).values()))

        def kill(done, total):
            if done == 1:
                os.kill(victim, signal.SIGKILL)

        results = predicted(run, mixed, tmp_path / "cluster", kill, scheduler=cluster.scheduler_address)
        assert victim not in client.run(os.getpid).values()
    assert results == predicted(run, mixed, tmp_path / "one", workers=1)
