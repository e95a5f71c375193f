"""What the user asks beyond outlines: compartments, spots, stains, classes, experiments and tracks."""

import math
import re
from numbers import Integral
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from rulesight.config import Settings
from rulesight.tasks.segment.settings.lengths import NUMBER, PositiveLength
from rulesight.tasks.segment.settings.plates import PlateQuestions
from rulesight.tasks.segment.settings.tracks import TrackQuestions


class Criterion(NamedTuple):
    """A comparison of one column with a number."""

    column: str
    operator: str
    value: float

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(rf"(\w+)\s*([<>]=?)\s*({NUMBER})", text.strip().casefold())
        if match is None or not math.isfinite(float(match[3])):
            raise ValueError(f'{text!r} is not a column, one of > >= < <=, and a number, as in "dab_od>0.2"')
        return cls(match[1], match[2], float(match[3]))


Channel = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Integral) else value)]


class Measuring(Settings):
    """What is measured in each image, beside the usual columns."""

    heading = "What should be measured?"

    background: bool = Field(default=False, description="Subtract the background, measured away from all objects.")
    ring: PositiveLength | None = Field(
        default=None, description="Measure a band of this width round each object, in pixels or as in 2um."
    )
    cells: Channel | None = Field(default=None, description="Grow a cell from each object, along this channel.")
    spots: Channel | None = Field(default=None, description="Find the small bright spots in this channel.")
    spot_diameter: PositiveLength | None = Field(
        default=None, description="The width of a spot at half its height, in pixels or as in 0.4um."
    )
    stains: Literal["he", "hdab"] | None = Field(
        default=None, description="Measure the optical densities of haematoxylin, and of eosin or DAB."
    )
    positive: str | None = Field(default=None, description='Class the objects by a column, as in "dab_od>0.2".')

    @field_validator("positive")
    @classmethod
    def _a_comparison(cls, text: str | None) -> str | None:
        return None if text is None else "{}{}{:.15g}".format(*Criterion.parse(text))

    @model_validator(mode="after")
    def _spots_have_a_size(self) -> Self:
        if (self.spots is None) != (self.spot_diameter is None):
            raise ValueError("give --spots CHANNEL and --spot-diameter together")
        return self


class Questions(Measuring, PlateQuestions, TrackQuestions):
    """What is asked of a whole batch, too."""
