"""Segment many images on many cores, and write their labels, the two tables and the report."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rulesight.errors import InputError, RunError
from rulesight.io.exchange.tables import write_table
from rulesight.io.images.lazy import Failure
from rulesight.metrics.instances import Matches
from rulesight.parallel import Cluster, Died, ProcessPool, Workers
from rulesight.runs.folder import REPORT
from rulesight.tasks.batch import Progress, counted
from rulesight.tasks.segment.config import PredictOptions
from rulesight.tasks.segment.inputs.entries import ImageList, ListedImage, failure_of, list_inputs, naming, survived
from rulesight.tasks.segment.inputs.exposure import Exposure
from rulesight.tasks.segment.inputs.tiles import expose, plan_tiles, working_size
from rulesight.tasks.segment.inputs.working import check_fits
from rulesight.tasks.segment.results.gallery import Gallery
from rulesight.tasks.segment.results.outputs import IMAGES, OBJECTS, Outputs, claim, count_finished
from rulesight.tasks.segment.results.pieces import Piece, segment_tile, segment_whole
from rulesight.tasks.segment.results.rows import OBJECTS_COLUMNS, column_rank
from rulesight.tasks.segment.results.summary import IMAGES_COLUMNS, Summary, failed_row
from rulesight.tasks.segment.results.tally import Tally
from rulesight.tasks.segment.results.writing import Segmented, write_image
from rulesight.threads import keep_to_one_thread, usable_cores
from rulesight.tiling import Tile

if TYPE_CHECKING:
    from rulesight.tasks.segment.predictor import SegmentPredictor

_WORTH_A_POOL = 6e6  # working pixels; fewer are done before the processes are up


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

    @property
    def n_done(self) -> int:
        return self.n_images

    def to_text(self) -> str:
        removed = f", and removed {self.n_removed} more" if self.n_removed else ""
        return "\n".join(
            [f"Found {counted(self.n_objects, 'object')} in {counted(self.n_images, 'image')}{removed}."]
            + [f"Skipped {counted(self.n_skipped, 'other file')}; --dry-run lists why."] * (self.n_skipped > 0)
            + [
                f"At IoU {iou}: precision {each.precision:.3f}, recall {each.recall:.3f}, F1 {each.f1:.3f}"
                for iou, each in self.matches.items()
            ]
        )


@dataclass(frozen=True)
class _Job:
    """One image that is to be segmented."""

    entry: ListedImage
    tiles: list[Tile]
    outputs: Outputs

    @property
    def n_pieces(self) -> int:
        return self.entry.source.n_time_points * len(self.tiles)


def predict_files(
    predictor: "SegmentPredictor",
    inputs: Sequence[Path],
    out: Path,
    options: PredictOptions | None = None,
    on_progress: Progress | None = None,
) -> BatchResult:
    """Segment the images among `inputs`, and write the results in `out`.

    Args:
        on_progress: Called with the number of time points and tiles done, and their total.

    Raises:
        InputError: An input is missing or holds no image, or two IDs clash. Nothing was written.
        RunError: `out` is used or cannot be written. The images that were finished are kept.
    """
    options = options or PredictOptions()
    listed = list_inputs(inputs, options, predictor.config, labels=options.truth, parents=options.parents)
    plans = [_plan(predictor, item, out, options) if isinstance(item, ListedImage) else item for item in listed.items]
    # If no image is usable, a flag is most likely wrong, which must not cost finished results.
    if not any(isinstance(plan, _Job) for plan in plans) and count_finished(out):
        return BatchResult(0, 0, 0, [plan.message for plan in plans if isinstance(plan, Failure)], [], {}, None)
    with _choose_workers(predictor, listed, options) as workers, claim(out, listed, options):
        try:
            return _write(predictor, plans, listed, out, options, workers, on_progress)
        except RunError as error:
            raise RunError(f"{error} The finished images are kept; mend that, and add --resume.") from error


def _choose_workers(predictor: "SegmentPredictor", inputs: ImageList, options: PredictOptions) -> Workers:
    if options.scheduler:
        return Cluster(options.scheduler)
    sources = [entry.source for entry in inputs.entries if len(entry.source.shape) == predictor.config.ndim]
    work = sum(
        working_size(source, predictor.config, source.n_time_points * math.prod(source.shape)) for source in sources
    )
    count = options.workers or (usable_cores() if work > _WORTH_A_POOL else 1)
    # One process fills a GPU, and a copy of it could not use the GPU at all.
    return ProcessPool(count, keep_to_one_thread) if count > 1 and predictor.device == "cpu" else Workers()


def _plan(predictor: "SegmentPredictor", entry: ListedImage, out: Path, options: PredictOptions) -> _Job | Failure:
    try:
        with naming(entry):
            check_fits(entry.source, predictor.config)
            if options.rois:
                from rulesight.io.exchange.rois import check_roi_extent

                check_roi_extent(entry.source.shape)
    except InputError as error:
        return failure_of(entry.source, str(error))
    outputs = Outputs.of(out.absolute(), entry, options, predictor.stamp)
    return _Job(entry, plan_tiles(entry.source, predictor.config, options.tile), outputs)


def _do_small_image(predictor: "SegmentPredictor", options: PredictOptions, job: _Job) -> list[Summary] | Failure:
    """Do all the work for an image of one piece, on a worker."""
    entry, (tile,) = job.entry, job.tiles

    def pieces() -> Iterator[Segmented]:
        loaded = entry.read()
        yield Segmented(0, tile, loaded, segment_whole(predictor, entry, loaded, tile.window))

    try:
        return write_image(entry, pieces(), predictor.config, options, job.outputs)
    except InputError as error:
        return failure_of(entry.source, str(error))


def _do_piece(predictor: "SegmentPredictor", entry: ListedImage, task: tuple[int, Tile, Exposure | None, Path]) -> None:
    t, tile, exposure, path = task
    if not path.exists():
        segment_tile(predictor, entry, t, tile, exposure).write(path)


def _pieces(
    predictor: "SegmentPredictor", job: _Job, workers: Workers, advance: Callable[[], None]
) -> Iterator[Segmented]:
    """Have the workers segment a large image's time points and tiles. Each waits on disk, where a resume finds it."""
    entry, time_points = job.entry, range(job.entry.source.n_time_points)
    exposures = [expose(predictor.config, entry, t, job.tiles, workers) for t in time_points]
    tasks = [
        (t, tile, exposures[t], job.outputs.piece(t, number))
        for t in time_points
        for number, tile in enumerate(job.tiles)
    ]
    for (t, tile, exposure, path), done in zip(
        tasks, workers.map(partial(_do_piece, predictor, entry), tasks), strict=True
    ):
        survived(done, entry)
        piece = Piece.read(path)
        # This is the tile's third reading. The first sets the scale that all tiles must share before any is segmented.
        # Measuring must wait until earlier tiles have claimed their objects, and keeping the pixels would fill memory.
        yield Segmented(t, tile, entry.read(t, None if tile.is_whole else piece.window, exposure), piece)
        advance()


