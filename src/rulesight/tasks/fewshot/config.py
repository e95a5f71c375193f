"""The settings of `fewshot`."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from rulesight.config import Axes, Positional, ResultOptions, Settings, TrainConfig

DINOV2 = "facebook/dinov2-small"
BACKBONES = {"dinov2": DINOV2, "seggpt": "BAAI/seggpt-vit-large"}


class PromptSettings(Settings):
    """The prompts of `--model dinov2`."""

    zoom: float | None = Field(
        default=None, ge=0.1, le=8, description="Enlarge images by this. Left out, 0.5 to 2, by their size."
    )
    vectors: int = Field(default=12, ge=1, le=256, description="Vectors in each class's prompt.")
    steps: int = Field(default=1500, ge=1, description="Training steps.")
    rate: float = Field(default=1e-2, gt=0, description="The highest learning rate.")


class Schedule(Settings):
    """A stage of SegGPT's training, whose rate follows warm-up cosine restarts."""

    epochs: int = Field(default=100, ge=0, description="Passes over the samples.")
    validations: int = Field(default=1, ge=1, description="Validations in each epoch.")
    batch: int = Field(default=6, ge=1, le=1024, description="Samples per step and process.")
    rate: float = Field(default=1e-4, gt=0, description="The first cycle's highest learning rate.")
    cycle: int = Field(default=5000, ge=2, description="Steps in the first cycle.")
    warm_up: int = Field(default=500, ge=0, description="Steps in which each cycle's rate rises.")
    growth: float = Field(default=1.2, ge=1, le=100, description="Each cycle falls this many times as long.")
    decay: float = Field(default=0.5, gt=0, le=1, description="Each cycle's highest rate is this share of the last.")

    @model_validator(mode="after")
    def _warm_up_fits(self) -> Self:
        if self.warm_up >= self.cycle:
            raise ValueError("warm_up must be shorter than cycle")
        return self


class SegGptSettings(Settings):
    """The training and the prompts of `--model seggpt`."""

    base: Schedule = Field(default=Schedule(), description="Fine-tuning of SegGPT on the base classes.")
    novel: Schedule = Field(
        default=Schedule(batch=4, rate=1e-3, cycle=1000, warm_up=50, growth=1, decay=0.8),
        description="Each of the two phases of a new class's prompt for SegGPT.",
    )
    validation_samples: int = Field(default=1600, ge=1, description="The most samples in a validation.")
    chooser: str = Field(default=DINOV2, description="The DINOv2 model that finds the labelled images most alike.")
    prompts: int = Field(default=2, ge=1, le=16, description="Labelled images that prompt each prediction.")
    likeness: tuple[float, float] | None = Field(
        default=None,
        description="Below LO likeness to its examples, skip a new class. Below HI, paint only over the first class.",
    )


class Reading(Settings):
    """How to read microscope files."""

    channel: tuple[str, ...] = Field(
        default=(), description="A channel to use, by name or by number from 1. Repeatable. Left out, all."
    )
    axes: Axes | None = Field(
        default=None, description="A letter for each stored axis, such as CYX, in place of the files' own."
    )
    project: Literal["max"] | None = Field(default=None, description="Flatten stacks.")
    pattern: str | None = Field(
        default=None, description="A regular expression for paths, with groups named plate, well, site or channel."
    )

    @field_validator("channel", mode="before")
    @classmethod
    def _numbers_name_channels(cls, value: Any) -> Any:
        values = [value] if isinstance(value, str | int) else value
        return [str(each) if type(each) is int else each for each in values] if type(values) in (list, tuple) else value


class FewshotConfig(Reading, TrainConfig):
    """Learn to map classes from a few labelled images. With `init`, learn only the classes that that run lacks."""

    task = "fewshot"

    data: Positional[Path] = Field(description="A folder with images/ and labels/, paired by name.")
    classes: Path = Field(description="A text file with a class on each line: its name, and any colour in the masks.")
    ignore: tuple[str, ...] = Field(default=(), description="A class that is neither learned nor scored. Repeatable.")
    model: Literal["dinov2", "seggpt"] | None = Field(
        default=None, description="The method. Left out, it is dinov2, or that of --init."
    )
    backbone: str | None = Field(
        default=None, description=f"A pretrained model, by name or folder. Left out, {' or '.join(BACKBONES.values())}."
    )
    dinov2: PromptSettings = Field(default=PromptSettings(), description=PromptSettings.__doc__)
    seggpt: SegGptSettings = Field(default=SegGptSettings(), description=SegGptSettings.__doc__)


class PredictOptions(Reading, ResultOptions):
    """What `predict` reads and writes, and where it works."""

    workers: int | None = Field(default=None, ge=1, le=1024, description="Processes to use. Left out, one per core.")


class EvaluateOptions(Reading):
    """`evaluate` takes its classes from the run."""
