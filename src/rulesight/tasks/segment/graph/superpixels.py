"""Superpixels: pieces of the foreground small enough that none spans two objects."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.arrays.label_maps import shifted_pairs
from rulesight.tasks.segment.arrays.numbering import renumbered
from rulesight.tasks.segment.graph.evidence import Evidence
from rulesight.tasks.segment.graph.region_graph import Indices

_SMALLEST = 5  # pixels


def _neighbourhood_maximum(image: NDArray[np.float32]) -> NDArray[np.float32]:
    """Filter by the maximum over 3 pixels along each axis, several times as fast as SciPy does."""
    for first, second in shifted_pairs(image.ndim):
        source, image = image, image.copy()
        np.maximum(image[first], source[second], out=image[first])
        np.maximum(image[second], source[first], out=image[second])
    return image


def find_superpixels(evidence: Evidence) -> NDArray[np.int32]:
    """Flood the foreground from each peak of depth. Superpixels count from 1 without gaps; 0 is the background."""
    mask = evidence.foreground > 0.5
    height = native.smooth(evidence.depth - 0.5 * evidence.boundary, 0.8)
    raised = np.where(mask, height, np.float32(-9))
    seeds = native.components(mask & (raised >= _neighbourhood_maximum(raised)), corners=True)
    superpixels = native.watershed(-height, seeds, mask)
    kept = np.bincount(superpixels[mask], minlength=1)[1:] >= _SMALLEST
    return superpixels if kept.all() else native.watershed(-height, renumbered(seeds, kept), mask)


def adopt_superpixels(given: NDArray[np.int32], evidence: Evidence) -> NDArray[np.int32]:
    """Number the user's superpixels as `find_superpixels` would. Those that are mostly background become 0."""
    kept = 2 * np.bincount(given.ravel(), evidence.foreground.ravel()) > np.bincount(given.ravel())
    return renumbered(given, kept[1:])


def majority_labels(superpixels: NDArray[np.int32], labels: NDArray[np.integer]) -> Indices:
    """Give each node (N,) the true label that covers most of it. The background node keeps 0."""
    inside = superpixels > 0
    shape = (int(superpixels.max()) + 1, int(labels.max()) + 1)
    counts = sparse.csr_array((np.ones(inside.sum()), (superpixels[inside], labels[inside])), shape=shape)
    return counts.argmax(axis=1).astype(np.int64)
