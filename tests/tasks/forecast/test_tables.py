import csv
from pathlib import Path

import numpy as np
import pytest

import rulesight
from rulesight.tasks.forecast.demo import LEFT_SHARE, demo_config, write_walkers
from rulesight.tasks.forecast.tables import train as learner

SMALL = {"tracks": {"steps": 2400, "batch": 128, "width": 64}, "tensorboard": False}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return rulesight.train(demo_config(tmp_path_factory.mktemp("forecast"), **SMALL)).path


def before_the_fork(run, folder):
    write_walkers(folder / "new.csv", 20, np.random.default_rng(1))
    rows = np.loadtxt(folder / "new.csv", delimiter=",", skiprows=1).reshape(20, -1, 4)
    forecasts = rulesight.load(run).predict(rows[:, :11].reshape(-1, 4))
    return forecasts, np.linalg.norm(forecasts.futures[:, :, -1] - rows[:, 22, None, 2:], axis=-1).min(1)


def test_it_finds_both_arms_of_a_fork_with_the_right_odds(run, tmp_path):
    forecasts, misses = before_the_fork(run, tmp_path)
    assert misses.mean() < 1  # and going straight on misses by 7
    assert (forecasts.futures[:, 0, -1, 1] > 3).all()
    assert forecasts.confidences[:, 0].mean() == pytest.approx(LEFT_SHARE, abs=0.12)


def test_it_misses_them_when_the_loss_is_flipped(tmp_path, monkeypatch):
    loss = learner.WinnerTakesAll.loss
    monkeypatch.setattr(learner.WinnerTakesAll, "loss", lambda *arguments: -loss(*arguments))
    assert before_the_fork(rulesight.train(demo_config(tmp_path, **SMALL)).path, tmp_path)[1].mean() > 3


def test_predict_continues_each_track_from_its_last_row_in_the_inputs_coordinates(run, cli, tmp_path):
    rows = [f"{frame},=far,{5_000_000 + frame},-7" for frame in (3, 1, 2)] + ["9,5,1,1"]
    (tmp_path / "t.csv").write_text("\n".join(rows))
    cli("forecast", "predict", run, tmp_path / "t.csv", "--out", tmp_path / "out")
    table = list(csv.DictReader((tmp_path / "out/forecasts.csv").read_text().splitlines()))
    assert list(table[0]) == ["track", "frame", "mode", "confidence", "step", "x", "y"]
    assert len(table) == 2 * 2 * 12
    firsts = [row for row in table if row["step"] == "1"]
    assert [(row["track"], row["frame"], row["mode"]) for row in firsts] == [
        (track, frame, mode) for track, frame in (("5", "9"), ("'=far", "3")) for mode in "01"
    ]
    assert (float(firsts[2]["x"]), float(firsts[2]["y"])) == pytest.approx((5_000_004, -7), abs=0.4)
    assert sum(float(row["confidence"]) for row in firsts) == pytest.approx(2)


def test_forecasts_turn_with_the_tracks(run):
    rows = np.array([(frame, track, frame * 0.8, track + 0.02 * frame**2) for frame in range(8) for track in (1, 2)])
    plain, turned = (rulesight.load(run).predict(each) for each in (rows, rows[:, [0, 1, 3, 2]] * (1, 1, -1, 1)))
    np.testing.assert_allclose(turned.futures, plain.futures[..., ::-1] * (-1, 1), atol=1e-3)


def test_evaluate_scores_every_full_window_beside_the_simple_methods(run, cli):
    scores = cli("forecast", "evaluate", run, run.parent / "walkers.csv", "--json")
    assert scores["samples"] == 300 * (26 - 19)
    for simple in "fan", "precedents", "tuned_guess", "constant_velocity":
        assert scores["model"]["ade_best"] < scores[simple]["ade_best"]
        assert scores["model"]["ade_top"] < scores[simple]["ade_top"]
    assert scores["fan"]["ade_best"] < scores["tuned_guess"]["ade_best"] < scores["constant_velocity"]["ade_best"]
    assert "Fan of 2" in (run / "report.html").read_text(encoding="utf-8")


def test_a_run_of_format_1_is_scored_beside_an_untuned_fan_and_init_starts_anew(run, cli, tmp_path):
    walkers, old = run.parent / "walkers.csv", Path(__file__).parents[2] / "product/stored/format-1/forecast/run"
    scores = cli("forecast", "evaluate", old, walkers, "--json")
    assert scores.keys() & {"fan", "precedents", "tuned_guess"} == {"fan"}
    flags = "--modes", 2, "--tracks.width", 16, "--steps", 1, "--init", old, "--out", tmp_path / "run"
    assert "starts anew" in cli("forecast", "train", walkers, *flags)
    assert "precedents" in cli("forecast", "evaluate", tmp_path / "run", walkers, "--json")


def test_one_bad_table_stops_no_other(run, cli, tmp_path):
    for name, text in ("a.txt", "0 1 0 0"), ("b.txt", "0 1 nan 0"):
        (tmp_path / name).write_text(text)
    assert "b.txt, line 1" in cli(
        "forecast", "predict", run, tmp_path, "--out", tmp_path / "out", "--no-report", code=1
    )
    assert (tmp_path / "out/forecasts.csv").read_text().count("a.txt") == 24


def test_tracks_too_short_for_the_future_are_named(cli, tmp_path):
    (tmp_path / "t.txt").write_text("0 1 0 0\n1 1 1 0")
    assert "Lower --future" in cli("forecast", "train", tmp_path / "t.txt", "--out", tmp_path / "run", code=2)
    cli("forecast", "train", tmp_path / "t.txt", "--out", tmp_path / "run", "--future", 1, "--history", 1, "--steps", 2)


def test_constant_velocity_has_its_known_errors_on_the_hotel_scene(run, cli, public):
    scores = cli("forecast", "evaluate", run, public("eth_ucy") / "biwi_hotel.txt", "--json")["constant_velocity"]
    assert (scores["ade_top"], scores["fde_top"]) == pytest.approx((0.319, 0.614), abs=1e-3)
