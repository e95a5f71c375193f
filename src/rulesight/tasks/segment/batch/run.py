"""A batch from top to bottom: list the images, do each, join the tables, answer the questions, and report."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from rulesight.errors import RunError
from rulesight.io.images.lazy import Failure
from rulesight.io.listing.marks import holds_dots
from rulesight.metrics.instances import Matches
from rulesight.parallel import Workers
from rulesight.runs.folder import INFO, REPORT
from rulesight.runs.results import ResultsFolder
from rulesight.tasks.batch import Progress, counted
from rulesight.tasks.segment.answer import Question, Results
from rulesight.tasks.segment.batch.accuracy import accuracy_lines, with_dots
from rulesight.tasks.segment.batch.channels import usual_order, with_channels_in
from rulesight.tasks.segment.batch.finished import Finished, Tally, join_tables
from rulesight.tasks.segment.batch.folder import (
    Outputs,
    claim,
    count_others,
    holds_results,
    publish,
    scratch_folder,
    within_a_run,
    write_settings,
)
from rulesight.tasks.segment.batch.jobs import Job, choose_workers, do_jobs, stamps_of
from rulesight.tasks.segment.batch.profiles import Profiles
from rulesight.tasks.segment.batch.request import estimate_for_batch
from rulesight.tasks.segment.batch.rows import check_selection, check_units
from rulesight.tasks.segment.batch.sources import FromFiles, FromModel, ObjectSource
from rulesight.tasks.segment.batch.stored import Inferences
from rulesight.tasks.segment.images.listed import ImageList, ListedImage, failure_of, list_inputs, naming
from rulesight.tasks.segment.plates.experiment import Experiment, Place
from rulesight.tasks.segment.plates.plate_map import read_plate_map
from rulesight.tasks.segment.selection import answer_selection
from rulesight.tasks.segment.settings import PredictOptions, Reading
from rulesight.tasks.segment.sizes import answer_sizes
from rulesight.tasks.segment.tracks.time_lapse import TimeLapse

if TYPE_CHECKING:
    from rulesight.tasks.segment.model.segmenter import Segmenter

Outcome = Job | Outputs | Failure  # done in this call; done earlier, and now out of reach; or not done


@dataclass(frozen=True)
class BatchResult:
    n_images: int = 0  # segmented time points, so without the failures
    n_objects: int = 0
    n_removed: int = 0
    failures: list[str] = field(default_factory=list)  # one line for each image that gave no result
    warnings: list[str] = field(default_factory=list)
    matches: dict[str, Matches] = field(default_factory=dict)  # against reference labels
    report: Path | None = None
    n_skipped: int = 0  # files and folders that are no input images
    answers: Sequence[str] = ()

    @property
    def n_done(self) -> int:
        return self.n_images

    def to_text(self) -> str:
        removed = f", and removed {self.n_removed} more" if self.n_removed else ""
        lines = [f"Found {counted(self.n_objects, 'object')} in {counted(self.n_images, 'image')}{removed}."]
        lines += self.answers
        if self.n_skipped:
            lines.append(f"Skipped {counted(self.n_skipped, 'other file')}; --dry-run lists why.")
        return "\n".join(lines + accuracy_lines(self.matches))


def list_images(
    paths: Sequence[Path],
    options: PredictOptions,
    run: Reading | None = None,
    inferences: Inferences | None = None,
    given: Path | None = None,
) -> ImageList:
    """List the images with all files that go with them, such as the `given` labels that are to be measured."""
    dots = options.truth if options.truth and holds_dots(options.truth) else None
    labels = None if dots else options.truth
    listed = list_inputs(paths, options, run, given=given, labels=labels, parents=options.parents)
    listed = with_dots(listed, dots) if dots and listed.entries else listed
    usual = (inferences or Inferences()).get("channels", (options.pattern, options.axes), lambda: usual_order(listed))
    return with_channels_in(usual, listed) if usual else listed


def predict_files(
    segmenter: "Segmenter",
    paths: Sequence[Path],
    out: Path,
    options: PredictOptions | None = None,
    on_progress: Progress | None = None,
) -> BatchResult:
    options = options or PredictOptions()
    inferences = Inferences(out, options)
    listed = list_images(paths, options, segmenter.config, inferences)
    return run_batch(listed, out, options, segmenter, on_progress, inferences)


def run_batch(
    listed: ImageList,
    out: Path,
    options: PredictOptions,
    segmenter: "Segmenter | None" = None,
    on_progress: Progress | None = None,
    inferences: Inferences | None = None,
) -> BatchResult:
    """Measure the objects that the segmenter finds, or else the given ones, and write the results in `out`.

    Args:
        on_progress: Called with the number of time points and tiles done, and their total.

    Raises:
        InputError: What was asked does not fit an image. Nothing was written.
        RunError: `out` is used or cannot be written. The images that were finished are kept.
    """
    inferences = inferences or Inferences(out, options)
    source, questions = _checked_source(listed, options, segmenter, inferences), _questions(options, listed)
    outcomes: list[Outcome] = []
    with claim(out, listed, source.options, questions, lambda: _count_done(outcomes)) as folder:
        plans = _plans(source, listed, folder.place)
        try:
            inferences.store(folder.place)
            with choose_workers(source, plans) as workers:
                outcomes += _do_images(source, plans, folder.place, workers, on_progress)
                if not _count_done(outcomes) and (folder.place != out or holds_results(out)):
                    # A flag is most likely wrong, which must cost no results.
                    return BatchResult(failures=[each.message for each in outcomes if isinstance(each, Failure)])
                return _conclude(source, listed, outcomes, questions, folder, workers)
        except RunError as error:
            raise RunError(f"{error} The finished images are kept; mend that, and add --resume.") from error


def write_results(segmenter: "Segmenter", listed: ImageList, out: Path) -> BatchResult:
    """Write the results of a training into its folder, working in this process."""
    options, workers = PredictOptions(), Workers()
    source, questions = _checked_source(listed, options, segmenter, Inferences()), _questions(options, listed)
    outcomes = _do_images(source, _plans(source, listed, out), out, workers, None)
    return _conclude(source, listed, outcomes, questions, within_a_run(out, questions), workers)


def _checked_source(
    listed: ImageList, options: PredictOptions, segmenter: "Segmenter | None", inferences: Inferences
) -> ObjectSource:
    """Refuse now what does not fit the images."""
    if segmenter and segmenter.config.nuclei and not options.nuclei:
        options = options.model_copy(update={"nuclei": segmenter.config.nuclei})
    causes = options.flat_field, options.profile, options.pattern, options.axes, options.project
    estimates = inferences.get("light", causes, lambda: estimate_for_batch(options, listed.entries))
    source = (
        FromModel(options, segmenter, estimates=estimates) if segmenter else FromFiles(options, estimates=estimates)
    )
    check_selection(options, max((entry.source.n_channels for entry in listed.entries), default=1))
    for entry in listed.entries:
        with naming(entry):
            source.request(entry.source)
            check_units(options, entry.source)
        if "given" in entry.maps:
            entry.maps["given"].check_shape()
    return source


def _questions(options: PredictOptions, listed: ImageList) -> list[Question]:
    """List what is asked of the whole batch. Each sees the files and columns of those before it."""
    images = [item.source if isinstance(item, ListedImage) else item for item in listed.items]
    places = [Place(each.id, each.plate, each.well, each.acquisition) for each in images]
    plate_map = read_plate_map(options.plate_map) if options.plate_map else None
    experiment = Experiment(places, plate_map, options.controls or ())
    return [TimeLapse(options, images), experiment, Profiles(options.profile, images, experiment.metadata())]


def _count_done(outcomes: Sequence[Outcome]) -> int:
    return sum(isinstance(each, Job) for each in outcomes)


def _plans(source: ObjectSource, listed: ImageList, place: Path) -> list[Job | Failure]:
    stamps = stamps_of(source)
    return [Job.of(source, item, place, stamps) if isinstance(item, ListedImage) else item for item in listed.items]


def _do_images(
    source: ObjectSource, plans: Sequence[Job | Failure], place: Path, workers: Workers, on_progress: Progress | None
) -> list[Outcome]:
    reasons = do_jobs(source, [each for each in plans if isinstance(each, Job)], workers, on_progress)
    outcomes: list[Outcome] = [
        failure_of(each.entry.source, reasons[each.outputs.id])
        if isinstance(each, Job) and each.outputs.id in reasons
        else each
        for each in plans
    ]
    if source.options.resume and _count_done(outcomes):
        stamps = stamps_of(source)
        for index, each in enumerate(outcomes):
            if isinstance(each, Failure) and not all(os.access(path, os.R_OK) for path in each.paths):
                earlier = Outputs(place.absolute(), each.id, stamps.writing)
                outcomes[index] = earlier if earlier.finished() else each
    return outcomes


def _notes_on_earlier_images(outcomes: Sequence[Outcome], place: Path) -> list[str]:
    notes = []
    if away := [each.id for each in outcomes if isinstance(each, Outputs)]:
        notes.append(f"Some inputs are out of reach ({len(away):,}), such as {away[0]}. Their earlier results count.")
    listed = [
        each.outputs.id if isinstance(each, Job) else each.id for each in outcomes if not isinstance(each, Failure)
    ]
    if others := count_others(place, listed):
        notes.append(
            f"The tables leave out earlier images that this call did not name or could not use ({others:,}). Their "
            "label files are kept as they were. To list them, repeat the command with all the inputs."
        )
    return notes


def _conclude(
    source: ObjectSource,
    listed: ImageList,
    outcomes: Sequence[Outcome],
    questions: Sequence[Question],
    folder: ResultsFolder,
    workers: Workers,
) -> BatchResult:
    options, tally = source.options, Tally(source.config)
    tally.notes += listed.warnings + (_notes_on_earlier_images(outcomes, folder.place) if options.resume else [])
    with scratch_folder(folder) as scratch:
        batch = Finished(source, listed, Results(scratch, folder.place, source.estimates), tally, workers)
        join_tables(batch, outcomes)
        if tally.doubts and isinstance(source, FromModel):
            tally.doubts.try_other_descriptions(source.segmenter, listed)
        if tally.n_images:
            answers = [answer_selection(options, tally.classes, tally.removed, tally.removed_spots)]
            answers += [question.answer(batch.results) for question in questions]
            batch.answers.extend(filter(None, [*answers, answer_sizes(scratch, tally.samples)]))
            tally.notes += [warning for answer in batch.answers for warning in answer.warnings]
            if not (folder.out / INFO).exists():  # A run has a config file of its own.
                write_settings(scratch, folder.place, options, source.config)
        if options.report:
            _report(scratch / REPORT, batch)
        warnings = tally.warnings() + publish(scratch, folder)
    lines = [f"Found {counted(tally.n_spots, 'spot')}."] if options.spots else []
    lines += [line for answer in batch.answers for line in answer.lines]
    counts, report = (tally.n_images, tally.n_objects, tally.n_removed), folder.out / REPORT if options.report else None
    return BatchResult(*counts, tally.failures, warnings, tally.matches, report, len(listed.skipped), lines)


def _report(path: Path, batch: Finished) -> None:
    from rulesight.tasks.segment.report.page import write_report  # It is slow to import.

    write_report(path, batch)
