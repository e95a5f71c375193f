"""What the user asks of a time-lapse."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from rulesight.config import Settings
from rulesight.tasks.segment.settings.lengths import NUMBER, PositiveLength

_SECONDS = {"ms": 1e-3} | dict.fromkeys(("", "s", "sec", "second", "seconds"), 1.0)
_SECONDS |= dict.fromkeys(("min", "minute", "minutes"), 60.0) | dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0)
_SECONDS |= dict.fromkeys(("d", "day", "days"), 86400.0)


def _to_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(rf"({NUMBER})\s*([a-z]*)", value.strip().casefold())) or match[2] not in _SECONDS:
        raise ValueError(f"{value!r} is no time; write seconds as 30, or give a unit, as in 200ms, 5min or 1.5h")
    return float(match[1]) * _SECONDS[match[2]]


class TrackQuestions(Settings):
    """Following objects through time."""

    heading = "How do they move and divide?"

    track: bool = Field(default=False, description="Link the objects through time, and write tracks.csv.")
    track_distance: PositiveLength | None = Field(
        default=None, description="The farthest that an object moves in one frame. Left out, it is estimated."
    )
    interval: Annotated[float, BeforeValidator(_to_seconds)] | None = Field(
        default=None, gt=0, description="The time between frames, in seconds or as in 5min, in place of the files' own."
    )
    ctc: bool = Field(default=False, description="Also write the tracks in the Cell Tracking Challenge's format.")
    trackmate: bool = Field(default=False, description="Also write the tracks as an XML file for TrackMate.")

    @model_validator(mode="after")
    def _each_has_tracks(self) -> Self:
        for name in "track_distance", "ctc", "trackmate":
            if getattr(self, name) and not self.track:
                raise ValueError(f"{name} describes tracks; add --track")
        return self
