"""A report made of sections, each with a text, a table and pictures."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from rulesight.io.photos import Classes, hex_of
from rulesight.io.report.charts import learning_curves
from rulesight.io.report.html import write_html
from rulesight.runs.folder import RunFolder
from rulesight.tasks.batch import Outcome, Row, cell_text

MOST_SHOWN = 12  # inputs with pictures
PICTURE_SIDE = 440

Pictures = Mapping[str, NDArray[np.uint8] | Figure]  # by caption


@dataclass(frozen=True)
class Section:
    """Its table starts with the header. Each item of `pictures` is a row. `legend` maps names to colours."""

    heading: str
    text: str = ""
    table: Sequence[Row] = ()
    pictures: Sequence[Pictures] = ()
    legend: Mapping[str, str] = field(default_factory=dict)


def legend_of(classes: Classes) -> dict[str, str]:
    return dict(zip(classes.names, map(hex_of, classes.palette()), strict=False))


def provenance(folder: RunFolder | None) -> dict[str, object]:
    """Say how results were made. The ready model has no run folder."""
    command = shlex.join([Path(sys.argv[0]).name.replace("__main__.py", "rulesight"), *sys.argv[1:]])
    facts: dict[str, object] = {"Command": command}
    if folder is not None:
        versions = ", ".join(f"{package} {number}" for package, number in folder.info.versions.items())
        facts |= {"Run": folder.path.resolve(), "Seed": folder.info.seed, "Trained with": versions}
    return facts | {"Written": f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z} by rulesight {version('rulesight')}"}


def write_report(path: Path, title: str, folder: RunFolder, outcome: Outcome, sections: Sequence[Section]) -> Path:
    write_html(
        path,
        Path(__file__).with_name("report.html"),
        title=title,
        failures=outcome.failures,
        warnings=outcome.warnings,
        skipped=[],
        curves=learning_curves(folder.read_curves()),
        provenance=provenance(folder),
        sections=sections,
        cell_text=cell_text,
    )
    return path
