"""The table of tasks. It names their parts and imports each only when it is needed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Literal

from rulesight.extras import require

Part = Literal[
    "config",
    "train",
    "predictor",
    "predict_files",
    "evaluate",
    "predict_options",
    "evaluate_options",
    "demo",
    "inspection",
]


@dataclass(frozen=True)
class Ready:
    """Where a task keeps the parts of its ready model.

    Attributes:
        find_settings: The Settings that give `find` its flags. They include the options of `predict`.
        find: `find(settings, inputs, out, device, note, on_progress)`.
        predictor: `predictor(settings, inputs, device, note)`, for `--dry-run` and `--preview`.
        pretrain_config: The TrainConfig of `pretrain`, whose `task` is the task's name and " pretrain".
        pretrain: `pretrain(config, engine)`.
        examples: The top of `find --help`.
    """

    find_settings: str
    find: str
    predictor: str
    pretrain_config: str
    pretrain: str
    examples: str


@dataclass(frozen=True)
class Task:
    """Where a task keeps its parts, each as `module:name` below the task's package.

    Attributes:
        labelled_data: The help for `evaluate`'s DATA.
        config: Its TrainConfig, in a module that is quick to import: `--help` waits for it.
        train: `train(config, engine)`.
        predictor: A class with `load(folder, device)`.
        predict_files: `predict_files(predictor, inputs, out, options, on_progress)`.
        evaluate: `evaluate(predictor, data, options, on_progress)`.
        predict_options: The Settings that give `predict` its flags, as `evaluate_options` does for `evaluate`.
        demo: `demo_config(out, **settings)`, which writes a small example to `out` and gives its config. A task
            with a ready model gives the inputs and the settings of `find`.
        extra: The one to install where a part needs a library that the light install lacks.
        inspection: A class for `--dry-run` and `--preview`, made from a config, and for `predict` inputs and options.
        ready: The parts of a task that ships a model, and so has the commands `find` and `pretrain`.
        measuring: The Settings of `measure`, and its function of images, labels, out, those and on_progress.
        tools: Further commands, each with its Settings and a function from those to an Outcome.
    """

    name: str
    summary: str
    labelled_data: str
    config: str
    predictor: str
    train: str = "train:train"
    predict_files: str = "results:predict_files"
    evaluate: str = "results:evaluate"
    predict_options: str = "config:PredictOptions"
    evaluate_options: str = "config:EvaluateOptions"
    demo: str = "demo:demo_config"
    extra: str = "train"
    inspection: str | None = None
    ready: Ready | None = None
    measuring: tuple[str, str] | None = None
    tools: Mapping[str, tuple[str, str]] = field(default_factory=dict)

    def load(self, part: Part) -> Any:
        return self.resolve(getattr(self, part))

    def resolve(self, place: str) -> Any:
        try:
            return resolve_name(f"{__name__}.{self.name}.{place}")
        except ModuleNotFoundError:
            require("Training" if self.ready else f"`{self.name}`", self.extra, "torch", "lightning_fabric")
            raise


_PAIRS = "A folder with images/ and labels/, paired by name."

TASKS = {
    "segment": Task(
        name="segment",
        summary="Find and outline objects from a description of them.",
        labelled_data=_PAIRS,
        config="settings:SegmentConfig",
        predictor="predictor:SegmentPredictor",
        predict_files="batch.run:predict_files",
        evaluate="evaluate:evaluate",
        predict_options="settings.options:PredictOptions",
        evaluate_options="settings.options:EvaluateOptions",
        demo="demo:demo_inputs",
        inspection="inspection:Inspection",
        measuring=("settings.options:MeasureSettings", "measure:measure_files"),
        ready=Ready(
            find_settings="settings.find:FindSettings",
            find="find:find_in_files",
            predictor="find:predictor_for_files",
            pretrain_config="settings.pretraining:PretrainConfig",
            pretrain="learn.pretraining.run:pretrain",
            examples="""Examples:
  rulesight segment find nuclei/ --diameter 15 45 --out found
  rulesight segment find plate/ --diameter 8um 20um --channel DAPI --plate-map map.csv --out found""",
        ),
        tools={"export": ("settings.options:ExportOptions", "export:export")},
    ),
    "fewshot": Task(
        name="fewshot",
        summary="Map classes, learning from a handful of labelled images.",
        labelled_data=_PAIRS,
        config="config:FewshotConfig",
        predictor="predictor:FewshotPredictor",
        extra="pretrained",
    ),
    "enhance": Task(
        name="enhance",
        summary="Learn how much to brighten each dark image, so that a segmenter works on it.",
        labelled_data="A folder with images/ and, for mIoU, labels/.",
        config="config:EnhanceConfig",
        predictor="predictor:EnhancePredictor",
        extra="pretrained",
        evaluate="scoring:evaluate",
    ),
    "locate": Task(
        name="locate",
        summary="Find objects of any class with a short ranked list of boxes.",
        labelled_data="A Pascal VOC folder or a COCO JSON file.",
        config="config:LocateConfig",
        predictor="predictor:LocatePredictor",
        extra="pretrained",
        evaluate="scoring:evaluate",
    ),
    "forecast": Task(
        name="forecast",
        summary="Predict several possible futures for moving agents.",
        labelled_data="A table of tracks, a Level 5 store, or a folder of either.",
        config="config:ForecastConfig",
        predictor="predictor:ForecastPredictor",
        evaluate="scoring:evaluate",
        tools={
            "chop": ("config:ChopOptions", "level5.chopping:chop"),
            "score": ("config:ScoreOptions", "level5.competition:score_files"),
        },
    ),
}
