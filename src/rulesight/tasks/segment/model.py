"""The networks of a run, and the way from a working image to its objects."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import nn

from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.evidence import Evidence, EvidenceNetwork
from rulesight.tasks.segment.features import observe
from rulesight.tasks.segment.graph import Indices, RegionGraph, build_graph
from rulesight.tasks.segment.networks import Actor
from rulesight.tasks.segment.rewards import Judge, partition
from rulesight.tasks.segment.superpixels import find_superpixels
from rulesight.tasks.segment.working import WorkingImage


@dataclass(frozen=True)
class Regions:
    """An image with all that is known of it before the policy acts."""

    image: WorkingImage
    evidence: Evidence
    superpixels: NDArray[np.int32]
    graph: RegionGraph


class Model(nn.Module):
    """Everything that prediction needs."""

    def __init__(self, config: SegmentConfig) -> None:
        super().__init__()
        self.config = config
        self.judge = Judge(config.rules, config.diameter)
        self.evidence = EvidenceNetwork(2, config.evidence.widths)
        self.actor = Actor(config.policy.width, config.policy.depth)
        self.eval()

    def regions(self, image: WorkingImage) -> Regions:
        evidence = self.evidence.read(image.pixels)
        superpixels = find_superpixels(evidence)
        return Regions(image, evidence, superpixels, build_graph(superpixels, image.pixels, evidence, image.frame))

    def actions(self, regions: Regions) -> NDArray[np.float32]:
        """Give each edge (E,) the policy's chance of being cut."""
        return self.actor.distribution(observe(regions.graph, self.judge)).mode().cpu().numpy()

    def decide(self, regions: Regions) -> Indices:
        """Give each superpixel (N,) its object, with 0 for the background."""
        return partition(regions.graph, self.actions(regions))
