"""Against what l5kit 1.5.0 gives for the public test scene."""

import hashlib
import json

import numpy as np
import pytest

from rulesight.metrics.trajectories import constant_velocity, sample_scores
from rulesight.tasks.forecast.level5.competition import write_submission
from rulesight.tasks.forecast.level5.raster import Rasteriser
from rulesight.tasks.forecast.level5.roads import read_roads
from rulesight.tasks.forecast.level5.store import Array, Scene, Store

METRICS = {
    "neg_multi_log_likelihood": "nll",
    "rmse": "rmse",
    "average_displacement_error_oracle": "ade_best",
    "average_displacement_error_mean": "ade_mean",
    "final_displacement_error_oracle": "fde_best",
    "final_displacement_error_mean": "fde_mean",
}


@pytest.fixture(scope="module")
def golden(public):
    return public("l5") / "golden"


@pytest.fixture(scope="module")
def facts(golden):
    return json.loads((golden / "golden.json").read_text())


@pytest.fixture(scope="module")
def scene(golden):
    return Scene(Store(golden.parent / "single_scene.zarr"), 0)


def test_arrays_and_valid_agents_are_exact(golden, facts, scene):
    for name, digest in facts["sha256_of_decoded_arrays"].items():
        array = Array(golden.parent / "single_scene.zarr" / name)
        assert hashlib.sha256(array.read(0, len(array)).tobytes()).hexdigest() == digest
    mask = np.load(golden / "agents_mask.npz")
    assert np.array_equal(scene.runs, mask["past_future"])
    assert np.array_equal(scene.valid_rows, mask["valid_rows"])


@pytest.mark.parametrize("roads", ["synthmap", "mockmap"])
@pytest.mark.parametrize(("name", "setting"), [("small224", (224, 0.5, 10)), ("large512", (512, 0.2, 20))])
def test_samples_and_rasters_match(golden, scene, name, setting, roads):
    wanted = dict(np.load(golden / f"{name}_{roads}.npz"))
    path = golden / "synthetic_map.pb" if roads == "synthmap" else golden.parent / "semantic_map.pb"
    rasteriser, rows = Rasteriser(*setting, read_roads(path)), wanted["agent_row"]
    for part, offsets in ("target", np.arange(1, 51)), ("history", -np.arange(setting[2] + 1)):
        positions, yaws = scene.in_agent_frame(rows, offsets)
        assert np.array_equal(np.isfinite(yaws), wanted[f"{part}_availabilities"])
        np.testing.assert_allclose(np.nan_to_num(positions), wanted[f"{part}_positions"], atol=1e-4)
        np.testing.assert_allclose(np.nan_to_num(yaws), wanted[f"{part}_yaws"][..., 0], atol=1e-5)
    for row, image, matrix in zip(rows, wanted["image"], wanted["raster_from_world"], strict=True):
        np.testing.assert_allclose(rasteriser.from_world(scene, row), matrix, rtol=1e-6, atol=1e-3)
        raster = rasteriser.draw(scene, row)
        differences = raster[raster != image].astype(int) - image[raster != image]
        assert len(differences) < 1e-4 * image.size
        assert abs(differences).max(initial=0) <= 8


def test_the_map_has_its_world_coordinates(golden):
    roads, wanted = (
        read_roads(golden / "synthetic_map.pb"),
        json.loads((golden / "synthetic_map_decoded.json").read_text()),
    )
    np.testing.assert_allclose(roads.crosswalks[0], np.array(wanted["X000"])[:, :2], atol=1e-3)
    np.testing.assert_allclose(
        roads.lanes[60, [0, -1]], [wanted["L060"][side][0][:2] for side in ("xyz_left", "xyz_right")], atol=1e-3
    )
    assert {face: ("red", "yellow", "green")[light[0]] for face, light in roads.lights.items()} == {
        face: kind.split("_")[-2] for face, kind in wanted["faces"].items()
    }


def test_metrics_match_for_each_sample_and_for_constant_velocity(golden, facts, scene):
    wanted, rows = np.load(golden / "metrics_12.npz"), scene.valid_rows
    truth = scene.in_agent_frame(rows, np.arange(1, 51))[0]
    scores = sample_scores(
        wanted["cv10_3mode_pred"], np.tile([0.5, 0.25, 0.25], (12, 1)), truth[facts["sample_indices"]]
    )
    np.testing.assert_allclose(
        [scores[METRICS[name]] for name in wanted["metric_names"]], wanted["cv10_3mode"].T, rtol=1e-4, atol=1e-5
    )
    scores = sample_scores(*constant_velocity(scene.in_agent_frame(rows, np.array([-1, 0]))[0], 50), truth)
    assert {name: scores[key].mean() for name, key in METRICS.items()} == pytest.approx(
        facts["metrics_all_valid"]["cv1"], rel=1e-4
    )


def test_chopping_and_the_competitions_files_match(golden, facts, scene, cli, tmp_path):
    cli("forecast", "chop", golden.parent / "single_scene.zarr", "--out", tmp_path)
    assert np.array_equal(np.load(tmp_path / "mask.npz")["arr_0"], np.load(golden / "chop100_mask.npz")["arr_0"])
    assert Scene(Store(tmp_path / "chopped.zarr"), 0).agents.tobytes() == scene.agents[:7544].tobytes()
    ours, theirs = (
        [line.split(",") for line in path.read_text().splitlines()]
        for path in (tmp_path / "truth.csv", golden / "chop100_gt.csv")
    )
    assert ours[0] == theirs[0]
    assert [row[:52] for row in ours] == [row[:52] for row in theirs]
    np.testing.assert_allclose(np.array(ours[1:], float)[:, 52:], np.array(theirs[1:], float)[:, 52:], atol=2e-5)
    for name in "cv10", "cv10_3mode":
        scores = cli("forecast", "score", tmp_path / "truth.csv", golden / f"chop100_pred_{name}.csv", "--json")[
            "model"
        ]
        assert {name: scores[key] for name, key in METRICS.items()} == pytest.approx(facts["chop100"][name], rel=1e-4)

    lines = (golden / "chop100_pred_cv10.csv").read_text().splitlines()
    offsets = np.array([line.split(",")[5:105] for line in lines[1:]], float).reshape(-1, 1, 50, 2)
    with write_submission(tmp_path / "ours.csv", 1, 50) as add:
        add([tuple(line.split(",")[:2]) for line in lines[1:]], np.ones((10, 1)), offsets)
    assert (tmp_path / "ours.csv").read_text().splitlines() == lines
