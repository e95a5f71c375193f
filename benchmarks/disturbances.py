"""What `find` loses when a picture holds more than the specimen: padding, a gap, a container or an outlier."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from harness import header, print_tables, show, with_means
from jobs import KINDS, finder, labelled
from scipy import ndimage

from rulesight.metrics.instances import InstanceScores

IMAGES_OF_A_KIND = 2

Field = tuple[np.ndarray, np.ndarray]  # pixels (Y, X, C) as floats, and labels


def _darkest(pixels: np.ndarray) -> float:
    """Give a zero that lies as far below the picture as a camera's offset may put it."""
    return pixels.min() - 0.5 * np.ptp(pixels)


def _padded(pixels: np.ndarray, labels: np.ndarray, value: float) -> Field:
    width = len(labels) // 4
    return np.pad(pixels, [(width, width)] * 2 + [(0, 0)], constant_values=value), np.pad(labels, width)


def _covered(pixels: np.ndarray, labels: np.ndarray, mask: np.ndarray, values: np.ndarray | float) -> Field:
    return np.where(mask[..., None], values, pixels), labels * ~mask


def _gap(pixels: np.ndarray, labels: np.ndarray) -> Field:
    """A tile of a mosaic is missing, and a wedge is left from a rotation."""
    y, x = np.indices(labels.shape) / np.reshape(labels.shape, (2, 1, 1))
    return _covered(pixels, labels, (abs(y - 0.5) < 0.17) & (abs(x - 0.5) < 0.17) | (y < 0.2 * x), _darkest(pixels))


def _container(pixels: np.ndarray, labels: np.ndarray) -> Field:
    """Only a round field is lit, and the camera's noise goes on outside it."""
    y, x = np.indices(labels.shape) / np.reshape(labels.shape, (2, 1, 1))
    outside = np.hypot(y - 0.5, x - 0.5) > 0.48
    dark = np.random.default_rng(0).normal(_darkest(pixels), 0.01 * np.ptp(pixels), pixels.shape)
    lit = ndimage.gaussian_filter(1.0 * ~outside, 1.5)[..., None]
    return lit * pixels + (1 - lit) * dark, labels * ~outside


def _speck(pixels: np.ndarray, labels: np.ndarray) -> Field:
    """Dirt over a hundredth of the picture is twenty times as bright as anything else."""
    y, x = np.indices(labels.shape) / np.reshape(labels.shape, (2, 1, 1))
    speck = np.hypot(y - 0.3, x - 0.3) < 0.056
    glare = 20 * np.ptp(pixels) * np.random.default_rng(0).uniform(0.9, 1, labels.shape) * speck
    return pixels + glare[..., None], labels * ~speck


DISTURBANCES = {
    "Plain": lambda pixels, labels: (pixels, labels),
    "Black padding": lambda pixels, labels: _padded(pixels, labels, _darkest(pixels)),
    "White padding": lambda pixels, labels: _padded(pixels, labels, pixels.max() + 0.5 * np.ptp(pixels)),
    "Gaps": _gap,
    "A round field": _container,
    "A bright speck": _speck,
}


def disturbances() -> None:
    header("Kind", *DISTURBANCES)
    rows = []
    for kind in KINDS:
        predictor, totals = finder(kind), defaultdict(InstanceScores)
        for source in labelled(kind)[:IMAGES_OF_A_KIND]:
            for name, disturb in DISTURBANCES.items():
                pixels, labels = disturb(source.image.pixels.astype(np.float32), source.labels)
                image = replace(source.image, pixels=pixels.astype(np.float32))
                disturbed = replace(source, image=image, labels=None, whole_shape=None)
                totals[name].add(predictor.segment(disturbed).labels, labels)
        rows.append(show(kind, [total.f1(0.5) for total in totals.values()]))
    with_means(rows)


if __name__ == "__main__":
    print_tables(__doc__, disturbances)
