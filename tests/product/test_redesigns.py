"""`--resume` on runs whose task has other stages today."""

import shutil
from pathlib import Path

import pytest

from rulesight.runs.folder import FORMAT_VERSION, RunFolder
from rulesight.runs.redesigns import across_redesigns
from rulesight.tasks import TASKS

STORED = Path(__file__).with_name("stored")
OUTDATED = ["format-2/segment", *(f"format-1/{name}" for name in ("enhance", "gan", "fewshot", "locate", "forecast"))]


@pytest.mark.parametrize("name", [*OUTDATED, "format-1/raster"])
def test_a_finished_run_keeps_every_file(name, tmp_path, cli):
    run = shutil.copytree(STORED / name / "run", tmp_path / "run")
    before = {path: path.read_bytes() for path in run.iterdir()}
    said = cli(RunFolder(run).info.task, "train", "--config", run / "config.toml", "--out", run, "--resume")
    assert "stays as it is" in said
    assert {path: path.read_bytes() for path in run.iterdir()} == before


def test_an_unfinished_run_starts_again(configs, tmp_path, cli):
    run = shutil.copytree(STORED / "format-1/forecast/run", tmp_path / "run")
    (run / "model.safetensors").unlink()
    (tmp_path / "today.toml").write_text(configs["forecast"].to_toml())
    assert "starts again" in cli("forecast", "train", "--config", tmp_path / "today.toml", "--out", run, "--resume")
    assert RunFolder(run).info.format_version == FORMAT_VERSION
    assert RunFolder(run).finished_model().exists()


@pytest.mark.parametrize("name", ["format-1/segment", "format-1/seggpt", "format-3/segment"])
def test_a_run_whose_stages_stand_is_resumed(name):
    folder = RunFolder(STORED / name / "run")
    config = folder.read_config(TASKS[folder.info.task].load("config")).replace(out=folder.path, resume=True)
    assert across_redesigns(config, pytest.fail) is config
