"""A batch whose images are done: its joined tables, its totals and warnings, and all that its report may show."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rulesight.io.exchange.tables import write_table
from rulesight.io.images.lazy import Failure, absent_channels
from rulesight.metrics.instances import Matches
from rulesight.parallel import Workers
from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment.answer import Answer, Results
from rulesight.tasks.segment.batch.doubts import Doubts
from rulesight.tasks.segment.batch.folder import Outputs
from rulesight.tasks.segment.batch.jobs import Job
from rulesight.tasks.segment.batch.request import spot_columns
from rulesight.tasks.segment.batch.rows import table_columns
from rulesight.tasks.segment.batch.sources import ObjectSource
from rulesight.tasks.segment.batch.summary import Summary, failed_row, image_columns
from rulesight.tasks.segment.images.listed import ImageList, ListedImage, failure_of
from rulesight.tasks.segment.images.survey import range_warning
from rulesight.tasks.segment.measuring.measure import Request
from rulesight.tasks.segment.selection import Totals
from rulesight.tasks.segment.settings import PredictOptions, SegmentConfig
from rulesight.tasks.segment.sizes import Sample

FEWEST_OBJECTS_TO_JUDGE_RANGE = 5
NAMES_IN_A_WARNING = 3


class Tally:
    """Keeps counts, names and diameters, never pixels. Each time point counts as an image."""

    def __init__(self, config: SegmentConfig | None) -> None:
        """Take the description of the objects, unless they are the user's own."""
        self.config = config
        self.n_images = self.n_objects = self.n_flagged = self.n_removed = 0
        self.flags: Counter[str] = Counter()
        self.failures: list[str] = []
        self.notes: list[str] = []  # warnings about the batch as a whole
        self.matches: dict[str, Matches] = {}
        self.samples: list[Sample] = []
        self.whole_diameters: list[NDArray[np.float64]] = []  # of each image, in the run's pixels
        self.cut_diameters: list[NDArray[np.float64]] = []
        self.pixels_um: list[float | None] = []  # the side of such a pixel in each image
        self.doubts = Doubts() if config else None
        self.n_spots = 0
        self.classes: Totals = {}
        self.removed: Counter[str] = Counter()  # objects, by the flag or test that removed them
        self.removed_spots: Counter[str] = Counter()
        self._estimates: list[float] = []
        self._at_odds: list[str] = []
        self._channel_names: dict[str, str] = {}  # with the first image that has them
        self._images_by_warning: dict[str, list[str]] = {}

    def add(self, summary: Summary, name: str) -> None:
        row = summary.row
        self.n_images += 1
        self.n_objects += row["n_objects"]
        self.n_flagged += row["n_flagged"]
        self.n_removed += row["n_removed"]
        self.flags.update(summary.flags)
        if self.doubts:
            self.doubts.add(summary, name)
        self.n_spots += row.get("n_spots", 0)
        self.classes |= {key: np.add(self.classes.get(key, 0), each).tolist() for key, each in summary.classes.items()}
        self.removed.update(summary.removed)
        self.removed_spots.update(summary.removed_spots)
        sizes = np.array(summary.whole_diameters), np.array(summary.edge_weights)
        self.samples.append(Sample(row["image"], row["t"], *sizes, row.get("pixel_x_um")))
        self.whole_diameters.append(np.multiply(summary.whole_diameters, summary.scale))
        self.cut_diameters.append(np.multiply(summary.cut_diameters, summary.scale))
        self.pixels_um.append(row.get("pixel_x_um") and row["pixel_x_um"] / summary.scale)
        for key, counts in summary.matches.items():
            self.matches[key] = self.matches.get(key, Matches()) + Matches(*counts)
        if summary.typical_diameter is not None:
            self._estimates.append(summary.typical_diameter)
        if row["channel_names"] and not absent_channels(row["channel_names"].split(";")):
            self._channel_names.setdefault(row["channel_names"].casefold(), f"{name} has {row['channel_names']}")
        if "prior" in row["flags"]:
            self._at_odds.append(name)
        for warning in summary.warnings:
            self._images_by_warning.setdefault(warning, []).append(name)

    def _range_warning(self, config: SegmentConfig) -> str | None:
        (low, high), whole = config.diameter_px, np.concatenate([[], *self.whole_diameters])
        if wrong_range := range_warning(self._estimates, config):
            return wrong_range
        if len(whole) < FEWEST_OBJECTS_TO_JUDGE_RANGE or np.mean((whole < low) | (whole > high)) <= 0.5:
            return None
        return (
            f"Most whole objects lie outside the stated diameters of {low:.3g} to {high:.3g} pixels. "
            "Check with --preview 4, and give the right --diameter."
        )

    def warnings(self) -> list[str]:
        """Return one line for each kind of warning, however many images share it."""
        by_warning, lines = dict(self._images_by_warning), list(self.notes)
        if self.doubts and (doubt := self.doubts.warning(self.n_images)):
            lines.insert(0, doubt)
        if len(self._channel_names) > 1:
            one, other, *_ = self._channel_names.values()
            lines.append(f"The columns c1, c2... of objects.csv mix channels: {one}, but {other}.")
        if self.config and (wrong_range := self._range_warning(self.config)):
            lines.append(wrong_range)
        elif self._at_odds:
            by_warning["Its objects look far larger or smaller than the stated diameters."] = self._at_odds
        for warning, names in by_warning.items():
            more = f" and {len(names) - NAMES_IN_A_WARNING:,} more" if len(names) > NAMES_IN_A_WARNING else ""
            lines.append(f"{', '.join(names[:NAMES_IN_A_WARNING])}{more}: {warning}")
        return lines


