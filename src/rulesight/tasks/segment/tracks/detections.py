"""The objects of a time-lapse as the linker sees them, and how their whole field moves from frame to frame."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.ndimage import median_filter
from scipy.spatial import KDTree

from rulesight.tasks.batch import spread_indices

Rows = NDArray[np.intp]
Floats = NDArray[np.float64]
Marks = NDArray[np.bool_]
_FEWEST = 5  # objects; the common motion of fewer may as well be their own
_SAMPLE, _VOTERS, _PEAKS = 400, 100, 4


@dataclass(frozen=True)
class Detections:
    """Objects in the order of the frames. Lengths are in pixel widths along every axis."""

    frames: Rows
    places: Floats  # (N, 2) or (N, 3)
    diameters: Floats
    # Its modulus is the logarithm of length over width, and its argument twice the long axis's angle from y towards x.
    # So the stretches of two ellipses are near each other if the ellipses are alike. It is 0 in a stack.
    stretch: NDArray[np.complex128]
    brightness: Floats  # (N, channels), in logarithms
    margins: Floats  # from the centre to the nearest edge of the image
    is_cut: Marks  # by an edge, so that size and shape say little

    @classmethod
    def of(cls, table: pd.DataFrame, shape: tuple[int, ...], pixel_size: tuple[float, ...] | None = None) -> Self:
        """Take rows of objects.csv in the order of time, and the shape of a frame."""
        places, diameters = table[["z_px", "y_px", "x_px"][-len(shape) :]].to_numpy(), table["diameter_px"].to_numpy()
        spacing = np.divide(pixel_size, pixel_size[-1]) if pixel_size else 1
        margins = np.minimum(places, np.subtract(shape, places)) * spacing
        is_cut = table["flags"].str.contains("border").to_numpy(bool)
        if len(shape) == 3 and is_cut.sum() > len(is_cut) / 2:  # a thin stack, whose top and bottom cut nearly all
            margins = margins[:, 1:]
            is_cut = is_cut & (margins.min(1) < diameters)
        eccentricity, angle = table.reindex(columns=["eccentricity", "orientation_deg"]).fillna(0).to_numpy().T
        # A line one pixel wide has an eccentricity of 1, though its width is not 0.
        elongation = np.minimum(
            -np.log(np.maximum(1 - eccentricity**2, 1e-9)) / 2, 2 * np.log(np.maximum(diameters, 1))
        )
        means = table.filter(regex=r"c\d+_mean").dropna(axis=1)
        brightness = pd.DataFrame(np.log(means.loc[:, (means > 0).all()]))
        brightness -= brightness.groupby(table["t"]).transform("median")  # which undoes bleaching and flicker
        stretch = elongation * np.exp(2j * np.radians(angle))
        frames = table["t"].to_numpy()
        return cls(frames, places * spacing, diameters, stretch, brightness.to_numpy(float), margins.min(1), is_cut)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: slice | Rows) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in self.__dataclass_fields__})

    @property
    def ndim(self) -> int:
        return int(self.places.shape[1])

    @cached_property
    def log_sizes(self) -> Floats:
        return self.ndim * np.log(self.diameters)

    @cached_property
    def sizes(self) -> Floats:
        return self.diameters**self.ndim

    @cached_property
    def elongation(self) -> Floats:
        return np.abs(self.stretch)

    @cached_property
    def heading(self) -> NDArray[np.complex128]:
        """The direction of the long axis, as y + ix."""
        return np.exp(0.5j * np.angle(self.stretch))

    @cached_property
    def lengths(self) -> Floats:
        return self.diameters * np.exp(self.elongation / 2)

    @cached_property
    def are_markers(self) -> bool:
        """Whether they are dots of one size, as are drawn on clicked centres, whose looks say nothing of the cells."""
        is_usual = (abs(self.log_sizes - np.median(self.log_sizes)) < 0.04) & (self.elongation < 0.1)
        return bool(is_usual.mean() > 0.8 and len(self) >= 10 * len(self.by_frame))

    @cached_property
    def by_frame(self) -> list[slice]:
        """The rows of each frame that has objects."""
        starts = np.flatnonzero(np.diff(self.frames, prepend=-1)).tolist()
        return [slice(*ends) for ends in pairwise([*starts, len(self)])]

    @cached_property
    def turns(self) -> Rows:
        """The frames, counted without the empty ones, which say nothing about any one object."""
        return np.cumsum(np.diff(self.frames, prepend=self.frames[:1]) > 0)

    def widths(self, rows: Rows, ways: Floats) -> Floats:
        """Give the distance across each of these objects, through its centre, along a vector."""
        if self.ndim == 3:
            return self.diameters[rows]
        mean, directed = self._ellipses
        return np.asarray(self.diameters[rows] / np.sqrt(mean[rows] - (directed[rows] * axis_of(ways).conj()).real))

    @cached_property
    def _ellipses(self) -> tuple[Floats, NDArray[np.complex128]]:
        """The second moments over those of a disc of equal area: their mean, and their part that has a direction."""
        return np.cosh(self.elongation), np.sinh(self.elongation) * self.heading**2

    def joined(self, these: Rows, those: Rows) -> Self:
        """Give the objects that pairs would be if each pair shared an outline."""
        a, b = self[these], self[those]
        log_sizes = np.logaddexp(a.log_sizes, b.log_sizes)
        share, apart = np.exp(a.log_sizes - log_sizes), a.places - b.places
        directed = share * (1 - share) * as_complex(apart) ** 2 / 2
        mean = np.abs(directed)
        for each, weight in (a, share * a.diameters**2 / 16), (b, (1 - share) * b.diameters**2 / 16):
            mean, directed = mean + weight * each._ellipses[0], directed + weight * each._ellipses[1]
        stretch = np.arctanh(np.abs(directed) / mean) * np.exp(1j * np.angle(directed))
        return replace(
            a,
            places=b.places + share[:, None] * apart,
            diameters=np.exp(log_sizes / self.ndim),
            stretch=stretch * (self.ndim == 2),
            brightness=b.brightness + share[:, None] * (a.brightness - b.brightness),
            is_cut=a.is_cut | b.is_cut,
        )


class Finder:
    """Finds the objects near given places in given frames, among some of a time-lapse's."""

    _APART = 1e7  # pixels between frames, so that one tree serves them all

    def __init__(self, objects: Detections, rows: Rows) -> None:
        self._rows = np.append(rows, -1)
        points = np.column_stack([objects.turns[rows] * self._APART, objects.places[rows]])
        self._tree = KDTree(points, balanced_tree=False)

    def nearest(self, turns: Rows, places: Floats, count: int, reach: float = _APART / 2) -> tuple[Rows, Floats]:
        """Give rows and distances (places, count), which are -1 and infinite where there are fewer in reach."""
        points = np.column_stack([turns * self._APART, places])
        distances, found = self._tree.query(points, range(1, count + 1), distance_upper_bound=reach)
        return self._rows[found], distances

    def closest(self, turns: Rows, places: Floats, reach: float = _APART / 2) -> tuple[Rows, Floats]:
        rows, distances = self.nearest(turns, places, 1, reach)
        return rows[:, 0], distances[:, 0]


def as_complex(vectors: Floats) -> NDArray[np.complex128]:
    return np.asarray(vectors[:, -2] + 1j * vectors[:, -1])


def axis_of(vectors: Floats) -> NDArray[np.complex128]:
    """Give directions as in `stretch`: with a modulus of 1, and the same for a vector and its opposite."""
    squares = as_complex(vectors) ** 2
    return np.asarray(squares / (np.abs(squares) + 1e-12))


def norms(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("...i,...i", vectors, vectors)))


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
    n_frames = np.asarray(np.diff(np.unique(objects.frames), prepend=0), np.float64)
    sudden = (common - steady) * n_frames[:, None]
    return sudden * (norms(sudden) > np.maximum(3 * noise, 1))[:, None], float(norms(steady[is_known].mean(0)))
