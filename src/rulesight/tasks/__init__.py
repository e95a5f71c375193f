"""The table of tasks. It names their parts and imports each only when it is needed."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

Part = Literal[
    "config", "train", "predictor", "predict_files", "evaluate", "predict_options", "evaluate_options", "inspection"
]


@dataclass(frozen=True)
class Task:
    """Where a task keeps its parts, each as `module:name` below the task's package.

    Attributes:
        config: Its TrainConfig, in a module that is quick to import: `--help` waits for it.
        train: `train(config, engine)`.
        predictor: A class with `load(folder, device)`.
        predict_files: `predict_files(predictor, inputs, out, options, on_progress)`.
        evaluate: `evaluate(predictor, data, options, on_progress)`.
        predict_options: The Settings that give `predict` its flags, as `evaluate_options` does for `evaluate`.
        inspection: A class for `--dry-run` and `--preview`, made from a config, and for `predict` inputs and options.
    """

    name: str
    summary: str
    config: str
    predictor: str
    train: str = "train:train"
    predict_files: str = "results.batch:predict_files"
    evaluate: str = "results.evaluate:evaluate"
    predict_options: str = "options:PredictOptions"
    evaluate_options: str = "options:EvaluateOptions"
    inspection: str = "inspection:Inspection"

    def load(self, part: Part) -> Any:
        return resolve_name(f"{__name__}.{self.name}.{getattr(self, part)}")


TASKS = {
    "segment": Task(
        name="segment",
        summary="Find and outline objects, learning from rules alone.",
        config="config:SegmentConfig",
        predictor="predictor:SegmentPredictor",
    ),
}