@dataclass(frozen=True, eq=False)
class Field:
    """A time point that has results."""

    name: str
    entry: ListedImage
    outputs: Outputs
    summary: Summary  # less its lists of sizes, which the tally holds
    source: ObjectSource

    @property
    def request(self) -> Request:
        return self.source.request(self.entry.source)


@dataclass(frozen=True)
class Finished:
    source: ObjectSource
    listed: ImageList
    results: Results
    tally: Tally
    workers: Workers
    fields: list[Field] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)

    @property
    def options(self) -> PredictOptions:
        return self.source.options

    @property
    def config(self) -> SegmentConfig | None:
        return self.source.config

    @property
    def folder(self) -> RunFolder | None:
        return self.source.folder

    @property
    def is_training(self) -> bool:
        return self.folder is not None and self.folder.path.resolve() == self.results.place.resolve()

    @property
    def skipped(self) -> list[tuple[Path, str]]:
        return self.listed.skipped

    def public(self, text: str) -> str:
        """Leave out the folders of the inputs and results, which a report must not tell to those who are sent it."""
        return self._folders.sub("", text)

    @cached_property
    def _folders(self) -> re.Pattern[str]:
        paths = [path for item in self.listed.items for path in item.paths] + [path for path, _ in self.skipped]
        paths += [value for _, value in self.options if isinstance(value, Path)]
        folders = {path.absolute().parent for path in paths} | {self.results.place.absolute(), Path.cwd(), Path.home()}
        names = sorted((str(each) for each in folders if each != each.parent), key=len, reverse=True)
        return re.compile("|".join(re.escape(name) + r"[/\\]" for name in names))

    def add(self, outputs: Outputs, summaries: Sequence[Summary], entry: ListedImage | None) -> None:
        for t, summary in enumerate(summaries):
            name = outputs.id + (f", t = {t}" if len(summaries) > 1 else "")
            if summary.has_failed:
                self.tally.failures.append(summary.row["message"])
                continue
            self.tally.add(summary, name)
            if entry:
                slim = replace(summary, whole_diameters=[], edge_weights=[], cut_diameters=[])
                self.fields.append(Field(name, entry, outputs, slim, self.source))


def join_tables(batch: Finished, outcomes: Iterable[Job | Outputs | Failure]) -> None:
    """Write the tables, and count all in the `batch`. Bare outputs are earlier results of an image that is away."""
    options, sources, results = batch.options, [entry.source for entry in batch.listed.entries], batch.results
    n_channels = max((each.n_channels for each in sources), default=1)
    # Colour files may turn out to be grey, so their further channels get columns only when an image has them.
    n_sure = max((each.n_channels for each in sources if not each.rgb), default=1)
    ranks = {name: rank for rank, name in enumerate(table_columns(options, n_channels))}
    with ExitStack() as stack:
        objects = stack.enter_context(
            write_table(results.objects, table_columns(options, n_sure), rank=lambda name: ranks.get(name, len(ranks)))
        )
        images = stack.enter_context(write_table(results.images, image_columns(options, n_sure)))
        spots = stack.enter_context(write_table(results.spots, spot_columns(options))) if options.spots else None
        for each in outcomes:
            outputs, entry = (each.outputs, each.entry) if isinstance(each, Job) else (each, None)
            if isinstance(outputs, Outputs) and (summaries := outputs.finished()):
                objects.append(outputs.rows)
                if spots:
                    spots.append(outputs.spots)
                for summary in summaries:
                    images.add(summary.row | {"message": batch.public(summary.row["message"])})
                batch.add(outputs, summaries, entry)
                continue
            failure = outputs if isinstance(outputs, Failure) else _lost(outputs, entry)
            batch.tally.failures.append(failure.message)
            images.add(failed_row(failure) | {"message": batch.public(failure.message)})
        if not batch.tally.n_images:
            objects.columns |= dict.fromkeys(ranks)
            images.columns |= dict.fromkeys(image_columns(options, n_channels))


def _lost(outputs: Outputs, entry: ListedImage | None) -> Failure:
    message = f"The results of {outputs.id} were changed or removed while the batch ran. Add --resume."
    return failure_of(entry.source, message) if entry else Failure(outputs.id, (), None, None, None, message)
