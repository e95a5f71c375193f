"""What the user asks beyond outlines: compartments, spots, stains, classes, experiments and tracks."""

from numbers import Integral
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rulesight.config import Settings
from rulesight.tasks.segment.settings.lengths import PositiveLength
from rulesight.tasks.segment.settings.plates import PlateQuestions
from rulesight.tasks.segment.settings.tracks import TrackQuestions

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

    @model_validator(mode="after")
    def _spots_have_a_size(self) -> Self:
        if (self.spots is None) != (self.spot_diameter is None):
            raise ValueError("give --spots CHANNEL and --spot-diameter together")
        return self


class Questions(Measuring, PlateQuestions, TrackQuestions):
    """What is asked of a whole batch, too."""
