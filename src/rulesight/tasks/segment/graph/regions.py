"""An image with all that is known of it before the policy acts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.graph.evidence import Evidence
from rulesight.tasks.segment.graph.region_graph import RegionGraph, build_graph
from rulesight.tasks.segment.graph.superpixels import adopt_superpixels, find_superpixels
from rulesight.tasks.segment.graph.working_image import WorkingImage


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
            evidence = Evidence(evidence.foreground, image.boundaries, evidence.depth * (1 - image.boundaries))
        if image.region is not None:
            evidence = replace(evidence, foreground=evidence.foreground * image.region)
        own = image.superpixels
        superpixels = find_superpixels(evidence) if own is None else adopt_superpixels(own, evidence)
        return cls(image, evidence, superpixels, build_graph(superpixels, image.pixels, evidence, image.grid))
