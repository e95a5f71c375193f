"""Trace objects along the edges of their pixels, so that filling gives back the labels, and write them as GeoJSON."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from skimage import measure

from rulesight.atomic import atomic_path

Ring = NDArray[np.int64]  # (corners, 2) of x and y. The last corner joins the first. No ring touches itself.
_OPENING = b'{"type":"FeatureCollection","software":"rulesight","features":['


@dataclass(frozen=True, eq=False)
class Outline:
    """One object in one slice. Coordinates are in pixels from the image's top left corner; z and t start at 0."""

    label: int
    row: int  # the object's place among those traced with it, and so in their measurements
    z: int
    t: int
    pieces: list[list[Ring]]  # for each, the outer ring (clockwise on screen) and then its holes (anticlockwise)


def trace(labels: NDArray[np.integer], origin: Sequence[int] | None = None, t: int = 0) -> list[Outline]:
    """Outline each object in each slice. Pixels that meet only at a corner are separate pieces.

    Args:
        labels: A YX or ZYX window of an image, with 0 for background and 1..K for objects.
        origin: Where the window starts in the image, along each of its axes.
        t: The time point.
    """
    if labels.ndim not in (2, 3) or (origin is not None and len(origin) != labels.ndim):
        raise ValueError(f"Cannot trace labels of shape {labels.shape} at the origin {origin}.")
    *_, z0, y0, x0 = 0, 0, 0, *map(int, origin or ())
    outlines = []
    for z, plane in enumerate(labels if labels.ndim == 3 else [labels], z0):
        objects: dict[int, list[list[Ring]]] = {}
        for label, rings in _pieces(plane, (x0, y0)):
            objects.setdefault(label, []).append(rings)
        outlines += [Outline(label, label - 1, z, int(t), objects[label]) for label in sorted(objects)]
    return outlines


def _pieces(plane: NDArray[np.integer], shift: tuple[int, int]) -> Iterator[tuple[int, list[Ring]]]:
    """Give the label and the rings of each connected piece."""
    if not plane.any():
        return
    piece, x, y, right, below, convex = _corners(measure.label(np.pad(plane, 1), connectivity=1))
    # Along one grid line, a piece's corners alternately open and close an edge, so sorting pairs them up.
    by_row, by_column = np.lexsort((right, x, y, piece)), np.lexsort((below, y, x, piece))
    along_row, along_column = np.empty_like(by_row), np.empty_like(by_row)
    for partner, order in (along_row, by_row), (along_column, by_column):
        partner[order] = order.reshape(-1, 2)[:, ::-1].ravel()
    following = np.where((right == below) == convex, along_row, along_column).tolist()
    points = np.column_stack([x, y]).astype(np.int64) + shift
    for _, group in itertools.groupby(_cycles(following, by_row.tolist()), lambda cycle: piece[cycle[0]]):
        cycles = list(group)
        top_left = cycles[0][0]  # a piece's first corner in reading order, which lies on its outer ring
        yield int(plane[y[top_left], x[top_left]]), [points[cycle] for cycle in cycles]


def _corners(pieces: NDArray[np.integer]) -> list[NDArray]:
    """Find where outlines turn, in an image of connected pieces with a margin of one pixel.

    Returns:
        For each corner: its piece, x and y; whether the pixel that it bends around lies to its right, and below it;
        and whether that pixel belongs to the piece.
    """
    across, down = pieces[:, 1:] != pieces[:, :-1], pieces[1:] != pieces[:-1]
    turning = (across[1:] | across[:-1]) & (down[:, 1:] | down[:, :-1])
    y, x = np.divmod(np.flatnonzero(turning), turning.shape[1])
    around = {(below, right): pieces[y + below, x + right] for below in (0, 1) for right in (0, 1)}
    found = []
    for (below, right), own in around.items():
        beside, stacked, opposite = around[below, 1 - right], around[1 - below, right], around[1 - below, 1 - right]
        # Where a piece meets itself at a corner, the rings bend around the two other pixels. Bending around its own
        # would give one ring that touches itself, which geometry libraries reject.
        outward = (own > 0) & (own != beside) & (own != stacked) & (own != opposite)
        inward = (beside > 0) & (beside == stacked) & (beside != own)
        for convex, chosen, piece in (True, outward, own), (False, inward, beside):
            found.append(np.broadcast_arrays(piece[chosen], x[chosen], y[chosen], right, below, convex))
    return [np.concatenate(column) for column in zip(*found, strict=True)]


def _cycles(following: list[int], starts: list[int]) -> Iterator[list[int]]:
    seen = bytearray(len(following))
    for corner in starts:
        cycle = []
        while not seen[corner]:
            seen[corner] = True
            cycle.append(corner)
            corner = following[corner]
        if cycle:
            yield cycle


class FeatureWriter:
    def __init__(self, file: IO[bytes], is_stack: bool) -> None:
        self._file, self._is_stack = file, is_stack
        self._separator = b"\n"

    def add(self, outlines: Iterable[Outline], measurements: Mapping[str, ArrayLike]) -> None:
        """Append a feature for each outline.

        Args:
            outlines: From one call of `trace`, on K objects.
            measurements: Columns (K,). A value that is not a finite number is left out.
        """
        columns = {name: np.asarray(values).tolist() for name, values in measurements.items()}
        for outline in outlines:
            row = {name: _number(values[outline.row]) for name, values in columns.items()}
            feature = {
                "type": "Feature",
                "geometry": self._geometry(outline),
                "properties": {
                    "objectType": "detection",
                    "name": str(outline.label),
                    "measurements": {name: value for name, value in row.items() if math.isfinite(value)},
                },
            }
            self._file.write(self._separator + json.dumps(feature, separators=(",", ":")).encode())
            self._separator = b",\n"

    def _geometry(self, outline: Outline) -> dict[str, Any]:
        polygons = [[[*ring.tolist(), ring[0].tolist()] for ring in piece] for piece in outline.pieces]
        geometry: dict[str, Any] = {"type": "MultiPolygon", "coordinates": polygons}
        if len(polygons) == 1:
            geometry = {"type": "Polygon", "coordinates": polygons[0]}
        if self._is_stack:
            geometry["plane"] = {"c": -1, "z": outline.z, "t": outline.t}
        return geometry


def _number(value: object) -> float:
    return float(value) if isinstance(value, int | float | np.number) else math.nan


@contextmanager
def write_geojson(path: Path, *, shape: Sequence[int], n_time_points: int = 1) -> Iterator[FeatureWriter]:
    """Collect the features of an image of YX or ZYX `shape`. The file appears when the block ends without an error."""
    with atomic_path(path, durable=False) as temporary, temporary.open("wb") as file:
        file.write(_OPENING)
        yield FeatureWriter(file, len(shape) == 3 or n_time_points > 1)
        file.write(b"\n]}\n")


def is_written_geojson(path: Path) -> bool:
    """Tell whether `write_geojson` wrote this file."""
    try:
        with path.open("rb") as file:
            return file.read(len(_OPENING)) == _OPENING
    except OSError:
        return False
