import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch

import rulesight
from rulesight.runs import RunFolder
from rulesight.tasks import TASKS
from rulesight.training import Engine
from rulesight.training.loop import Loop
from rulesight.training.processes import Processes

WITH_REPLAY = "segment", "locate"
GPUS = {"cuda": torch.cuda.is_available, "mps": torch.backends.mps.is_available}


def train_and_keep_each_ranks_weights(config_files, root):
    processes, run, save, weights = Processes.current(), Loop.run, Engine.save_model, {}

    def run_and_keep(loop, on_progress):
        run(loop, on_progress)
        weights[loop.stage.name] = {name: tensor.clone() for name, tensor in loop.learner.export().items()}

    def save_and_keep(engine, model):
        torch.save(weights | {"model": dict(model)}, root / f"{engine.folder.path.name}-{processes.rank}.pt")
        weights.clear()
        save(engine, model)

    def press_ctrl_c(loop):
        if loop.state.step == 1 and "replay" in loop.learner.state_dict():
            signal.raise_signal(signal.SIGINT)
        step(loop)

    step = Loop._step
    signal.signal(signal.SIGINT, signal.default_int_handler)
    Loop.run, Engine.save_model = run_and_keep, save_and_keep
    with processes.joined(torch.device("cpu")):
        for path in sorted(config_files.iterdir()):
            task, case, _ = path.name.split(".")
            rulesight.train(config := TASKS[task].load("config").from_toml(path, out=root / case))
            if case in WITH_REPLAY:
                Loop._step, config = press_ctrl_c, config.replace(out=root / f"{case}-resumed", resume=True)
                while not processes.on_main((config.out / "report.html").exists):
                    with suppress(KeyboardInterrupt):
                        rulesight.train(config)
                Loop._step = step


@pytest.fixture(scope="module")
def together(config_files, torchrun, tmp_path_factory):
    torchrun(__file__, config_files, root := tmp_path_factory.mktemp("together"))
    return root


def test_two_processes_end_every_stage_with_equal_weights(case, together, predict):
    first, second = (torch.load(together / f"{case}-{rank}.pt") for rank in (0, 1))
    assert list(first) == [*RunFolder(together / case).info.stages, "model"]
    assert [
        (part, name) for part in first for name in first[part] if not first[part][name].equal(second[part][name])
    ] == []
    predict(together / case, "--no-report")


@pytest.mark.parametrize("name", WITH_REPLAY)
def test_each_process_resumes_with_its_own_replay(name, together):
    whole, resumed = (torch.load(together / f"{each}-1.pt") for each in (name, f"{name}-resumed"))
    last = list(whole)[-2]
    assert all(tensor.equal(resumed[last][key]) for key, tensor in whole[last].items())


def test_bf16_trains_and_stores_full_precision(train, predict, tmp_path):
    train("--bf16", "--steps", 2)
    assert torch.bfloat16 not in {tensor.dtype for tensor in RunFolder(tmp_path / "run").read_weights().values()}
    predict(tmp_path / "run", "--no-report")


@pytest.mark.parametrize("device", GPUS)
def test_a_run_from_a_gpu_predicts_there_and_on_the_cpu(train, predict, tmp_path, device):
    if not GPUS[device]():
        pytest.skip(f"this machine has no {device} device")
    train("--device", device)
    for each in device, "cpu":
        predict(tmp_path / "run", "--device", each)
        assert (tmp_path / "out/report.html").exists()


if __name__ == "__main__":
    train_and_keep_each_ranks_weights(*map(Path, sys.argv[1:]))
