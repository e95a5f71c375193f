"""Link the objects of a time-lapse into tracks, the surest links first."""

import numpy as np
from scipy import sparse

from rulesight.tasks.segment.answers.assignment import Rows, assign
from rulesight.tasks.segment.answers.divisions import add_divisions, drop_fleeting_daughters
from rulesight.tasks.segment.answers.motion import LONGEST_STEP, Detections, Motion

_CUTOFF = 20.0  # in squared standard deviations


def link(objects: Detections, motion: Motion) -> Rows:
    """Give each object's row at its last sighting, or its mother's, or -1."""
    previous, steps = np.full(len(objects.frames), -1), range(1, LONGEST_STEP + 1)
    widest = motion.reach / _CUTOFF**0.5
    for step in steps:
        for spread in motion.spread, widest:
            _add_links(objects, previous, step, spread, motion.size_spread, motion.reach)
    add_divisions(objects, motion, previous)
    # Only now may sizes differ freely, or a mother would go on as one of her daughters.
    for step in steps:
        _add_links(objects, previous, step, 1.1 * widest, 1.0, motion.reach)
    drop_fleeting_daughters(objects, previous)
    return previous


def _add_links(objects: Detections, previous: Rows, step: int, spread: float, size_spread: float, reach: float) -> None:
    """Link the ends of tracks to the starts that come `step` frames later. A random walk spreads with its root."""
    points = np.column_stack([objects.places / (spread * step**0.5), objects.log_sizes / size_spread])
    is_end = ~np.isin(np.arange(len(previous)), previous)
    for earlier, later in zip(objects.by_frame, objects.by_frame[step:], strict=False):
        ends, starts = earlier[is_end[earlier]], later[previous[later] < 0]
        if len(ends) and len(starts):
            from_, to = assign(points[ends], points[starts], _CUTOFF)
            ends, starts = ends[from_], starts[to]
            is_near = np.linalg.norm(objects.places[ends] - objects.places[starts], axis=1) <= reach * step**0.5
            previous[starts[is_near]] = ends[is_near]


def number_tracks(previous: Rows) -> tuple[Rows, Rows]:
    """Give each object's track, from 0 in the order of their starts, and each track's parent or -1.

    Examples:
        >>> [each.tolist() for each in number_tracks(np.array([-1, 0, 1, 1, 3]))]
        [[0, 0, 1, 2, 2], [-1, 0, 0]]
    """
    count = len(previous)
    goes_on = (previous >= 0) & (np.bincount(previous + 1)[previous + 1] == 1)
    graph = sparse.coo_array((np.ones(goes_on.sum()), (previous[goes_on], np.flatnonzero(goes_on))), (count, count))
    tracks = sparse.csgraph.connected_components(graph, directed=False)[1].astype(np.intp)
    mothers = previous[~goes_on]
    return tracks, np.where(mothers >= 0, tracks[mothers], -1)
