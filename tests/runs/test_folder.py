import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import pytest
import torch

import rulesight
from rulesight.config import TrainConfig
from rulesight.errors import RunError
from rulesight.runs import RunFolder
from rulesight.runs.weights import write_weights
from rulesight.runs.writer import RunWriter

MATRIX = torch.arange(6.0).reshape(2, 3)
WEIGHTS = {"plain": MATRIX, "shared": MATRIX.T, "count": torch.tensor(3), "half": MATRIX.half()}


class ToyConfig(TrainConfig):
    task: ClassVar[str] = "toy"


@pytest.fixture
def folder(tmp_path: Path) -> RunFolder:
    RunWriter(ToyConfig(out=tmp_path / "run", seed=7), "data").close()
    write_weights(tmp_path / "run/model.safetensors", WEIGHTS)
    return RunFolder((tmp_path / "run").rename(tmp_path / "moved"))


def test_a_moved_run_reads_back(folder: RunFolder) -> None:
    assert (folder.info.format_version, folder.info.task, folder.info.seed) == (5, "toy", 7)
    assert folder.info.versions["rulesight"] == rulesight.__version__
    assert folder.read_config(ToyConfig).seed == 7
    torch.testing.assert_close(folder.read_weights(), WEIGHTS, rtol=0, atol=0)
    assert folder.read_curves() == {}


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", None, r"model\.safetensors is missing.*--resume"),
        ("model.safetensors", lambda content: content[:-3], r"model\.safetensors is damaged"),
        ("model.safetensors", lambda content: content[:-1] + b"\x01", r"model\.safetensors is damaged"),
        ("run.json", None, r"is not a run: it has no run\.json"),
        ("run.json", lambda content: content[:9], r"run\.json is damaged"),
        ("run.json", lambda content: b"[]", r"run\.json is damaged"),
        ("run.json", lambda content: b'{"format_version": 99}', r"run\.json has format 99.*Upgrade"),
        ("run.json", lambda content: content.replace(b"toy", b"other"), r"run of 'other', not of 'toy'"),
        ("config.toml", None, r"Cannot read .*config\.toml"),
        ("config.toml", lambda content: content + b"sed = 1", r"'sed'.*config\.toml"),
    ],
)
def test_a_missing_or_damaged_file_is_named(
    folder: RunFolder, name: str, damage: Callable[[bytes], bytes] | None, message: str
) -> None:
    path = folder.path / name
    if damage is None:
        path.unlink()
    else:
        path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(RunError, match=message):
        folder.read_config(ToyConfig), folder.read_weights()


def test_a_run_of_an_unknown_task_is_refused(folder: RunFolder) -> None:
    with pytest.raises(RunError, match="'toy', which this rulesight lacks"):
        rulesight.load(folder.path)


def test_curves_are_grouped_and_a_line_cut_short_is_ignored(folder: RunFolder) -> None:
    rows = [{"stage": "a", "step": 1, "loss": 2.0}, {"stage": "a", "step": 2, "loss": 1.0, "val/score": 0.5}]
    (folder.path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"stage": "a", "st')
    assert folder.read_curves() == {"a": {"loss": [(1, 2.0), (2, 1.0)], "val/score": [(2, 0.5)]}}


def test_what_prediction_needs_imports_neither_fabric_nor_tensorboard() -> None:
    script = (
        "import sys, rulesight.api, rulesight.runs.weights, rulesight.training.processes;"
        "sys.exit(bool({'lightning_fabric', 'tensorboard'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0
