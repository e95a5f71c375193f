"""What each command does and prints. Each returns the number of inputs that failed."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rulesight import api
from rulesight.atomic import write_atomically
from rulesight.cli.flags import PREFIX, config_from_flags, given_flags, settings_from_flags
from rulesight.cli.output import show
from rulesight.errors import ConfigError, InputError, RunError
from rulesight.extras import require
from rulesight.runs.folder import RunFolder
from rulesight.tasks import TASKS
from rulesight.threads import using_threads
from rulesight.training.progress import Display

_MOST_FAILURES_SHOWN = 5  # when all fail, they mostly share one cause


def demo(arguments: Namespace) -> int:
    overrides = {name: value for name, value in vars(arguments).items() if name in ("steps", "seed", "threads")}
    out = arguments.out or Path("rulesight-demo" if arguments.task == "segment" else f"rulesight-demo-{arguments.task}")
    mark = out / f".{arguments.task}-demo"
    if not mark.exists() and any(out.glob("*")):
        raise RunError(f"{out} is not empty, and the demo would write over its files. Give another --out.")
    write_atomically(mark, b"")
    task = TASKS[arguments.task]
    if task.ready:
        arguments.inputs, settings = task.load("demo")(out)
        vars(arguments).update(task=task, out=out / "found", device="auto", dry_run=False, preview=None)
        return _find(arguments, settings)
    run = api.train(task.load("demo")(out, overwrite=True, **overrides))
    show(f"Report: {run.report}")
    return len(run.failures)


def view(arguments: Namespace) -> int:
    require("`rulesight view`", "napari", "napari", "qtpy")
    if sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"}:
        raise ConfigError("napari needs a screen, and this terminal has none. `rulesight segment find` needs none.")
    from rulesight.viewer import window

    window.view(arguments.paths)
    return 0


def pretrain(arguments: Namespace) -> int:
    run = api.train(config_from_flags(arguments, arguments.task.resolve(arguments.task.ready.pretrain_config)))
    if os.environ.get("RANK", "0") == "0":
        show(f"Ready model: {run.path}")
    return 0


def train(arguments: Namespace) -> int:
    if arguments.dry_run and not arguments.preview:
        vars(arguments).setdefault(f"{PREFIX}out", "unused")
    config = config_from_flags(arguments, arguments.task.load("config"))
    if arguments.dry_run or arguments.preview:
        return _inspect(arguments, arguments.task.load("inspection")(config), config.out)
    run = api.train(config)
    if os.environ.get("RANK", "0") != "0":
        return 0  # At any other code, torchrun would stop the main process, which may still be writing.
    show(f"Run: {run.path}")
    show(f"Report: {run.report}")
    return len(run.failures)


def predict(arguments: Namespace) -> int:
    options = config_from_flags(arguments, arguments.task.load("predict_options"))
    _require_out(arguments)
    predictor = _load_predictor(arguments)
    with using_threads(arguments.threads):
        return _predict(arguments, predictor, options)


def find(arguments: Namespace) -> int:
    return _find(arguments, config_from_flags(arguments, arguments.task.resolve(arguments.task.ready.find_settings)))


def _find(arguments: Namespace, settings: Any) -> int:
    task, inputs, device, display = arguments.task, arguments.inputs, arguments.device, Display()
    _require_out(arguments)
    with using_threads(arguments.threads):
        if arguments.dry_run or arguments.preview:
            with display.status("Looking at the images", announce=False):
                predictor = task.resolve(task.ready.predictor)(settings, inputs, device, display.note)
            return _predict(arguments, predictor, settings)
        with display.bar("Predicting") as on_progress:
            result = task.resolve(task.ready.find)(settings, inputs, arguments.out, device, display.note, on_progress)
    return _tell_result(result, arguments.out)


def _require_out(arguments: Namespace) -> None:
    if arguments.out is None and (arguments.preview or not arguments.dry_run):
        raise ConfigError("Give --out, the folder for the results.")


def _predict(arguments: Namespace, predictor: Any, options: Any) -> int:
    if arguments.dry_run or arguments.preview:
        inspection = arguments.task.load("inspection")(predictor.config, arguments.inputs, options)
        return _inspect(arguments, inspection, arguments.out)
    with Display().bar("Predicting") as on_progress:
        result = arguments.task.load("predict_files")(predictor, arguments.inputs, arguments.out, options, on_progress)
    return _tell_result(result, arguments.out)


def measure(arguments: Namespace) -> int:
    settings_class, measure_files = map(arguments.task.resolve, arguments.task.measuring)
    settings = config_from_flags(arguments, settings_class)
    with using_threads(arguments.threads), Display().bar("Measuring") as on_progress:
        result = measure_files(arguments.inputs, arguments.labels, arguments.out, settings, on_progress)
    return _tell_result(result, arguments.out)


def _tell_result(result: Any, out: Path) -> int:
    if result.n_done == 0 and len(result.failures) == 1:
        raise InputError(result.failures[0])
    if result.n_done == 0:
        _tell("Skipped", result.failures[:_MOST_FAILURES_SHOWN])
        raise InputError(f"None of the {len(result.failures):,} inputs could be used.")
    _tell("Warning", result.warnings)
    _tell("Skipped", result.failures)
    show(result.to_text())
    show(f"Results: {out}")
    if result.report is not None:
        show(f"Report: {result.report}")
    return len(result.failures)


def evaluate(arguments: Namespace) -> int:
    options = arguments.task.load("evaluate_options")(**given_flags(arguments))
    predictor = _load_predictor(arguments)
    with using_threads(arguments.threads), Display().bar("Evaluating") as on_progress:
        evaluation = arguments.task.load("evaluate")(predictor, arguments.data, options, on_progress)
    _tell("Warning", evaluation.warnings)
    _tell("Skipped", evaluation.failures)
    show(json.dumps(evaluation.to_dict(), indent=2) if arguments.json else evaluation.to_text())
    return len(evaluation.failures)


def tool(arguments: Namespace) -> int:
    outcome = arguments.task.resolve(arguments.function)(settings_from_flags(arguments, arguments.options))
    show(json.dumps(outcome.to_dict(), indent=2) if arguments.json else outcome.to_text())
    return len(outcome.failures)


def _inspect(arguments: Namespace, inspection: Any, out: Path) -> int:
    if arguments.dry_run:
        show(inspection.to_text())
    if arguments.preview:
        show(f"Preview: {inspection.preview(arguments.preview, out)}")
    _tell("Failed", inspection.failures)
    return len(inspection.failures)


def _load_predictor(arguments: Namespace) -> Any:
    task = RunFolder(arguments.run).info.task
    if task.partition(" ")[0] != arguments.task.name:
        raise RunError(f"{arguments.run} is a run of {task!r}, not of {arguments.task.name!r}.")
    with Display().status("Loading the run", announce=False):
        return api.load(arguments.run, arguments.device)


def _tell(kind: str, messages: Iterable[str]) -> None:
    display = Display()
    for message in messages:
        display.note(f"{kind}: {message}")
