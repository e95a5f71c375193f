"""`segment find` and `rulesight.find`, with the weights that are shipped."""

import csv
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
import tifffile
from scipy import ndimage
from skimage import data

import rulesight
from rulesight.cli.parser import build_parser
from rulesight.rules import Aspect, Circle, Intensity
from rulesight.tasks.segment import find
from rulesight.tasks.segment.model.evidence import OnnxNetwork
from rulesight.tasks.segment.settings.find import FindSettings
from rulesight.tasks.segment.settings.pretraining import SHIPPED

DISCS = {"diameter": (16, 28), "objects": "bright"}
FLAGS = "--diameter", 16, 28, "--objects", "bright"


def discs(brightness=(1,) * 9, radius=11):
    """Give nine discs on a ground of 0, each at 4 radii from the next."""
    y, x = np.indices((12 * radius,) * 2)
    inside = np.hypot(y % (4 * radius) - 2 * radius, x % (4 * radius) - 2 * radius) < radius
    return ndimage.gaussian_filter(inside * np.array(brightness, float)[y // (4 * radius) * 3 + x // (4 * radius)], 1)


def photograph(light, ground=20, gain=150):
    return (ground + gain * light + np.random.default_rng(0).normal(0, 2, light.shape)).clip(0, 255).astype(np.uint8)


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_weights_are_small():
    assert SHIPPED.stat().st_size < 10e6


def test_discs_keep_their_area():
    labels = rulesight.find(photograph(discs()), **DISCS).labels
    assert np.bincount(labels.ravel())[1:] == pytest.approx([np.pi * 11**2] * 9, rel=0.2)


def test_the_command_writes_the_labels_of_the_function_and_imports_no_torch(tmp_path):
    PIL.Image.fromarray(image := photograph(discs())).save(tmp_path / "a.png")
    program = "import sys; from rulesight.cli.main import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    words = "segment", "find", tmp_path / "a.png", *FLAGS, "--out", tmp_path / "out", "--rois", "--geojson"
    subprocess.run([sys.executable, "-c", program, *map(str, words)], check=True)
    assert (tifffile.imread(tmp_path / "out/labels/a.tif") == rulesight.find(image, **DISCS).labels).all()
    assert len(rows(tmp_path / "out/objects.csv")) == 9
    assert all((tmp_path / "out" / name).exists() for name in ("report.html", "rois/a.zip", "geojson/a.geojson"))


def test_find_takes_every_flag_of_predict():
    def flags(*words):
        parser = build_parser()
        for word in words:
            parser = parser._subparsers._group_actions[0].choices[word]
        return set(parser._option_string_actions)

    assert flags("segment", "predict") < flags("segment", "find")


def test_threads_and_workers_change_no_label(cli, tmp_path):
    for number in range(3):
        PIL.Image.fromarray(data.coins()[:, 40 * number :]).save(tmp_path / f"{number}.png")
    written = []
    for name, flags in {"one": ("--threads", 1), "two": ("--threads", 2), "pool": ("--workers", 2)}.items():
        out = tmp_path / "out" / name
        cli("segment", "find", *tmp_path.glob("*.png"), "--diameter", 35, 70, "--out", out, "--no-report", *flags)
        written.append({path.name: path.read_bytes() for path in out.glob("labels/*")})
    assert len(written[0]) == 3
    assert written[0] == written[1] == written[2]


@pytest.mark.parametrize("radius", [5, 11, 40])
def test_without_a_diameter_it_is_estimated_and_said(radius, capsys):
    assert rulesight.find(photograph(discs(radius=radius))).count == 9
    low, high = (float(word) for word in capsys.readouterr().err.splitlines()[0].split() if word.isdecimal())
    assert radius < low < 2 * radius < high < 4 * radius


@pytest.mark.parametrize(
    ("light", "said"),
    [
        (discs(), "look bright"),
        (-discs(), "look dark"),
        (discs((1, -1) * 4 + (1,)), "look neither clearly bright nor dark"),
    ],
)
def test_the_look_is_inferred_and_said(light, said, capsys):
    assert rulesight.find(photograph(light, 128, 80), (16, 28)).count == 9
    assert f"The objects {said}." in capsys.readouterr().err


def test_cells_that_fill_the_image_are_inferred(capsys):
    y, x = np.indices((132, 132))
    walls = ndimage.gaussian_filter(1.0 * ((y % 22 == 0) | ((x + y // 22 * 11) % 22 == 0)), 1)
    assert rulesight.find(photograph(-walls, 200, 300), (16, 28), shape="convex").labels.all()
    assert "The walls look dark" in capsys.readouterr().err


@pytest.mark.parametrize(("objects", "count"), [("bright", 5), ("dark", 4), ("any", 9)])
def test_the_description_says_which_objects_are_meant(objects, count):
    assert rulesight.find(photograph(discs((1, -1) * 4 + (1,)), 128, 80), (16, 28), objects=objects).count == count


def test_objects_that_differ_from_the_ground_only_in_hue_are_found():
    image = photograph(discs()[..., None] * [1, -1, 0], 120, 60)
    assert np.ptp(ndimage.gaussian_filter(image.mean(-1), 2)) < 3
    assert rulesight.find(image, (16, 28), objects="any").count == 9


def test_a_channel_is_chosen_by_its_number():
    image = np.stack([photograph(discs()), photograph(discs((1, 1, 1) + (0,) * 6))])
    assert [rulesight.find(image, axes="CYX", channel=channel, **DISCS).count for channel in (1, 2)] == [9, 3]
    with pytest.raises(rulesight.InputError, match="2 channels that differ"):
        rulesight.find(image, axes="CYX", **DISCS)


def test_a_rule_leaves_objects_out():
    image = photograph(discs((1, 0.4) * 4 + (1,)))
    assert [rulesight.find(image, rules=rules, **DISCS).count for rules in ([], [Intensity(range=(0.7, 2))])] == [9, 5]


def test_a_rule_says_that_a_pair_is_one_object():
    y, x = np.indices((120, 120))
    pairs = np.hypot(y % 40 - 20, np.abs(x % 60 - 30) - 9) < 10
    image, rules = photograph(ndimage.gaussian_filter(1.0 * pairs, 1)), [Aspect(range=(1.8, 2.6), weight=3)]
    assert [rulesight.find(image, (16, 32), objects="bright", rules=each).count for each in ([], rules)] == [12, 6]


def test_balls_in_a_stack_with_a_long_z_step_keep_their_volume():
    z, y, x = np.indices((16, 60, 90))
    inside = np.minimum(*(np.sqrt((3 * z - 23) ** 2 + (y - 30) ** 2 + (x - at) ** 2) for at in (33, 56))) < 12
    stack = photograph(ndimage.gaussian_filter(1.0 * inside, 0.5))
    labels = rulesight.find(stack, ("8um", "15um"), objects="bright", pixel_size=(1.5, 0.5, 0.5)).labels
    assert 3 * np.bincount(labels.ravel())[1:] == pytest.approx([4 / 3 * np.pi * 12**3] * 2, rel=0.3)


def test_a_stack_of_two_slices_is_read_from_above():
    assert (
        rulesight.find(photograph(np.stack([discs()] * 2)), (8, 20), objects="bright", pixel_size=(4, 1, 1)).count == 9
    )


@pytest.mark.parametrize("diameter", [None, (16, 28)])
@pytest.mark.parametrize(
    "image", [np.zeros((64, 64)), np.random.default_rng(0).poisson(20, (200, 200, 3)), np.ones((1, 1)), np.eye(2)]
)
def test_a_field_without_objects_gives_none(image, diameter):
    assert rulesight.find(image, diameter).count == 0


@pytest.mark.parametrize(
    ("image", "settings", "message"),
    [
        (np.zeros(5), {}, "Give `axes`"),
        (np.zeros((30, 30, 2)), {}, "Give `axes`"),
        (np.eye(40), {"diameter": (200, 500)}, "longest side, 40"),
        (np.zeros((50, 500, 500), np.uint8), {"diameter": (3, 4), "objects": "bright"}, "in tiles"),
        (np.eye(9), {"boundaries": [[1]]}, r"shape \(1, 1\)"),
        (np.eye(9), {"model": __file__}, "is not a run"),
        (np.eye(9), {"diameter": (9, 3)}, "reversed"),
        (np.eye(9), {"diameter": ("3um", "9um")}, "pixel_size"),
        (np.eye(9), {"objects": "pale"}, "objects"),
        (np.eye(9), {"threads": 0}, "at least 1 thread"),
        (np.eye(9), {"boundaries": np.eye(3)}, r"shape \(3, 3\)"),
    ],
)
def test_a_wrong_call_is_named(image, settings, message):
    with pytest.raises(rulesight.RulesightError, match=message):
        rulesight.find(image, **settings)


def test_a_data_bar_is_no_specimen():
    bar = np.zeros((44, 132), np.uint8)
    bar[np.hypot(np.arange(44)[:, None] - 22, np.arange(132) % 44 - 22) < 10] = 255
    found = rulesight.find(np.vstack([photograph(discs()), bar]), **DISCS)
    assert found.count == 9
    assert not found.labels[132:].any()


def test_no_result_depends_on_the_other_images_or_their_order(cli, tmp_path):
    fields = {"fine": (photograph(discs()), 0.5), "stack": (photograph(np.stack([discs()[:44, :44]] * 5)), 0.5)}
    for name, (pixels, step) in (fields | {name: (photograph(discs(radius=3)), 2) for name in "abc"}).items():
        metadata = {"unit": "um", "axes": "ZYX"[-pixels.ndim :]}
        tifffile.imwrite(tmp_path / f"{name}.tif", pixels, imagej=True, resolution=(1 / step,) * 2, metadata=metadata)

    def labels(out, names, *flags):
        cli("segment", "find", *(tmp_path / f"{name}.tif" for name in names), *flags, "--out", out, "--no-report")
        return {path.stem: tifffile.imread(path).tolist() for path in out.glob("labels/*")}

    said = "--diameter", "8um", "14um", "--objects", "bright"
    together = labels(tmp_path / "all", [*"abc", *fields], *said)
    assert len(together) == 5
    assert labels(tmp_path / "alone", ["fine"], *said)["fine"] == together["fine"]
    assert labels(tmp_path / "forth", [*"abc", "fine"]) == labels(tmp_path / "back", ["fine", *"cba"])


def test_a_rule_holds_where_no_size_shows():
    settings = FindSettings(rules=[Aspect(range=(5, 9))])
    config = find._completed(find._described(settings), settings, {"diameter": None, "objects": "any"}, print)
    assert settings.rules[0] in config.rules


def test_blank_tiles_skip_the_network_and_colour_has_one_scale(cli, tmp_path, monkeypatch):
    light = np.pad(discs(), [(0, 0), (0, 900)])[..., None] * [0.2, 0.4, 1]
    tifffile.imwrite(tmp_path / "a.tif", image := photograph(light))
    whole, calls, call = rulesight.find(image, **DISCS).labels, [], OnnxNetwork.__call__
    monkeypatch.setattr(OnnxNetwork, "__call__", lambda *given: calls.append(1) or call(*given))
    cli("segment", "find", tmp_path / "a.tif", *FLAGS, "--tile", 132, "--out", tmp_path / "out", "--no-report")
    tiled = tifffile.imread(tmp_path / "out/labels/a.tif")
    assert tiled.max() == 9
    assert np.mean((tiled > 0) != (whole > 0)) < 1e-3
    assert len(calls) == 2  # of eight tiles


def test_one_config_file_serves_find_and_train(cli, tmp_path):
    PIL.Image.fromarray(photograph(discs((1, 0.4) * 4 + (1,)))).save(tmp_path / "a.png")
    config = rulesight.SegmentConfig(images="x", out="y", rules=[Intensity(range=(0.7, 2))], **DISCS)
    (tmp_path / "c.toml").write_text(config.to_toml())
    words = "segment", "find", tmp_path / "a.png", "--config", tmp_path / "c.toml", "--out", tmp_path / "out"
    cli(*words, "--no-report")
    assert len(rows(tmp_path / "out/objects.csv")) == 5
    (tmp_path / "c.toml").write_text("diametre = [16, 28]")
    assert "Did you mean 'diameter'" in cli(*words, code=2)


def test_a_resume_keeps_results_only_for_the_same_description(cli, tmp_path):
    PIL.Image.fromarray(photograph(discs())).save(tmp_path / "a.png")
    words, times = ("segment", "find", tmp_path / "a.png", "--out", tmp_path / "out", "--no-report", "--resume"), []
    for more in (), (), ("--shape", "any"):
        cli(*words, *FLAGS, *more)
        times.append((tmp_path / "out/labels/a.tif").stat().st_mtime_ns)
    assert times[0] == times[1] != times[2]


def test_a_bad_file_stops_no_other_while_the_size_is_estimated(cli, tmp_path):
    (tmp_path / "in").mkdir()
    PIL.Image.fromarray(photograph(discs())).save(tmp_path / "in/a.png")
    (tmp_path / "in/b.png").write_bytes((tmp_path / "in/a.png").read_bytes()[:200])
    assert "b.png" in cli("segment", "find", tmp_path / "in", "--out", tmp_path / "out", "--no-report", code=1)
    assert len(rows(tmp_path / "out/objects.csv")) == 9


def test_a_rule_with_sizes_is_checked_against_the_estimated_diameter():
    assert rulesight.find(photograph(discs(radius=30)), rules=[Circle(radius=(25, 35))]).count == 9


def test_empty_wells_have_no_say_in_what_is_inferred(cli, tmp_path):
    for number in range(10):
        PIL.Image.fromarray(photograph(discs(radius=25) * (number == 0))).save(tmp_path / f"{number}.png")
    assert "look bright" in cli("segment", "find", tmp_path, "--out", tmp_path / "out", "--no-report")
    assert [row["flags"] for row in rows(tmp_path / "out/objects.csv")] == [""] * 9


def test_speckled_nuclei_that_are_well_outlined_raise_no_doubt_about_their_size(cli, tmp_path):
    rng, (y, x) = np.random.default_rng(0), np.indices((240, 240))
    is_inside = np.hypot(y % 60 - 30, x % 60 - 30) < 14
    speckles = 900 * ndimage.gaussian_filter(1.0 * (rng.random(y.shape) < 0.01), 1.5)
    light = 10 + ndimage.gaussian_filter(is_inside * (40 + 2 * speckles), 1)
    tifffile.imwrite(tmp_path / "field.tif", rng.poisson(light).astype("u2"))
    flags = "--diameter", 20, 40, "--objects", "bright", "--no-report"
    said = cli("segment", "find", tmp_path / "field.tif", *flags, "--out", tmp_path / "out")
    assert tifffile.imread(tmp_path / "out/labels/field.tif").max() == 16
    assert "stated diameters" not in said
