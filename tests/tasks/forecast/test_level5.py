import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rulesight
from rulesight.errors import InputError
from rulesight.runs import RunFolder
from rulesight.tasks.forecast.level5.loader import Samples, paths_of, shuffled
from rulesight.tasks.forecast.level5.raster import Rasteriser
from rulesight.tasks.forecast.level5.roads import Roads, map_message, read_roads
from rulesight.tasks.forecast.level5.store import Scene, Store
from rulesight.tasks.forecast.level5.train import Likelihood


@pytest.fixture(scope="module", params=["baseline", "resnet18_gru"])
def run(request, tmp_path_factory, write_store, tiny):
    root = tmp_path_factory.mktemp("level5")
    stores = {"data": [write_store(root / "a.zarr")], "val": write_store(root / "val.zarr", scenes=2, frames=112)}
    raster = {"size": 32, "pixel": 1, "hidden": 16, "batch": 16, "epochs": 1, "rate": 0.01}
    settings = {"model": request.param, "backbone": tiny("resnet"), "history": 3, "future": 5, "raster": raster}
    return rulesight.train(rulesight.ForecastConfig(out=root / "run", **stores, **settings)).path


def test_a_raster_model_starts_at_the_fan_and_validates_on_the_full_stores_truth(run, cli):
    curve = [value for _, value in RunFolder(run).read_curves()["raster"]["val/nll"]]
    scores = cli("forecast", "evaluate", run, run.parent / "val.zarr", "--json")
    assert scores["samples"] == 8
    assert scores["fan"]["nll"] == pytest.approx(curve[0], abs=1e-5)
    assert scores["model"]["nll"] == pytest.approx(min(curve), abs=1e-5)
    assert scores["constant_velocity"]["ade_top"] == pytest.approx(0, abs=1e-9)


def write_turning_cars(write_store, folder):
    """All drive at one speed, in circles. Long ones turn left and short ones right, which no one fan can know."""
    agents = Scene(Store(write_store(folder, lights=False)), 0).agents.copy()
    is_long, frames = agents["track_id"] <= 2, np.arange(len(agents)) // 4
    radii = np.where(is_long, 8, -8)
    agents["extent"][:, 0], agents["yaw"] = np.where(is_long, 6, 2), (yaws := 0.8 * frames / radii)
    agents["centroid"] = np.c_[radii * np.sin(yaws) + 20.0 * agents["track_id"] - 50, -radii * np.cos(yaws)]
    store = Store(folder)
    for name in "scenes", "frames", "agents":
        array = getattr(store, name)
        array.write_like(folder / "turning" / name, [agents if name == "agents" else array.read(0, len(array))])
    return folder / "turning"


@pytest.mark.parametrize(("model", "sign"), [("baseline", 1), ("resnet18_gru", 1), ("baseline", -1)])
def test_a_raster_model_beats_the_fan_by_what_only_the_raster_shows_unless_the_loss_is_flipped(
    model, sign, write_store, tiny, tmp_path, monkeypatch
):
    loss = Likelihood.loss
    monkeypatch.setattr(Likelihood, "loss", lambda *arguments: sign * loss(*arguments))
    raster = {"size": 32, "pixel": 0.5, "hidden": 16, "batch": 16, "epochs": 20, "rate": 0.01}
    settings = {"model": model, "backbone": tiny("resnet"), "history": 1, "future": 8, "modes": 1, "raster": raster}
    store = write_turning_cars(write_store, tmp_path / "a.zarr")
    rulesight.train(rulesight.ForecastConfig(data=[store], out=tmp_path / "run", tensorboard=False, **settings))
    scores = json.loads((tmp_path / "run/validation.json").read_text())
    assert (scores["model"]["nll"] < scores["fan"]["nll"] / 4) == (sign > 0)


def test_plain_rasters_give_nearly_the_forecast_that_the_exact_past_gives(run):
    scene, predictor = Scene(Store(run.parent / "a.zarr"), 0), rulesight.load(run)
    samples = [(scene, row) for row in range(80, 84)]
    rasters = np.stack([Rasteriser(32, 1, 3, Roads()).draw(*sample) for sample in samples])
    past, truth = paths_of(samples, 3, 5)
    exact = predictor.predict(rasters, past=past).futures
    np.testing.assert_allclose(exact[:, 0], truth, atol=0.05)
    np.testing.assert_allclose(predictor.predict(rasters).futures[:, 0], truth, atol=0.5)
    with pytest.raises(InputError, match="ends at 0"):
        predictor.predict(rasters, past=past + 1)


