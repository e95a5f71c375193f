"""Earlier results go only when new ones stand, in every task."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import rulesight
from rulesight.runs.folder import RunFolder
from rulesight.tasks.enhance.predictor import EnhancePredictor
from rulesight.tasks.fewshot.predictor import FewshotPredictor
from rulesight.tasks.locate.predictor import LocatePredictor
from rulesight.training import Engine

INPUTS = {"ready": "images", "fewshot": "data", "enhance": "dark", "locate": "data", "forecast": "data"}


@pytest.fixture(params=INPUTS)
def case(request):
    return request.param


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "lock" not in path.name}


@pytest.fixture
def own(case, configs, tmp_path):
    """Give a copy of the case's inputs, and a config file that trains on it."""
    config = configs[case]
    given = getattr(config, INPUTS[case])
    source = given[0] if isinstance(given, tuple) else given
    (tmp_path / "own").mkdir()
    copy = Path((shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / "own" / source.name))
    changed = config.replace(**{INPUTS[case]: (copy,) if isinstance(given, tuple) else copy})
    (tmp_path / "own.toml").write_text(changed.to_toml())
    return copy, tmp_path / "own.toml"


def test_inputs_that_all_fail_cost_neither_results_nor_a_run(case, configs, finished, own, cli, tmp_path):
    task, (inputs, config), out = configs[case].task, own, tmp_path / "out"
    cli(task, "predict", finished, inputs, "--out", out, "--no-report")
    before = contents(out), contents(finished)
    for path, content in contents(tmp_path / "own").items():
        if path.suffix in (".png", ".jpg"):
            path.write_bytes(content[: len(content) // 2])  # The header is whole, and the pixels are not.
        elif task == "forecast":
            path.write_text("No table.")
    cli(task, "predict", finished, inputs, "--out", out, "--overwrite", code=2)
    cli(task, "train", "--config", config, "--out", finished, "--overwrite", code=2)
    assert (contents(out), contents(finished)) == before


def test_ctrl_c_keeps_the_earlier_results_and_a_whole_call_replaces_them(finished, predict, tmp_path, monkeypatch):
    def press(*arguments):
        raise KeyboardInterrupt

    predict(finished)
    before = contents(tmp_path / "out")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", press)
        predict(finished, code=130)
    assert contents(tmp_path / "out") == before
    (tmp_path / "out/.partial-of-a-killed-call.csv").touch()
    predict(finished, "--no-report")
    of_the_report = {path for path in before if path.name == "report.html" or path.parent.name == "plots"}
    assert contents(tmp_path / "out").keys() == before.keys() - of_the_report


def test_inputs_that_go_during_a_training_do_not_cost_its_report(case, configs, own, cli, tmp_path, monkeypatch):
    save = Engine.save_model

    def save_and_remove(engine, weights):
        save(engine, weights)
        shutil.rmtree(tmp_path / "own")

    monkeypatch.setattr(Engine, "save_model", save_and_remove)
    cli(configs[case].task, "train", "--config", own[1], "--out", tmp_path / "run")
    assert (tmp_path / "run/report.html").exists()


@pytest.mark.parametrize(
    ("case", "owner", "name"),
    [
        ("enhance", EnhancePredictor, "enhance"),
        ("fewshot", FewshotPredictor, "classify"),
        ("locate", LocatePredictor, "propose"),
    ],
)
def test_an_image_too_large_for_the_memory_stops_no_other(case, owner, name, finished, predict, monkeypatch):
    work, sizes = getattr(owner, name), iter([2**58])

    def greedy(*arguments):
        torch.empty(next(sizes, 0))
        return work(*arguments)

    monkeypatch.setattr(owner, name, greedy)
    assert predict(finished, "--no-report", code=1).count("does not fit in memory") == 1


def test_an_overwrite_that_is_stopped_leaves_the_finished_run_whole_and_resumes(finished, train, predict, monkeypatch):
    def content():
        return {path: path.read_bytes() for path in finished.rglob("*") if path.is_file() and path.name != ".lock"}

    def press(*_):
        raise KeyboardInterrupt

    before = content()
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "save_model", press)
        train("--overwrite", "--seed", 1, code=130)
    assert before.items() <= content().items()
    predict(finished, "--no-report")
    train("--resume", "--seed", 1)
    assert RunFolder(finished).info.seed == 1
    assert RunFolder(finished).read_curves()
    assert not (finished / "replacement").exists()
    predict(finished, "--no-report")


def test_a_saved_model_names_no_file_or_folder_of_the_user(configs, tmp_path):
    images = shutil.copytree(configs["segment"].images[0], tmp_path / "patient-17")
    (images / "0.png").rename(images / "biopsy.png")
    run = rulesight.train(configs["segment"].replace(images=[images], out=tmp_path / "run"))
    rulesight.load(run.path).save(tmp_path / "model")
    assert not re.search(rb"patient-17|biopsy|" + re.escape(tmp_path.name.encode()), (tmp_path / "model").read_bytes())
    assert rulesight.load(tmp_path / "model").config.diameter == (16, 28)


def test_onnx_runtime_is_told_to_store_and_send_nothing_before_it_loads():
    program = "import os, sys, rulesight; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment).split() == [b"1", b"False"]
