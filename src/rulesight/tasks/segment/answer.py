"""A question about a whole batch: what it is given, and what it adds to the terminal and to the report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from rulesight.io.exchange.tables import FORMULA_STARTS

OBJECTS, IMAGES, SPOTS = "objects.csv", "images.csv", "spots.csv"


def as_written(image: str) -> str:
    """Spell an image's ID as the tables do."""
    text = image.encode(errors="backslashreplace").decode()
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


@dataclass(frozen=True)
class Results:
    """A batch whose images are done.

    Attributes:
        folder: Holds the tables. All files and folders that are written here go to the user's folder in the end.
        place: Holds the label files.
        estimates: What was estimated from the whole batch, for measuring.
    """

    folder: Path
    place: Path
    estimates: Mapping[str, Any] = field(default_factory=dict)

    @property
    def objects(self) -> Path:
        return self.folder / OBJECTS

    @property
    def images(self) -> Path:
        return self.folder / IMAGES

    @property
    def spots(self) -> Path:
        return self.folder / SPOTS

    def label_file(self, image: str, kind: str = "labels") -> Path:
        """Take an image's ID, and "labels", "cells" or "nuclei"."""
        return self.place / kind / f"{image}.tif"


@dataclass(frozen=True)
class Answer:
    """`template` names a file in report/templates, which gets what `shown` gives under the name `answer`."""

    lines: list[str]
    template: str = ""
    shown: Callable[[], Mapping[str, Any]] = dict  # called only for a report, as charts are slow to make
    warnings: list[str] = field(default_factory=list)


class Question(Protocol):
    """It is made before any work, and raises then if it cannot be answered."""

    @property
    def signatures(self) -> Mapping[str, str]:
        """For each glob of files that it may write, some text in their first KiB, which tells them from the user's."""

    @property
    def needed(self) -> Sequence[str]:
        """The files that the user asked for. Any other is left out if a file of the user's has its name."""

    def answer(self, results: Results) -> Answer | None: ...
