"""Score a predictor against a folder of images with reference labels, or with a dot on each object."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import ConfigError, InputError
from rulesight.extras import require
from rulesight.io.listing.marks import holds_dots, read_dots
from rulesight.metrics.instances import InstanceScores, Matches, match_dots
from rulesight.metrics.overlap import (
    AdaptedRand,
    Overlap,
    VariationOfInformation,
    adapted_rand,
    variation_of_information,
)
from rulesight.parallel import Workers
from rulesight.tasks.segment.batch.pieces import segment_tile
from rulesight.tasks.segment.images.listed import ListedImage, list_inputs, naming
from rulesight.tasks.segment.images.tiles import expose, plan_tiles
from rulesight.tasks.segment.images.working import check_fits
from rulesight.tasks.segment.settings import EvaluateOptions
from rulesight.tasks.segment.teaching.feedback import n_objects

if TYPE_CHECKING:
    from rulesight.tasks.segment.learn.compare import Comparison
    from rulesight.tasks.segment.model.segmenter import Segmenter

THRESHOLDS_IN_TEXT = (0.1, 0.3, 0.5, 0.6, 0.7, 0.75, 0.8, 0.9)

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Evaluation:
    """The scores of the images that could be compared, and one line for each of the others."""

    instances: InstanceScores = field(default_factory=InstanceScores)
    variations: list[VariationOfInformation] = field(default_factory=list)
    rands: list[AdaptedRand] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    comparison: "Comparison | None" = None

    def add(self, overlap: Overlap) -> None:
        self.instances.add_overlap(overlap)
        self.variations.append(variation_of_information(overlap))
        self.rands.append(adapted_rand(overlap))

    def to_dict(self) -> dict[str, Any]:
        """Return all scores as plain values for JSON."""
        counts = self.instances.matches[0.5]
        return {
            "n_images": len(self.rands),
            "n_true_objects": counts.true_positives + counts.false_negatives,
            "n_predicted_objects": counts.true_positives + counts.false_positives,
            "by_iou": {
                f"{threshold:g}": {"precision": each.precision, "recall": each.recall, "f1": each.f1, **asdict(each)}
                for threshold, each in self.instances.matches.items()
            },
            "average_precision": self.instances.average_precision,
            "symmetric_best_dice": self.instances.symmetric_best_dice,
            "variation_of_information": _means(self.variations),
            "adapted_rand": _means(self.rands),
            "failures": self.failures,
            **({"compare": self.comparison.to_dict()} if self.comparison else {}),
        }

    def to_text(self) -> str:
        """Return the main scores as a small table."""
        scores = self.to_dict()
        lines = [
            "Images: {n_images}   true objects: {n_true_objects}   predicted: {n_predicted_objects}".format(**scores),
            "",
            " IoU  precision  recall     F1  matched  spurious  missed",
        ]
        for threshold in THRESHOLDS_IN_TEXT:
            each = self.instances.matches[threshold]
            lines.append(
                f"{threshold:4.2f} {each.precision:10.3f} {each.recall:7.3f} {each.f1:6.3f} "
                f"{each.true_positives:8} {each.false_positives:9} {each.false_negatives:7}"
            )
        variation, rand = scores["variation_of_information"], scores["adapted_rand"]
        lines += [
            "",
            f"AP at IoU 0.50 to 0.95    {scores['average_precision']:.3f}",
            f"Symmetric best Dice       {scores['symmetric_best_dice']:.3f}",
            f"Variation of information  {variation['split']:.3f} bits split, {variation['merge']:.3f} bits merge",
            "Adapted Rand error        {error:.3f} (precision {precision:.3f}, recall {recall:.3f})".format(**rand),
        ]
        if self.comparison:
            lines += ["", self.comparison.to_text()]
        return "\n".join(lines)


@dataclass(frozen=True)
class DotEvaluation:
    """The matches of each image that has dots. An object is right if it holds exactly one."""

    images: list[Matches] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        total = sum(self.images, Matches())
        return {
            "n_images": len(self.images),
            "n_true_objects": total.true_positives + total.false_negatives,
            "n_predicted_objects": total.true_positives + total.false_positives,
            "by_dots": {"precision": total.precision, "recall": total.recall, "f1": total.f1, **asdict(total)},
            "count_error": fmean(abs(each.false_positives - each.false_negatives) for each in self.images),
            "failures": self.failures,
        }

    def to_text(self) -> str:
        scores = self.to_dict()
        return (
            "Images: {n_images}   dots: {n_true_objects}   predicted objects: {n_predicted_objects}\n\n"
            "Objects that hold exactly one dot  {true_positives}\n"
            "Precision {precision:.3f}   recall {recall:.3f}   F1 {f1:.3f}\n"
            "The count of an image is off by {count_error:.1f} on average."
        ).format(**scores, **scores["by_dots"])


def _by_dots(
    predictor: "Segmenter", data: Path, folder: Path, options: EvaluateOptions, on_progress: Progress | None
) -> DotEvaluation:
    if options.compare:
        raise ConfigError(f"--compare needs outlines, and {folder} holds dots. Leave it out.")
    inputs = list_inputs([data / "images"], options, predictor.config)
    dots = read_dots([entry.source for entry in inputs.entries], folder) if inputs.entries else {}
    evaluation = DotEvaluation(failures=inputs.failures, warnings=inputs.warnings)
    if missing := [entry.name for entry in inputs.entries if entry.source.id not in dots]:
        evaluation.warnings.append(f"Images without dots are not scored ({len(missing):,}), such as {missing[0]}.")
    time_points = [
        (entry, t, own[own[:, 0] == t, 1:])
        for entry in inputs.entries
        if (own := dots.get(entry.source.id)) is not None
        for t in (np.unique(own[:, 0]).tolist() if entry.source.n_time_points > 1 else [0])
    ]

    def score(entry: ListedImage, t: int, places: NDArray[np.integer]) -> None:
        if "region" in entry.maps:
            places = places[entry.maps["region"].labels(t, None, split=False)[*places.T] > 0]
        labels = _segment_time_point(predictor, entry, t)
        evaluation.images.append(match_dots(labels[*places.T], n_objects(labels)))

    evaluation.failures.extend(_score_each(time_points, score, on_progress))
    if not evaluation.images:
        raise InputError(f"No image could be scored. {[*evaluation.failures, f'{folder} holds no dots.'][0]}")
    return evaluation


def evaluate(
    predictor: "Segmenter",
    data: Path,
    options: EvaluateOptions | None = None,
    on_progress: Progress | None = None,
) -> Evaluation | DotEvaluation:
    """Segment `data`/images and compare with `data`/labels, or else `data`/points. Unusable pairs are failures.

    Raises:
        InputError: A folder or a label file is missing, or no pair at all can be used.
    """
    truths = data / "points" if (data / "points").is_dir() and not (data / "labels").is_dir() else data / "labels"
    for folder in data, data / "images", truths:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Name a folder that holds images/, and labels/ or points/.")
    options = options or EvaluateOptions()
    if truths.name == "points" or holds_dots(truths):
        return _by_dots(predictor, data, truths, options, on_progress)
    inputs = list_inputs([data], options, predictor.config, labels=data / "labels")
    evaluation = Evaluation(failures=inputs.failures, warnings=inputs.warnings)
    if options.compare:
        require("--compare", "train", "torch")
        from rulesight.tasks.segment.learn.compare import Comparison, overlaps_of_every_method
        from rulesight.tasks.segment.learn.networks.run_model import read_model

        assert predictor.folder is not None
        model, evaluation = read_model(predictor.folder), replace(evaluation, comparison=Comparison())
    time_points = [(entry, t) for entry in inputs.entries for t in range(entry.source.n_time_points)]

    def score(entry: ListedImage, t: int) -> None:
        truth = entry.maps["labels"].labels(t, None)
        if "region" in entry.maps:
            truth = truth * (entry.maps["region"].labels(t, None, split=False) > 0)
        if evaluation.comparison is None:
            evaluation.add(Overlap.between(_segment_time_point(predictor, entry, t), truth))
        else:
            loaded = replace(entry.read(t), labels=truth)
            with naming(entry):
                overlaps = overlaps_of_every_method(model, loaded)
            evaluation.add(overlaps["policy"])
            evaluation.comparison.add(overlaps)

    evaluation.failures.extend(_score_each(time_points, score, on_progress))
    if not evaluation.rands:
        raise InputError(f"No image could be scored. {evaluation.failures[0]}")
    return evaluation


def _score_each(
    time_points: Sequence[tuple[Any, ...]], score: Callable[..., None], on_progress: Progress | None
) -> list[str]:
    """Give a line for each time point that cannot be scored."""
    failures = []
    for done, time_point in enumerate(time_points, start=1):
        try:
            score(*time_point)
        except InputError as error:
            failures.append(str(error))
        if on_progress:
            on_progress(done, len(time_points))
    return failures


def _segment_time_point(predictor: "Segmenter", entry: ListedImage, t: int) -> NDArray[np.int32]:
    """Give the labels that `predict` would write."""
    with naming(entry):
        check_fits(entry.source, predictor.config)
    tiles, labels, count = plan_tiles(entry.source, predictor.config), np.zeros(entry.source.shape, np.int32), 0
    exposure = expose(predictor.config, entry, t, tiles, Workers())
    for tile in tiles:
        piece, _ = segment_tile(predictor, entry, t, tile, exposure)
        piece = piece.beside(labels[piece.window] > 0)
        np.copyto(labels[piece.window], piece.labels + count, where=piece.labels > 0)
        count += len(piece)
    return labels


def _means(scores: list[VariationOfInformation] | list[AdaptedRand]) -> dict[str, float]:
    return {name: fmean(getattr(score, name) for score in scores) for name in scores[0]._fields}
