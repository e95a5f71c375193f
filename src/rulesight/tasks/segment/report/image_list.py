"""List every image of a batch for the page, and have the workers draw its pictures."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from rulesight.errors import InputError
from rulesight.io.images.lazy import channel_index
from rulesight.io.report.html import without_folders
from rulesight.parallel import Died
from rulesight.tasks.segment.answer import as_written
from rulesight.tasks.segment.batch.finished import Field, Finished
from rulesight.tasks.segment.report.distributions import Distributions, SpotDistributions
from rulesight.tasks.segment.report.parts import Parts
from rulesight.tasks.segment.report.pictures import ImageFiles, TimePoint, draw, grid_of
from rulesight.tasks.segment.report.rows import Rows, read_table

Listed = dict[str, Any]  # an image as the page's script gets it

_N_LEAST_TRUSTED = 4
_AROUND_NAMES = re.compile(r"[,;:]? \(|[,;:] | and |(?:^| )(?:such as|In|in|of) |\.$|\. ")


class ImageIndex:
    """The rows of images.csv, gathered by image."""

    def __init__(self, batch: Finished) -> None:
        self._batch, self.images = batch, list[Listed]()
        self._fields = {(as_written(each.entry.source.id), each.summary.row["t"]): each for each in batch.fields}
        self._measured: list[tuple[int, int, Field | None, int, int]] = []  # with the counts of objects and spots
        for name, group in itertools.groupby(read_table(batch.results.images), itemgetter("image")):
            self._add(name, list(group))

    def _add(self, name: str, rows: Sequence[dict[str, str]]) -> None:
        fields = [self._fields.get((name, int(row["t"]))) for row in rows]
        frames: list[tuple[int, int | None, float | None, str]] = []  # the time point, its count, trust and flags
        for row, field in zip(rows, fields, strict=True):
            if row["status"] == "failed":
                frames.append((int(row["t"]), None, None, "failed"))
                continue
            flags = ";".join(filter(None, [row["flags"], "blank" if row["status"] == "blank" else ""]))
            frames.append((int(row["t"]), int(row["n_objects"]), float(row["trust"]) if row["trust"] else None, flags))
            counts = int(row["n_objects"]), int(row.get("n_spots") or 0)
            self._measured.append((len(self.images), int(row["t"]), field, *counts))
        source = next((field.entry.source for field in fields if field), None)
        shape = source.shape if source else (300, 400)
        self.images.append(
            {
                "name": source.id if source else name,
                "well_name": " ".join(filter(None, (rows[0]["plate"], rows[0]["well"]))),
                "shape": shape,
                "grid": grid_of(shape),
                "pixel": source.pixel_size[-1] if source and source.pixel_size else None,
                "n_frames": frames[-1][0] + 1,
                "frames": frames,
                "notes": {
                    row["t"]: without_folders(self._batch.public(row["message"])) for row in rows if row["message"]
                },
                "slice": 0,  # with which it opens
                "channels": [],
                "levels": [],
                "warnings": [],
            }
        )

    def _files(self, field: Field, kinds: Sequence[str]) -> ImageFiles:
        files, request = {kind: field.outputs.file(kind) for kind in kinds}, field.request
        return ImageFiles(field.entry, field.outputs.files, files, request.ring, request.spots)

    def draw(self, parts: Parts, kinds: Sequence[str], of_objects: Distributions, of_spots: SpotDistributions) -> None:
        """Write the pictures with these kinds of label file, and pass the numbers of the objects and spots on."""
        results, measured = self._batch.results, self._measured
        objects = Rows.split(results.objects, (each[3] for each in measured))
        spots = Rows.split(results.spots, (each[4] for each in measured)) if self._batch.options.spots else iter(())
        time_points = (
            TimePoint(number, t, self._files(field, kinds) if field else None, next(objects), next(spots, None))
            for number, t, field, *_ in measured
        )
        levels = defaultdict(list)
        drawings = self._batch.workers.map(partial(draw, parts), time_points)
        for (number, t, field, *_), drawn in zip(measured, drawings, strict=True):
            if isinstance(drawn, Died):
                continue
            of_objects.add(number, t, drawn.numbers)
            if drawn.spots and field:
                of_spots.add(number, t, drawn.spots)
            if len(drawn.numbers["label"]) or not t:
                self.images[number]["slice"] = drawn.busiest_slice
            if field and drawn.levels and len(drawn.levels) >= len(self.images[number]["channels"]):
                self.images[number]["channels"] = _channels(field, len(drawn.levels), is_colour=drawn.is_colour)
                levels[number].append(drawn.levels)
        for number, own in levels.items():  # One contrast serves all the frames of a time-lapse.
            whole = [each for each in own if len(each) == len(own[-1])]
            self.images[number]["levels"] = np.median(whole, 0).tolist() if own[1:] else own[0]

    def place_in_wells(self, well_of: Mapping[str, int], view: Mapping[str, Any]) -> None:
        written = {as_written(name): well for name, well in well_of.items()}
        for image in self.images:
            image["well"] = well = well_of.get(image["name"], written.get(image["name"]))
            if well is not None and well < len(view["condition_of"]):
                image["condition"] = view["conditions"][view["condition_of"][well]][0]

    def tie_to(self, warnings: Sequence[str], doubt: str | None) -> None:
        """Give each image the numbers of the warnings that concern it, each with a time point at which it holds."""
        by_text, by_name, tied = defaultdict(list), {}, defaultdict[int, dict[int, int]](dict)
        for number, t, field, *_ in sorted(self._measured, key=lambda each: _trust(each[2])):
            if field:
                flags = field.summary.row["flags"]
                texts = [*field.summary.warnings, *(["stated diameters"] if "prior" in flags else [])]
                for text in texts + ([doubt] if doubt and "doubtful" in flags else []):
                    by_text[text].append((number, t))
                by_name[field.name] = number, t
                by_name.setdefault(field.entry.source.id, (number, t))
        for index, line in enumerate(warnings):
            named = [by_name[word] for word in _AROUND_NAMES.split(line) if word in by_name and not word.isdigit()]
            for number, t in named + [place for text in by_text if text in line for place in by_text[text]]:
                tied[number].setdefault(index, t)
        for number, own in tied.items():
            self.images[number]["warnings"] = list(own.items())

    def sheets_by_worth(self) -> Iterator[str]:
        """Name the pictures: of each image the one that it opens with, before any image's second, and tiles last."""

        def least_trust(number: int) -> float:
            return min(
                (trust for _, _, trust, _ in self.images[number]["frames"] if trust is not None), default=math.inf
            )

        drawn = list(dict.fromkeys(number for number, _, field, *_ in self._measured if field))
        ranked = sorted(drawn, key=least_trust)
        warned = [number for number in ranked if self.images[number]["warnings"]]
        order = dict.fromkeys([*ranked[:_N_LEAST_TRUSTED], *warned[:12], *_evenly(drawn)])
        for has_tiles in False, True:
            waiting = [_sheets_of(number, self.images[number], tiles=has_tiles) for number in order]
            while pairs := [(each, name) for each in waiting if (name := next(each, None))]:
                waiting = [each for each, _ in pairs]
                yield from (name for _, name in pairs)


