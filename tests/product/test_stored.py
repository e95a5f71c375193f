"""What users stored with any release opens whole. See "Two promises" in CONTRIBUTING.md."""

import csv
import gc
import json
import shutil
from pathlib import Path
from types import FunctionType, ModuleType

import numpy as np
import pytest
import torch
from PIL import Image

import rulesight
from rulesight.runs.arrays import read_arrays
from rulesight.runs.folder import FORMAT_VERSION, RunFolder
from rulesight.tasks import TASKS
from rulesight.tasks.segment.model.weights import read_ready

STORED = Path(__file__).with_name("stored")
CASES = sorted(run.parent for run in STORED.glob("*/*/run"))
RUNS = [*(case / "run" for case in CASES), *sorted(STORED.glob("*/*.model"))]


def name_of(path):
    return "-".join(path.relative_to(STORED).parts[:2])


def test_every_task_has_a_stored_run():
    assert {RunFolder(run).info.task for run in RUNS} == {*TASKS, "segment pretrain"}


def held_by(owner):
    """Give the bytes of every array and tensor that an object holds, however deep."""
    found, seen, waiting = set(), set(), [owner]
    while waiting:
        if id(each := waiting.pop()) in seen or isinstance(each, type | ModuleType | FunctionType):
            continue
        seen.add(id(each))
        if isinstance(each, np.ndarray | torch.Tensor):
            found.add(np.asarray(each.detach() if isinstance(each, torch.Tensor) else each).tobytes())
        else:
            waiting += gc.get_referents(each)
    return found


@pytest.mark.parametrize("run", RUNS, ids=name_of)
def test_no_stored_weight_is_lost_or_left_unused(run):
    folder = RunFolder(run)
    stored, migrated = read_arrays(folder.finished_model()), folder.read_arrays()
    assert all(np.isin(values, migrated[name]).all() for name, values in stored.items())
    held = held_by(read_ready(run) if folder.info.task == "segment pretrain" else rulesight.load(run, "cpu"))
    # A ready model stores its larger weights in 16 bits, and computes in 32.
    learned = {
        name: each.astype(np.result_type(each, "f4")) for name, each in migrated.items() if each.dtype.kind == "f"
    }
    assert learned
    assert [name for name, values in learned.items() if values.tobytes() not in held] == []


def assert_same_table(found, expected):
    rows, wanted = (list(csv.DictReader(path.read_text("utf-8").splitlines())) for path in (found, expected))
    assert len(rows) == len(wanted) > 0
    for row, old in zip(rows, wanted, strict=True):
        for key in old.keys() - {"source", "file"}:  # these hold paths
            # Other processors round differently, which may move a box by a pixel.
            slack = 1 if key in ("x1", "y1", "x2", "y2") else 1e-3
            assert row[key] == old[key] or float(row[key]) == pytest.approx(float(old[key]), rel=0.01, abs=slack), key


def assert_same_objects(found, expected):
    """Outlines need not agree to the pixel, but each object must come back, and no column may be lost."""
    new, old = (np.array(Image.open(each / "labels/0.tif")) for each in (found, expected))
    assert len(np.unique(new)) == len(np.unique(old)) > 1
    for label in np.unique(old)[1:]:
        partner = new == np.bincount(new[old == label]).argmax()
        assert (partner & (old == label)).sum() > 0.8 * (partner | (old == label)).sum()
    columns, old_columns = ((each / "objects.csv").read_text("utf-8-sig").split()[0] for each in (found, expected))
    assert set(columns.split(",")) >= set(old_columns.split(","))


def assert_same_boxes(found, expected):
    """The order and the last pixels of the boxes may differ, but the best one is about the same."""
    rows = (next(csv.DictReader((each / "boxes.csv").read_text("utf-8").splitlines())) for each in (found, expected))
    new, old = ([float(row[key]) for key in ("x1", "y1", "x2", "y2")] for row in rows)
    assert new == pytest.approx(old, abs=3)


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_a_stored_run_predicts_about_as_it_did(case, cli, tmp_path):
    flags = [word for path in case.glob("flags.txt") for word in path.read_text().split()]
    task, inputs, expected = RunFolder(case / "run").info.task, list((case / "input").iterdir()), case / "expected"
    if task == "segment pretrain":
        cli("segment", "find", *inputs, "--model", case / "run", "--out", tmp_path, *flags)
    else:
        cli(task, "predict", case / "run", *inputs, "--out", tmp_path, *flags)
    if task.startswith("segment"):
        return assert_same_objects(tmp_path, expected)
    if task == "locate":
        return assert_same_boxes(tmp_path, expected)
    files = [path for path in expected.rglob("*") if path.is_file()]
    assert files
    for path in files:
        found = tmp_path / path.relative_to(expected)
        if path.suffix == ".csv":
            assert_same_table(found, path)
        else:
            new, old = (np.array(Image.open(each)).astype(int) for each in (found, path))
            assert old.min() < old.max()
            assert np.mean(abs(new - old) > (old.ndim == 3)) < 0.005
    return None


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_a_run_of_a_newer_format_is_refused(case, tmp_path):
    info = shutil.copytree(case / "run", tmp_path / "run") / "run.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(rulesight.RunError, match="Upgrade rulesight"):
        rulesight.load(tmp_path / "run")


@pytest.mark.parametrize("case", [each for each in CASES if each.parent.name < f"format-{FORMAT_VERSION}"], ids=name_of)
def test_resuming_a_finished_run_of_an_earlier_format_keeps_every_file(case, tmp_path, cli):
    run = shutil.copytree(case / "run", tmp_path / "run")
    before = {path: path.read_bytes() for path in run.iterdir()}
    task, _, command = RunFolder(run).info.task.partition(" ")
    said = cli(task, command or "train", "--config", run / "config.toml", "--out", run, "--resume")
    assert "stays as it is" in said
    assert {path: path.read_bytes() for path in run.iterdir()} == before


def test_an_unfinished_run_of_an_earlier_format_starts_again(configs, tmp_path, cli):
    run = shutil.copytree(STORED / "format-1/forecast/run", tmp_path / "run")
    (run / "model.safetensors").unlink()
    (tmp_path / "today.toml").write_text(configs["forecast"].to_toml())
    assert "starts again" in cli("forecast", "train", "--config", tmp_path / "today.toml", "--out", run, "--resume")
    assert RunFolder(run).info.format_version == FORMAT_VERSION
    assert RunFolder(run).finished_model().exists()


@pytest.mark.parametrize("run", [run for run in RUNS if RunFolder(run).info.task == "segment"], ids=name_of)
def test_stored_settings_ask_for_rewards_and_embeddings_only_where_the_run_had_them(run):
    config, stages = RunFolder(run).read_config(rulesight.SegmentConfig), RunFolder(run).info.stages
    assert (config.algorithm is not None) == ("rewards" in stages)
    assert config.embeddings.are_asked_for == ("embeddings" in stages)
