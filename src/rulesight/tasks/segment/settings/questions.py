"""What the user asks beyond outlines: compartments, spots, stains, profiles, experiments and tracks."""

import math
import operator
import re
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from rulesight.config import Settings
from rulesight.tasks.segment.settings.lengths import NUMBER, PositiveLength, number_of
from rulesight.tasks.segment.settings.plates import PlateQuestions
from rulesight.tasks.segment.settings.tracks import TrackQuestions

Channel = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Integral) else value)]
Level = Annotated[float, Field(gt=0)]


def stain_numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, re.findall(NUMBER, text, re.IGNORECASE)))


class Measuring(Settings):
    """What is measured in each image, beside the usual columns."""

    heading = "What should be measured?"

    background: bool = Field(default=False, description="Subtract the background, measured away from all objects.")
    ring: PositiveLength | None = Field(
        default=None, description="Measure a band of this width round each object, in pixels or as in 2um."
    )
    cells: Channel | None = Field(default=None, description="Grow a cell from each object, along this channel.")
    spots: tuple[Channel, ...] | None = Field(
        default=None,
        min_length=1,
        max_length=2,
        description="Find the small bright spots in this channel, or in two and those that they share.",
        json_schema_extra={"metavar": "CHANNEL"},
    )
    spot_diameter: tuple[PositiveLength, ...] | None = Field(
        default=None,
        min_length=1,
        max_length=2,
        description="The width of a spot at half its height, or the least and the greatest, in pixels or as in 0.4um.",
        json_schema_extra={"metavar": "D"},
    )
    profile: bool = Field(default=False, description="Measure hundreds of features, and write profiles.csv.")
    flat_field: Path | Literal["auto"] | None = Field(
        default=None,
        description="Even out the light, by a picture of an even sample, or with auto by the batch itself.",
        json_schema_extra={"metavar": "{auto,PATH}"},
    )
    stains: Literal["he", "hdab"] | None = Field(
        default=None, description="Measure the optical densities of haematoxylin, and of eosin or DAB."
    )
    stain_vectors: str | None = Field(
        default=None, description='The colours of both stains as "R G B, R G B", or auto to estimate them.'
    )
    glass: tuple[Level, Level, Level] | None = Field(
        default=None,
        description="The colour of clear glass, for slides that show none.",
        json_schema_extra={"metavar": ["R", "G", "B"]},
    )

    @field_validator("spots", "spot_diameter", mode="before")
    @classmethod
    def _one_may_stand_alone(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | Real) else value

    @field_validator("spot_diameter")
    @classmethod
    def _a_range(cls, widths: tuple[float | str, ...] | None) -> tuple[float | str, ...] | None:
        if widths and type(widths[0]) is not type(widths[-1]):
            raise ValueError("give both widths in pixels or both with a unit, as in 0.3um 1um")
        return widths and tuple(sorted(widths, key=number_of))

    @field_validator("stain_vectors", mode="before")
    @classmethod
    def _two_colours(cls, value: Any) -> Any:
        if value is None or (text := str(value.tolist() if hasattr(value, "tolist") else value)).casefold() == "auto":
            return None if value is None else "auto"
        if len(numbers := stain_numbers(text)) != 6 or min(numbers) < 0:
            raise ValueError('give "auto", or the densities of both stains, as in "0.65 0.70 0.29, 0.27 0.57 0.78"')
        first, second = numbers[:3], numbers[3:]
        if sum(map(operator.mul, first, second)) >= 0.998 * math.hypot(*first) * math.hypot(*second):
            raise ValueError("the two stains must have different colours, and neither may be 0 0 0")
        return "{:g} {:g} {:g}, {:g} {:g} {:g}".format(*numbers)

    @model_validator(mode="after")
    def _flags_that_go_together(self) -> Self:
        if (self.stain_vectors or self.glass) and not self.stains:
            raise ValueError("--stain-vectors and --glass need --stains")
        if (self.spots is None) != (self.spot_diameter is None):
            raise ValueError("give --spots CHANNEL and --spot-diameter together")
        return self


class Questions(Measuring, PlateQuestions, TrackQuestions):
    """What is asked of a whole batch, too."""
