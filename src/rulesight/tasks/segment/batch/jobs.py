"""Sharing out the images of a batch, and the pieces of large ones, among workers."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rulesight.errors import InputError
from rulesight.io.images.lazy import Failure
from rulesight.parallel import Cluster, Died, ProcessPool, Workers
from rulesight.tasks.batch import Progress
from rulesight.tasks.segment.batch.folder import Outputs
from rulesight.tasks.segment.batch.rows import Measured
from rulesight.tasks.segment.batch.sources import Labeller
from rulesight.tasks.segment.batch.summary import Summary
from rulesight.tasks.segment.batch.writing import Done, write_image
from rulesight.tasks.segment.images.listed import ListedImage, failure_of, naming, survived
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
        return write_image(job.entry, pieces, labeller, job.outputs, {})
    except InputError as error:
        return failure_of(job.entry.source, str(error))


class _Task(NamedTuple):
    t: int
    tile: Tile
    surveyed: Any
    path: Path


def _do_piece(labeller: Labeller, entry: ListedImage, task: _Task) -> str | None:
    """Give the reason if it fails. Raising it would end the work on the other time points."""
    t, tile, surveyed, path = task
    try:
        if not path.exists():
            for name in {"labels", "parents"} & set(entry.maps) if entry.source.n_time_points > 1 else ():
                entry.maps[name].labels(t, tile.core, split=False)  # The writer would meet a fault too late.
            _measured(labeller, entry, t, tile, surveyed).write(path)
    except InputError as error:
        return str(error)
    return None


def _pieces(
    labeller: Labeller, job: Job, workers: Workers, advance: Callable[[], None], faults: dict[int, str]
) -> Iterator[Done]:
    """Have the workers do a large image's time points and tiles. Each waits on disk, where a resume finds it.

    A time point that fails gives no piece, and its reason is put in `faults`.
    """
    entry, tasks = job.entry, list[_Task]()
    for t in range(entry.source.n_time_points):
        try:
            surveys = enumerate(zip(job.tiles, labeller.survey(entry, t, job.tiles, workers), strict=True))
            tasks += [_Task(t, tile, surveyed, job.outputs.piece(t, number)) for number, (tile, surveyed) in surveys]
        except InputError as error:
            faults[t] = str(error)

    def checked(task: _Task, outcome: str | Died | None) -> _Task:
        if fault := survived(outcome, entry):
            raise InputError(fault)
        advance()
        return task

    results = zip(tasks, workers.map(partial(_do_piece, labeller, entry), tasks), strict=True)
    for t, group in itertools.groupby(results, lambda result: result[0].t):
        finished: Iterable[_Task] = itertools.starmap(checked, group)
        if entry.source.n_time_points > 1:  # No tile may be written before all those of its time point stand.
            try:
                finished = list(finished)
            except InputError as error:
                faults[t] = str(error)
                continue
        yield from (Done(t, task.tile, Measured.read(task.path)) for task in finished)


def _do_large_image(labeller: Labeller, job: Job, workers: Workers, advance: Callable[[], None]) -> list[Summary]:
    source = job.entry.source.with_grey_merged([tile.core for tile in job.tiles])
    job, faults = replace(job, entry=replace(job.entry, source=source)), dict[int, str]()
    return write_image(job.entry, _pieces(labeller, job, workers, advance, faults), labeller, job.outputs, faults)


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
                outcome = _do_large_image(labeller, job, workers, advance)
        except InputError as error:
            outcome = failure_of(job.entry.source, str(error))
        advance(goal - done)
        yield outcome
