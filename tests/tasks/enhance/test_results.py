import csv
import json
import shutil

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import rulesight
from rulesight.io.photos.classes import Classes
from rulesight.io.photos.photo import read_photo
from rulesight.runs.folder import RunFolder
from rulesight.runs.weights import prefixed, write_weights
from rulesight.tasks.enhance import model
from rulesight.tasks.enhance.demo import demo_config
from rulesight.tasks.enhance.retired import AttentionUNet
from rulesight.tasks.enhance.samples import retaken
from rulesight.tasks.enhance.segmenters import OwnSegmenter
from rulesight.tiling import Tiling


@pytest.fixture(scope="module")
def root(tmp_path_factory, tiny):
    root, stages = tmp_path_factory.mktemp("enhance"), {"head": {"steps": 150, "width": 16, "rate": 0.03}}
    policy = {"steps": 300, "rate": 0.01, "niqe_weight": 0}
    rulesight.train(demo_config(root, (48, 64), backbone=tiny("resnet"), enhancer="fixed", reinforce=policy, **stages))
    return root


@pytest.fixture
def train(root, cli, tiny, tmp_path):
    def run(*flags, dark=root / "dusk", bright=root / "day", **expected):
        paths = dark, "--bright", bright, "--classes", root / "classes.txt", "--out", tmp_path / "run"
        return cli(
            "enhance", "train", *paths, "--backbone", tiny("resnet"), "--steps", 2, "--images", 3, *flags, **expected
        )

    return run


def test_the_policy_rescues_dusk_and_leaves_the_day_alone(root, cli):
    dusk, day = (cli("enhance", "evaluate", root / "run", root / name, "--json") for name in ("dusk", "day"))
    assert dusk["policy"]["miou"] > dusk["plain"]["miou"] + 20
    assert dusk["policy"]["passes"] > day["policy"]["passes"] + 1
    counts = [
        np.sum([each["policy"][key] for each in dusk["per_image"].values()], 0) for key in ("intersections", "unions")
    ]
    assert 100 * np.mean(counts[0] / counts[1]) == pytest.approx(dusk["policy"]["miou"])


def test_a_fixed_count_gives_the_formulas_pixels(root, cli, tmp_path):
    cli("enhance", "predict", root / "run", path := root / "dusk/images/dusk00.png", "--out", tmp_path, "--passes", 1)
    before = np.array(Image.open(path)) / 255
    np.testing.assert_allclose(
        Image.open(tmp_path / "images/dusk00.png"), 255 * (before + 0.6 * before * (1 - before)), atol=0.51
    )
    assert list(csv.reader((tmp_path / "passes.csv").read_text().splitlines())) == [
        ["image", "passes"],
        ["dusk00.png", "1"],
    ]
    assert Image.open(tmp_path / "labels/dusk00.png").mode == "P"


def test_grey_rgba_16_bit_odd_and_black_images_work(root, cli, tmp_path):
    pixels = np.array(Image.open(root / "dusk/images/dusk00.png"))
    forms = {
        "plain": pixels,
        "deep": pixels.astype(np.uint16) * 257,
        "alpha": np.dstack([pixels, np.full((48, 64), 255, np.uint8)]),
    }
    forms |= {"grey": pixels[..., 0], "odd": pixels[:1, :7], "black": 0 * pixels}
    for name, each in forms.items():
        (tmp_path / f"{name}.png").write_bytes(imagecodecs.png_encode(np.ascontiguousarray(each)))
    cli("enhance", "predict", root / "run", *tmp_path.iterdir(), "--out", tmp_path / "out", "--no-report")
    results = {name: np.array(Image.open(tmp_path / f"out/images/{name}.png"), int) for name in forms}
    assert all(results[name].shape[:2] == forms[name].shape[:2] for name in forms)
    assert max(abs(results[name] - results["plain"]).max() for name in ("deep", "alpha")) <= 1


