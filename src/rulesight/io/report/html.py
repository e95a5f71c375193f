"""Write a report as one HTML file that needs no network. A task's template extends page.html."""

import base64
import io
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from rulesight.atomic import write_atomically
from rulesight.io.report.plots import ACCENT, Axis, Drawing, Plot, number_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LINES = 500  # of failures, of warnings and of skipped files
_CURVE_TITLES = {"val/score": "Validation score (higher is better)", "loss": "Training loss"}
_ROOT = re.compile(r"""(?<![^\s'"(=;,])(?:[A-Za-z]:|\\\\[^\\]+\\[^\\]+)?[/\\]""")
_FOLDER, _PLAIN_FOLDER = re.compile(r"[^/\\\n]*[/\\]"), re.compile(r"[\w.-]+/")


def write_html(path: Path, template: Path, **context: Any) -> None:
    """Fill the template, with all text escaped.

    The page needs `title`, `failures` and `warnings` (lines), `skipped` (path and reason), `curves` (from
    `learning_curves`) and `provenance` (names and values). The filters `photo` and `figure` embed pictures, and
    `public` takes the folders out of a text.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).with_name("templates")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "photo": _photo_uri,
        "public": lambda value: without_folders(str(value)),
        "figure": _figure_uri,
        "number": number_text,
        "thousands": "{:,}".format,
    }
    text = environment.get_template(template.name).render(context, MOST_LINES=MOST_LINES)
    write_atomically(path, text.encode(errors="backslashreplace"))


def without_folders(text: str) -> str:
    """Cut each absolute path to its last name. A report is sent to others, and paths tell of people and projects.

    A name may hold spaces, so only the disk can tell where a path ends. It also tells a path from a pattern.
    """
    kept, done = [], 0
    for root in _ROOT.finditer(text):
        end = root.end()
        while root.start() >= done and (folder := _FOLDER.match(text, end)):
            is_gone = (end > root.end() or len(root[0]) > 1) and " " not in folder[0]
            is_gone |= bool(_PLAIN_FOLDER.fullmatch(folder[0]))
            if not (is_gone or os.path.isdir(text[root.start() : folder.end()])):  # noqa: PTH112 (it never raises)
                break
            end = folder.end()
        if end > root.end():
            kept.append(text[done : root.start()])
            done = end if re.match(r"[^\s'\"]", text[end : end + 1]) else _last_name(text, end)
    return "".join([*kept, text[done:]])


def _last_name(text: str, end: int) -> int:
    """Give where the last name starts, in a path that ends with a slash."""
    return max(text.rfind(slash, 0, end - 1) for slash in "/\\") + 1


def learning_curves(curves: Mapping[str, Mapping[str, Sequence[tuple[int, float]]]]) -> dict[str, list[Plot]]:
    """Plot the validation score and the loss of each stage that logged either."""
    plots: dict[str, list[Plot]] = {}
    for stage, series in curves.items():
        for name, title in _CURVE_TITLES.items():
            if points := [point for point in series.get(name, ()) if np.isfinite(point[1])]:
                steps, values = zip(*points, strict=True)
                plot = Plot(title, Axis.linear("Step", steps, whole=True), Axis.linear("", values), 130)
                plot.line([plot.at(*each) for each in points[:: len(points) // 2000 + 1]], ACCENT, 1.5)
                for each in points if len(points) < 30 else ():
                    plot.dot(*plot.at(*each), ACCENT)
                plots.setdefault(stage, []).append(plot)
    return plots


def picture_uri(picture: NDArray[np.uint8], longest: int | None = None) -> str:
    content, image = io.BytesIO(), PIL.Image.fromarray(picture)
    if longest:
        image.thumbnail((longest, longest))
    image.save(content, "png", compress_level=3)
    return _data_uri("image/png", content)


def _photo_uri(picture: NDArray[np.uint8]) -> str:
    content = io.BytesIO()
    PIL.Image.fromarray(picture).save(content, "jpeg", quality=88, subsampling=0)
    return _data_uri("image/jpeg", content)


def _figure_uri(figure: "Figure | Drawing") -> str:
    if isinstance(figure, Drawing):
        return _data_uri("image/svg+xml", io.BytesIO(figure.svg().encode()))
    content = io.BytesIO()
    figure.savefig(content, format="svg")
    return _data_uri("image/svg+xml", content)


def _data_uri(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"
