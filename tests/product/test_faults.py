import errno
import itertools
import os
import pkgutil
import random
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
import torch

import rulesight
from rulesight.runs.checkpoint import Checkpoint
from rulesight.runs.locks import lock
from rulesight.tasks import TASKS
from rulesight.training import Engine, runtime
from rulesight.training.loop import Loop


def model_of(run):
    return (run / "model.safetensors").read_bytes()


def train_in_a_child(config, fatal_moment=None):
    """A moment is the start of a step, or the instant before a finished file replaces the old one."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    moments = itertools.count()

    def risky(action):
        def act(*arguments):
            if next(moments) == fatal_moment:
                os.kill(os.getpid(), signal.SIGKILL)
            return action(*arguments)

        return act

    Loop._step, Path.replace = risky(Loop._step), risky(Path.replace)
    rulesight.train(config)
    config.out.with_suffix(".moments").write_text(str(next(moments)))
    return os._exit(0)


def train_with_and_without_kills(config_files, root):
    """This runs in a process of its own, which imports everything once and computes nothing before it forks."""
    import transformers

    for name in "Dinov2Model", "ResNetModel", "SegGptModel":
        getattr(transformers, name)
    for module in pkgutil.walk_packages(rulesight.__path__, "rulesight."):
        if not module.name.endswith("__main__"):
            import_module(module.name)
    sized = Engine._sized
    Engine._sized = lambda engine, stage: replace(sized(engine, stage), validate_every=2)
    for path in config_files.iterdir():
        task, case, _ = path.name.split(".")
        config = TASKS[task].load("config").from_toml(path, out=root / case / "whole", resume=True)
        assert train_in_a_child(config) == 0
        count, rng = int(config.out.with_suffix(".moments").read_text()), random.Random(case)
        config = config.replace(out=root / case / "killed")
        for _ in range(2):
            assert train_in_a_child(config, rng.randrange(count // 4, count // 2)) == -signal.SIGKILL
        assert train_in_a_child(config) == 0


@pytest.fixture(scope="module")
def killed(config_files, tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("only on Linux is it safe to fork after importing torch")
    root = tmp_path_factory.mktemp("killed")
    done = subprocess.run([sys.executable, __file__, config_files, root], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]
    return root


def test_a_run_killed_twice_at_random_moments_resumes_to_the_same_weights(case, killed):
    whole, resumed = killed / case / "whole", killed / case / "killed"
    assert model_of(resumed) == model_of(whole)
    assert (resumed / "metrics.jsonl").read_text() == (whole / "metrics.jsonl").read_text()
    assert (resumed / "report.html").exists()


def test_ctrl_c_in_every_stage_saves_that_step_and_exits(finished, train, monkeypatch):
    expected, stages, step = model_of(finished), sorted((finished / "checkpoints").iterdir()), Loop._step
    shutil.rmtree(finished)

    def press(loop):
        if loop.state.step == 1:
            signal.raise_signal(signal.SIGINT)
        step(loop)

    monkeypatch.setattr(Loop, "_step", press)
    for _ in stages:
        assert "--resume" in train("--resume", code=130)
        assert min(Checkpoint.read(path).step for path in finished.glob("checkpoints/*/*.pt")) == 2
    train("--resume")
    assert model_of(finished) == expected


def tensors_in(value):
    if isinstance(value, dict | list | tuple):
        return [
            tensor for item in (value.values() if isinstance(value, dict) else value) for tensor in tensors_in(item)
        ]
    return [value] if isinstance(value, torch.Tensor) else []


@pytest.mark.parametrize(("bad_steps", "code"), [({1}, 0), ({1, 2, 3}, 2)])
def test_a_nan_loss_never_reaches_a_checkpoint(train, tmp_path, monkeypatch, bad_steps, code):
    update = runtime.Runtime.update

    def spoiled(self, loss, *arguments, **options):
        return update(self, loss * torch.nan if self.step in bad_steps else loss, *arguments, **options)

    monkeypatch.setattr(runtime.Runtime, "update", spoiled)
    monkeypatch.setattr(runtime, "MAX_SKIPS", 3)
    assert ("not finite" in train(code=code)) == bool(code)
    tensors = tensors_in([vars(Checkpoint.read(path)) for path in tmp_path.glob("run/checkpoints/*/*.pt")])
    assert tensors
    assert not any(tensor.isnan().any() for tensor in tensors)


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_a_full_disk_leaves_the_old_files_whole(finished, train, monkeypatch, suffix):
    before, write = model_of(finished), Path.write_bytes

    def fill(path, content):
        if path.suffix == suffix:
            write(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, content)

    monkeypatch.setattr(Path, "write_bytes", fill)
    assert "No space left" in train("--resume", *["--steps", 5] * (suffix == ".pt"), code=2)
    assert model_of(finished) == before
    assert {Checkpoint.read(path).step for path in finished.glob("checkpoints/*/*")} == {4}
    assert not list(finished.rglob(".partial-*"))


def test_a_second_run_on_the_folder_is_refused(finished, train):
    before = model_of(finished)
    with lock(finished / ".lock", ""):
        assert "Another training" in train("--overwrite", code=2)
    assert model_of(finished) == before


@pytest.mark.parametrize("damage", [lambda content: content[:-9], lambda content: content[:-9] + b"a bad day"])
def test_damaged_weights_are_named(finished, predict, damage):
    (finished / "model.safetensors").write_bytes(damage(model_of(finished)))
    assert "model.safetensors is damaged" in predict(finished, code=2)


def test_no_pickle_in_a_run_is_executed(finished, train, predict, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    for path in finished.glob("checkpoints/*/*.pt"):
        torch.save({"step": Trap()}, path)
    predict(finished, "--no-report")
    assert "checkpoint.pt is damaged" in train("--resume", code=2)
    torch.save(Trap(), finished / "model.safetensors")
    assert "damaged" in predict(finished, code=2)
    assert not (tmp_path / "executed").exists()


if __name__ == "__main__":
    train_with_and_without_kills(*map(Path, sys.argv[1:]))
