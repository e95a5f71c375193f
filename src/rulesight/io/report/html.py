"""Write a report as one HTML file that needs no network. A task's template extends page.html."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from rulesight.atomic import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_html(path: Path, template: Path, **context: Any) -> None:
    """Fill the template, with all text escaped.

    The page needs `title`, `failures` and `warnings` (lines), `skipped` (path and reason), `curves` (a figure for each
    stage) and `provenance` (names and values). The filters `picture`, `photo` and `figure` embed pictures.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).with_name("templates")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "picture": picture_uri,
        "photo": _photo_uri,
        "figure": _figure_uri,
        "thousands": "{:,}".format,
    }
    text = environment.get_template(template.name).render(context)
    write_atomically(path, text.encode(errors="backslashreplace"))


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


def _figure_uri(figure: "Figure") -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg")
    return _data_uri("image/svg+xml", content)


def _data_uri(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"
