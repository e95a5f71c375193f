"""A batch whose images are done: their rows joined into tables, and all that its report may show."""

import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from rulesight.io.exchange.tables import write_table
from rulesight.io.images.lazy import Failure
from rulesight.parallel import Workers
from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment.answer import Answer, Results
from rulesight.tasks.segment.batch.folder import Outputs
from rulesight.tasks.segment.batch.jobs import Job
from rulesight.tasks.segment.batch.request import spot_columns
from rulesight.tasks.segment.batch.selected import table_columns
from rulesight.tasks.segment.batch.sources import ObjectSource
from rulesight.tasks.segment.batch.summary import Summary, failed_row, image_columns
from rulesight.tasks.segment.batch.tally import Tally
from rulesight.tasks.segment.images.listed import ImageList, ListedImage, failure_of
from rulesight.tasks.segment.measuring.measure import Request
from rulesight.tasks.segment.settings import PredictOptions, SegmentConfig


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
