"""How the whole field moves from frame to frame: found before any link is known, and judged once the links are."""

from itertools import pairwise

import numpy as np
from scipy.ndimage import median_filter
from scipy.spatial import KDTree

from rulesight.tasks.batch import spread_indices
from rulesight.tasks.segment.tracks.detections import Detections, Floats, Rows, norms

_FEWEST = 5  # objects; the common motion of fewer may as well be their own
_SAMPLE, _VOTERS, _PEAKS = 400, 100, 4


def field_shifts(objects: Detections) -> Floats:
    """Give the shift of each frame with objects against the one before."""
    shifts = [_shift(objects[earlier], objects[later]) for earlier, later in pairwise(objects.by_frame)]
    return np.array([np.zeros(objects.ndim), *shifts])


def _shift(earlier: Detections, later: Detections) -> Floats:
    still = np.zeros(earlier.ndim)
    if min(len(earlier), len(later)) < _FEWEST:
        return still
    tree, sample = KDTree(later.places), earlier[np.array(spread_indices(len(earlier), _SAMPLE))]
    tolerance = max(float(np.median(tree.query(sample.places, 3)[0][:, 1:].mean(1))) / 5, 1.0)

    def refined(shift: Floats) -> tuple[float, Floats]:
        """Give how many objects find their like after a shift near this one, and that shift."""
        for _ in range(3):
            nearest = tree.query(sample.places + shift)[1]
            steps = later.places[nearest] - sample.places
            shift = np.median(steps, axis=0)
        misfit = (norms(steps - shift) / tolerance) ** 2 + ((later.log_sizes[nearest] - sample.log_sizes) / 0.4) ** 2
        error = np.median(norms(steps - shift)) / len(sample) ** 0.5
        return float(np.exp(-misfit / 2).sum()), shift if norms(shift) > 4 * error else still

    matched, shift = refined(still)
    if matched > 0.7 * len(sample):
        return shift
    # Each pair of objects votes for the shift between them, and only the true pairs agree.
    voters = sample.places[spread_indices(len(sample), _VOTERS)]
    near = tree.query(voters, min(len(later), 500))[1]
    votes = (later.places[near] - voters[:, None]).reshape(-1, earlier.ndim)
    boxes = np.round(votes / (1.5 * tolerance)) @ 1e5 ** np.arange(earlier.ndim)
    _, first, counts = np.unique(boxes, return_index=True, return_counts=True)
    best, jump = max((refined(votes[row]) for row in first[np.argsort(-counts)[:_PEAKS]]), key=lambda each: each[0])
    return jump if best > matched + max(2 * matched**0.5, 0.2 * len(sample), 3) else shift


def stage_jumps(objects: Detections, previous: Rows) -> tuple[Floats, float]:
    """Give the sudden shift of each frame with objects, and the usual speed that all objects have in common.

    Only what is sudden is surely the stage's. A steady common motion may be drift, or a sheet of cells that migrates.
    """
    common, noise = np.zeros((len(objects.by_frame), objects.ndim)), np.full(len(objects.by_frame), np.inf)
    for turn, rows in enumerate(objects.by_frame):
        before = previous[rows]
        is_linked = (before >= 0) & (objects.turns[before] == turn - 1)
        if is_linked.sum() >= _FEWEST:
            steps = (objects.places[rows] - objects.places[before])[is_linked]
            steps /= objects.frames[rows.start] - objects.frames[rows.start - 1]
            common[turn] = np.median(steps, axis=0)
            noise[turn] = np.median(norms(steps - common[turn]))
    if not (is_known := np.isfinite(noise)).any():
        return common, 0.0
    steady = common.copy()
    steady[is_known] = median_filter(common[is_known], size=(7, 1), mode="mirror")
    n_frames: Rows = np.diff(np.unique(objects.frames), prepend=0)
    sudden = (common - steady) * n_frames[:, None]
    return sudden * (norms(sudden) > np.maximum(3 * noise, 1))[:, None], float(norms(steady[is_known].mean(0)))
