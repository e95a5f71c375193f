"""Sharing out the images of a batch, and the pieces of large ones, among workers."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rulesight.errors import InputError
from rulesight.io.images.lazy import Failure
from rulesight.parallel import Cluster, ProcessPool, Workers
from rulesight.tasks.batch import Progress
from rulesight.tasks.segment.inputs.entries import ListedImage, failure_of, naming, survived
from rulesight.tasks.segment.results.labellers import Labeller
from rulesight.tasks.segment.results.outputs import Outputs
from rulesight.tasks.segment.results.rows import Measured
from rulesight.tasks.segment.results.summary import Summary
from rulesight.tasks.segment.results.writing import Done, write_image
from rulesight.threads import keep_to_one_thread, usable_cores
from rulesight.tiling import Tile

_WORTH_A_POOL = 6e6  # working pixels; fewer are done before the processes are up


@dataclass(frozen=True)
class Job:
    """One image that is to be done."""

    entry: ListedImage
    tiles: list[Tile]
    outputs: Outputs

    @property
    def n_pieces(self) -> int:
        return self.entry.source.n_time_points * len(self.tiles)


def plan(labeller: Labeller, entry: ListedImage, out: Path) -> Job | Failure:
    try:
        with naming(entry):
            tiles = labeller.tiles(entry.source)
            if labeller.options.rois:
                from rulesight.io.exchange.rois import check_roi_extent

                check_roi_extent(entry.source.shape)
    except InputError as error:
        return failure_of(entry.source, str(error))
    return Job(entry, tiles, Outputs.of(out.absolute(), entry, labeller.options, labeller.stamp))


def choose_workers(labeller: Labeller, jobs: Sequence[Job]) -> Workers:
    if labeller.options.scheduler:
        return Cluster(labeller.options.scheduler)
    work = sum(labeller.work(job.entry.source) for job in jobs)
    count = labeller.options.workers or (usable_cores() if work > _WORTH_A_POOL else 1)
    # One process fills a GPU, and a copy of it could not use the GPU at all.
    return ProcessPool(count, keep_to_one_thread) if count > 1 and labeller.device == "cpu" else Workers()


def _measured(labeller: Labeller, entry: ListedImage, t: int, tile: Tile, surveyed: Any) -> Measured:
    return labeller.measure(entry, tile, *labeller.piece(entry, t, tile, surveyed))


def _do_small_image(labeller: Labeller, job: Job) -> list[Summary] | Failure:
    """Do all the work for an image of one piece, on a worker."""
    pieces = (Done(0, tile, _measured(labeller, job.entry, 0, tile, None)) for tile in job.tiles)
    try:
        return write_image(job.entry, pieces, labeller, job.outputs)
    except InputError as error:
        return failure_of(job.entry.source, str(error))


def _do_piece(labeller: Labeller, entry: ListedImage, task: tuple[int, Tile, Any, Path]) -> None:
    t, tile, surveyed, path = task
    if not path.exists():
        _measured(labeller, entry, t, tile, surveyed).write(path)


def _pieces(labeller: Labeller, job: Job, workers: Workers, advance: Callable[[], None]) -> Iterator[Done]:
    """Have the workers do a large image's time points and tiles. Each waits on disk, where a resume finds it."""
    entry = job.entry
    tasks = [
        (t, tile, surveyed, job.outputs.piece(t, number))
        for t in range(entry.source.n_time_points)
        for number, (tile, surveyed) in enumerate(
            zip(job.tiles, labeller.survey(entry, t, job.tiles, workers), strict=True)
        )
    ]
    for (t, tile, _, path), done in zip(tasks, workers.map(partial(_do_piece, labeller, entry), tasks), strict=True):
        survived(done, entry)
        yield Done(t, tile, Measured.read(path))
        advance()


def outcomes(
    labeller: Labeller, jobs: Sequence[Job], workers: Workers, on_progress: Progress | None
) -> Iterator[list[Summary] | Failure]:
    """Give the result of each job, in their order."""
    total, done = sum(job.n_pieces for job in jobs), 0

    def advance(count: int = 1) -> None:
        nonlocal done
        done += count
        if on_progress:
            on_progress(done, total)

    advance(0)
    is_new = [not (labeller.options.resume and job.outputs.finished()) for job in jobs]
    small = itertools.compress(jobs, (new and job.n_pieces == 1 for job, new in zip(jobs, is_new, strict=True)))
    small_results = workers.map(partial(_do_small_image, labeller), small)
    for job, new in zip(jobs, is_new, strict=True):
        goal = done + job.n_pieces
        outcome: list[Summary] | Failure
        try:
            if not new:
                outcome = job.outputs.finished() or []
            elif job.n_pieces == 1:
                outcome = survived(next(small_results), job.entry)
            else:
                outcome = write_image(job.entry, _pieces(labeller, job, workers, advance), labeller, job.outputs)
        except InputError as error:
            outcome = failure_of(job.entry.source, str(error))
        advance(goal - done)
        yield outcome
