"""What `predict` writes, what `evaluate` prints, and the reports."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rulesight.errors import InputError
from rulesight.io.exchange.tables import write_table
from rulesight.io.listing.discovery import ImageFile, find_images
from rulesight.io.photos import IGNORE, Mask, Pair, Photo, coloured, find_pairs, read_photo, write_mask, write_photo
from rulesight.io.photos.geotiff import Georeference, read_georeference, write_geotiff
from rulesight.metrics.semantic import ClassCounts
from rulesight.runs.folder import REPORT
from rulesight.runs.results import results_folder
from rulesight.tasks.batch import Outcome, Progress, Row, counted, spread, text_table, within_memory
from rulesight.tasks.fewshot.config import EvaluateOptions, PredictOptions
from rulesight.tasks.fewshot.predictor import FewshotPredictor
from rulesight.tasks.fewshot.supports import read_pair
from rulesight.tasks.report import MOST_SHOWN, PICTURE_SIDE, Pictures, Section, legend_of, write_report

_TITLE = "Class map report"
_LONGEST_BESIDE = 4096  # pixels


def predict_files(
    predictor: FewshotPredictor, inputs: Sequence[Path], out: Path, options: PredictOptions, on_progress: Progress
) -> Outcome:
    files, classes, outcome = find_images(inputs).files, predictor.plan.classes, Outcome()
    shown, pictures = set(spread(files, MOST_SHOWN)), []
    indices = np.sort(predictor.plan.indices)
    names, totals = np.array(classes.names)[indices], np.zeros(len(indices), np.int64)

    def classify(file: ImageFile) -> tuple[Photo, Georeference | None, Mask]:
        with within_memory(file.path):
            photo, place = read_photo(file.path), read_georeference(file.path)
            return photo, place, predictor.classify(photo)

    with results_folder(out, options.overwrite, (file.path for file in files), lambda: outcome.n_done) as folder:
        with write_table(folder.file("areas.csv"), ["image", "index", "class", "pixels", "share", "area_m2"]) as table:
            for file, (photo, place, mask) in outcome.each(files, classify, on_progress):
                outcome.warnings += photo.warnings
                if photo.nodata is not None:
                    mask[photo.nodata] = IGNORE
                write_mask(folder.file(f"labels/{file.id}.png"), mask, classes)
                if place:
                    write_geotiff(folder.file(f"labels/{file.id}.tif"), mask, classes, place)
                write_photo(folder.file(f"colours/{file.id}.png"), coloured(mask, classes))
                view = photo.thumbnail(_LONGEST_BESIDE)
                beside = np.hstack([view, coloured(mask, classes, view.shape)])
                write_photo(folder.file(f"beside/{file.id}.png"), beside)
                pixels = np.array([np.count_nonzero(mask == index) for index in indices])
                area = place.ground.areas(mask)[indices] if place and place.ground else None
                cells = {"index": indices, "class": names, "pixels": pixels, "share": pixels / (pixels.sum() or 1)}
                table.add({"image": file.name, **cells, "area_m2": area}, len(indices))
                totals += pixels
                if options.report and file in shown:
                    pictures.append(_pictures(predictor, file.id, photo, {"Prediction": mask}))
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
    return _score(predictor, find_pairs(data), on_progress)[0]


def write_training_report(
    predictor: FewshotPredictor, pairs: Sequence[Pair], path: Path, on_progress: Progress
) -> None:
    pictures: list[Pictures] = []
    try:
        outcome, table = _score(predictor, pairs, on_progress, pictures)
    except InputError as error:  # The images were moved or changed during the training.
        write_report(path, _TITLE, predictor.folder, Outcome(failures=[str(error)]), [])
        return
    source = "chose the best weights" if predictor.config.val else "were learned from"
    caution = f"On {counted(outcome.n_done, 'image')} that {source}, so other images will score lower. See `evaluate`."
    sections = [Section("IoU per class", caution, table), _maps(predictor, pictures, outcome)]
    write_report(path, _TITLE, predictor.folder, outcome, sections)


def _score(
    predictor: FewshotPredictor, pairs: Sequence[Pair], on_progress: Progress, pictures: list[Pictures] | None = None
) -> tuple[Outcome, list[Row]]:
    classes, outcome = predictor.plan.classes, Outcome()
    counts = ClassCounts.empty(len(classes))
    for pair, (photo, truth) in outcome.each(
        pairs, lambda pair: read_pair(pair, classes, outcome.warnings.append), on_progress
    ):
        mask = predictor.classify(photo)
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
    return outcome, table


def _pictures(predictor: FewshotPredictor, name: str, photo: Photo, masks: dict[str, Mask]) -> Pictures:
    view = photo.thumbnail(PICTURE_SIDE)
    maps = {caption: coloured(mask, predictor.plan.classes, view.shape) for caption, mask in masks.items()}
    return {f"Image {name}": view, **maps}


def _maps(predictor: FewshotPredictor, pictures: list[Pictures], outcome: Outcome) -> Section:
    text = f"{len(pictures)} of {counted(outcome.n_done, 'image')}." if len(pictures) < outcome.n_done else ""
    return Section("Maps", text, pictures=pictures, legend=legend_of(predictor.plan.classes))
