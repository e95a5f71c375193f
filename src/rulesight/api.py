"""Training and loading from Python. The command line goes through the same two functions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rulesight.config import TrainConfig
from rulesight.errors import RunError
from rulesight.runs.folder import INFO, REPORT, RunFolder
from rulesight.runs.writer import check_out
from rulesight.tasks import TASKS


@dataclass(frozen=True)
class Run:
    """A finished training.

    Attributes:
        path: The run folder, which `load` takes.
        report: Its report.html.
        failures: One message for each input that was skipped.
    """

    path: Path
    report: Path
    failures: list[str]


def train(config: TrainConfig) -> Run:
    """Train the task that `config` belongs to, and write its run folder. Progress goes to standard error.

    Raises:
        RulesightError: The settings, the inputs or the run folder cannot be used.
    """
    check_out(config)  # Before the imports below, which take seconds.
    from rulesight.training import Engine

    with Engine(config) as engine:
        TASKS[config.task].load("train")(config, engine)
    return Run(config.out, config.out / REPORT, engine.failures)


def load(path: str | Path, device: str = "auto") -> Any:
    """Load the predictor of a finished run onto `device`: auto, cpu, cuda or mps. No code in the folder is run.

    Returns:
        The predictor of the run's task. Its method `predict` takes arrays.

    Raises:
        RulesightError: The folder is no finished run, is damaged, or needs a newer rulesight.
    """
    folder = RunFolder(path)
    task = folder.info.task
    if task not in TASKS:
        raise RunError(f"{folder.path / INFO} names the task {task!r}, which this rulesight lacks. Upgrade rulesight.")
    return TASKS[task].load("predictor").load(folder, device)
