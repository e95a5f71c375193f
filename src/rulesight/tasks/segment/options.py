"""The options of `predict` and `evaluate`, some of which training shares."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from rulesight.config import Settings


class Reading(Settings):
    """How to read the inputs."""

    axes: str | None = Field(
        default=None, description="A letter for each stored axis, such as ZYX, in place of the files' own."
    )
    pixel_size: tuple[Annotated[float, Field(gt=0)], ...] | None = Field(
        default=None,
        min_length=2,
        max_length=3,
        description="Micrometres along Y X or Z Y X, in place of the files' own.",
    )
    boundaries: Path | None = Field(default=None, description="A folder of your own boundary maps, one per image.")
    superpixels: Path | None = Field(default=None, description="A folder of your own superpixels, one file per image.")

    @field_validator("axes")
    @classmethod
    def _known_axes(cls, value: str | None) -> str | None:
        if value is None:
            return None
        letters = value.upper()
        if len(set(letters)) < len(letters) or not set("YX") <= set(letters) <= set("TZCYXS"):
            raise ValueError(f"{value!r} must name Y, X and any of T, Z, C and S (colour), each once")
        return letters


class PredictOptions(Reading):
    """What `predict` reads and writes."""

    report: bool = Field(default=True, description="Write report.html.")
    overwrite: bool = Field(default=False, exclude=True, description="Replace earlier results in the folder.")


class EvaluateOptions(Reading):
    """What `evaluate` reads and scores."""

    compare: bool = Field(default=False, description="Also score the superpixel ceiling and four baselines.")
