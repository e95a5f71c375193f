"""What the user asks of the wells of a plate."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from rulesight.config import Settings


class PlateQuestions(Settings):
    """What each well holds, and what to compare."""

    heading = "Which conditions differ?"

    plate_map: Path | None = Field(default=None, description="A table or a grid that says what each well holds.")
    controls: tuple[str, str] | None = Field(
        default=None, description="The negative and the positive condition of the plate map, for Z'."
    )

    @model_validator(mode="after")
    def _controls_have_a_map(self) -> Self:
        if self.controls and self.plate_map is None:
            raise ValueError("controls names conditions of a plate map; add --plate-map")
        return self