def test_large_images_are_segmented_in_tiles_and_the_policy_can_act_on_each(root, monkeypatch):
    predictor = rulesight.load(root / "run")
    day, dusk = (np.array(Image.open(root / name / f"images/{name}00.png")) for name in ("day", "dusk"))
    whole = predictor.predict(wide := np.tile(day, (1, 4, 1)), passes=0).labels
    monkeypatch.setattr(model, "_MOST_PIXELS", 0)
    monkeypatch.setattr(model, "_TILES", Tiling(128, 64))
    assert (predictor.predict(wide, passes=0).labels == whole).mean() > 0.95
    mixed = predictor.predict(np.hstack([day, day, dusk, dusk]), tile=64).image
    assert mixed[:, -20:].mean() / dusk[:, -20:].mean() > 1.5 > mixed[:, :20].mean() / day[:, :20].mean()


def test_an_own_segmenters_classes_are_matched_by_name_and_it_is_kept_in_the_run(train, tiny, tmp_path):
    source = shutil.copytree(tiny("segformer"), tmp_path / "mine")
    train("--segmenter", source, "--policy", "count", "--enhancer", "gan", "--gan.guided")
    shutil.rmtree(source)
    predictor = rulesight.load(tmp_path / "run")
    assert predictor.model.segmenter.head.order.tolist() == [2, 3, 0]
    assert predictor.predict(np.zeros((9, 9), np.uint8)).labels.shape == (9, 9)


def test_niqe_can_join_the_reward_and_too_small_images_are_named(train, tmp_path):
    assert "dusk02.png is too small for NIQE" in train("--reinforce.niqe-weight", 1)
    demo_config(tmp_path)
    folders = {"dark": tmp_path / "dusk/images", "bright": tmp_path / "day"}
    assert "darkened copies" in train("--reinforce.niqe-weight", 1, "--overwrite", **folders)
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])["val/niqe_gain"] != 0


def test_without_dark_labels_the_policy_gives_darker_images_more_passes(root, tiny, cli, tmp_path):
    stages = {"head": {"steps": 1, "width": 16, "rate": 1e-9}, "denoiser": {"steps": 0}}
    config = demo_config(tmp_path, (48, 64), backbone=tiny("resnet"), init=root / "run", **stages)
    rulesight.train(config.replace(dark=tmp_path / "dusk/images", reinforce={"steps": 200, "rate": 0.01}))
    predictor, day = rulesight.load(config.out), read_photo(root / "day/images/day00.png")
    darkest, dark, well_lit = (predictor.predict(retaken(day, stops).rgb().transpose(1, 2, 0)) for stops in (-5, -2, 0))
    assert darkest.passes > dark.passes > well_lit.passes
    scores = cli("enhance", "evaluate", config.out, root / "dusk", "--json")
    assert min(scores["policy"]["miou"], scores["auto_exposure"]["miou"]) > scores["plain"]["miou"] + 20


def test_an_own_segmenter_needs_no_labels_at_all(root, train, tiny, tmp_path):
    train("--segmenter", tiny("segformer"), dark=root / "dusk/images", bright=root / "day/images")
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])["val/miou"] > 0


def test_noise_is_removed_only_after_a_pass_at_any_size_and_grey_stays_grey(root, train, tmp_path, monkeypatch):
    train()
    predictor, pixels = rulesight.load(tmp_path / "run"), np.array(Image.open(root / "dusk/images/dusk00.png"))
    assert np.array_equal(predictor.predict(pixels, passes=0).image, pixels)
    assert predictor.predict(pixels[:1, :7], passes=1).image.shape == (1, 7, 3)
    assert not np.ptp(predictor.predict(pixels[..., 0], passes=1).image, axis=2).any()
    whole = predictor.predict(pixels, passes=2).image.astype(int)
    monkeypatch.setattr(model, "_MOST_PIXELS", 0)
    monkeypatch.setattr(model, "_TILES", Tiling(40, 16))
    assert abs(predictor.predict(pixels, passes=2).image - whole).mean() < 0.5
    predictor.model.denoiser = None
    assert not np.array_equal(predictor.predict(pixels, passes=2).image, whole)


