"""Scores of the policy, beside no brightening, a fixed count of passes and auto-exposure."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rulesight.atomic import write_atomically
from rulesight.errors import InputError
from rulesight.io.listing.discovery import find_images
from rulesight.io.photos import Mask, Pair, Photo, coloured, find_pairs, read_photo, to_bytes
from rulesight.metrics.quality import BLOCK, is_large_enough, psnr, ssim
from rulesight.metrics.semantic import ClassCounts
from rulesight.runs.folder import REPORT, VALIDATION
from rulesight.tasks.batch import Outcome, Progress, Row, counted, spread, text_table
from rulesight.tasks.enhance.config import EvaluateOptions
from rulesight.tasks.enhance.enhancers import auto_exposure
from rulesight.tasks.enhance.model import Model
from rulesight.tasks.enhance.predictor import EnhancePredictor
from rulesight.tasks.enhance.samples import read_pair
from rulesight.tasks.report import Pictures, Section, legend_of, write_report

TITLE = "Enhancement report"
PICTURE_SIDE = 340  # four to a row
_COLUMNS = {
    "passes": "Passes",
    "miou": "mIoU",
    "pixel_accuracy": "Pixel accuracy",
    "niqe": "NIQE",
    "psnr": "PSNR",
    "ssim": "SSIM",
}
_SHOWN = 4


def evaluate(predictor: EnhancePredictor, data: Path, options: EvaluateOptions, on_progress: Progress) -> Outcome:
    return score(predictor, find_pairs(data, need_labels=False), options, on_progress)[0]


def write_validation(predictor: EnhancePredictor, held_out: Mapping[str, Sequence[Pair]]) -> None:
    """Write a run's report.html and validation.json, from the images that chose its best weights."""
    sections, scores, folder, failures = [], {}, predictor.folder, []
    for name, pairs in held_out.items():
        if pairs:
            pictures: list[Pictures] = []
            try:
                outcome, table = score(predictor, pairs, EvaluateOptions(), pictures=pictures)
            except InputError as error:  # The images were moved or changed during the training.
                failures.append(str(error))
                continue
            text = f"{counted(outcome.n_done, 'image')} that chose the best weights. Lower NIQE is better."
            sections.append(
                Section(f"Held-out images: {name}", text, table, pictures, legend_of(predictor.model.classes))
            )
            scores[name] = outcome.to_dict()
    write_atomically(folder.path / VALIDATION, json.dumps(scores).encode())
    write_report(folder.path / REPORT, TITLE, folder, Outcome(failures=failures), sections)


def score(
    predictor: EnhancePredictor,
    pairs: Sequence[Pair],
    options: EvaluateOptions,
    on_progress: Progress | None = None,
    pictures: list[Pictures] | None = None,
) -> tuple[Outcome, list[Row]]:
    model, outcome, labelled = predictor.model, Outcome(), any(pair.mask for pair in pairs)
    modes = _modes(model, options)
    totals = dict.fromkeys(modes, ClassCounts.empty(len(model.classes)))
    per_image: dict[str, dict[str, Any]] = defaultdict(dict)
    references = (
        {file.id.casefold(): file.path for file in find_images([options.reference]).files} if options.reference else {}
    )
    shown = set(spread(pairs, _SHOWN))

    def read(pair: Pair) -> tuple[Photo, Mask | None, NDArray[np.float32] | None]:
        photo, mask = read_pair(pair, model.classes, labelled, model.ignored)
        return photo, mask, _reference(pair, photo, references, options.reference) if options.reference else None

    for pair, (photo, truth, reference) in outcome.each(pairs, read, on_progress):
        if not is_large_enough(photo.shape):
            outcome.warnings.append(
                f"{pair.image} is too small for NIQE, which needs two blocks of {BLOCK} x {BLOCK} pixels."
            )
        views: dict[str, NDArray[np.uint8]] = {}
        original = predictor.tensor_of(photo)
        for mode, brighten in modes.items():
            image, passes = brighten(original)
            pixels, values = image[0].cpu().numpy(), per_image[pair.id].setdefault(mode, {"passes": passes})
            values["niqe"] = model.quality(image)
            if reference is not None:
                values |= {"psnr": psnr(pixels, reference), "ssim": ssim(pixels, reference)}
            is_shown = pictures is not None and pair in shown and mode in ("plain", "policy")
            if truth is not None or is_shown:
                labels = model.segment(image)
            if truth is not None:
                totals[mode] += (counts := ClassCounts.between(labels, truth, len(model.classes)))
                values |= {"intersections": counts.intersections.tolist(), "unions": counts.unions.tolist()}
            if is_shown:
                caption, view = (
                    pair.id if mode == "plain" else f"After {counted(int(passes), 'pass')}",
                    Photo(to_bytes(pixels), 255),
                )
                views[caption] = small = view.thumbnail(PICTURE_SIDE)
                views[f"Classes {'before' if mode == 'plain' else 'after'}"] = coloured(
                    labels, model.classes, small.shape
                )
        if pictures is not None and views:
            pictures.append(views)
    outcome.require_some()

    summary = {
        mode: _summary([each[mode] for each in per_image.values()], totals[mode], model.classes.names) for mode in modes
    }
    outcome.scores = {"images": outcome.n_done, **summary, "classes": model.classes.names, "per_image": per_image}
    keys = [key for key in _COLUMNS if key in summary["plain"]]
    table: list[Row] = [("Mode", *map(_COLUMNS.get, keys)), *((mode, *map(summary[mode].get, keys)) for mode in modes)]
    outcome.text = f"Scored {counted(outcome.n_done, 'image')}.\n{text_table(table)}"
    return outcome, table


def _modes(model: Model, options: EvaluateOptions) -> dict[str, Callable[[Tensor], tuple[Tensor, float]]]:
    """Each gives the result for an image, and its passes."""
    modes: dict[str, Callable[[Tensor], tuple[Tensor, float]]] = {
        "plain": partial(model.brighten, count=0),
        "enhancer": partial(model.brighten, count=options.passes),
        "policy": partial(model.brighten, tile=options.tile),
    }
    if (level := model.level) is not None:
        modes["auto_exposure"] = lambda image: (auto_exposure(image, level), np.nan)
    return modes


def _summary(images: Sequence[Mapping[str, Any]], counts: ClassCounts, names: Sequence[str]) -> dict[str, Any]:
    measures = {key: [each[key] for each in images if np.isfinite(each[key])] for key in _COLUMNS if key in images[0]}
    summary: dict[str, Any] = {key: fmean(values) if values else np.nan for key, values in measures.items()}
    if counts.table.any():
        iou = {name: 100 * value for name, value in counts.iou_by_name(names).items()}
        summary |= {"miou": 100 * counts.mean_iou, "pixel_accuracy": 100 * counts.accuracy, "iou": iou}
    return summary


def _reference(pair: Pair, photo: Photo, references: Mapping[str, Path], folder: Path) -> NDArray[np.float32]:
    if (path := references.get(pair.id.casefold())) is None:
        raise InputError(f"{pair.image} has no reference. Put one of the same name in {folder}.")
    if (reference := read_photo(path, may_be_dark=True)).shape != photo.shape:
        raise InputError(f"{path} has another size than {pair.image}. Export it at that size.")
    return reference.rgb()
