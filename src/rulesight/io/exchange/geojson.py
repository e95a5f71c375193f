"""Write outlines and measurements as GeoJSON, with the properties that QuPath gives its detections."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from rulesight.atomic import atomic_path
from rulesight.io.exchange.outlines import Outline

_OPENING = b'{"type":"FeatureCollection","software":"rulesight","features":['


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