def test_an_ignored_class_is_neither_predicted_nor_scored_and_keeps_its_index(root, train, cli, tmp_path):
    train("--ignore", "Grass", "--init", root / "run", "--head.width", 16)
    pixels = np.array(Image.open(root / "day/images/day00.png"))
    before, after = (rulesight.load(each / "run").predict(pixels, passes=0) for each in (root, tmp_path))
    assert (set(before.labels.flat), set(after.labels.flat)) == ({0, 1, 2}, {0, 2})
    assert after.names == ("sky", "grass", "rock")
    assert list(cli("enhance", "evaluate", tmp_path / "run", root / "day", "--json")["policy"]["iou"]) == [
        "sky",
        "rock",
    ]


def test_a_wrong_ignore_is_refused(train):
    assert "'sea', which" in train("--ignore", "sea", code=2)
    assert "Fewer than two" in train("--ignore", "sky", "--ignore", "rock", code=2)


@pytest.mark.parametrize(
    ("names", "order"), [(("sky", "void", "rock"), [2, 0, 0]), (("a", "void", "b", "c", "d"), [0, 0, 1, 2, 3])]
)
def test_an_own_segmenter_need_not_know_an_ignored_class(tiny, names, order):
    assert OwnSegmenter.pretrained(tiny("segformer"), Classes(names, ()), [1]).head.order.tolist() == order


def test_settings_of_the_curves_without_that_enhancer_get_a_warning(train, tmp_path):
    assert "no effect" in train("--curve.width", 4)
    assert rulesight.load(tmp_path / "run").config.enhancer == "exposure"


def test_a_run_goes_on_with_the_enhancer_of_its_init(train, tmp_path):
    train("--enhancer", "curve")
    earlier = (tmp_path / "run").rename(tmp_path / "earlier")
    assert "starts anew" not in train("--init", earlier)
    assert rulesight.load(tmp_path / "run").config.enhancer == "curve"


def test_a_run_with_the_retired_unet_predicts_and_can_start_a_new_one(root, train, tmp_path):
    old = shutil.copytree(root / "run", tmp_path / "old")
    (old / "config.toml").write_text((old / "config.toml").read_text().replace('"fixed"', '"gan"'))
    unet, weights = AttentionUNet(8).state_dict(), RunFolder(root / "run").read_weights()
    unet["residual.weight"].zero_()
    unet["residual.bias"].fill_(0.05)
    del weights["level"]
    write_weights(old / "model.safetensors", weights | prefixed("own.enhancer", unet))
    # On black, the darkness is 1, and the residual counts four times.
    assert (rulesight.load(old).predict(np.zeros((20, 20), np.uint8), passes=1).image == 51).all()
    assert "no enhancer of this kind" in train("--enhancer", "gan", "--init", old, "--head.width", 16)


def test_a_label_missing_from_the_classes_file_is_named(root, train, tmp_path):
    dark = shutil.copytree(root / "dusk", tmp_path / "dusk")
    Image.fromarray(np.full((48, 64), 7, np.uint8)).save(dark / "labels/dusk02.png")
    assert "dusk02.png has" in train(dark=dark, code=1)


def test_masks_that_cannot_teach_or_judge_are_refused(root, train, tmp_path):
    assert "no labels/" in train("--val", root / "dusk/images", code=2)
    day = shutil.copytree(root / "day", tmp_path / "day")
    for path in day.glob("labels/*"):
        Image.fromarray(np.uint8(255) * (np.array(Image.open(path)) > 0)).save(path)
    assert "255 means unlabelled" in train(bright=day, code=2)
    for path in list(day.glob("labels/*")):
        path.rename(path.with_stem(f"{path.stem}_L"))
    assert "nor has any other" in train(dark=day, code=2)


def test_a_segmenter_is_not_matched_by_position_against_its_names(tiny):
    with pytest.raises(rulesight.InputError, match="none is named 'van'"):
        OwnSegmenter.pretrained(tiny("segformer"), Classes(("sky", "van", "rock", "grass"), ()))
