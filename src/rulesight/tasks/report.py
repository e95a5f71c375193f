"""A report made of sections, each with a text, a table and pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from rulesight.io.photos import Classes, hex_of
from rulesight.io.report.html import learning_curves, write_html
from rulesight.runs.folder import RunFolder
from rulesight.tasks.batch import Outcome, Row, cell_text
from rulesight.tasks.provenance import provenance

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_SHOWN = 12  # inputs with pictures
PICTURE_SIDE = 440

Pictures = Mapping[str, "NDArray[np.uint8] | Figure"]  # by caption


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
