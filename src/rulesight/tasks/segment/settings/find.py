"""The settings of `segment find`."""

from pathlib import Path
from typing import Any

from pydantic import Field

from rulesight.tasks.segment.rules.selection import Shape
from rulesight.tasks.segment.settings.lengths import Diameters
from rulesight.tasks.segment.settings.options import PredictOptions
from rulesight.tasks.segment.settings.training import DIAMETER_HELP, Appearance, SegmentConfig


class FindSettings(Appearance, PredictOptions):
    """Outline and measure objects from a description of them, with the ready model and no training."""

    heading = Appearance.heading

    diameter: Diameters | None = Field(default=None, description=f"{DIAMETER_HELP} Left out, it is estimated.")
    shape: Shape | None = Field(  # type: ignore[assignment]
        default=None,
        description="What the objects' outlines are like. Left out, it is inferred; "
        "with both --diameter and --objects it is round.",
    )
    model: Path | None = Field(default=None, description="A run of `pretrain`, in place of the model that is shipped.")

    @classmethod
    def _yielding_to(cls, values: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
        """Let one config file serve `train` too, by passing over what only training reads."""
        only_for_training = SegmentConfig.model_fields.keys() - cls.model_fields.keys()
        kept = SegmentConfig._yielding_to(values, overrides)
        return {name: value for name, value in kept.items() if name not in only_for_training}
