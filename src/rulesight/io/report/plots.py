"""Plots as SVG text. Importing matplotlib would take longer than segmenting an image.

A plot is narrow and its text large, so that it can be read on a phone and on a slide.
"""

import html
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ACCENT, MUTED, INK, FAINT = "#1673a8", "#5b6773", "#1c2630", "#dde3e9"
COLOURS = (ACCENT, "#d55e00", "#008c64", "#be649b", "#c89100", "#56aae1", "#6e46a0", "#464646")
WIDTH = 400
_FONT, _LINE, _RIGHT = 13, 16, 382
_NOT_IN_XML = re.compile("[\0-\x1f\ud800-\udfff\ufffe\uffff]")


def number_text(value: float, digits: int = 4) -> str:
    """Write a number as people do.

    Examples:
        >>> [number_text(each) for each in (0.30000000000000004, 12345.6, 2.5e7, 1e-5)]
        ['0.3', '12,346', '2.5e7', '1e-5']
    """
    if 1000 <= abs(value) < 1e6:
        return f"{value:,.{max(digits - 4 - (abs(value) >= 1e4) - (abs(value) >= 1e5), 0)}f}".removesuffix(".00")
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{value + 0:.{digits}g}" if abs(value) < 1e6 else f"{value:.4g}")


def round_step(least: float) -> float:
    """Give the next of 1, 2, 5, 10, 20 and so on."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * (1 - 1e-9))


def text_width(text: str) -> float:
    """Estimate it from above, as the font is the reader's."""
    return _FONT * sum(
        1.0 if each in "MWmw@%" or unicodedata.east_asian_width(each) in "WF" else 0.72 if each.isupper() else 0.56
        for each in text
    )


def wrapped(text: str, width: float) -> list[str]:
    """Break a text into lines, between words where that is possible. Nothing is cut off."""
    lines = [""]
    for word in re.findall(r"[^ _]*[ _]|[^ _]+", text):
        for piece in [word] if text_width(word) <= width else word:
            if lines[-1] and text_width(lines[-1] + piece.rstrip()) > width:
                lines.append("")
            lines[-1] += piece
    return lines


def _escaped(text: str) -> str:
    return html.escape(_NOT_IN_XML.sub("\ufffd", text))


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    is_log: bool = False

    @classmethod
    def linear(cls, label: str, values: Iterable[float], *, margin: float = 0.05, whole: bool = False) -> Self:
        """Span the values. With `whole`, only whole numbers get a tick."""
        known = [each for each in values if math.isfinite(each)] or [0]
        low, high = min(known), max(known)
        room = margin * (high - low) if high - low > 1e-9 * abs(high) else 0.05 * (abs(high) or 1)
        low, high = low - room, high + room
        step = max(round_step((high - low) / 6), whole)
        places = [step * each for each in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]
        digits = next((n for n in range(4, 10) if len({number_text(each, n) for each in places}) == len(places)), 10)
        return cls(label, low, high, [(each, number_text(each, digits)) for each in places])

    @classmethod
    def log(cls, label: str, values: Iterable[float]) -> Self:
        known = [each for each in values if 0 < each < math.inf] or [1]
        room = max(max(known) / min(known), 20) ** 0.06
        low, high = min(known) / room, max(known) * room
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        factors = (1, 2, 5) if high < 150 * low else (1,)
        places = [at for power in powers for factor in factors if low <= (at := factor * 10.0**power) <= high]
        ticks = [(each, number_text(each)) for each in places[:: math.ceil(len(places) / 7) or 1]]
        return cls(label, low, high, ticks if len(ticks) > 2 else cls.linear("", (low, high), margin=0).ticks, True)

    def share(self, value: float) -> float:
        if self.is_log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


