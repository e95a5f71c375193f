"""The work on each image, shared out among workers: segment its pieces, measure and store them, and write it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from rulesight.errors import InputError
from rulesight.io.images.lazy import Failure
from rulesight.parallel import Cluster, ProcessPool, Workers
from rulesight.runs.writer import writing_to
from rulesight.tasks.batch import Progress
from rulesight.tasks.segment.batch.folder import Outputs, Stamps, state_of
from rulesight.tasks.segment.batch.request import slide_for_tiles
from rulesight.tasks.segment.batch.rows import Measured
from rulesight.tasks.segment.batch.sources import ObjectSource
from rulesight.tasks.segment.batch.stored import digest, digest_of_stored, read_stored, write_stored
from rulesight.tasks.segment.batch.summary import Summary
from rulesight.tasks.segment.batch.writing import write_image
from rulesight.tasks.segment.images.listed import ListedImage, failure_of, naming, survived
from rulesight.tasks.segment.measuring.stains import Slide
from rulesight.tasks.segment.settings import Measuring, Reading, Selection
from rulesight.threads import keep_to_one_thread, usable_cores
from rulesight.tiling import Tile

_WORTH_A_POOL = 6e6  # working pixels; fewer are done before the processes are up
_NAMING_FILES = {"region", "boundaries", "superpixels"}  # The files count, not their spelling.
_READ_BY_THE_WRITER = "labels", "parents"


def stamps_of(source: ObjectSource) -> Stamps:
    """Tell which settings each step depends on. All others, such as the plate map, only concern the tables."""

    def values(group: type[BaseModel] | None, *more: str) -> list[Any]:
        names = {*(group.model_fields if group else ()), *more} - _NAMING_FILES
        said = [(name, getattr(source.options, name)) for name in sorted(names)]
        return [(name, state_of([value.absolute()]) if isinstance(value, Path) else value) for name, value in said]

    outlining = digest(source.stamp, values(Reading, "tile", "cells"))
    measuring = digest(outlining, values(Measuring), digest_of_stored(dict(source.estimates)))
    second_look = ("track", "track_distance") if source.config else ()
    writing = digest(measuring, values(Selection, "rois", "geojson", "interval", *second_look))
    # The margins in which given labels are read depend on what is measured, and reading them again costs little.
    return Stamps(outlining if source.config else measuring, measuring, writing)


def files_stamp(entry: ListedImage, without: Sequence[str] = ()) -> str:
    maps = {name: state_of(each.paths) for name, each in entry.maps.items() if name not in without}
    dots = None if "labels" in without or entry.dots is None else entry.dots.tolist()
    return digest(state_of(entry.source.all_paths), entry.source.channel_names, maps, dots)


@dataclass(frozen=True)
class Job:
    """One image that is to be done."""

    entry: ListedImage
    tiles: list[Tile]
    outputs: Outputs
    measuring: str  # the stamp that its stored pieces must have

    @classmethod
    def of(cls, source: ObjectSource, entry: ListedImage, place: Path, stamps: Stamps) -> Self | Failure:
        try:
            with naming(entry):
                tiles = source.tiles(entry.source)
                if source.options.rois:
                    from rulesight.io.exchange.rois import check_roi_extent

                    check_roi_extent(entry.source.shape)
        except InputError as error:
            return failure_of(entry.source, str(error))
        outlines = digest(stamps.outlining, files_stamp(entry, _READ_BY_THE_WRITER), tiles)
        outputs = Outputs(place.absolute(), entry.source.id, stamps.writing, files_stamp(entry), outlines)
        return cls(entry, tiles, outputs, stamps.measuring)

    @property
    def n_pieces(self) -> int:
        return self.entry.source.n_time_points * len(self.tiles)

    def stored(self, t: int, number: int) -> tuple[str, Measured] | None:
        """Give a tile's objects, with the stamp of their measurements."""
        found: tuple[str, Measured] | None = read_stored(self.outputs.piece(t, number))
        return found

    def measured(self, t: int, number: int) -> Measured:
        if (stored := self.stored(t, number)) is None:
            raise InputError(f"{self.entry.name} has lost its finished work in {self.outputs.out}. Add --resume.")
        return stored[1]

    def is_finished(self) -> bool:
        summaries = self.outputs.finished()
        return summaries is not None and not any(each.has_failed for each in summaries)


def choose_workers(source: ObjectSource, plans: Sequence[Job | Failure]) -> Workers:
    if source.options.scheduler:
        return Cluster(source.options.scheduler)
    work = sum(source.work(job.entry.source) for job in plans if isinstance(job, Job))
    count = source.options.workers or (usable_cores() if work > _WORTH_A_POOL else 1)
    # One process fills a GPU, and a copy of it could not use the GPU at all.
    return ProcessPool(count, keep_to_one_thread) if count > 1 and source.device == "cpu" else Workers()


class _Task(NamedTuple):
    """One tile of one time point."""

    t: int
    number: int
    tile: Tile
    surveyed: Any = None
    slide: Slide | None = None


def _segment_and_measure(source: ObjectSource, job: Job, task: _Task) -> Measured:
    """Do only those steps whose settings have changed since the piece was stored."""
    t, number, tile, surveyed, slide = task
    stored = job.stored(t, number) if source.options.resume else None
    if stored and stored[0] == job.measuring:
        return stored[1]
    if stored:
        piece = stored[1].piece
        loaded = job.entry.read(t, None if tile.is_whole else piece.window)
    else:
        piece, loaded = source.piece(job.entry, t, tile, surveyed)
    found = source.measure(job.entry, tile, piece, loaded, slide)
    write_stored(job.outputs.piece(t, number), (job.measuring, found))
    return found


