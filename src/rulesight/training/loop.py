"""The steps, validations and checkpoints of one stage. Ctrl-C waits until the learner is between two steps."""

import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from types import FrameType
from typing import Generic, TypeVar

import numpy as np

from rulesight.errors import RunError
from rulesight.runs.checkpoint import Checkpoint
from rulesight.runs.trackers import Record, Tracker
from rulesight.runs.weights import snapshot
from rulesight.runs.writer import writing_to
from rulesight.training.learner import Learner, Stage, Validation
from rulesight.training.runtime import Runtime, derive_seed


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Yield an event that the first Ctrl-C sets; the block's end then raises it. A second Ctrl-C acts at once."""
    requested = threading.Event()
    previous = signal.getsignal(signal.SIGINT)
    # Only the main thread may set a handler, and a handler of the caller's is theirs to keep.
    if threading.current_thread() is not threading.main_thread() or previous is not signal.default_int_handler:
        yield requested
        return

    def defer(number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, previous)
        requested.set()

    signal.signal(signal.SIGINT, defer)
    try:
        yield requested
    finally:
        signal.signal(signal.SIGINT, previous)
    if requested.is_set():
        raise KeyboardInterrupt


ROWS_PER_STAGE = 100

B = TypeVar("B")


def is_finished(stage: Stage, state: Checkpoint) -> bool:
    """Whether the stage has used up its steps or its patience, and its last weights have been judged."""
    out_of_patience = stage.patience is not None and state.stale >= max(1, stage.patience)
    return state.validated_step == state.step and (state.step >= stage.steps or out_of_patience)


@dataclass
class Loop(Generic[B]):
    """Carries `state` to the end of `stage`, and keeps a copy of it at `path`. Only the main process has one."""

    stage: Stage
    learner: Learner[B]
    batches: Callable[[np.random.Generator], B]
    runtime: Runtime
    state: Checkpoint
    path: Path | None
    trackers: Sequence[Tracker]
    seed: int
    histograms: bool

    def run(self, on_progress: Callable[[int, int], None]) -> None:
        stage, state = self.stage, self.state
        log_every = max(1, stage.steps // ROWS_PER_STAGE)
        self._reseed("setup")
        self.learner.setup(self.runtime)
        if state.validated_step is not None:
            rank = self.runtime.processes.rank
            own = {"replay": state.replays[rank - 1]} if 0 < rank <= len(state.replays) else {}
            self.learner.load_state_dict(state.learner | own)
        self.runtime.step = state.step

        with deferred_interrupt() as interrupt:
            if state.validated_step is None or state.step >= stage.steps:
                self._validate()
            on_progress(state.step, stage.steps)
            while not is_finished(stage, state):
                if self.runtime.processes.any(interrupt.is_set()):
                    interrupt.set()
                    self._save()
                    break
                validates = (state.step + 1) % (
                    stage.validate_every or stage.steps
                ) == 0 or state.step + 1 == stage.steps
                self.runtime.gradients = {} if validates and self.histograms else None
                self._step()
                if validates:
                    self._validate()
                elif state.step % log_every == 0:
                    self._log()
                on_progress(state.step, stage.steps)

    def _reseed(self, purpose: str) -> None:
        self.runtime.reseed(derive_seed(self.seed, f"{self.stage.name}/{purpose}"))

    def _step(self) -> None:
        processes = self.runtime.processes
        self._reseed(str(self.state.step) + (f"/{processes.rank}" if processes.rank else ""))
        scalars = self.learner.step(self.batches(self.runtime.rng))
        for name, value in processes.gather(list(scalars.items())):
            if math.isfinite(value):
                self.state.unlogged.setdefault(name, []).append(float(value))
        self.state.step += 1
        self.runtime.step = self.state.step

    def _validate(self) -> None:
        state = self.state
        self._reseed("validation")  # The same draws each time, so that scores differ only by the weights.
        self.runtime.align_buffers()
        validation = self.learner.validate()
        score = self.runtime.processes.on_main(lambda: float(validation.score))
        if state.step > 0 or self.stage.keep_start or self.stage.steps == 0:
            if math.isfinite(score) and score > state.best_score:
                state.best_step, state.best_score, state.stale = state.step, score, 0
                state.best_weights = snapshot(self.learner.export())
            else:
                state.stale += 1
        state.validated_step = state.step
        # The row goes first: a resume drops rows that are ahead of the checkpoint, but cannot make up missing ones.
        self._log(validation)
        self._save()

    def _log(self, validation: Validation | None = None) -> None:
        scalars = {name: fmean(values) for name, values in self.state.unlogged.items()}
        self.state.unlogged = {}
        pictures = {}
        if validation is not None:
            judged = {"score": validation.score, **validation.scalars}
            scalars |= {f"val/{name}": float(value) for name, value in judged.items() if math.isfinite(value)}
            pictures = {f"val/{name}": picture for name, picture in validation.pictures.items()}
        if self.path is None:
            return
        histograms = {f"gradients/{name}": values for name, values in (self.runtime.gradients or {}).items()}
        with writing_to(self.path.parents[2]):
            for tracker in self.trackers:
                tracker.log(Record(self.state.step, scalars, pictures, histograms))

    def _save(self) -> None:
        # Skipped updates keep the parameters finite, but a forward pass alone can spoil running statistics.
        for name, tensor in self.learner.export().items():
            if not tensor.isfinite().all():
                raise RunError(
                    f"Training stopped at step {self.state.step} of {self.stage.name}: {name} is no longer finite. "
                    "Try a lower learning rate or another --seed."
                )
        learner = self.state.learner = self.learner.state_dict()
        self.state.replays = self.runtime.processes.gather([learner["replay"]])[1:] if "replay" in learner else []
        if self.path is not None:
            self.state.write(self.path)
