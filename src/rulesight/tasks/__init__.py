"""The table of tasks. It names their parts and imports each only when it is needed."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal


@dataclass(frozen=True)
class Task:
    """Where a task keeps its parts, each as `module:name` below the task's package.

    Attributes:
        config: Its TrainConfig, in a module that is quick to import: `--help` waits for it.
        train: `train(config, engine)`.
        predictor: A class with `load(folder, device)`.
        predict_files: `predict_files(predictor, inputs, out, *, report, overwrite, on_progress)`.
        evaluate: `evaluate(predictor, data, on_progress)`.
    """

    name: str
    summary: str
    config: str
    predictor: str
    train: str = "train:train"
    predict_files: str = "batch:predict_files"
    evaluate: str = "evaluate:evaluate"

    def load(self, part: Literal["config", "train", "predictor", "predict_files", "evaluate"]) -> Any:
        return resolve_name(f"{__name__}.{self.name}.{getattr(self, part)}")


TASKS = {
    "segment": Task(
        name="segment",
        summary="Find and outline objects, learning from rules alone.",
        config="config:SegmentConfig",
        predictor="predictor:SegmentPredictor",
    ),
}
