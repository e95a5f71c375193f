"""What the user asks of the wells of a plate."""

from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from rulesight.config import Settings


class PlateQuestions(Settings):
    """What each well holds, and what to compare."""

    heading = "Which conditions differ?"

    plate_map: Path | None = Field(default=None, description="A table or a grid that says what each well holds.")
    controls: tuple[str, ...] | None = Field(
        default=None,
        min_length=1,
        max_length=2,
        description="The negative control among the conditions, and the positive one if there is any.",
        json_schema_extra={"metavar": "NAME"},
    )

    @field_validator("controls", mode="before")
    @classmethod
    def _one_name_alone(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _controls_have_a_map(self) -> Self:
        if self.controls and self.plate_map is None:
            raise ValueError("controls names conditions of a plate map; add --plate-map")
        return self