class Drawing:
    """Shapes under a title and above a key. Places are in the drawing's own units, with y downwards."""

    def __init__(self, title: str) -> None:
        self.title, self._shapes = title, list[str]()
        self.bottom = 4.0
        for line in wrapped(title, (WIDTH - 8) / 1.1):
            self.bottom += _LINE
            self.text(4, self.bottom, line, "start", 'font-weight="bold"')
        self.bottom += 12

    def text(self, x: float, y: float, words: str, anchor: str = "middle", style: str = "") -> None:
        self._shapes.append(f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{_escaped(words)}</text>')

    def line(self, points: Iterable[tuple[float, float]], colour: str, width: float = 1, dashed: bool = False) -> None:
        places, dashes = " ".join(f"{x:.1f},{y:.1f}" for x, y in points), ' stroke-dasharray="5 3"' if dashed else ""
        self._shapes.append(
            f'<polyline points="{places}" fill="none" stroke="{colour}" stroke-width="{width}"{dashes}/>'
        )

    def box(self, corner: tuple[float, float], other: tuple[float, float], colour: str, link: str = "") -> None:
        (left, right), (top, bottom) = map(sorted, zip(corner, other, strict=True))
        place = f'x="{left:.1f}" y="{top:.1f}" width="{right - left:.1f}" height="{bottom - top:.1f}"'
        self._shapes.append(f'<rect {place} fill="{colour}"{link or ">"}</rect>')

    def dot(self, x: float, y: float, colour: str, link: str = "", radius: float = 3.5) -> None:
        place = f'cx="{x:.1f}" cy="{y:.1f}" r="{radius}"'
        self._shapes.append(f'<circle {place} fill="{colour}" fill-opacity=".6"{link or ">"}</circle>')

    def key(self, colour: str | None, words: str) -> None:
        """Add an entry of the legend below all else, or without a colour a note."""
        if colour:
            self.box((4, self.bottom + 5), (16, self.bottom + 17), colour)
        for line in wrapped(words, WIDTH - 28):
            self.bottom += _LINE
            self.text(22 if colour else 4, self.bottom, line, "start", "" if colour else f'fill="{MUTED}"')

    def svg(self) -> str:
        height = math.ceil(self.bottom + 8)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" data-generator="rulesight" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" font-family="Arial, Helvetica, sans-serif" font-size="{_FONT}" '
            f'fill="{INK}" aria-label="{_escaped(self.title)}">{"".join(self._shapes)}</svg>'
        )


def link(kind: str, numbers: Sequence[int], tip: str) -> str:
    """Give a shape a tooltip, and tell the page's script what it stands for."""
    return f' data-{kind}="{",".join(map(str, numbers))}"><title>{_escaped(tip)}</title>'


class Plot(Drawing):
    """A drawing with axes. In place of the y axis it can have a row for each of some names."""

    def __init__(self, title: str, x: Axis, y: Axis | Sequence[str], height: float = 210) -> None:
        super().__init__(title)
        self._x, self._y, self.top = x, y, self.bottom
        self.rows: list[float] = []  # the middle of each
        if isinstance(y, Axis):
            self._upright_axis(y, height)
        else:
            self._named_rows(y)
        self.base, after = self.bottom, -math.inf
        self.line([(self.left, self.base), (_RIGHT, self.base)], MUTED)
        for value, words in x.ticks:
            at, half = self.x(value), text_width(words) / 2
            self.line([(at, self.base + 4), (at, self.top if self.rows else self.base)], FAINT if self.rows else MUTED)
            if at - half > after:
                self.text(min(at, WIDTH - half), self.base + 18, words)
                after = at + half + 4
        self.bottom += 20
        for line in wrapped(x.label, _RIGHT - self.left):
            self.bottom += _LINE
            self.text((self.left + _RIGHT) / 2, self.bottom, line)
        self.bottom += 6

    def _upright_axis(self, y: Axis, height: float) -> None:
        lines = wrapped(y.label, max(height, 150))
        self.left = _LINE * len(lines) + 12 + max((text_width(words) for _, words in y.ticks), default=0)
        self.base = self.bottom = self.top + height
        for number, line in enumerate(lines, 1):
            self.text(-self.top - height / 2, _LINE * number - 2, line, style='transform="rotate(-90)"')
        for value, words in y.ticks:
            self.line([(self.left, self.y(value)), (_RIGHT, self.y(value))], FAINT)
            self.text(self.left - 5, self.y(value) + 4, words, "end")

    def _named_rows(self, names: Sequence[str]) -> None:
        self.left = min(max(map(text_width, names)), 180) + 12
        for name in names:
            lines = wrapped(name, self.left - 11)
            for number, line in enumerate(lines, 1):
                self.text(self.left - 8, self.bottom + _LINE * number, line.rstrip(), "end")
            height = _LINE * len(lines) + 7
            self.rows.append(self.bottom + height / 2)
            self.bottom += height

    def x(self, value: float) -> float:
        return self.left + (_RIGHT - self.left) * self._x.share(value)

    def y(self, value: float) -> float:
        assert isinstance(self._y, Axis)
        return self.base - (self.base - self.top) * self._y.share(value)

    def at(self, x: float, y: float) -> tuple[float, float]:
        return self.x(x), self.y(y)


def new_chart(width: float, height: float, n_panels: int = 1) -> tuple["Figure", list["Axes"]]:
    """Make a matplotlib figure, with its size in inches, and a row of panels. Without pyplot, it needs no display."""
    from matplotlib.figure import Figure  # It is slow to import, and the reports of `segment` need none.

    figure = Figure(figsize=(width, height), layout="constrained")
    panels = list(figure.subplots(1, n_panels, squeeze=False)[0])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[["left", "bottom"]].set_color(MUTED)
        panel.tick_params(colors=MUTED, labelsize=9)
    return figure, panels
