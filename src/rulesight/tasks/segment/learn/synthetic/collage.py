"""Images made of the user's own pixels: trusted objects pasted against one another, where the truth is then known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from rulesight.tasks.segment.arrays.native import distance_to_zero, smooth
from rulesight.tasks.segment.learn.synthetic.images import SIDE, TrainingImage
from rulesight.tasks.segment.learn.synthetic.scatter import overlap_windows
from rulesight.tasks.segment.learn.synthetic.textures import Field, direction, log_uniform, texture

_MARGIN = 4
_ATTEMPTS = 8


@dataclass(frozen=True)
class PseudoLabelled:
    """A real tile, labelled by the model."""

    channels: Field  # (1 or 3, *sides)
    labels: NDArray[np.int32]
    known: NDArray[np.bool_]  # false on and round the objects that are not trusted


@dataclass(frozen=True)
class Cutout:
    """One trusted object with a margin."""

    rise: Field  # above its ground, fading to 0 in the margin
    ground: Field  # of each channel
    mask: NDArray[np.bool_]


def _median(channels: Field, where: NDArray[np.bool_]) -> Field:
    return np.median(channels[:, where], axis=1).reshape(-1, *[1] * where.ndim)


def cut_out(labelled: PseudoLabelled, wanted: Sequence[int]) -> Iterator[Cutout]:
    """Cut out those of the wanted objects that stand clear of all others."""
    boxes = ndimage.find_objects(labelled.labels)
    for label in wanted:
        window = tuple(slice(max(part.start - _MARGIN, 0), part.stop + _MARGIN) for part in boxes[label - 1])
        labels, image = labelled.labels[window], labelled.channels[:, *window]
        away = distance_to_zero(labels != label)
        rim = (away > _MARGIN - 1.5) & (away <= _MARGIN)
        if rim.any() and not labels[(away > 0) & (away <= _MARGIN)].any():
            ground = _median(image, rim)
            yield Cutout((image - ground) * np.clip((_MARGIN - away) / 2, 0, 1), ground, labels == label)


def _paste(rng: np.random.Generator, image: Field, labels: NDArray[np.int32], cutout: Cutout, dark: bool) -> None:
    """Lay a cutout, mirrored and turned, against an object of the image if there is one."""
    mirrored = tuple(axis for axis in range(-labels.ndim, 0) if rng.random() < 0.5)
    rise, mask = np.flip(cutout.rise, mirrored), np.flip(cutout.mask, mirrored)
    if rng.random() < 0.5:
        rise, mask = rise.swapaxes(-1, -2), mask.swapaxes(-1, -2)
    taken, sizes = np.argwhere(labels), np.bincount(labels.ravel())
    for _ in range(_ATTEMPTS):
        start = taken[rng.integers(len(taken))] if len(taken) else rng.integers(0, labels.shape)
        step = 1.5 * direction(rng, labels.ndim)
        most = rng.uniform(0.01, 0.15)
        # It slides outwards until it barely overlaps.
        for distance in range(max(mask.shape)):
            window, own = overlap_windows(labels.shape, mask.shape, start + distance * step)
            covered = np.bincount(labels[window][mask[own]], minlength=len(sizes))
            if covered[1:].sum() <= most * mask.sum() and (covered[1:] <= 0.25 * sizes[1:]).all():
                break
        free = labels[window] == 0
        if covered[0] < 0.3 * mask.sum():
            continue
        ground = _median(image[:, *window], free & mask[own])
        # A dark object takes a share of the light that reaches it.
        gain = max(1 - ground.mean(), 0) / max(1 - cutout.ground.mean(), 0.05) if dark else 1
        if not 0.4 < gain < 2.5:
            continue
        before, added = (image[:, *window] - ground) * (smooth(~free, 1.0) > 0.05), gain * rise[:, *own]
        if len(added) > len(before):  # A cutout in colour may fall on a grey image.
            added = added.mean(0, keepdims=True)
        image[:, *window] += added - rng.uniform(0.6, 1) * np.clip(added, 0, np.maximum(before, 0))
        nearer = distance_to_zero(mask[own]) > distance_to_zero(~free) * (rng.random() < 0.7)
        labels[window][mask[own] & (free | nearer)] = len(sizes)
        return


def collages(
    rng: np.random.Generator, pseudo_labelled: Sequence[PseudoLabelled], cutouts: Sequence[Cutout], dark: bool
) -> Iterator[TrainingImage]:
    """Give pieces of the tiles without end, more crowded and a little worse than they are."""
    while True:
        labelled = pseudo_labelled[int(rng.integers(len(pseudo_labelled)))]
        side = SIDE[labelled.labels.ndim]
        starts = np.clip(
            rng.integers(0, labelled.labels.shape) - side // 2,
            0,
            np.maximum(np.subtract(labelled.labels.shape, side), 0),
        )
        window = tuple(slice(start, start + side) for start in starts)
        image, labels = labelled.channels[:, *window].copy(), labelled.labels[window].copy()
        for _ in range(rng.integers(0, 6) if cutouts else 0):
            _paste(rng, image, labels, cutouts[int(rng.integers(len(cutouts)))], dark)
        # What the model got right on the clean image, it must learn to get right on a worse one.
        if rng.random() < 0.3:
            blur = rng.uniform(0.4, 1)
            image = np.stack([smooth(channel, blur) for channel in image])
        image += log_uniform(rng, 0.003, 0.04) * texture(rng, labels.shape, log_uniform(rng, 0.5, 2))
        yield TrainingImage.of(image, labels, labelled.known[window])
