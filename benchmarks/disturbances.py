"""What `find` loses to padding, a gap, a container or an outlier, and what it invents on bare ground."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from harness import DATA, header, print_tables, show, with_means
from jobs import KINDS, finder, labelled
from scipy import ndimage

import rulesight
from rulesight.metrics.instances import InstanceScores

IMAGES_OF_A_KIND = 1
SPARSE_KINDS = "emps", "nuclei_dsb"
EMBRYO = 25, 60  # the diameters of its nuclei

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


def _bare_fields() -> Iterator[tuple[str, list[np.ndarray]]]:
    rng = np.random.default_rng(0)

    def noise(blur: float) -> np.ndarray:
        smooth = ndimage.gaussian_filter(rng.normal(size=(384, 384)), blur)
        return smooth / smooth.std()

    yield "Smoothed noise", [noise(blur) for blur in (1, 2, 4, 6)]
    yield "Grain in uneven light", [np.exp(0.1 * noise(blur) + 0.2 * noise(60)) for blur in (0.7, 1.5, 3, 5)]
    yield "Photons from a mottled ground", [rng.poisson(20 * np.exp(0.15 * noise(blur))) for blur in (2, 4, 8, 16)]


def bare_ground() -> None:
    header("Four empty fields of", "Objects, if called bright", "If called dark", "With no flag")
    for name, fields in _bare_fields():
        ways = {"diameter": (12, 36), "objects": "bright"}, {"diameter": (12, 36), "objects": "dark"}, {}
        with rulesight.watch(on_note=lambda _: None):
            show(name, [sum(rulesight.find(field, **said).count for field in fields) for said in ways])
    header("Real fields whose objects cover under 5%", "Images", "True objects", "Found", "Of those, on bare ground")
    for kind in SPARSE_KINDS:
        model, counts = finder(kind), []
        for source in [each for each in labelled(kind) if np.mean(each.labels > 0) < 0.05][:8]:
            found = model.segment(source)
            covered = ndimage.mean(source.labels > 0, found.labels, np.arange(found.count) + 1) if found.count else []
            counts.append([1, len(np.unique(source.labels)) - 1, found.count, np.sum(np.less(covered, 0.1))])
        show(kind, np.sum(counts, 0).tolist())
    header("A fly embryo with four nuclei", "Frames", "Objects in each")
    frames = sorted(DATA.glob("assays/cp_examples/drosophila/*.tif"))
    counts = [rulesight.find(path, EMBRYO, objects="bright").count for path in frames]
    show("drosophila", [len(frames), f"{min(counts)} to {max(counts)}, median {np.median(counts):g}"])


if __name__ == "__main__":
    print_tables(__doc__, disturbances, bare_ground)
