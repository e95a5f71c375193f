"""Turn raw pixels and labels into pictures for people: display scaling and outlines."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

PLAIN_COLOURS = ((0, 229, 255), (80, 255, 130), (90, 140, 255), (200, 150, 255))
FLAGGED_COLOURS = ((255, 150, 0), (255, 235, 0), (255, 70, 50))


def to_display(pixels: NDArray[Any], white: float = 99.9) -> NDArray[np.uint8]:
    """Stretch a YX or YXC plane to 8-bit RGB. Three channels are shown as colours, any other number as their mean.

    `white` is the percentile that is shown as white.
    """
    values = np.atleast_3d(pixels).astype(np.float32)
    if values.shape[-1] != 3:
        values = values.mean(axis=-1, keepdims=True)
    low, high = np.percentile(values, (0.1, white))
    if high == low:  # a few small objects on a flat background
        low, high = values.min(), values.max()
    scaled = np.clip((values - low) / ((high - low) or 1), 0, 1)
    return np.broadcast_to(np.rint(255 * scaled), (*values.shape[:2], 3)).astype(np.uint8)


def draw_outlines(
    picture: NDArray[np.uint8], labels: NDArray[np.integer], flagged: NDArray[np.bool_] | None = None, *, zoom: int = 1
) -> NDArray[np.uint8]:
    """Draw a line just inside each object, in a colour that differs from those of the objects it touches.

    Args:
        picture: (Y, X, 3), as from `to_display`.
        labels: (Y, X), with 0 for background and 1..N for objects.
        flagged: (N,). These objects get warm colours, the others cool ones.
        zoom: Enlarges the picture. The lines stay one pixel wide.

    Returns:
        A new picture (zoom * Y, zoom * X, 3).
    """
    colours = choose_colours(labels, flagged)
    picture = picture.repeat(zoom, axis=0).repeat(zoom, axis=1)
    labels = labels.repeat(zoom, axis=0).repeat(zoom, axis=1)
    outline = _rims(labels)
    picture[outline] = colours[labels[outline]]
    return picture


def _rims(labels: NDArray[np.integer]) -> NDArray[np.bool_]:
    around = np.pad(labels, 1)
    neighbours = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
    return (labels > 0) & np.any([labels != neighbour for neighbour in neighbours], axis=0)


def choose_colours(labels: NDArray[np.integer], flagged: NDArray[np.bool_] | None) -> NDArray[np.uint8]:
    """Give each object in turn the first colour of its palette that the fewest of its neighbours have."""
    touching: dict[int, set[int]] = {label: set() for label in np.unique(labels[labels > 0]).tolist()}
    for first, second in ((labels[:-1], labels[1:]), (labels[:, :-1], labels[:, 1:])):
        contact = (first != second) & (first > 0) & (second > 0)
        for one, other in zip(first[contact].tolist(), second[contact].tolist(), strict=True):
            touching[max(one, other)].add(min(one, other))
    colours = [(0, 0, 0)] * (int(labels.max()) + 1)
    for label, earlier in touching.items():
        palette = FLAGGED_COLOURS if flagged is not None and flagged[label - 1] else PLAIN_COLOURS
        colours[label] = min(palette, key=[colours[neighbour] for neighbour in earlier].count)
    return np.array(colours, np.uint8)
