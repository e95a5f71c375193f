"""The objects of a time-lapse as points, and how much they usually move and change from frame to frame."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from rulesight.tasks.segment.answers.assignment import Floats, Rows

LONGEST_STEP = 3  # frames, so an object may be missed twice in a row


@dataclass(frozen=True)
class Detections:
    """At least one object, in the order of the frames. Lengths are in pixel widths along every axis."""

    frames: Rows
    places: Floats  # (N, 2) or (N, 3)
    diameters: Floats
    is_cut: NDArray[np.bool_]  # by an edge, so that the size says little

    @cached_property
    def log_sizes(self) -> Floats:
        return self.places.shape[1] * np.log(self.diameters)

    @cached_property
    def by_frame(self) -> list[Rows]:
        return np.split(np.arange(len(self.frames)), np.cumsum(np.bincount(self.frames))[:-1])


@dataclass(frozen=True)
class Motion:
    spread: float  # the standard deviation of a step along one axis
    size_spread: float  # that of a step of the size's logarithm
    reach: float  # the longest step
    is_ambiguous: bool  # steps are about as long as the way to the next object

    @classmethod
    def of(cls, objects: Detections, reach: float | None = None) -> Self:
        """Take each object's nearest in the next frame for itself, which most are."""
        places, diameter = objects.places, float(np.median(objects.diameters))
        found = []
        for now, following in pairwise(objects.by_frame):
            if len(now) and len(following):
                distances, nearest = KDTree(places[following]).query(places[now], 2)
                change = abs(objects.log_sizes[following[nearest[:, 0]]] - objects.log_sizes[now])
                found.append(np.column_stack([distances, change]))
        steps, runners_up, changes = np.concatenate(found).T if found else np.array([[0], [np.inf], [0]])
        step = float(np.quantile(steps, 0.75))
        return cls(
            max(step / 1.7, 0.05 * diameter),  # of a normal step, three quarters are within about 1.7 deviations
            max(1.5 * float(np.median(changes)), 0.08),
            reach or max(3 * step, diameter),
            bool(np.median(steps / np.maximum(runners_up, 1e-9)) > 0.5),
        )
