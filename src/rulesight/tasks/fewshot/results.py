"""Mapping a batch: what `predict` writes, what `evaluate` prints, and the reports."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError, RunError
from rulesight.io.exchange.tables import write_table
from rulesight.io.images.lazy import LazyImage
from rulesight.io.photos import IGNORE, Mask, Photo, coloured, write_mask, write_photo
from rulesight.io.photos.geotiff import read_georeference, write_geotiff
from rulesight.io.photos.planes import Source, name_of, read_plane
from rulesight.metrics.semantic import ClassCounts
from rulesight.parallel import Died, ProcessPool
from rulesight.runs.folder import REPORT, RunFolder
from rulesight.runs.results import results_folder
from rulesight.tasks.batch import Outcome, Progress, Row, counted, spread, text_table, within_memory
from rulesight.tasks.fewshot.config import EvaluateOptions, PredictOptions
from rulesight.tasks.fewshot.predictor import FewshotPredictor
from rulesight.tasks.fewshot.supports import Labelled, list_images, list_labelled, read_truth
from rulesight.tasks.report import MOST_SHOWN, PICTURE_SIDE, Pictures, Section, legend_of, write_report
from rulesight.threads import keep_to_one_thread, usable_cores

_LONGEST_VIEW = 4096  # pixels
_WORTH_A_POOL = 4e6  # pixels; fewer are done before the processes have loaded the model


class Mapped(NamedTuple):
    mask: Mask
    view: NDArray[np.uint8]
    warnings: tuple[str, ...]


Result = Mapped | InputError | Died


@contextmanager
def mapping(
    predictor: FewshotPredictor, sources: Sequence[Source], options: PredictOptions
) -> Iterator[Iterator[Result]]:
    """Give a result for each image, in their order."""
    channels = options.channel or predictor.config.channel
    if (count := _count_workers(predictor, sources, options.workers)) == 1:
        yield map(partial(_map, predictor, channels), sources)
        return
    with ProcessPool(count, keep_to_one_thread) as pool:
        yield pool.map(partial(_map_on_worker, predictor.folder.path.absolute(), predictor.stamp, channels), sources)


def checked(result: Result, source: Source) -> Mapped:
    if isinstance(result, Died):
        raise InputError(f"{source.paths[0]} killed its worker, most likely for lack of memory. Try fewer --workers.")
    if isinstance(result, InputError):
        raise result
    return result


def _count_workers(predictor: FewshotPredictor, sources: Sequence[Source], asked: int | None) -> int:
    sizes = [math.prod(each.shape) for each in sources if isinstance(each, LazyImage)]
    # One process fills a GPU, and a copy of it could not use the GPU at all.
    if not sizes or next(predictor.model.parameters()).device.type != "cpu":
        return 1
    # With fewer images than cores, the threads of one process keep more of them busy.
    is_worth_it = sum(sizes) > _WORTH_A_POOL and len(sizes) >= usable_cores()
    return min(asked or (usable_cores() if is_worth_it else 1), len(sizes))


def _map(predictor: FewshotPredictor, channels: Sequence[str], source: Source) -> Mapped | InputError:
    """Return an error, since raising it would end the work on the other images."""
    try:
        with within_memory(source.paths[0]):
            photo = predictor.channels.photo(read_plane(source, channels))
            return Mapped(predictor.classify(photo), photo.thumbnail(_LONGEST_VIEW), photo.warnings)
    except InputError as error:
        return InputError(str(error))  # without the traceback, which holds the pixels


def _map_on_worker(run: Path, stamp: int | None, channels: Sequence[str], source: Source) -> Mapped | InputError:
    return _map(_loaded(run, stamp), channels, source)


@lru_cache(1)
def _loaded(run: Path, stamp: int | None) -> FewshotPredictor:
    predictor = FewshotPredictor.load(RunFolder(run), "cpu")
    if predictor.stamp != stamp:
        raise RunError(f"The model in {run} has changed since this prediction began. Start the prediction again.")
    return predictor


_TITLE = "Class map report"
_COLUMNS = "image", "index", "class", "pixels", "share", "area_m2", "area_um2"


def predict_files(
    predictor: FewshotPredictor, inputs: Sequence[Path], out: Path, options: PredictOptions, on_progress: Progress
) -> Outcome:
    classes, outcome = predictor.plan.classes, Outcome()
    sources = list_images(inputs, options, predictor.config, outcome.warnings.append)
    shown, pictures = {source.id for source in spread(sources, MOST_SHOWN)}, []
    indices = np.sort(predictor.plan.indices)
    names, totals = np.array(classes.names)[indices], np.zeros(len(indices), np.int64)

    paths = (path for source in sources for path in source.paths)
    with results_folder(out, options.overwrite, paths, lambda: outcome.n_done) as folder:
        with write_table(folder.file("areas.csv"), _COLUMNS) as table, mapping(predictor, sources, options) as results:
            for source, (mask, view, warnings) in outcome.each(
                sources, lambda source: checked(next(results), source), on_progress
            ):
                assert isinstance(source, LazyImage)
                outcome.warnings += warnings
                write_mask(folder.file(f"labels/{source.id}.png"), mask, classes)
                if place := read_georeference(source.paths[0]):
                    write_geotiff(folder.file(f"labels/{source.id}.tif"), mask, classes, place)
                write_photo(folder.file(f"colours/{source.id}.png"), coloured(mask, classes))
                beside = np.hstack([view, coloured(mask, classes, view.shape)])
                write_photo(folder.file(f"beside/{source.id}.png"), beside)
                pixels = np.array([np.count_nonzero(mask == index) for index in indices])
                cells = {
                    "index": indices,
                    "class": names,
                    "pixels": pixels,
                    "share": pixels / (pixels.sum() or 1),
                    "area_m2": place.ground.areas(mask)[indices] if place and place.ground else None,
                    "area_um2": pixels * math.prod(source.pixel_size) if source.pixel_size and not place else None,
                }
                table.add({"image": name_of(source), **cells}, len(indices))
                totals += pixels
                if options.report and source.id in shown:
                    pictures.append(_pictures(predictor, source.id, Photo(view, 255), {"Prediction": mask}))
        if outcome.n_done:
            shares = (
                (name, f"{count:,}", f"{count / (totals.sum() or 1):.1%}")
                for name, count in zip(names, totals, strict=True)
            )
            areas: list[Row] = [("Class", "Pixels", "Share"), *shares]
            outcome.text = f"Mapped {counted(outcome.n_done, 'image')}.\n{text_table(areas)}"
            if options.report:
                sections = [Section("Area per class", table=areas), _maps(predictor, pictures, outcome)]
                write_report(folder.file(REPORT), _TITLE, predictor.folder, outcome, sections)
                outcome.report = out / REPORT
    return outcome


def evaluate(predictor: FewshotPredictor, data: Path, options: EvaluateOptions, on_progress: Progress) -> Outcome:
    outcome = Outcome()
    pairs = list_labelled(data, options, predictor.config, outcome.warnings.append)
    _score(predictor, pairs, options.channel or predictor.config.channel, outcome, on_progress)
    return outcome


def write_training_report(
    predictor: FewshotPredictor, pairs: Sequence[Labelled], path: Path, on_progress: Progress
) -> None:
    outcome, pictures = Outcome(), list[Pictures]()
    try:
        table = _score(predictor, pairs, predictor.config.channel, outcome, on_progress, pictures)
    except InputError as error:  # The images were moved or changed during the training.
        write_report(path, _TITLE, predictor.folder, Outcome(failures=[str(error)]), [])
        return
    source = "chose the best weights" if predictor.config.val else "were learned from"
    caution = f"On {counted(outcome.n_done, 'image')} that {source}, so other images will score lower. See `evaluate`."
    sections = [Section("IoU per class", caution, table), _maps(predictor, pictures, outcome)]
    write_report(path, _TITLE, predictor.folder, outcome, sections)


def _score(
    predictor: FewshotPredictor,
    pairs: Sequence[Labelled],
    channels: Sequence[str],
    outcome: Outcome,
    on_progress: Progress,
    pictures: list[Pictures] | None = None,
) -> list[Row]:
    classes = predictor.plan.classes

    def classify(labelled: Labelled) -> tuple[Photo, Mask, Mask]:
        source, pair = labelled
        with within_memory(pair.image):
            photo = predictor.channels.photo(read_plane(source, channels))
            return photo, read_truth(pair, photo, classes, outcome.warnings.append), predictor.classify(photo)

    counts = ClassCounts.empty(len(classes))
    for (_, pair), (photo, truth, mask) in outcome.each(pairs, classify, on_progress):
        counts += ClassCounts.between(
            mask, np.where(np.isin(truth, predictor.plan.indices), truth, IGNORE), len(classes)
        )
        if pictures is not None:
            pictures.append(_pictures(predictor, pair.id, photo, {"Prediction": mask, "Mask": truth}))
    outcome.require_some()
    iou = {name: 100 * value for name, value in counts.iou_by_name(classes.names).items()}
    mean, accuracy = 100 * counts.mean_iou, 100 * counts.accuracy
    outcome.scores = {"images": outcome.n_done, "miou": mean, "pixel_accuracy": accuracy, "iou": iou}
    rows = *iou.items(), ("Mean (mIoU)", mean), ("Pixel accuracy", accuracy)
    table: list[Row] = [("Class", "IoU in %"), *((name, f"{value:.1f}") for name, value in rows)]
    outcome.text = f"Scored {counted(outcome.n_done, 'image')}.\n{text_table(table)}"
    return table


def _pictures(predictor: FewshotPredictor, name: str, photo: Photo, masks: dict[str, Mask]) -> Pictures:
    view = photo.thumbnail(PICTURE_SIDE)
    maps = {caption: coloured(mask, predictor.plan.classes, view.shape) for caption, mask in masks.items()}
    return {f"Image {name}": view, **maps}


def _maps(predictor: FewshotPredictor, pictures: list[Pictures], outcome: Outcome) -> Section:
    text = f"{len(pictures)} of {counted(outcome.n_done, 'image')}." if len(pictures) < outcome.n_done else ""
    return Section("Maps", text, pictures=pictures, legend=legend_of(predictor.plan.classes))
