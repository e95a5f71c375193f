"""Scoring a batch against the reference labels or dots of `--truth`."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rulesight.io.listing.marks import read_dots
from rulesight.metrics.instances import Matches, match_dots, match_objects
from rulesight.metrics.overlap import Overlap
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.batch.pieces import owned_by
from rulesight.tasks.segment.images.listed import ImageList, ListedImage
from rulesight.tiling import Tile, Window

_THRESHOLDS = (0.5, 0.75)
_DOTS = "dots"


def with_dots(listed: ImageList, truth: Path) -> ImageList:
    """People count only some images by hand, so the others are not scored."""
    dots = read_dots([entry.source for entry in listed.entries], truth)
    items = [
        replace(each, dots=dots.get(each.source.id)) if isinstance(each, ListedImage) else each for each in listed.items
    ]
    if len(dots) == len(listed.entries):
        return replace(listed, items=items)
    note = f"--truth has dots for {len(dots):,} of the {len(listed.entries):,} images, and only those are scored."
    return replace(listed, items=items, warnings=[*listed.warnings, note])


def _within(places: NDArray[np.intp], window: Window) -> NDArray[np.intp]:
    starts, stops = np.transpose([(part.start, part.stop) for part in window])
    return places[((places >= starts) & (places < stops)).all(1)] - starts


def _matches_of_dots(
    dots: NDArray[np.intp], labels: NDArray[np.int32], tile: Tile, region: NDArray[np.bool_] | None
) -> list[int]:
    dots = _within(dots, tile.window)
    dots = dots if region is None else dots[region[*dots.T]]
    hits, false, _ = astuple(match_dots(labels[*dots.T], int(labels.max())))
    return [hits, false, len(_within(dots, tile.core_in_window)) - hits]


def matches_in(entry: ListedImage, t: int, labels: NDArray[np.int32], tile: Tile) -> dict[str, list[int]]:
    """Count true positives, false positives and false negatives, such that they add up over a time point's tiles.

    Args:
        labels: The objects that the tile owns, in its window.
    """
    window = None if tile.is_whole else tile.window
    if entry.dots is None and "labels" not in entry.maps:
        return {}
    region = entry.maps["region"].labels(t, window, split=False) > 0 if "region" in entry.maps else None
    if entry.dots is not None:
        dots = entry.dots[entry.dots[:, 0] == t, 1:]
        is_counted = len(dots) or entry.source.n_time_points == 1
        return {_DOTS: _matches_of_dots(dots, labels, tile, region)} if is_counted else {}
    truth = entry.maps["labels"].labels(t, window) * (1 if region is None else region)
    found = match_objects(Overlap.between(labels, truth), _THRESHOLDS)
    counts = np.array([astuple(matches) for matches in found.values()])
    if not tile.is_whole:
        counts[:, 2] = owned_by(tile, renumbered(truth)).sum() - counts[:, 0]
    return dict(zip(map(str, found), counts.tolist(), strict=True))


def accuracy_lines(totals: Mapping[str, Matches]) -> list[str]:
    return [
        f"{'By the dots' if key == _DOTS else f'At IoU {key}'}: "
        f"precision {each.precision:.3f}, recall {each.recall:.3f}, F1 {each.f1:.3f}"
        for key, each in totals.items()
    ]
