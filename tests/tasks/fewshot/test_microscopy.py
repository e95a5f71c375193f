import csv
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import rulesight
from rulesight.cli.main import main

MANUAL = (Path(__file__).parents[3] / "docs/fewshot.md").read_text(encoding="utf-8")
CLASSES, COMMANDS = re.findall(r"```text\n(.*?)```", MANUAL.split("## Counting the nuclei")[1], re.DOTALL)[:2]
NAMES = ["DAPI", "actin", "collagen", "keratin"]


def draw_slide(seed, columns):
    """Give four dim channels and the classes. Only the last shows the tumour, which has `columns` of five nuclei."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((120, 144))
    nuclei, tumour = np.hypot(y % 24 - 12, x % 24 - 12) < 6, x < 24 * columns
    fibres = 200 + 600 * ndimage.gaussian_filter(rng.normal(size=(2, *y.shape)), (0, 2, 2)).clip(0)
    light = np.stack([100 + 900 * nuclei, *fibres, 100 + 200 * tumour])
    return rng.poisson(ndimage.gaussian_filter(light, (0, 0.7, 0.7))).astype(np.uint16), np.where(tumour, 1, 2)


def save(path, pixels, names=NAMES):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"axes": "ZCYX"[-pixels.ndim :], "Channel": {"Name": names}, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(path, pixels, ome=True, photometric="minisblack", metadata=metadata)


def write_example(root):
    (root / "tissue.txt").write_text(CLASSES)
    (root / "scribbled/labels").mkdir(parents=True)
    for columns in 2, 4:
        pixels, classes = draw_slide(columns, columns)
        strokes = np.zeros(classes.shape, np.uint8)
        strokes[[12, 48, 81]] = classes[[12, 48, 81]]
        save(root / f"scribbled/images/{columns}.ome.tif", pixels)
        tifffile.imwrite(root / f"scribbled/labels/{columns}.tif", strokes)
    for columns in 0, 1, 3:
        save(root / f"slides/{columns}.ome.tif", draw_slide(10 + columns, columns)[0])


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def root(tmp_path_factory, tiny):
    """Follow the manual, with a tiny model in place of that on the hub."""
    write_example(root := tmp_path_factory.mktemp("tumour"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        for _, *words in map(shlex.split, COMMANDS.splitlines()):
            assert main(words + ["--backbone", tiny("dinov2"), "--steps", "100"] * (words[1] == "train")) == 0
    return root


@pytest.fixture
def train(root, cli, tiny, tmp_path):
    def run(data, *flags, **expected):
        settings = "--classes", root / "tissue.txt", "--ignore", "unlabelled", "--backbone", tiny("dinov2")
        return cli("fewshot", "train", data, *settings, "--steps", 100, "--out", tmp_path / "run", *flags, **expected)

    return run


def accuracy(path, columns):
    return (np.array(Image.open(path)) == draw_slide(0, columns)[1]).mean()


def test_the_manual_counts_the_nuclei_in_the_tumour_from_scribbles(root):
    assert [int(row["n_objects"]) for row in rows_of(root / "nuclei/images.csv")] == [0, 5, 15]
    assert [row["flags"] for row in rows_of(root / "nuclei/images.csv")] == [""] * 3  # no tumour is no cause for doubt
    areas = [float(row["area_um2"]) for row in rows_of(root / "maps/areas.csv") if row["class"] == "tumour"]
    assert areas == pytest.approx([0, 60 * 12, 60 * 36], abs=100)


def test_without_the_channel_that_shows_it_the_tumour_is_not_found(root, train, cli, tmp_path):
    train(root / "scribbled", "--channel", "dapi", "--channel", 2)
    cli("fewshot", "predict", tmp_path / "run", root / "slides", "--out", tmp_path / "out", "--no-report")
    assert np.mean([accuracy(tmp_path / f"out/labels/{columns}.png", columns) for columns in (0, 1, 3)]) < 0.85


def test_the_run_remembers_its_projection_and_its_one_channel(root, train, cli, tmp_path):
    data = shutil.copytree(root / "scribbled", tmp_path / "data")
    for path in *data.glob("images/*"), tmp_path / "3.ome.tif":
        pixels = draw_slide(7, int(path.name[0]))[0]
        save(path, np.stack([0 * pixels, pixels]))
    assert "--project max" in train(data, code=2)
    train(data, "--project", "max", "--channel", "keratin")
    cli("fewshot", "predict", tmp_path / "run", tmp_path / "3.ome.tif", "--out", tmp_path / "out", "--no-report")
    assert accuracy(tmp_path / "out/labels/3.png", 3) > 0.95
    assert cli("fewshot", "evaluate", tmp_path / "run", data, "--json")["miou"] > 90


def test_other_orders_types_arrays_and_channel_files_give_the_same_map(root, cli, tmp_path):
    pixels, expected = draw_slide(13, 3)[0], np.array(Image.open(root / "maps/labels/3.png"))
    save(tmp_path / "in/reversed.ome.tif", pixels[::-1], NAMES[::-1])
    save(tmp_path / "in/float.ome.tif", pixels.astype(np.float32))
    save(tmp_path / "in/short.ome.tif", pixels[:3], NAMES[:3])
    save(tmp_path / "in/bright.ome.tif", pixels * 30)
    save(tmp_path / "in/dim.ome.tif", pixels // 4)
    save(tmp_path / "in/renamed.ome.tif", pixels[::-1], ["Keratin", "collagen", "actin", "Hoechst"])
    predict = "fewshot", "predict", root / "tissue", "--no-report"
    told = cli(*predict, tmp_path / "in", "--out", tmp_path / "out", code=1)
    assert "short.ome.tif has 3 channels, but the run learned from 4 (DAPI, actin" in told
    assert re.findall(r"(\w+)\.ome\.tif: It is far darker or brighter", told) == ["bright", "dim"]
    assert re.findall(r"(\w+)\.ome\.tif: Its channels .* take (.*?)\.", told) == [("renamed", "Hoechst for DAPI")]
    (tmp_path / "site").mkdir()
    for number, plane in enumerate(pixels, 1):
        tifffile.imwrite(tmp_path / f"site/A01_w{number}.tif", plane)
    cli(*predict, tmp_path / "site", "--out", tmp_path / "joined", "--pattern", r"(?P<well>A\d+)_(?P<channel>w\d)")
    for name in "out/labels/reversed", "out/labels/renamed", "out/labels/float", "joined/labels/A01":
        assert np.array_equal(Image.open(tmp_path / f"{name}.png"), expected)
    assert np.array_equal(rulesight.load(root / "tissue").predict(pixels.transpose(1, 2, 0)).labels, expected)


def test_a_further_class_cannot_change_the_channels_of_the_old_ones(root, train):
    assert "Leave out --channel" in train(root / "scribbled", "--init", root / "tissue", "--channel", 2, code=2)


def test_a_region_class_that_cannot_be_had_gets_its_remedy(root, cli, tmp_path):
    find = "segment", "find", root / "slides", "--channel", "DAPI", "--diameter", 8, 16, "--out", tmp_path
    assert "Give --region too" in cli(*find, "--region-class", "tumour", code=2)
    assert "one of 'unlabelled', 'tumour'" in cli(*find, "--region", root / "maps", "--region-class", "tumor", code=2)
