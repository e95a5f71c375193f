"""A batch from its checks to its tables, answers and report."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rulesight.errors import RunError
from rulesight.io.exchange.tables import write_table
from rulesight.io.images.lazy import Failure
from rulesight.metrics.instances import Matches
from rulesight.parallel import Workers
from rulesight.runs.folder import REPORT
from rulesight.runs.writer import writing_to
from rulesight.tasks.batch import Progress, counted
from rulesight.tasks.segment.answer import Answer
from rulesight.tasks.segment.batch.folder import (
    IMAGES,
    OBJECTS,
    SPOTS,
    Outputs,
    claim,
    count_finished,
    holds_results,
    record_settings,
    remove_summaries,
    replace_earlier,
    unless_taken,
    working_folder,
)
from rulesight.tasks.segment.batch.jobs import Job, choose_workers, outcomes, plan
from rulesight.tasks.segment.batch.request import check_criterion, object_columns, spot_columns
from rulesight.tasks.segment.batch.sources import FromModel, Labeller
from rulesight.tasks.segment.batch.summary import Summary, failed_row, image_columns
from rulesight.tasks.segment.batch.tally import Tally
from rulesight.tasks.segment.images.listed import ImageList, ListedImage, list_inputs, naming
from rulesight.tasks.segment.plates.experiment import WELLS, Experiment
from rulesight.tasks.segment.report.gallery import Gallery
from rulesight.tasks.segment.settings import PredictOptions
from rulesight.tasks.segment.sizes import SIZES, answer_sizes
from rulesight.tasks.segment.tracks.time_lapse import TimeLapse

if TYPE_CHECKING:
    from rulesight.tasks.segment.model.segmenter import Outliner


@dataclass(frozen=True)
class BatchResult:
    n_images: int  # segmented time points, so without the failures
    n_objects: int
    n_removed: int
    failures: list[str]  # one line for each image that gave no result
    warnings: list[str]
    matches: dict[float, Matches]  # against reference labels, by IoU
    report: Path | None
    n_skipped: int = 0  # files and folders that are no input images
    answers: Sequence[str] = ()

    @property
    def n_done(self) -> int:
        return self.n_images

    def to_text(self) -> str:
        removed = f", and removed {self.n_removed} more" if self.n_removed else ""
        return "\n".join(
            [f"Found {counted(self.n_objects, 'object')} in {counted(self.n_images, 'image')}{removed}."]
            + list(self.answers)
            + [f"Skipped {counted(self.n_skipped, 'other file')}; --dry-run lists why."] * (self.n_skipped > 0)
            + [
                f"At IoU {iou}: precision {each.precision:.3f}, recall {each.recall:.3f}, F1 {each.f1:.3f}"
                for iou, each in self.matches.items()
            ]
        )


@dataclass(frozen=True)
class _Batch:
    """All that is settled and checked before any long work."""

    labeller: Labeller
    inputs: ImageList
    out: Path
    work: Path  # `out`, or the folder in which results wait to replace those in `out`
    plans: list[Job | Failure]
    n_channels: int
    experiment: Experiment
    time_lapse: TimeLapse

    @classmethod
    def of(cls, labeller: Labeller, inputs: ImageList, out: Path) -> Self:
        options, sources = labeller.options, [entry.source for entry in inputs.entries]
        n_channels = max((source.n_channels for source in sources), default=1)
        check_criterion(options, n_channels)
        for entry in inputs.entries:
            with naming(entry):
                labeller.request(entry.source)
            if "given" in entry.maps:
                entry.maps["given"].check_shape()
        work = working_folder(out, options)
        plans = [plan(labeller, item, work) if isinstance(item, ListedImage) else item for item in inputs.items]
        named = (item.source if isinstance(item, ListedImage) else item for item in inputs.items)
        experiment = Experiment(options, [(each.id, each.plate, each.well) for each in named])
        return cls(labeller, inputs, out, work, plans, n_channels, experiment, TimeLapse(options, sources))

    @property
    def jobs(self) -> list[Job]:
        return [each for each in self.plans if isinstance(each, Job)]


def predict_files(
    predictor: "Outliner",
    inputs: Sequence[Path],
    out: Path,
    options: PredictOptions | None = None,
    on_progress: Progress | None = None,
) -> BatchResult:
    """Segment the images among `inputs`, and do what `run_batch` does."""
    options = options or PredictOptions()
    listed = list_inputs(inputs, options, predictor.config, labels=options.truth, parents=options.parents)
    return run_batch(FromModel(options, predictor), listed, out, on_progress)


def run_batch(labeller: Labeller, inputs: ImageList, out: Path, on_progress: Progress | None = None) -> BatchResult:
    """Measure the objects of all images, and write the results in `out`.

    Args:
        on_progress: Called with the number of time points and tiles done, and their total.

    Raises:
        InputError: What was asked does not fit an image. Nothing was written.
        RunError: `out` is used or cannot be written. The images that were finished are kept.
    """
    batch = _Batch.of(labeller, inputs, out)
    with claim(out, inputs, labeller.options) as earlier, choose_workers(labeller, batch.jobs) as workers:
        try:
            return _replace(batch, outcomes(labeller, batch.jobs, workers, on_progress), earlier)
        except RunError as error:
            raise RunError(f"{error} The finished images are kept; mend that, and add --resume.") from error


def _replace(batch: _Batch, results: Iterator[list[Summary] | Failure], earlier: set[Path]) -> BatchResult:
    """Write the batch, unless all its images fail. A flag is then most likely wrong, which must cost no results."""
    failures: list[Failure] = []
    while isinstance(first := next(results, None), Failure):
        failures.append(first)
    if first is None and (batch.work != batch.out or holds_results(batch.out)):
        if batch.labeller.options.overwrite and batch.work != batch.out:
            shutil.rmtree(batch.work, ignore_errors=True)
        unread = iter(failures)
        messages = [(next(unread) if isinstance(each, Job) else each).message for each in batch.plans]
        return BatchResult(0, 0, 0, messages, [], {}, None)
    result = _write(batch, chain(failures, [] if first is None else [first], results), earlier)
    if batch.work != batch.out:
        with writing_to(batch.out):
            replace_earlier(batch.out, earlier)
    return replace(result, report=result.report and batch.out / REPORT)


def write_results(predictor: "Outliner", inputs: ImageList, out: Path) -> BatchResult:
    """Do the work of `predict_files` in this process, for images that are already listed, whatever `out` holds."""
    batch = _Batch.of(FromModel(PredictOptions(), predictor), inputs, out)
    return _write(batch, outcomes(batch.labeller, batch.jobs, Workers(), None), set())


def _write_tables(
    batch: _Batch, results: Iterator[list[Summary] | Failure], tally: Tally, gallery: Gallery
) -> list[str]:
    """Give the IDs of the images that failed."""
    out, options, failed = batch.work, batch.labeller.options, []
    columns = object_columns(options, batch.n_channels)
    # Colour files may turn out to be grey, so their further channels get columns only when an image has them.
    n_sure = max((job.entry.source.n_channels for job in batch.jobs if not job.entry.source.rgb), default=1)
    with ExitStack() as stack:
        objects = stack.enter_context(write_table(out / OBJECTS, object_columns(options, n_sure), rank=columns.index))
        images = stack.enter_context(write_table(out / IMAGES, image_columns(options, n_sure)))
        spots = stack.enter_context(write_table(out / SPOTS, spot_columns(options))) if options.spots else None
        for job in batch.plans:
            outcome = next(results) if isinstance(job, Job) else job
            if isinstance(outcome, Failure):
                failed.append(outcome.id)
                tally.fail(outcome)
                images.add(failed_row(outcome))
                continue
            assert isinstance(job, Job)
            objects.append(job.outputs.rows)
            if spots:
                spots.append(job.outputs.spots)
            for t, summary in enumerate(outcome):
                name = job.entry.source.id + (f", t = {t}" if len(outcome) > 1 else "")
                images.add(summary.row)
                if summary.has_failed:
                    tally.failures.append(summary.row["message"])
                    continue
                tally.add(summary, name)
                gallery.add(job.entry, job.outputs, summary, name)
        if not tally.n_images:
            objects.columns |= dict.fromkeys(columns)
            images.columns |= dict.fromkeys(image_columns(options, batch.n_channels))
    return failed


def _answers(batch: _Batch, tally: Tally) -> list[Answer]:
    def free(name: str) -> Path | None:
        return unless_taken(batch.out / name, tally.notes.append) and out / name

    out = batch.work
    if not tally.n_images:
        return []
    wells = free(WELLS) if batch.experiment.wells else None
    found = (
        batch.experiment.answer(out / OBJECTS, out / IMAGES, wells),
        batch.time_lapse.answer(out / OBJECTS, out / IMAGES),
        answer_sizes(free(SIZES), tally.samples),
    )
    return [answer for answer in found if answer is not None]


def _write(batch: _Batch, results: Iterator[list[Summary] | Failure], earlier: set[Path]) -> BatchResult:
    labeller, inputs, out, options = batch.labeller, batch.inputs, batch.work, batch.labeller.options
    tally, gallery = Tally(labeller.config), Gallery(labeller)
    tally.notes = list(inputs.warnings)
    failed = _write_tables(batch, results, tally, gallery)
    if options.resume and tally.n_images:
        for name in failed:
            Outputs(out, name, "").discard()
        if (others := count_finished(out) - (len(batch.plans) - len(failed))) > 0:
            tally.notes.append(
                f"The tables leave out earlier images that this call did not name ({others:,}). Their label files are "
                "kept. To list them, repeat the command with all the inputs."
            )
    if tally.n_images:
        record_settings(out, options, labeller.config)
    with writing_to(out):
        remove_summaries(out, earlier, options)
        answers = _answers(batch, tally)
    tally.notes += [warning for answer in answers for warning in answer.warnings]
    report = out / REPORT if options.report else None
    if report:
        from rulesight.tasks.segment.report.page import write_report  # matplotlib is slow to import

        write_report(report, labeller, tally, gallery, inputs.skipped, answers)
    lines = tally.totals(options) + [line for answer in answers for line in answer.lines]
    counts = tally.n_images, tally.n_objects, tally.n_removed
    return BatchResult(*counts, tally.failures, tally.warnings(), tally.matches, report, len(inputs.skipped), lines)
