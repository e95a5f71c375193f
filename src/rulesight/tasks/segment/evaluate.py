"""Score a predictor against a folder of images with reference labels."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.extras import require
from rulesight.metrics.instances import InstanceScores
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

if TYPE_CHECKING:
    from rulesight.tasks.segment.learn.compare import Comparison
    from rulesight.tasks.segment.model.segmenter import Segmenter

THRESHOLDS_IN_TEXT = (0.1, 0.3, 0.5, 0.6, 0.7, 0.75, 0.8, 0.9)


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


def evaluate(
    predictor: "Segmenter",
    data: Path,
    options: EvaluateOptions | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Segment `data`/images and compare with `data`/labels. A pair that cannot be used is listed as a failure.

    Raises:
        InputError: A folder or a label file is missing, or no pair at all can be used.
    """
    for folder in data, data / "images", data / "labels":
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Name a folder that holds images/ and labels/.")
    options = options or EvaluateOptions()
    inputs = list_inputs([data], options, predictor.config, labels=data / "labels")
    evaluation = Evaluation(failures=inputs.failures, warnings=inputs.warnings)
    if options.compare:
        require("--compare", "train", "torch")
        from rulesight.tasks.segment.learn.compare import Comparison, overlaps_of_every_method
        from rulesight.tasks.segment.learn.networks.run_model import read_model

        assert predictor.folder is not None
        model, evaluation = read_model(predictor.folder), replace(evaluation, comparison=Comparison())
    time_points = [(entry, t) for entry in inputs.entries for t in range(entry.source.n_time_points)]
    for done, (entry, t) in enumerate(time_points, start=1):
        try:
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
        except InputError as error:
            evaluation.failures.append(str(error))
        if on_progress:
            on_progress(done, len(time_points))
    if not evaluation.rands:
        raise InputError(f"No image could be scored. {evaluation.failures[0]}")
    return evaluation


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
