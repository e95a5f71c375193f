"""The distribution of each measurement over all objects or spots of a batch, with examples of those behind each bar."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from rulesight.io.report.plots import ACCENT, INK, Axis, Plot, link, number_text, round_step
from rulesight.tasks.batch import counted
from rulesight.tasks.segment.report.parts import Parts
from rulesight.tasks.segment.settings.selection import Comparison

N_EXAMPLES = 24
_MOST_BARS, _MOST_DOTS = 36, 1200
_CUT, _STATED = "#f2a33c", "#d3ecd9"
_OF_SPOTS = "snr", "height", "sum", "diameter_px", "diameter_um", "area_px", "area_um2", "volume_vox", "volume_um3"
_NO_MEASUREMENT = re.compile(r"label|parent|flags|(parent_)?track|edge_weight|[xyz]_(px|um)")


@dataclass(frozen=True)
class Places:
    """Where each object of a batch is."""

    keys: NDArray[np.int32]  # (N, 3): the image's number, the time point and the label
    boxes: NDArray[np.float32]  # (N, 4): x, y, z and the longest extent, in pixels
    is_cut: NDArray[np.bool_]

    def examples(self, chosen: NDArray[np.intp], values: NDArray[np.floating]) -> list[list[float]]:
        columns = self.keys[chosen].tolist(), self.boxes[chosen].astype(int).tolist(), values[chosen].tolist()
        return [[*key, *box, float(f"{value:.6g}")] for key, box, value in zip(*columns, strict=True)]


class Distributions:
    """Collects the objects' numbers in a file, since those of a screen may not fit in memory."""

    def __init__(self, columns: Sequence[str], scratch: IO[bytes], noun: str = "object") -> None:
        self._names = [name for name in columns if not _NO_MEASUREMENT.fullmatch(name)]
        self._scratch, self._noun, self._places = scratch, noun, list[Places]()

    def add(self, image: int, t: int, numbers: Mapping[str, NDArray[np.float64]]) -> None:
        labels = numbers["label"]
        keys = np.column_stack([np.full(len(labels), image), np.full(len(labels), t), labels]).astype(np.int32)
        extent = np.fmax(numbers["diameter_px"], numbers.get("feret_max_px", np.nan))
        boxes = np.nan_to_num(np.column_stack([numbers["x_px"], numbers["y_px"], numbers["z_px"], extent]))
        self._places.append(Places(keys, boxes.astype(np.float32), numbers["flags"] > 0))
        self._scratch.write(np.column_stack([numbers[name] for name in self._names]).astype(np.float32).tobytes())

    @cached_property
    def _collected(self) -> tuple[dict[str, NDArray[np.float32]], Places, NDArray[np.intp]]:
        """The columns, the places, and a random order of the rows."""
        places = Places(*map(np.concatenate, zip(*(vars(each).values() for each in self._places), strict=True)))
        self._scratch.flush()
        table = np.memmap(self._scratch, np.float32, "r", shape=(len(places.keys), len(self._names)))
        columns = dict(zip(self._names, np.asarray(table).T, strict=True))
        return columns, places, np.random.default_rng(0).permutation(len(table))

    def histograms(
        self, parts: Parts, thresholds: Sequence[Comparison], stated: Mapping[str, tuple[float, float]]
    ) -> dict[str, str]:
        """Write them, and give each column's part. `stated` has the range that the user gave for a column."""
        if not sum(len(each.keys) for each in self._places):
            return {}
        (columns, places, shuffled), written = self._collected, {}
        n_values = {name: int(np.isfinite(each).sum()) for name, each in columns.items()}
        for name in _worth_a_plot(n_values, [each.column for each in thresholds]):
            own, values = [each for each in thresholds if each.column == name], np.array(columns[name])
            plot, behind = _histogram(name, self._noun, values, places, shuffled, own, stated.get(name))
            written[name] = parts.plot(f"histogram_{name}", plot, column=name, **behind)
        return written

    def write(
        self, parts: Parts, thresholds: Sequence[Comparison], stated: Mapping[str, tuple[float, float]]
    ) -> dict[str, Any]:
        """Write the `histograms` and a scatter plot, and choose the column with which the page opens."""
        if not (histograms := self.histograms(parts, thresholds, stated)):
            return {"histograms": {}}
        (columns, places, shuffled), names = self._collected, list(histograms)
        asked = list(dict.fromkeys(each.column for each in thresholds))
        size = next(name for name in names if name.startswith("diameter_"))
        telling = [name for name in asked if name in names]
        ratios = [r"c\d+_ratio"] if "ring_c1_mean" in names else []  # Cells and nuclei bring theirs unasked.
        for pattern in "n_colocalised", "n_spots", *ratios, "(dab|eosin)_od":
            telling += [name for name in names if re.fullmatch(pattern, name)][-1:]
        x, y = asked[:2] if len(set(asked) & set(names)) == len(asked) > 1 else (size, [*telling, "c1_mean"][0])
        shown = {"histograms": histograms, "first": [*telling, size][0]}
        if x != y and y in names:
            plot, dots = _scatter((x, y), columns, places, shuffled, thresholds)
            shown["scatter"] = parts.plot(f"scatter_{y}_by_{x}", plot, column=y, dots=dots)
        return shown