def _outcomes(
    predictor: "SegmentPredictor",
    jobs: Sequence[_Job],
    options: PredictOptions,
    workers: Workers,
    on_progress: Progress | None,
) -> Iterator[list[Summary] | Failure]:
    """Give the result of each job, in their order."""
    total, done = sum(job.n_pieces for job in jobs), 0

    def advance(count: int = 1) -> None:
        nonlocal done
        done += count
        if on_progress:
            on_progress(done, total)

    advance(0)
    is_new = [not (options.resume and job.outputs.finished()) for job in jobs]
    small = itertools.compress(jobs, (new and job.n_pieces == 1 for job, new in zip(jobs, is_new, strict=True)))
    small_results = workers.map(partial(_do_small_image, predictor, options), small)
    for job, new in zip(jobs, is_new, strict=True):
        goal = done + job.n_pieces
        outcome: list[Summary] | Failure | Died
        try:
            if not new:
                outcome = job.outputs.finished() or []
            elif job.n_pieces == 1:
                outcome = survived(next(small_results), job.entry)
            else:
                outcome = write_image(
                    job.entry, _pieces(predictor, job, workers, advance), predictor.config, options, job.outputs
                )
        except InputError as error:
            outcome = failure_of(job.entry.source, str(error))
        advance(goal - done)
        yield outcome


def write_results(predictor: "SegmentPredictor", inputs: ImageList, out: Path) -> BatchResult:
    """Do the work of `predict_files` in this process, for images that are already listed, whatever `out` holds."""
    options = PredictOptions()
    plans = [_plan(predictor, item, out, options) if isinstance(item, ListedImage) else item for item in inputs.items]
    return _write(predictor, plans, inputs, out, options, Workers(), None)


def _write(
    predictor: "SegmentPredictor",
    plans: Sequence[_Job | Failure],
    inputs: ImageList,
    out: Path,
    options: PredictOptions,
    workers: Workers,
    on_progress: Progress | None,
) -> BatchResult:
    outcomes = _outcomes(predictor, [plan for plan in plans if isinstance(plan, _Job)], options, workers, on_progress)
    tally, gallery = Tally(predictor.config), Gallery(predictor.config)
    tally.notes, failed = list(inputs.warnings), []
    with (
        write_table(out / OBJECTS, OBJECTS_COLUMNS, rank=column_rank) as objects,
        write_table(out / IMAGES, IMAGES_COLUMNS) as images,
    ):
        for plan in plans:
            outcome = next(outcomes) if isinstance(plan, _Job) else plan
            if isinstance(outcome, Failure):
                failed.append(outcome.id)
                tally.fail(outcome)
                images.add(failed_row(outcome))
                continue
            assert isinstance(plan, _Job)
            objects.append(plan.outputs.rows)
            for t, summary in enumerate(outcome):
                name = plan.entry.source.id + (f", t = {t}" if len(outcome) > 1 else "")
                images.add(summary.row)
                tally.add(summary, name)
                gallery.add(plan.entry, plan.outputs, summary, name)
    if options.resume and tally.n_images:
        for name in failed:
            Outputs(out, name, "").discard()
        if (others := count_finished(out) - (len(plans) - len(failed))) > 0:
            tally.notes.append(
                f"The tables leave out earlier images that this call did not name ({others:,}). Their label files are "
                "kept. To list them, repeat the command with all the inputs."
            )
    report = out / REPORT if options.report else None
    if report:
        from rulesight.tasks.segment.results.report import write_report  # matplotlib is slow to import

        write_report(report, predictor, tally, gallery, inputs.skipped, options.drop)
    counts = tally.n_images, tally.n_objects, tally.n_removed
    return BatchResult(*counts, tally.failures, tally.warnings(), tally.matches, report, len(inputs.skipped))
