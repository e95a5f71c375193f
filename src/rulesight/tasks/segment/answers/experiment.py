"""Wells and conditions. pandas loads only if a batch has wells."""

from collections.abc import Sequence
from pathlib import Path

from rulesight.tasks.segment.answers.answer import Answer
from rulesight.tasks.segment.config import Questions

WELLS = "wells.csv"
EXPERIMENT_TABLES: dict[str, str] = {WELLS: "plate,well,n_images"}  # each with the start of its header


class Experiment:
    def __init__(self, asked: Questions, wells: Sequence[tuple[str, str | None, str | None]]) -> None:
        """Take each image's ID, plate and well. Raise now if the plate map or the controls do not fit them."""

    def answer(self, objects: Path, images: Path, wells: Path | None) -> Answer | None:
        """Write the tables beside `objects`. `wells` is None if that file must be left alone."""
        return None