class SpotDistributions(Distributions):
    """Each channel's spots are plotted apart, under names such as c2_spot_height."""

    def __init__(self, channels: Sequence[int], scratch: IO[bytes]) -> None:
        self._sources = {f"c{each}_spot_{name}": (each, name) for each in channels for name in _OF_SPOTS}
        super().__init__(list(self._sources), scratch, "spot")

    def add(self, image: int, t: int, numbers: Mapping[str, NDArray[np.float64]]) -> None:
        channels = numbers["channel"]
        apart = {key: np.where(channels == each, numbers[name], np.nan) for key, (each, name) in self._sources.items()}
        owners = {"label": np.nan_to_num(numbers["label"]), "flags": np.zeros(len(channels))}
        super().add(image, t, {**numbers, **apart, **owners})

    def for_each_channel(self, tests: Sequence[Comparison]) -> list[Comparison]:
        """Take tests of the columns of spots.csv."""
        sources = self._sources.items()
        return [test._replace(column=key) for test in tests for key, (_, name) in sources if name == test.column]


def _worth_a_plot(n_values: Mapping[str, int], asked: Sequence[str]) -> list[str]:
    """Tell each length once: in micrometres if all objects have it so, and else in pixels."""
    names = [name for name, count in n_values.items() if count]
    repeated = set()
    for name in names:
        for unit in ("_px", "_vox") if re.search(r"_um[23]?$", name) else ():
            if (in_pixels := re.sub(r"_um[23]?$", unit, name)) in names:
                repeated.add(in_pixels if n_values[name] == n_values[in_pixels] else name)
    return [name for name in names if name in asked or name not in repeated]


def bar_edges(ordered: NDArray[np.floating], marks: Sequence[float]) -> tuple[NDArray[np.float64], bool]:
    """Take sorted values, and places to include, the first of which gets an edge. Tell too if a bar is a whole number.

    Far outliers would squeeze all else into one bar, so they are left to the outer bars.
    """
    first, last = (float(ordered[round(share * (len(ordered) - 1))]) for share in (0.01, 0.99))
    reach = (last - first) / 2 or math.inf
    low, high = (
        min([max(float(ordered[0]), first - reach), *marks]),
        max([min(float(ordered[-1]), last + reach), *marks]),
    )
    if high - low < _MOST_BARS and abs(high) < 1e6 and (ordered == np.rint(ordered)).all():
        return np.arange(math.floor(low) - 0.5, math.ceil(high) + 1), True
    step = round_step(max(high - low, 1e-4 * abs(high), 1e-30 if high > low else 1e-4) / _MOST_BARS)
    origin = marks[0] if marks else 0
    return origin + step * np.arange(math.floor((low - origin) / step), math.floor((high - origin) / step) + 2), False


