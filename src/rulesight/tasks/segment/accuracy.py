"""Scoring a batch against the reference labels of `--truth`."""

from collections.abc import Mapping
from dataclasses import astuple

import numpy as np
from numpy.typing import NDArray

from rulesight.metrics.instances import Matches, match_objects
from rulesight.metrics.overlap import Overlap
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.batch.pieces import owned_by
from rulesight.tasks.segment.images.listed import ListedImage
from rulesight.tiling import Tile

_THRESHOLDS = (0.5, 0.75)


def matches_in(entry: ListedImage, t: int, labels: NDArray[np.int32], tile: Tile) -> dict[str, list[int]]:
    """Count true positives, false positives and false negatives, such that they add up over a time point's tiles.

    Args:
        labels: The objects that the tile owns, in its window.
    """
    window = None if tile.is_whole else tile.window
    if (truth := entry.labels("labels", t, window)) is None:
        return {}
    if "region" in entry.maps:
        truth = truth * (entry.maps["region"].labels(t, window, split=False) > 0)
    found = match_objects(Overlap.between(labels, truth), _THRESHOLDS)
    counts = np.array([astuple(matches) for matches in found.values()])
    if not tile.is_whole:
        counts[:, 2] = owned_by(tile, renumbered(truth)).sum() - counts[:, 0]
    return dict(zip(map(str, found), counts.tolist(), strict=True))


def accuracy_lines(totals: Mapping[str, Matches]) -> list[str]:
    return [
        f"At IoU {iou}: precision {each.precision:.3f}, recall {each.recall:.3f}, F1 {each.f1:.3f}"
        for iou, each in totals.items()
    ]
