"""The objects of a time-lapse as the linker sees them: a place, a size, an ellipse and a brightness each."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

Rows = NDArray[np.intp]
Floats = NDArray[np.float64]
Marks = NDArray[np.bool_]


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
        if len(shape) == 3 and is_cut.mean() > 0.5:  # in a thin stack, the top and the bottom cut nearly everything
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
