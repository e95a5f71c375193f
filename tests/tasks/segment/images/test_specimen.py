"""Scaling and objects must come from the specimen, whatever else the picture holds."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import rulesight
from rulesight.tasks.segment.images.specimen import mirrored_outwards, specimen_in

Y, X = np.indices((240, 280))
DISCS = np.hypot(Y % 40 - 20, X % 40 - 20) < 10
LARGEST = np.full(2, 28.0)
OUTSIDES = {
    "frame": (abs(Y - 119.5) > 80) | (abs(X - 139.5) > 100),
    "strip": X < 6,
    "wedge": Y < 0.3 * X - 20,
    "missing tile": (abs(Y - 119.5) < 40) & (abs(X - 139.5) < 60),
    "round field": np.hypot(Y - 120, X - 140) > 115,
}


def camera(light, noise=12):
    return np.random.default_rng(0).normal(ndimage.gaussian_filter(1.0 * light, 1), noise).astype(np.float32)


@pytest.mark.parametrize("name", OUTSIDES)
@pytest.mark.parametrize("noise", [0, 10])
def test_what_is_darker_than_the_specimen_by_a_step_is_told_from_it(name, noise):
    image = np.where(OUTSIDES[name], camera(0 * X, noise), camera(1000 + 600 * DISCS))
    assert np.array_equal(specimen_in(image, LARGEST), ~OUTSIDES[name])


@pytest.mark.parametrize(
    "image",
    [
        camera(100 + 600 * DISCS),
        camera(600 * DISCS - 60).clip(0),
        600.0 * DISCS,
        camera(600 * DISCS) * DISCS,
        camera(
            100 + 600 * (np.hypot(Y - 100, X - 100) < 60) * (1 + 0.3 * DISCS) + 600 * (np.hypot(Y - 200, X - 240) < 10)
        ),
        camera(
            100 + 3000 * (np.hypot(Y - 100, X - 100) < 70) * (1 + 0.5 * DISCS) + 150 * (np.hypot(Y - 200, X - 240) < 10)
        ),
        camera(100 + 600 * (np.hypot(Y - 120, X - 140) < 30)).clip(0, 500),
    ],
    ids=[
        "plain",
        "clipped ground",
        "no noise",
        "cut out",
        "a colony and a lone cell",
        "a faint lone cell",
        "a saturated clump",
    ],
)
def test_the_ground_of_objects_and_a_clump_of_them_are_specimen(image):
    found = specimen_in(image.astype(np.float32), LARGEST)
    assert found is None


def test_the_rest_is_filled_with_the_mirror_image():
    filled = mirrored_outwards(X.astype(np.float32), X < 200)
    assert filled[7, 195:201].tolist() == [195, 196, 197, 196, 195, 194]


@pytest.mark.parametrize(("objects", "sign"), [("bright", 1), ("dark", -1), ("any", 1), ("tiled", 1)])
@pytest.mark.parametrize("value", [0, 4095])
def test_padding_changes_no_count_and_holds_no_object(objects, sign, value):
    pattern = (Y % 20 < 3) | (X % 20 < 3) if objects == "tiled" else DISCS
    image, said = camera(2000 + sign * 300 * pattern), {"objects": objects, "shape": "convex"}
    plain, padded = (
        rulesight.find(each, (14, 28), **said) for each in (image, np.pad(image, 70, constant_values=value))
    )
    assert padded.count == pytest.approx(plain.count, abs=3 * (objects == "tiled"))
    assert np.count_nonzero(padded.labels) - np.count_nonzero(padded.labels[69:-69, 69:-69]) == 0


@pytest.mark.parametrize("name", OUTSIDES)
def test_bare_ground_beside_padding_is_blank(name):
    assert rulesight.find(camera(1000 + 0 * X) * ~OUTSIDES[name], (14, 28), objects="bright").blank


@pytest.mark.parametrize(("objects", "gain"), [("bright", 10), ("bright", 1000), ("any", 100)])
def test_one_object_far_brighter_than_the_rest_costs_none(objects, gain):
    image = camera(100 + 200 * DISCS * np.where((Y < 40) & (X < 40), gain, 1))
    assert rulesight.find(image, (14, 28), objects=objects).labels[20::40, 20::40].flat[objects == "any" :].all()


def test_tiles_and_stacks_pass_over_padding_too(cli, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.pad(camera(2000 + 200 * DISCS), (0, 200)))
    said = "--diameter", 14, 28, "--objects", "bright", "--no-report", "--tile", 224
    cli("segment", "find", tmp_path / "a.tif", *said, "--out", tmp_path / "out")
    assert tifffile.imread(tmp_path / "out/labels/a.tif").max() == 42
    balls = np.hypot(np.hypot(Y % 40 - 20, X % 40 - 20)[:80, :120], np.arange(-15, 15)[:, None, None]) < 10
    assert (
        rulesight.find(np.pad(camera(2000 + 200 * balls), [(0, 0), (0, 40), (30, 0)]), (14, 28), objects="bright").count
        == 6
    )


@pytest.mark.parametrize("name", OUTSIDES)
def test_the_background_and_the_rings_are_measured_within_the_specimen(name):
    cells, outside = np.hypot(Y % 40 - 20, X % 40 - 20) < 15, OUTSIDES[name]
    image = np.random.default_rng(0).normal(np.where(outside, 100, 1000 + 300 * cells + 300 * DISCS), 3)
    labels = ndimage.label(DISCS)[0]
    found = rulesight.measure(image, labels * ~np.isin(labels, labels[outside]), background=True, ring=3)
    assert found.background == pytest.approx([1000], rel=0.01)
    assert found.table["c1_ratio"].to_numpy() == pytest.approx(2, rel=0.03)


def test_the_ground_round_one_wide_cell_is_its_background():
    away = np.hypot(Y - 120, X - 140)
    image = np.random.default_rng(0).normal(100 + 100 * (away < 45) + 100 * (away < 10), 3)
    assert rulesight.measure(image, away < 10, background=True, ring=3).table["c1_ratio"][0] == pytest.approx(
        2, rel=0.03
    )
