"""The engine that a task trains through. It knows nothing of any task."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rulesight.config import TrainConfig
from rulesight.errors import InputError, RunError
from rulesight.extras import require
from rulesight.runs.checkpoint import Checkpoint
from rulesight.runs.folder import METRICS, MODEL, TENSORBOARD, RunFolder
from rulesight.runs.trackers import JsonLinesTracker, TensorBoardTracker, Tracker, WandbTracker, wandb_run
from rulesight.runs.weights import below, write_weights
from rulesight.runs.writer import RunWriter, training_folder, writing_to
from rulesight.threads import using_threads
from rulesight.training.learner import Learner, Stage, StageResult
from rulesight.training.loop import Loop, is_finished
from rulesight.training.processes import Processes, pick_device
from rulesight.training.progress import Display
from rulesight.training.runtime import Runtime, derive_seed

B = TypeVar("B")


class Engine:
    """Runs the stages of one training, and owns its run folder.

    Use it in a `with` block, whose end releases the folder and restores torch's random state:

        with Engine(config) as engine:
            engine.start(config, fingerprint)
            engine.save_model(engine.fit(stage, learner, batches).weights)

    Attributes:
        failures: One message for each input that the task had to skip.
        processes: Those that train together. A task writes its results only in the main one.
    """

    _writer: RunWriter

    def __init__(self, config: TrainConfig) -> None:
        if config.wandb:
            require("--wandb", "wandb", "wandb")
        self.processes = Processes.current()
        self.device = pick_device(config.device)
        self.folder = training_folder(config)
        self.failures: list[str] = []
        self._config = config
        self._display = Display(quiet=not self.processes.is_main)
        self._cleanup, self._tracking = ExitStack(), ExitStack()
        self._wandb: Any = None

    def __enter__(self) -> Self:
        self._cleanup.enter_context(self._display.heartbeat("Training"))
        self._cleanup.enter_context(using_threads(self._config.threads))
        self._cleanup.enter_context(self.processes.joined(self.device))
        if self.device.type == "cpu":
            self._cleanup.enter_context(torch.random.fork_rng(devices=[]))
        else:
            count = torch.get_device_module(self.device).device_count()
            self._cleanup.enter_context(torch.random.fork_rng(range(count), device_type=self.device.type))
        return self

    def __exit__(self, *exception: Any) -> None:
        self._cleanup.__exit__(*exception)

    def start(self, config: TrainConfig, fingerprint: str) -> None:
        """Create or reopen the run folder, and lock it. Call this once the inputs are known to be usable.

        Args:
            config: The settings to store, with the inferred ones filled in.
            fingerprint: A digest of all the data, validation data too. A resume refuses another one.
        """

        def claim() -> None:
            self._writer = RunWriter(config, fingerprint)
            self._cleanup.callback(self._writer.close)
            if config.wandb:
                self._wandb = self._cleanup.enter_context(self._tracking).enter_context(wandb_run(config))

        self._config = config
        if len(set(self.processes.gather([fingerprint]))) > 1:
            raise InputError("The processes have read different data. Give every machine the same files.")
        self.processes.on_main(claim)
        torch.manual_seed(self.seed_for("start"))

    def load_init(self, network: nn.Module, prefix: str | None = None, name: str | None = None) -> bool:
        """Give a network the weights of the run that `init` names, and tell whether it has them now.

        A network with a `name` may be of a kind that the run lacks. It then starts anew, and the user is told.
        """
        if (init := self._config.init) is None:
            return False
        RunFolder(init).read_config(type(self._config))  # refuses a run of another task
        weights = RunFolder(init).read_weights()
        stored = below(prefix, weights) if prefix else weights
        if name and not stored.keys() >= network.state_dict().keys():
            self.note(f"{init} has no {name} of this kind, so that starts anew.")
            return False
        try:
            network.load_state_dict({key: stored[key] for key in network.state_dict()})
        except (RuntimeError, KeyError):
            raise RunError(f"The networks of {init} have other sizes. Use its config.toml too.") from None
        return True

    def seed_for(self, name: str) -> int:
        """Return a seed that depends only on the run's seed and on `name`."""
        return derive_seed(self._config.seed, name)

    def finished(self, stage: Stage) -> StageResult | None:
        """Return the stored result of a stage that needs no more training. Ask in the order of the stages."""
        stage, state = self._sized(stage), self._state_of(stage)
        return _result(stage, state) if is_finished(stage, state) else None

    def fit(self, stage: Stage, learner: Learner[B], batches: Callable[[np.random.Generator], B]) -> StageResult:
        """Train from the stage's checkpoint, if it has one, to its end, and return the best export.

        Args:
            batches: Draws one batch. For an exact resume, its only source of chance is the generator it is given.

        Raises:
            KeyboardInterrupt: After Ctrl-C, once the checkpoint is saved.
        """
        stage, state = self._sized(stage), self._state_of(stage)
        if is_finished(stage, state):
            return _result(stage, state)

        began = time.monotonic()
        first_step = 0 if state.validated_step is None else state.step + 1
        self.processes.on_main(lambda: self._writer.rewind(stage.name, first_step))
        is_main = self.processes.is_main
        if first_step:
            self.note(f"{stage.name}: resuming after step {state.step} of {stage.steps}")
        with ExitStack() as stack:
            stack.enter_context(using_threads(stage.threads))
            loop = Loop(
                stage=stage,
                learner=learner,
                batches=batches,
                runtime=Runtime(self.device, stage.steps, self._config.bf16, self.processes),
                state=state,
                path=self._writer.checkpoint_path(stage.name) if is_main else None,
                trackers=self._open_trackers(stage, first_step, stack) if is_main else [],
                seed=self._config.seed,
                histograms=self._config.histograms,
            )
            loop.run(stack.enter_context(self._display.bar(stage.name)))
        result = _result(stage, state)
        best = f", best score {result.score:.4g} at step {result.step}" if stage.validate_every else ""
        self.note(f"{stage.name}: {state.step} steps, {time.monotonic() - began:.0f} s{best}")
        return result

    def save_model(self, weights: Mapping[str, Tensor]) -> None:
        """Write every network that prediction needs. Files that the task writes after this count as its results."""
        if self.processes.is_main:
            write_weights(self.folder.path / MODEL, dict(weights))
            self._tracking.close()  # Its files are no results: they may still wait for an upload.
            self._writer.expect_results()
        self.folder = RunFolder(self._config.out)

    def bar(self, title: str) -> AbstractContextManager[Callable[[int, int], None]]:
        """Yield a function that takes the count done and the total of some work outside a stage."""
        return self._display.bar(title)

    def status(self, text: str) -> AbstractContextManager[None]:
        """Show `text` while a `with` block does work that has no steps."""
        return self._display.status(text)

    def note(self, text: str) -> None:
        """Tell the user something, in one line on standard error."""
        self._display.note(text)

    def fail(self, message: str) -> None:
        """Report an input that is skipped. Training goes on, and the command ends with exit code 1."""
        self.failures.append(message)
        self.note(f"Skipped: {message}")

    def _sized(self, stage: Stage) -> Stage:
        return replace(stage, steps=self._config.steps or stage.steps)

    def _state_of(self, stage: Stage) -> Checkpoint:
        def read() -> Checkpoint:
            path = self._writer.checkpoint_path(stage.name)
            return Checkpoint.read(path) if stage.name in self.folder.info.stages and path.exists() else Checkpoint()

        return self.processes.on_main(read)

    def _open_trackers(self, stage: Stage, first_step: int, stack: ExitStack) -> list[Tracker]:
        def close(tracker: Tracker) -> None:
            with writing_to(self.folder.path):
                tracker.close()

        with writing_to(self.folder.path):
            trackers: list[Tracker] = [JsonLinesTracker(self.folder.path / METRICS, stage.name)]
            stack.callback(close, trackers[-1])
            if self._config.tensorboard:
                trackers.append(TensorBoardTracker(self.folder.path / TENSORBOARD / stage.name, first_step))
                stack.callback(close, trackers[-1])
        return [*trackers, WandbTracker(self._wandb, stage.name)] if self._wandb else trackers


def _result(stage: Stage, state: Checkpoint) -> StageResult:
    if state.best_step is None:
        raise RunError(f"No validation of {stage.name} gave a finite score. Check the validation data.")
    return StageResult(state.best_weights, state.best_score, state.best_step)