def _histogram(
    name: str,
    noun: str,
    values: NDArray[np.float32],
    places: Places,
    shuffled: NDArray[np.intp],
    thresholds: Sequence[Comparison],
    stated: tuple[float, float] | None,
) -> tuple[Plot, dict[str, Any]]:
    known = shuffled[np.isfinite(values[shuffled])]
    ordered = np.sort(mixed := values[known])
    edges, is_whole = bar_edges(ordered, [*(each.value for each in thresholds), *(stated or ())])
    # A value on an edge counts to the side on which the threshold puts it.
    is_upper = not thresholds or thresholds[0].operator in (">=", "<")
    bars = np.searchsorted(edges[1:-1].astype(np.float32), mixed, "right" if is_upper else "left").astype(np.uint8)
    counts, cut = (np.bincount(each, minlength=len(edges) - 1) for each in (bars, bars[places.is_cut[known]]))
    members = np.split(known[np.argsort(bars, kind="stable")], np.cumsum(counts)[:-1])
    x = Axis.linear(name, edges[[0, -1]].tolist(), margin=0.01, whole=is_whole)
    y = Axis.linear(f"{noun.title()}s", (0, 1.05 * counts.max()), margin=0, whole=True)
    plot, groups = Plot(f"{name} of {counted(len(known), noun)}", x, y), list[dict[str, Any]]()
    if stated:
        plot.box((plot.x(stated[0]), plot.top), (plot.x(stated[1]), plot.base), _STATED)
    for bar in np.flatnonzero(counts).tolist():
        low, high, count = float(edges[bar]), float(edges[bar + 1]), int(counts[bar])
        left, right, top = plot.x(low) + 0.4, plot.x(high) - 0.4, min(plot.y(count), plot.base - 1.5)
        middle = top + (plot.base - top) * cut[bar] / count
        plot.box((left, middle), (right, plot.base), ACCENT)
        if cut[bar]:
            plot.box((left, top), (right, middle), _CUT)
        least, most = (number_text(float(each)) for each in (values[members[bar]].min(), values[members[bar]].max()))
        words = f"{counted(count, noun)} with {name} {least}" + ("" if least == most else f" to {most}")
        plot.box((left, plot.top), (right, plot.base), "none", link("group", [len(groups)], words))
        chosen = members[bar][:N_EXAMPLES]
        groups.append(
            {"title": words, "count": count, "objects": places.examples(chosen[values[chosen].argsort()], values)}
        )
    if cut.any():
        plot.key(ACCENT, "Whole objects")
        plot.key(_CUT, "Cut by an edge")
    if stated:
        plot.key(_STATED, f"Stated range, {stated[0]:.3g} to {stated[1]:.3g}")
    for each in thresholds:
        place = each.value
        if is_whole:
            place = math.floor(place) + 0.5 if each.operator in (">", "<=") else math.ceil(place) - 0.5
        plot.line([(plot.x(place), plot.top), (plot.x(place), plot.base)], INK, 1.5, dashed=True)
        plot.key(None, f"Dashed line: {name} {each.operator} {each.value:g}")
    if ordered[0] < np.float32(edges[0]) or ordered[-1] > np.float32(edges[-1]):
        plot.key(None, f"The outer bars include all {noun}s beyond them.")
    return plot, {"groups": groups, "ends": _ends(name, values, known, places, thresholds)}


def _least(keys: NDArray[np.floating], count: int) -> NDArray[np.intp]:
    """Give the places of the least keys, in rising order."""
    chosen = np.argpartition(keys, count)[:count] if len(keys) > count else np.arange(len(keys))
    return chosen[np.argsort(keys[chosen], kind="stable")]


def _ends(
    name: str, values: NDArray[np.float32], known: NDArray[np.intp], places: Places, thresholds: Sequence[Comparison]
) -> list[dict[str, Any]]:
    """Give the objects with the lowest and the highest values, and those on both sides of each threshold."""
    mixed = values[known]
    chosen = {"Lowest": known[_least(mixed, N_EXAMPLES)], "Highest": known[_least(-mixed, N_EXAMPLES)]}
    for each in thresholds:
        is_above = mixed > np.float32(each.value) if each.operator in (">", "<=") else mixed >= np.float32(each.value)
        below, above, half = known[~is_above], known[is_above], N_EXAMPLES // 2
        sides = below[_least(-values[below], half)][::-1], above[_least(values[above], half)]
        chosen[f"Nearest to {each.value:g}"] = np.concatenate(sides)
    return [
        {"button": words, "title": f"{words}: {name}", "objects": places.examples(objects, values)}
        for words, objects in chosen.items()
    ]


def _scatter(
    names: tuple[str, str],
    columns: Mapping[str, NDArray[np.float32]],
    places: Places,
    shuffled: NDArray[np.intp],
    thresholds: Sequence[Comparison],
) -> tuple[Plot, list[list[float]]]:
    xs, ys = (columns[name] for name in names)
    known = shuffled[(np.isfinite(xs) & np.isfinite(ys))[shuffled]]
    chosen = known[:_MOST_DOTS]
    x, y = (
        Axis.linear(
            name, [*columns[name][chosen].tolist(), *(each.value for each in thresholds if each.column == name)]
        )
        for name in names
    )
    plot = Plot(f"{names[1]} against {names[0]}", x, y)
    for number, index in enumerate(chosen[np.argsort(xs[chosen], kind="stable")].tolist()):
        across, up, colour = float(xs[index]), float(ys[index]), _CUT if places.is_cut[index] else ACCENT
        plot.dot(*plot.at(across, up), colour, link("dot", [number], f"{across:.4g}, {up:.4g}"), 2.5)
    for each in thresholds:
        if each.column in names:
            ends = [(each.value, y.low), (each.value, y.high)], [(x.low, each.value), (x.high, each.value)]
            plot.line([plot.at(*end) for end in ends[names.index(each.column)]], INK, 1.5, dashed=True)
    if places.is_cut[chosen].any():
        plot.key(_CUT, "Cut by an edge")
    if len(chosen) < len(known):
        plot.key(None, f"{len(chosen):,} of {len(known):,} objects, chosen at random.")
    return plot, places.examples(chosen[np.argsort(xs[chosen], kind="stable")], ys)
