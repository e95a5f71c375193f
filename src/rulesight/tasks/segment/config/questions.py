"""What the user asks beyond outlines: compartments, spots, stains, classes, experiments and tracks."""

import math
import re
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from rulesight.config import Settings
from rulesight.tasks.segment.config.lengths import PositiveLength

_SECONDS = {"ms": 1e-3} | dict.fromkeys(("", "s", "sec", "second", "seconds"), 1.0)
_SECONDS |= dict.fromkeys(("min", "minute", "minutes"), 60.0) | dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0)
_SECONDS |= dict.fromkeys(("d", "day", "days"), 86400.0)
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"


def _to_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(rf"({_NUMBER})\s*([a-z]*)", value.strip().casefold())) or match[2] not in _SECONDS:
        raise ValueError(f"{value!r} is no time; write seconds as 30, or give a unit, as in 200ms, 5min or 1.5h")
    return float(match[1]) * _SECONDS[match[2]]


class Criterion(NamedTuple):
    """A comparison of one column with a number."""

    column: str
    operator: str
    value: float

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(rf"(\w+)\s*([<>]=?)\s*({_NUMBER})", text.strip().casefold())
        if match is None or not math.isfinite(float(match[3])):
            raise ValueError(f'{text!r} is not a column, one of > >= < <=, and a number, as in "dab_od>0.2"')
        return cls(match[1], match[2], float(match[3]))


Channel = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Integral) else value)]


class Measuring(Settings):
    """What is measured in each image, beside the usual columns."""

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


class Questions(Measuring):
    """What is asked of a whole batch, too."""

    plate_map: Path | None = Field(default=None, description="A table or a grid that says what each well holds.")
    controls: tuple[str, str] | None = Field(
        default=None, description="The negative and the positive condition of the plate map, for Z'."
    )
    track: bool = Field(default=False, description="Link the objects through time, and write tracks.csv.")
    track_distance: PositiveLength | None = Field(
        default=None, description="The farthest that an object moves in one frame. Left out, it is estimated."
    )
    interval: Annotated[float, BeforeValidator(_to_seconds)] | None = Field(
        default=None, gt=0, description="The time between frames, in seconds or as in 5min, in place of the files' own."
    )

    @model_validator(mode="after")
    def _each_has_what_it_needs(self) -> Self:
        if self.controls and self.plate_map is None:
            raise ValueError("controls names conditions of a plate map; add --plate-map")
        if self.track_distance is not None and not self.track:
            raise ValueError("track_distance describes tracks; add --track")
        return self
