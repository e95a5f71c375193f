import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import Tensor, nn

from rulesight.config import TrainConfig
from rulesight.errors import RunError
from rulesight.runs import RunFolder
from rulesight.training import Engine, Runtime, Stage, StageResult, Validation
from rulesight.training.optimisers import one_cycle, set_rate

SLOPE = 3.0
STAGE = Stage("line", steps=20, validate_every=5)


class ToyConfig(TrainConfig):
    task: ClassVar[str] = "toy"


class LineLearner:
    """Fits y = 3x. It draws from both generators and has momentum and a schedule, so an inexact resume shows."""

    def __init__(self, before_step: Callable[[int], None] = lambda step: None) -> None:
        self.line = nn.Linear(1, 1)
        self.optimiser = torch.optim.Adam(self.line.parameters())
        self.before_step = before_step
        self.steps_taken: list[int] = []

    def setup(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.forward, self.optimiser = runtime.prepare(self.line, self.optimiser)

    def loss(self, x: Tensor) -> Tensor:
        noise = 0.01 * (torch.randn_like(x) + self.runtime.rng.normal())
        return (self.forward(x) - SLOPE * x + noise).square().mean()

    def step(self, x: Tensor) -> dict[str, float]:
        self.before_step(self.runtime.step)
        self.steps_taken.append(self.runtime.step)
        set_rate(self.optimiser, 0.2 * one_cycle(self.runtime.step, self.runtime.steps))
        loss = self.loss(x)
        self.runtime.update(loss, self.optimiser, clip=5)
        return {"loss": loss.item(), "index": self.runtime.step}

    def validate(self) -> Validation:
        slope = self.line.weight.item()
        return Validation(-abs(slope - SLOPE), {"slope": slope}, {"view": np.zeros((4, 5, 3), np.uint8)})

    def state_dict(self) -> dict[str, Any]:
        return {"line": self.line.state_dict(), "optimiser": self.optimiser.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.line.load_state_dict(state["line"])
        self.optimiser.load_state_dict(state["optimiser"])

    def export(self) -> dict[str, Tensor]:
        return self.line.state_dict()


class ScriptedLearner(LineLearner):
    """Gets the given scores, in turn."""

    def __init__(self, scores: list[float]) -> None:
        super().__init__()
        self.scores = iter(scores)

    def validate(self) -> Validation:
        return Validation(next(self.scores), super().validate().scalars)


def draw(rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.normal(size=(16, 1))).float()


def train(
    out: Path, make: Callable[[], LineLearner] = LineLearner, stage: Stage = STAGE, **settings: Any
) -> StageResult:
    config = ToyConfig(**{"out": out, "device": "cpu", "tensorboard": False, **settings})
    with Engine(config) as engine:
        engine.start(config, "data")
        result = engine.fit(stage, make(), draw)
        engine.save_model(result.weights)
    return result


def at_step(step: int, action: Callable[[], None]) -> Callable[[], LineLearner]:
    return lambda: LineLearner(lambda current: action() if current == step else None)


def press_ctrl_c() -> None:
    signal.raise_signal(signal.SIGINT)


def crash() -> None:
    raise MemoryError


def assert_same_run(first: Path, second: Path) -> None:
    for name in ("model.safetensors", "metrics.jsonl"):
        assert (first / name).read_bytes() == (second / name).read_bytes()


@pytest.mark.parametrize("bf16", [False, True])
def test_the_toy_is_learned_and_only_our_own_lines_are_printed(
    tmp_path: Path, capfd: pytest.CaptureFixture[str], caplog: pytest.LogCaptureFixture, bf16: bool
) -> None:
    train(tmp_path, steps=100, bf16=bf16)
    assert RunFolder(tmp_path).read_weights()["weight"].item() == pytest.approx(SLOPE, abs=0.05)
    out, err = capfd.readouterr()
    assert (out, caplog.text) == ("", "")
    assert err.startswith("line: 100 steps")
    assert err.count("\n") == 1


def test_the_seed_decides_the_weights(tmp_path: Path) -> None:
    first, again, other = (train(tmp_path / name, seed=seed) for name, seed in [("a", 0), ("b", 0), ("c", 1)])
    assert first.score == again.score != other.score


def test_ctrl_c_saves_its_step_and_the_resumed_run_equals_an_unbroken_one(tmp_path: Path) -> None:
    stage = Stage("line", steps=300, validate_every=100)  # Rows average three steps, and we stop between two rows.
    train(tmp_path / "whole", stage=stage)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", at_step(12, press_ctrl_c), stage)
    learner = LineLearner()
    train(tmp_path / "broken", lambda: learner, stage, resume=True)
    assert learner.steps_taken == list(range(13, 300))
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_a_crash_resumes_from_the_last_validation_without_repeated_rows(tmp_path: Path) -> None:
    train(tmp_path / "whole")
    with pytest.raises(MemoryError):
        train(tmp_path / "broken", at_step(13, crash))
    train(tmp_path / "broken", resume=True)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def train_until_killed_in_a_save(out: Path) -> None:
    def write_half(path: Path, content: bytes) -> None:
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        os.kill(os.getpid(), signal.SIGKILL)

    train(out, at_step(12, lambda: setattr(Path, "write_bytes", write_half)))


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_kill_during_a_save_leaves_the_last_checkpoint_whole_and_the_folder_unlocked(tmp_path: Path) -> None:
    broken = tmp_path / "broken"
    assert subprocess.run([sys.executable, __file__, broken], timeout=120).returncode == -signal.SIGKILL
    assert list(broken.rglob(".partial-*"))

    learner = LineLearner()
    train(broken, lambda: learner, resume=True)
    train(tmp_path / "whole")
    assert learner.steps_taken == list(range(10, 20))
    assert not list(broken.rglob(".partial-*"))
    assert_same_run(tmp_path / "whole", broken)


@pytest.mark.parametrize(
    ("scores", "keep_start", "best_step"),
    [
        ([9, 1, 3, 2, 1], False, 10),
        ([9, 1, 3, 2, 1], True, 0),
        ([0, 1, 3, 3, 3], True, 10),
        ([0, float("nan"), 1, float("inf"), 2], False, 20),
    ],
)
def test_the_best_weights_are_returned_and_not_the_last(
    tmp_path: Path, scores: list[float], keep_start: bool, best_step: int
) -> None:
    result = train(tmp_path, lambda: ScriptedLearner(scores), Stage("line", 20, 5, keep_start=keep_start))
    slopes = dict(RunFolder(tmp_path).read_curves()["line"]["val/slope"])
    assert list(slopes) == [0, 5, 10, 15, 20]
    assert (result.step, result.score) == (best_step, scores[best_step // 5])
    assert result.weights["weight"].item() == slopes[best_step]


def test_patience_ends_a_stage_for_good(tmp_path: Path) -> None:
    stage = Stage("line", 100, 5, patience=2)
    learner, idle = ScriptedLearner([0, 1, 0, 2, 1, 1]), LineLearner()
    assert train(tmp_path, lambda: learner, stage).step == 15
    assert train(tmp_path, lambda: idle, stage, resume=True).step == 15
    assert (len(learner.steps_taken), idle.steps_taken) == (25, [])


def test_a_stage_without_a_finite_score_is_an_error(tmp_path: Path) -> None:
    with pytest.raises(RunError, match="finite score"):
        train(tmp_path, lambda: ScriptedLearner([float("nan")] * 5))


def test_a_resume_with_fewer_steps_than_were_done_judges_what_there_is(tmp_path: Path) -> None:
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, at_step(2, press_ctrl_c))
    assert train(tmp_path, resume=True, steps=2).step == 3


def test_a_stage_that_trains_further_discards_the_later_ones(tmp_path: Path) -> None:
    def run(first_steps: int) -> tuple[list[bool], list[int]]:
        config = ToyConfig(out=tmp_path, resume=True, tensorboard=False, device="cpu")
        finished, counts = [], []
        with Engine(config) as engine:
            engine.start(config, "data")
            for stage in (Stage("first", first_steps, 5), Stage("second", 4, 5)):
                learner = LineLearner()
                finished.append(engine.finished(stage) is not None)
                engine.fit(stage, learner, draw)
                counts.append(len(learner.steps_taken))
        return finished, counts

    assert run(10) == ([False, False], [10, 4])
    assert run(10) == ([True, True], [0, 0])
    assert run(13) == ([False, False], [3, 4])
    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    expected = [("first", step) for step in range(14)] + [("second", step) for step in range(5)]
    assert [(row["stage"], row["step"]) for row in rows] == expected


@pytest.mark.parametrize(
    "spoil", [lambda loss: loss * float("nan"), lambda loss: (loss * 0).sqrt()], ids=["loss", "gradient"]
)
def test_updates_that_are_not_finite_are_skipped_and_many_in_a_row_stop_the_run(
    tmp_path: Path, spoil: Callable[[Tensor], Tensor]
) -> None:
    class Unstable(LineLearner):
        def loss(self, x: Tensor) -> Tensor:
            healthy = self.runtime.step < 60 and self.runtime.step % 2
            return super().loss(x) if healthy else spoil(super().loss(x))

    with pytest.raises(RunError, match=r"step 85: .* not finite 25 times in a row"):
        train(tmp_path, Unstable, steps=100)
    state = torch.load(tmp_path / "checkpoints/line/checkpoint.pt", weights_only=True)
    assert state["learner"]["line"]["weight"].item() == pytest.approx(SLOPE, abs=1)
    assert "NaN" not in (tmp_path / "metrics.jsonl").read_text()


def test_weights_that_are_not_finite_never_reach_the_checkpoint(tmp_path: Path) -> None:
    learner = LineLearner(lambda step: learner.line.bias.data.fill_(float("nan")) if step == 7 else None)
    with pytest.raises(RunError, match="bias is no longer finite"):
        train(tmp_path, lambda: learner)
    assert torch.load(tmp_path / "checkpoints/line/checkpoint.pt", weights_only=True)["step"] == 5


def test_a_damaged_checkpoint_is_named(tmp_path: Path) -> None:
    result = train(tmp_path)
    path = tmp_path / "checkpoints/line/checkpoint.pt"
    path.write_bytes(path.read_bytes().replace(result.weights["weight"].numpy().tobytes(), bytes(4)))
    with pytest.raises(RunError, match=r"checkpoint\.pt is damaged"):
        train(tmp_path, resume=True)


def test_rows_average_their_steps_and_tensorboard_gets_them_with_the_pictures(tmp_path: Path) -> None:
    train(tmp_path, stage=Stage("line", 200, 100), tensorboard=True)
    curve = RunFolder(tmp_path).read_curves()["line"]["index"]
    assert curve[:2] == [(2, 0.5), (4, 2.5)]
    events = EventAccumulator(str(tmp_path / "tensorboard/line")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("index")] == curve
    assert [(image.step, image.width) for image in events.Images("val/view")] == [(0, 5), (100, 5), (200, 5)]


def test_the_callers_random_state_and_signal_handler_are_left_alone(tmp_path: Path) -> None:
    before = torch.get_rng_state()
    train(tmp_path)
    assert torch.equal(torch.get_rng_state(), before)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_histograms_of_the_gradients_reach_tensorboard_at_each_validation(tmp_path: Path) -> None:
    train(tmp_path, tensorboard=True, histograms=True)
    events = EventAccumulator(str(tmp_path / "tensorboard/line"), {"histograms": 0}).Reload()
    histograms = events.Histograms("gradients/0-Linear.weight")
    assert [each.step for each in histograms] == [5, 10, 15, 20]
    assert histograms[0].histogram_value.max < 0  # the slope is still too low


@pytest.mark.parametrize("histograms", [False, True])
def test_weights_and_biases_gets_scalars_pictures_settings_and_histograms(tmp_path, monkeypatch, histograms) -> None:
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    for name in "CONFIG_DIR", "CACHE_DIR", "DATA_DIR":
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    train(tmp_path / "run", wandb="lines", histograms=histograms, seed=7)
    wandb.teardown()
    (path,) = tmp_path.glob("run/wandb/offline-run-*/*.wandb")
    content, position, records = path.read_bytes(), 7, []
    while position + 7 <= len(content):  # LevelDB's log: a checksum, a length, a kind, and a part of a record
        left = -position % 32768
        position += left if left < 7 else 0
        end = position + 7 + int.from_bytes(content[position + 4 : position + 6], "little")
        records.append((records.pop() if content[position + 6] > 2 else b"") + content[position + 7 : end])
        position = end
    records = [Record.FromString(each) for each in records]
    run = next(each.run for each in records if each.HasField("run"))
    assert run.project == "lines"
    assert {item.key: item.value_json for item in run.config.update}["seed"] == "7"
    rows = [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in each.history.item}
        for each in records
    ]
    scores = [(row["line/step"], row["line/val/score"]) for row in rows if "line/val/score" in row]
    assert scores == RunFolder(tmp_path / "run").read_curves()["line"]["val/score"]
    assert sum(row.get("line/val/view._type") == "image-file" for row in rows) == 5
    assert sum(row.get("line/gradients/0-Linear.weight._type") == "histogram" for row in rows) == 4 * histograms


if __name__ == "__main__":
    train_until_killed_in_a_save(Path(sys.argv[1]))
