"""From decisions on superpixels back to labels on the input's pixels."""

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.label_maps import shifted_pairs
from rulesight.tasks.segment.arrays.numbering import renumbered
from rulesight.tasks.segment.arrays.resampling import resize, resize_labels, resize_labels_smoothly
from rulesight.tasks.segment.graph.region_graph import Indices
from rulesight.tasks.segment.graph.regions import Regions


def _grown(labels: NDArray[np.int32]) -> NDArray[np.int32]:
    """Extend labels by one pixel into the background."""
    for first, second in shifted_pairs(labels.ndim):
        source, labels = labels, labels.copy()
        np.copyto(labels[first], source[second], where=labels[first] == 0)
        np.copyto(labels[second], source[first], where=labels[second] == 0)
    return labels


def project_labels(regions: Regions, node_objects: Indices, shape: tuple[int, ...]) -> NDArray[np.int32]:
    """Give each input pixel its object. Outlines follow the resampled evidence, and so show no coarse steps."""
    labels = node_objects.astype(np.int32).take(regions.superpixels)
    if labels.shape == shape:
        return labels
    foreground = regions.evidence.foreground
    kept = np.where(labels > 0, foreground, np.where(foreground > 0.5, np.float32(0), foreground))
    enlarge = resize_labels_smoothly if shape[-1] > labels.shape[-1] else resize_labels
    return enlarge(_grown(labels), shape) * (resize(kept, shape) > 0.5)


def project_onto_superpixels(
    regions: Regions, node_objects: Indices, superpixels: NDArray[np.integer]
) -> NDArray[np.int32]:
    """Give each of the user's own superpixels its object, so that their outlines stay exact."""
    superpixels = renumbered(superpixels)
    objects = np.zeros(superpixels.max() + 1, np.int32)
    objects[regions.image.superpixels] = node_objects[regions.superpixels]
    return objects[superpixels]
