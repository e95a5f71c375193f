"""Tell which new objects are daughters, and of whom.

laptrack's own splitting lets any new object branch off any track nearby, since it never sees the sister. Here a mother
and both daughters are judged together.
"""

import numpy as np
import pandas as pd

from rulesight.tasks.segment.answers.assignment import Floats, Rows, near_pairs
from rulesight.tasks.segment.answers.motion import LONGEST_STEP, Detections, Motion

_HIGHEST_COST = 16.0  # in squared standard deviations
_LARGEST_DAUGHTER = np.log(0.85)  # of her mother


def add_divisions(objects: Detections, motion: Motion, previous: Rows) -> None:
    """Point both daughters of each division at their mother, in `previous`."""
    families = _families(objects, motion, previous)
    costs, taken = _costs(objects, motion, *families.T), set[int]()
    for family in families[np.argsort(costs)[: np.count_nonzero(costs < _HIGHEST_COST)]].tolist():
        if taken.isdisjoint(family):
            taken.update(family)
            previous[family[1:]] = family[0]


def drop_fleeting_daughters(objects: Detections, previous: Rows) -> None:
    """A daughter that is seen only once is a speck, or a piece of an object that was cut in two for a frame."""
    n_next = np.bincount(previous + 1, minlength=len(previous) + 1)[1:]
    is_fleeting = (previous >= 0) & (n_next[previous] == 2) & (n_next == 0) & (objects.frames < objects.frames[-1])
    previous[is_fleeting] = -1


def _families(objects: Detections, motion: Motion, previous: Rows) -> Rows:
    """List a mother, a daughter without a past, and a sister that has none either or continues the mother's track."""
    places, by_frame = objects.places, objects.by_frame
    reach, pairs = motion.reach + float(np.median(objects.diameters)), [np.empty((0, 2), np.intp)]
    for t, rows in enumerate(by_frame):
        new = rows[previous[rows] < 0]
        for earlier in by_frame[max(t - LONGEST_STEP, 0) : t] if len(new) else ():
            daughters, mothers, _ = near_pairs(places[new], places[earlier], reach)
            pairs.append(np.column_stack([earlier[mothers], new[daughters]]))
    near = pd.DataFrame(np.concatenate(pairs), columns=["mother", "daughter"])
    linked = pd.DataFrame({"mother": previous, "daughter": np.arange(len(previous))})
    free = near[~near["mother"].isin(previous)]
    families = near.merge(pd.concat([linked, free]), on="mother").to_numpy(np.intp)
    return families[families[:, 1] != families[:, 2]]


def _costs(objects: Detections, motion: Motion, mothers: Rows, *daughters: Rows) -> Floats:
    """Daughters are alike, share their mother's size, and lie on either side of her."""
    pair = np.array(daughters)
    shares = objects.log_sizes[pair] - objects.log_sizes[mothers]
    moves = objects.places[pair] - objects.places[mothers]
    steps, diameters = objects.frames[pair] - objects.frames[mothers], objects.diameters[mothers]
    variance = motion.spread**2 * steps.max(0)
    costs = (
        (moves.mean(0) ** 2).sum(1) / (variance + (0.15 * diameters) ** 2)
        + (np.diff(moves, axis=0)[0] ** 2).sum(1) / (2 * variance + diameters**2)
        + np.logaddexp(*shares) ** 2 / (motion.size_spread**2 + 0.25**2)
        + (shares[0] - shares[1]) ** 2 / (motion.size_spread**2 + 0.25**2)
        + 2 * (steps - 1).sum(0)
    )
    # A cell that keeps its size and its place has only got a neighbour. So has one that slips over the edge.
    have_shrunk = (shares < _LARGEST_DAUGHTER).all(0) & ~objects.is_cut[pair].all(0)
    have_leapt = ((moves**2).sum(2) > 12 * variance).all(0) & ~objects.is_cut[pair].any(0)
    return np.where(have_shrunk | have_leapt, costs, np.inf)
