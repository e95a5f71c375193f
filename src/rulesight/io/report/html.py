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

_MOST_PICTURE_BYTES = 1_500_000


def write_html(path: Path, template: Path, **context: Any) -> None:
    """Fill the template, with all text escaped.

    The page needs `title`, `failures` and `warnings` (lines), `skipped` (path and reason), `curves` (a figure for each
    stage) and `provenance` (names and values). The filters `picture`, `photo`, `bounded` and `figure` embed
    pictures.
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
        "bounded": _bounded_uri,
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


def _bounded_uri(picture: NDArray[np.uint8]) -> str:
    """Keep every pixel exact where that is cheap. Else lose detail, but no resolution."""
    grey = np.array_equal(picture[..., 0], picture[..., 1]) and np.array_equal(picture[..., 0], picture[..., 2])
    image = PIL.Image.fromarray(picture[..., 0] if grey else picture)
    for kind, quality in ("png", 0), ("jpeg", 90), ("jpeg", 70), ("jpeg", 40), ("jpeg", 15):
        image.save(content := io.BytesIO(), kind, quality=quality, compress_level=3)
        if content.tell() <= _MOST_PICTURE_BYTES:
            break
    return _data_uri(f"image/{kind}", content)


def _figure_uri(figure: "Figure") -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg")
    return _data_uri("image/svg+xml", content)


def _data_uri(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"