def _do_small_image(source: ObjectSource, job: Job) -> str | None:
    """Give the reason if it fails, as do the next two. Raising it would end the work on the others."""
    try:
        found = _segment_and_measure(source, job, _Task(0, 0, job.tiles[0]))
        summaries = write_image(source, job.entry, job.tiles, job.outputs, lambda *_: found, {})
    except InputError as error:
        return str(error)
    _finish(source, job, summaries)
    return None


def _do_piece(source: ObjectSource, job: Job, task: _Task) -> str | None:
    try:
        for name in set(_READ_BY_THE_WRITER) & set(job.entry.maps) if job.entry.source.n_time_points > 1 else ():
            job.entry.maps[name].labels(task.t, task.tile.core, split=False)  # The writer would meet a fault too late.
        _segment_and_measure(source, job, task)
    except InputError as error:
        return str(error)
    return None


def _write_large_image(source: ObjectSource, job_and_faults: tuple[Job, dict[int, str]]) -> str | None:
    job, faults = job_and_faults
    try:
        summaries = write_image(source, job.entry, job.tiles, job.outputs, job.measured, faults)
        if source.config and source.options.track and job.entry.source.n_time_points > 1:
            summaries = _look_again(source, job, faults) or summaries
    except InputError as error:
        return str(error)
    _finish(source, job, summaries)
    return None


def _finish(source: ObjectSource, job: Job, summaries: Sequence[Summary]) -> None:
    with writing_to(job.outputs.out):
        job.outputs.finish(summaries, source.options)


def _look_again(source: ObjectSource, job: Job, faults: dict[int, str]) -> list[Summary]:
    """Seek the cells that the tracks of a written time-lapse skip, and write it again with those that are found."""
    from rulesight.tasks.segment.tracks.recovery import missed_objects

    entry, outputs = job.entry, job.outputs
    missed = missed_objects(entry, outputs.rows, outputs.file("labels"), source.options.track_distance, faults)

    def measured(t: int, number: int) -> Measured:
        found, tile = job.measured(t, number), job.tiles[number]
        if (piece := found.piece.with_recovered(missed.get(t, ()), tile)) is found.piece:
            return found
        loaded = entry.read(t, None if tile.is_whole else piece.window)
        return source.measure(entry, tile, piece, loaded, found.facts.slide)

    return write_image(source, entry, job.tiles, outputs, measured, faults) if missed else []


def _reason(outcome: Any, job: Job) -> str | None:
    try:
        reason: str | None = survived(outcome, job.entry)
    except InputError as error:
        return str(error)
    return reason


def _do_pieces(
    source: ObjectSource, job: Job, workers: Workers, advance: Callable[[int], None]
) -> tuple[Job, dict[int, str]]:
    """Have the workers store a large image's pieces. Give the job to be written, and why time points failed."""
    entry = replace(job.entry, source=job.entry.source.with_grey_merged([tile.core for tile in job.tiles]))
    job, tasks, faults = replace(job, entry=entry), list[_Task](), dict[int, str]()
    for t in range(entry.source.n_time_points):
        numbers = range(len(job.tiles))
        try:
            is_outlined = source.options.resume and len(numbers) > 1 and all(job.stored(t, each) for each in numbers)
            surveys = [None] * len(numbers) if is_outlined else source.survey(entry, t, job.tiles, workers)
            slide = slide_for_tiles(source.request(entry.source), entry.source, t) if len(numbers) > 1 else None
            tasks += [_Task(t, *each, slide) for each in zip(numbers, job.tiles, surveys, strict=True)]
        except InputError as error:
            faults[t] = str(error)
    advance(job.n_pieces - len(tasks))
    # A slide has thousands of tiles, which need not travel with each of them.
    for task, outcome in zip(
        tasks, workers.map(partial(_do_piece, source, replace(job, tiles=[])), tasks), strict=True
    ):
        if reason := _reason(outcome, job):
            faults.setdefault(task.t, reason)
        advance(1)
    return job, faults


def do_jobs(
    source: ObjectSource, jobs: Sequence[Job], workers: Workers, on_progress: Progress | None
) -> dict[str, str]:
    """Finish each image. Give the reason for each ID that failed."""
    total, done, reasons = sum(job.n_pieces for job in jobs), 0, dict[str, str | None]()

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if on_progress:
            on_progress(done, total)

    waiting = [job for job in jobs if not (source.options.resume and job.is_finished())]
    small, large = [job for job in waiting if job.n_pieces == 1], (job for job in waiting if job.n_pieces > 1)
    advance(total - sum(job.n_pieces for job in waiting))
    for job, outcome in zip(small, workers.map(partial(_do_small_image, source), small), strict=True):
        reasons[job.outputs.id] = _reason(outcome, job)
        advance(1)
    # One process writes one image, so as many are made ready as there are workers.
    while group := [_do_pieces(source, job, workers, advance) for job in itertools.islice(large, workers.count)]:
        for (job, _), outcome in zip(group, workers.map(partial(_write_large_image, source), group), strict=True):
            reasons[job.outputs.id] = _reason(outcome, job)
    return {image: reason for image, reason in reasons.items() if reason}
