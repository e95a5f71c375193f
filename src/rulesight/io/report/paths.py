"""Outlines as the paths of an SVG picture, which stay sharp at any zoom."""

import numpy as np
from numpy.typing import NDArray

from rulesight.io.exchange.outlines import Ring, trace


def outline_paths(labels: NDArray[np.integer]) -> dict[int, str]:
    """Give the path of each object in a plane, in pixels.

    Examples:
        >>> outline_paths(np.array([[0, 4, 4]]))
        {4: 'M1 0h2v1h-2z'}
    """
    return {each.label: "".join(_ring(ring) for piece in each.pieces for ring in piece) for each in trace(labels)}


def _ring(corners: Ring) -> str:
    steps = "".join(f"h{x}" if x else f"v{y}" for x, y in np.diff(corners, axis=0).tolist())
    return f"M{corners[0, 0]} {corners[0, 1]}{steps}z"


def circles_path(places: NDArray[np.floating], radius: float) -> str:
    """Give one path with a circle round each (y, x)."""
    arcs = f"a{radius:g} {radius:g} 0 1 0 0 .01"
    return "".join(f"M{x + radius:.1f} {y:.1f}{arcs}" for y, x in places.tolist())
