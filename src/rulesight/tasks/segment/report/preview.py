"""Draw the stated diameters on a few fields, so that a wrong range shows before any training."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.patches import Circle
from numpy.typing import NDArray

from rulesight.atomic import atomic_path
from rulesight.io.report.overlay import to_display
from rulesight.io.report.plots import MUTED
from rulesight.tasks.segment.images.tiles import busiest_window
from rulesight.tiling import Window

SOFTWARE_TAG = "rulesight preview"
SMALLEST_COLOUR, LARGEST_COLOUR = "#00e5ff", "#ffb000"

_DPI = 100
_PANEL, _MARGIN, _HEADING, _LEGEND = 600, 16, 50, 40  # in the picture's pixels
_SMALLEST_SHOWN = 14  # the small circle's diameter in the picture, where the large one leaves room
_TITLE_LENGTH = 60
_HALO = [patheffects.withStroke(linewidth=3.2, foreground="black")]  # for bright ground

PreviewField = tuple[str, NDArray[Any], tuple[float, float]]


def write_preview(path: Path, fields: Sequence[PreviewField]) -> None:
    """Write a PNG with a panel for each field: its ID, its YXC pixels, and the two diameters in those pixels."""
    if not fields:
        raise ValueError("A preview needs at least one field.")
    n_columns = math.ceil(math.sqrt(len(fields))) if len(fields) > 3 else len(fields)
    step_x, step_y = _PANEL + _MARGIN, _PANEL + _HEADING + _MARGIN
    width, height = n_columns * step_x + _MARGIN, math.ceil(len(fields) / n_columns) * step_y + _LEGEND
    figure = Figure(figsize=(width / _DPI, height / _DPI), dpi=_DPI)
    for index, field in enumerate(fields):
        row, column = divmod(index, n_columns)
        left, bottom = _MARGIN + column * step_x, height - _LEGEND - (row + 1) * step_y + _MARGIN
        _draw(figure.add_axes((left / width, bottom / height, _PANEL / width, _PANEL / height)), *field)
    keys = [Line2D([], [], color=colour, path_effects=_HALO) for colour in (SMALLEST_COLOUR, LARGEST_COLOUR)]
    figure.legend(keys, ["Smallest diameter", "Largest diameter"], loc="upper left", ncols=2, frameon=False)
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format="png", dpi=_DPI, metadata={"Software": SOFTWARE_TAG})


def window_round(centre: list[float], shape: tuple[int, ...], side: int) -> Window:
    """Give a square of at most `side` inside the image, in one slice if that is a stack."""
    sides = [1] * (len(shape) - 2) + [min(side, length) for length in shape[-2:]]
    starts = np.clip(np.array(centre, int) - np.array(sides) // 2, 0, np.subtract(shape, sides)).tolist()
    return tuple(slice(start, start + length) for start, length in zip(starts, sides, strict=True))


def is_written_preview(path: Path) -> bool:
    """Tell whether `write_preview` wrote this file."""
    try:
        with path.open("rb") as file:
            return b"tEXtSoftware\0" + SOFTWARE_TAG.encode() in file.read(256)
    except OSError:
        return False


def _draw(panel: Axes, name: str, pixels: NDArray[Any], diameters: tuple[float, float]) -> None:
    low, high = diameters
    # The side of the square on show. It exceeds the image only where the large circle does.
    longest, legible = max(pixels.shape[:2]), max(_PANEL * low / _SMALLEST_SHOWN, 3 * high)
    side = max(longest if longest < 1.25 * legible else legible, 1.1 * high)  # cutting off a little gains nothing
    rows, columns = busiest_window(_finite(pixels).mean(-1), [math.ceil(side)] * 2)  # The middle may be empty.
    stride = max(int(side / (2 * _PANEL)), 1)
    # Only sizes are judged here, so one bright object may burn out if that shows the others.
    picture = to_display(_finite(pixels[rows, columns][::stride, ::stride]), white=99)
    height, width = rows.stop - rows.start, columns.stop - columns.start
    panel.imshow(picture, extent=(0, width, height, 0), interpolation="nearest" if side < _PANEL / 2 else "antialiased")
    shown_width, shown_height = max(width, 1.1 * high), max(height, 1.1 * high)
    left, top = (width - shown_width) / 2, (height - shown_height) / 2
    panel.set(xlim=(left, left + side), ylim=(top + side, top))
    panel.set_axis_off()
    places = [(0.5, 0.5)]
    if min(height, width) >= 3 * high:
        places += [(x, y) for x in (0.2, 0.8) for y in (0.2, 0.8)]
    for x, y in places:
        for diameter, colour in (high, LARGEST_COLOUR), (low, SMALLEST_COLOUR):
            circle = Circle((x * width, y * height), diameter / 2, fill=False, color=colour, linewidth=1.6)
            circle.set_path_effects(list(_HALO))
            panel.add_patch(circle)
    note = f"Circles of {low:.4g} and {high:.4g} px on {width:,} x {height:,} px"
    if (height, width) != pixels.shape[:2]:
        note += f", cut out at x = {columns.start:,}, y = {rows.start:,}"
    panel.text(0, 1 + 27 / _PANEL, _legible(name), transform=panel.transAxes, fontsize=11, parse_math=False)
    panel.text(0, 1 + 8 / _PANEL, note, transform=panel.transAxes, fontsize=9, color=MUTED)


def _finite(pixels: NDArray[Any]) -> NDArray[np.float64]:
    """Give NaN and infinite pixels the lowest finite value."""
    values = pixels.astype(np.float64)
    known = np.isfinite(values)
    return np.where(known, values, values[known].min() if known.any() else 0)


def _legible(name: str) -> str:
    """Spell out the characters that the font lacks: as empty boxes, they would make IDs look alike."""
    glyphs = get_font(findfont(FontProperties())).get_charmap()
    text = "".join(each if each.isprintable() and ord(each) in glyphs else ascii(each)[1:-1] for each in name)
    return text if len(text) <= _TITLE_LENGTH else "…" + text[1 - _TITLE_LENGTH :]
