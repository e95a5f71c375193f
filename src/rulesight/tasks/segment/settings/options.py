"""The options of `predict`, `evaluate` and `export`, some of which training shares."""

from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from rulesight.config import Axes, FileOnly, Positional, ResultOptions, Settings
from rulesight.tasks.segment.settings.questions import Questions
from rulesight.tasks.segment.settings.selection import Flag, Selection


class Reading(Settings):
    """How to read the inputs."""

    heading = "How should the files be read?"

    channel: str | None = Field(default=None, description="The channel to segment, by name or by number from 1.")
    nuclei: str | None = Field(
        default=None,
        description="The channel of a nuclear stain. The objects are then whole cells, which --channel shows.",
    )
    axes: Axes | None = Field(
        default=None, description="A letter for each stored axis, such as ZYX, in place of the files' own."
    )
    pixel_size: tuple[Annotated[float, Field(gt=0)], ...] | None = Field(
        default=None,
        min_length=2,
        max_length=3,
        description="Micrometres along Y X or Z Y X, or one for both Y and X, in place of the files' own.",
    )
    project: Literal["max"] | None = Field(default=None, description="Flatten stacks, and segment them in 2D.")
    pattern: str | None = Field(
        default=None, description="A regular expression for paths, with groups plate, well, site, channel, z or t."
    )
    region: Path | None = Field(default=None, description="A mask, or a folder of them, to search within.")
    region_class: tuple[str, ...] | None = Field(
        default=None, min_length=1, description="Search only this class of --region, by name or number. Repeatable."
    )
    boundaries: Path | None = Field(default=None, description="A folder of your own boundary maps, one per image.")
    superpixels: Path | None = Field(default=None, description="A folder of your own superpixels, one file per image.")

    @field_validator("channel", "nuclei", mode="before")
    @classmethod
    def _a_number_names_a_channel(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Integral) and not isinstance(value, bool) else value

    @field_validator("pixel_size", mode="before")
    @classmethod
    def _one_size_is_a_square(cls, value: Any) -> Any:
        sizes = [value] if isinstance(value, int | float) else value
        return sizes * 2 if isinstance(sizes, list | tuple) and len(sizes) == 1 else sizes


class Workers(Settings):
    """Where a batch is worked on."""

    heading = "Where should it run?"

    tile: int | None = Field(default=None, ge=16, description="A tile's side in pixels. Left out, it suits the memory.")
    workers: int | None = Field(default=None, ge=1, le=1024, description="Processes to use. Left out, one per core.")
    scheduler: str | None = Field(default=None, description="The address of a Dask scheduler to send the work to.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("workers counts processes on this machine; with scheduler, size the cluster instead")
        return self


class PredictOptions(Reading, Questions, Selection, ResultOptions, Workers):
    """What `predict` reads and writes, and where it works."""

    heading = "What should be written?"

    rois: bool = Field(default=False, description="Write rois/ID.zip for Fiji.")
    geojson: bool = Field(default=False, description="Write geojson/ID.geojson for QuPath.")
    parents: Path | None = Field(default=None, description="A folder with labels of the enclosing objects.")
    truth: Path | None = Field(
        default=None, description="A folder with reference labels, outlines or dots, to score by."
    )
    resume: bool = Field(default=False, exclude=True, description="Keep the finished images in the folder.")

    @model_validator(mode="after")
    def _resume_or_overwrite(self) -> Self:
        if self.resume and self.overwrite:
            raise ValueError("resume and overwrite exclude each other; give one of them")
        return self


class MeasureSettings(PredictOptions):
    """Measure the objects in label images from any program. It needs no model."""

    channel: str | None = Field(
        default=None, description="The channel that the report shows, by name or number from 1."
    )
    nuclei: str | None = Field(
        default=None, description="The labels are whole cells. Find their nuclei in this channel."
    )
    boundaries: FileOnly[None] = None
    superpixels: FileOnly[None] = None

    @field_validator("drop")
    @classmethod
    def _flags_without_a_description(cls, flags: tuple[Flag, ...]) -> tuple[Flag, ...]:
        if others := set(flags) - {"border", "saturated"}:
            raise ValueError(f"{min(others)} needs a description of the objects, which measure has not")
        return flags


class EvaluateOptions(Reading):
    """What `evaluate` reads and scores."""

    compare: bool = Field(default=False, description="Also score the superpixel ceiling and four baselines.")


class ExportOptions(Settings):
    """Write a run's network for ilastik and deepImageJ, in the format of the BioImage Model Zoo."""

    run: Positional[Path] = Field(description="The run folder of `train`, or a saved model.")
    out: Path = Field(description="The file to write, such as model.zip.")
    rgb: bool = Field(default=False, description="Take colour images, and not grey ones.")
    overwrite: bool = Field(default=False, description="Replace the file if it exists.")
