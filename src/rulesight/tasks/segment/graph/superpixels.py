"""From evidence to superpixels, and from decisions on them back to labels on the input's pixels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.arrays.label_maps import shifted_pairs
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.arrays.resampling import resize, resize_labels, resize_labels_smoothly
from rulesight.tasks.segment.graph.evidence import Evidence, WorkingImage
from rulesight.tasks.segment.graph.region_graph import Indices, RegionGraph, build_graph

_SMALLEST = 5  # pixels
_OUTLINE = 0.6  # of the surest foreground in a superpixel
_LEAST_RISE = 1.5  # of that over the faintest


def _height(evidence: Evidence) -> NDArray[np.float32]:
    return native.smooth(evidence.depth - 0.5 * evidence.boundary, 0.8)


def find_superpixels(evidence: Evidence) -> NDArray[np.int32]:
    """Flood the foreground from each peak of depth. Superpixels count from 1 without gaps; 0 is the background."""
    foreground, mask = evidence.foreground, evidence.foreground > evidence.faintest
    height = _height(evidence)
    raised = np.where(mask, height, np.float32(-9))
    seeds = native.components(mask & (raised >= native.dilated(raised, 3)), corners=True)
    superpixels = native.watershed(-height, seeds, mask)
    # If a doubtful object is there at all, it ends where its foreground has fallen to about a half.
    owners, chances, surest = superpixels[mask], foreground[mask], np.zeros(seeds.max() + 1, np.float32)
    np.maximum.at(surest, owners, chances)
    least = np.where(surest > min(_LEAST_RISE * evidence.faintest, 0.5), np.minimum(_OUTLINE * surest, 0.5), 1)
    if not (inside := chances > least[owners]).all():
        superpixels[mask] = owners * inside
        superpixels = native.components(superpixels)
    kept = np.bincount(superpixels[mask], minlength=1)[1:] >= _SMALLEST
    if kept.all():
        return superpixels
    # Crumbs of sure foreground go to their neighbours.
    superpixels = renumbered(superpixels, kept)
    crumbs = (foreground > 0.5) & (superpixels == 0)
    rim = superpixels * native.dilated(crumbs, 3)
    return np.maximum(superpixels, native.watershed(-height, rim, crumbs | (rim > 0)))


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


@dataclass(frozen=True)
class Regions:
    image: WorkingImage
    evidence: Evidence
    superpixels: NDArray[np.int32]  # superpixel k is node k of the graph
    graph: RegionGraph

    @classmethod
    def of(cls, image: WorkingImage, evidence: Evidence) -> Self:
        """Build the graph. The user's own boundaries and superpixels take the place of ours."""
        if image.boundaries is not None:
            evidence = replace(evidence, boundary=image.boundaries, depth=evidence.depth * (1 - image.boundaries))
        if image.region is not None:
            evidence = replace(evidence, foreground=evidence.foreground * image.region)
        own = image.superpixels
        superpixels = find_superpixels(evidence) if own is None else adopt_superpixels(own, evidence)
        graph = build_graph(superpixels, image.pixels, evidence, image.grid).with_markers(superpixels, image.markers)
        return cls(image, evidence, superpixels, graph.with_nuclei(superpixels, image.nuclei))

    def parted_by(self, nuclei: NDArray[np.int32]) -> NDArray[np.int64]:
        """Flood from the nuclei. Give each edge (E,) 1 between two of them, -1 within the reach of one, and else 0."""
        flooded = native.watershed(-_height(self.evidence), nuclei, (self.superpixels > 0) | (nuclei > 0))
        sides = majority_labels(self.superpixels, flooded)[self.graph.edges.ends]
        return np.where(sides.all(1), np.where(sides[:, 0] == sides[:, 1], -1, 1), 0)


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
    is_sure = foreground > 0.5
    kept = np.where(is_sure, foreground * (labels > 0), foreground * (regions.superpixels == 0))
    kept[(labels > 0) & ~is_sure] = 0.75  # a doubtful object that was chosen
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