def _trust(field: Field | None) -> float:
    return math.inf if field is None or field.summary.row["trust"] is None else field.summary.row["trust"]


def _evenly(items: Sequence[Any]) -> list[Any]:
    """Order the items so that the first few, however many, are spread over all."""
    return [items[at] for at in sorted(range(len(items)), key=lambda at: f"{at:032b}"[::-1])]


def _sheets_of(number: int, image: Listed, *, tiles: bool) -> Iterator[str]:
    (depth, height, width), (step, side) = (1, *image["shape"])[-3:], image["grid"]
    frames = [frame for frame in image["frames"] if frame[1] is not None]
    opening = min(frames, key=lambda frame: math.inf if frame[2] is None else frame[2])
    times = dict.fromkeys(t for t, *_ in (opening, *_evenly(frames)))
    corners = itertools.product(range(math.ceil(height / side)), range(math.ceil(width / side)))
    ends = [f"-{row}-{column}" for row, column in corners if step > 1] if tiles else [""]
    for z in dict.fromkeys([image["slice"], *_evenly(range(depth))]):
        yield from (f"{number}-{t}-{z}{end}" for t in times for end in ends)


def _channels(field: Field, count: int, *, is_colour: bool) -> list[tuple[str, str, bool]]:
    """Give each channel's name and colour, and whether it is on at first: those are, that the user named."""
    source, options = field.entry.source, field.source.options
    given = source.channel_names if len(source.channel_names) == count else [""] * count
    names = [f"c{number}" if name in ("", str(number)) else f"c{number} {name}" for number, name in enumerate(given, 1)]

    def index(channel: str | None) -> list[int]:
        with suppress(InputError):
            return [] if channel is None else [channel_index(source.channel_names, source.n_channels, channel)]
        return []

    # Blue is the darkest colour, so nuclei in it do not outshine what lies on them.
    named = list(
        dict.fromkeys(
            [*index(options.nuclei), *index(field.entry.channel), *field.request.spots, *index(options.cells)]
        )
    )
    is_compared = bool(options.ring or options.positive or options.keep) or not field.entry.channel
    if is_colour:
        shown = named if len(named) > 1 or not is_compared else range(3)
        return [
            (name, tint, at in shown)
            for at, (name, tint) in enumerate(zip(names, ("red", "green", "blue"), strict=True))
        ]
    order = [at for at in dict.fromkeys([*named, *range(count)]) if at < count]
    tints = dict(zip(order, itertools.cycle(["blue", "green", "magenta", "yellow", "cyan", "red"]), strict=False))
    on = order[: max(len(named), 3 if is_compared else 1)]
    return [(name, tints[at], at in on) for at, name in enumerate(names)]