def test_a_submission_from_the_chopped_store_scores_as_evaluate_does(run, cli, tmp_path):
    cli("forecast", "chop", run.parent / "val.zarr", "--out", tmp_path, "--future", 5)
    cli(
        "forecast",
        "predict",
        run,
        tmp_path / "chopped.zarr",
        "--mask",
        tmp_path / "mask.npz",
        "--out",
        tmp_path / "out",
    )
    scored = cli("forecast", "score", tmp_path / "truth.csv", submission := tmp_path / "out/submission.csv", "--json")
    assert scored["model"] == pytest.approx(
        cli("forecast", "evaluate", run, run.parent / "val.zarr", "--json")["model"], abs=1e-3
    )

    submission.write_text("\n".join(submission.read_text().splitlines()[:-1]))
    assert "submission.csv has no row for" in cli("forecast", "score", tmp_path / "truth.csv", submission, code=2)
    wrong = run.parent / "a.zarr", "--mask", tmp_path / "mask.npz", "--out", tmp_path / "other"
    assert "mask.npz is no mask" in cli("forecast", "predict", run, *wrong, code=2)


def test_debug_mode_makes_40_steps_and_validates_on_held_out_tracks(write_store, tiny, cli, tmp_path):
    small = "--raster.size", 32, "--raster.hidden", 2, "--raster.batch", 2, "--history", 1, "--backbone", tiny("resnet")
    said = cli("forecast", "train", write_store(tmp_path / "a.zarr"), "--out", tmp_path / "run", "--debug", *small)
    assert "58 samples to learn from, and 29 to validate on" in said  # two cars and one, in frames 10 to 38
    assert "did not improve on the fan" in said  # which is exact for these cars
    assert "29 held-out samples, which had no part in choosing" in (tmp_path / "run/report.html").read_text("utf-8")
    curves = RunFolder(tmp_path / "run").read_curves()["raster"]
    assert [step for step, _ in curves["val/nll"]] == [0, 10, 20, 30, 40]
    assert curves["rate"][-1][1] == pytest.approx(1e-3 * 0.99999**39)


def test_a_box_lies_where_geometry_puts_it_also_in_a_store_without_lights(write_store, tmp_path):
    scene = Scene(Store(write_store(tmp_path, lights=False)), 0)
    raster = Rasteriser(64, 0.25, 1, Roads()).draw(scene, 4 * 20)  # car 1, 4 m to the left of the ego car
    rows, columns = np.nonzero(raster[2] == 255)
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == pytest.approx((8, 24, 28, 36), abs=1)
    assert raster[0, [16, 32, 48], 16].tolist() == [255, 0, 255]
    assert (raster[4:] == 255).all()


def test_a_lane_is_read_in_metres_east_and_north_with_its_light(tmp_path):
    elements = (message := map_message()()).elements
    lane, face = elements.add().body.lane, elements.add()
    for line, north in (lane.left, 200), (lane.right, -200):
        line.x[:], line.y[:], line.z[:] = (0, 1900), (north, 0), (0, 0)
    lane.controls.add(text=b"go")
    face.id.text, face.body.control.face_13 = b"go", b""
    (tmp_path / "map.pb").write_bytes(message.SerializeToString())
    with pytest.raises(InputError, match=r"meta\.json is missing"):
        read_roads(tmp_path / "map.pb")
    at_zero_degrees = [[0, 0, 1, 6378137], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    (tmp_path / "meta.json").write_text(json.dumps({"world_to_ecef": at_zero_degrees}))
    roads = read_roads(tmp_path / "map.pb")
    np.testing.assert_allclose(
        roads.lanes[0], [(x, 2) for x in range(20)] + [(19 - x, -2) for x in range(20)], atol=1e-6
    )
    assert roads.lights == {"go": (2, [0])}
    with pytest.raises(InputError, match="no Level 5 map"):
        read_roads(tmp_path / "meta.json")


@pytest.mark.parametrize(
    "damage",
    [lambda content: content[:-9], lambda content: content[:16] + b"\xff" * (len(content) - 16), lambda _: b""],
)
def test_a_damaged_chunk_is_named(write_store, tmp_path, damage):
    chunk = write_store(tmp_path) / "agents" / "1"
    chunk.write_bytes(damage(chunk.read_bytes()))
    with pytest.raises(InputError, match=r"agents.1 is damaged"):
        Scene(Store(tmp_path), 0)


def test_a_store_that_would_unpickle_is_refused(write_store, tmp_path):
    with pytest.raises(InputError, match="unknown compressor"):
        Store(write_store(tmp_path, compressor={"id": "pickle"}))


def test_a_store_ten_times_as_long_is_read_in_the_same_memory(write_store, tmp_path):
    def peak(scenes):
        store = Store(write_store(tmp_path / str(scenes), scenes, frames=100))
        tracemalloc.start()
        samples = Samples([(store, index) for index in range(scenes)], lambda scene: scene.valid_rows, lambda *_: None)
        assert samples[len(samples) - 1][0].name.endswith(f"/{scenes - 1}")
        largest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return largest

    assert peak(6) * 1.3 > peak(60)


@given(st.integers(1, 60), st.integers(0, 99), st.integers(1, 9))
def test_each_epoch_visits_every_sample_once(count, seed, run):
    assert sorted(shuffled(count + place, count, seed, run) for place in range(count)) == list(range(count))
