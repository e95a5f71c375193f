"""The networks of a run, and the way from a working image to its objects."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.embeddings.network import Embedder
from rulesight.tasks.segment.embeddings.pooling import embedding_features
from rulesight.tasks.segment.evidence import EvidenceNetwork
from rulesight.tasks.segment.features import Observation, observe
from rulesight.tasks.segment.filters import FilterEvidence
from rulesight.tasks.segment.graph import Indices, RegionGraph
from rulesight.tasks.segment.networks import Actor
from rulesight.tasks.segment.regions import Regions
from rulesight.tasks.segment.rewards import Judge
from rulesight.tasks.segment.working import WorkingImage, working_pixel


class Model(nn.Module):
    """Everything that prediction needs. Its config has the inferred settings filled in."""

    def __init__(self, config: SegmentConfig) -> None:
        super().__init__()
        self.config = config
        self.judge = Judge(config.rules, config.diameter_px)
        objects, (low, high), pixel = config.objects or "bright", config.diameter_px, working_pixel(config)
        self.evidence = (
            EvidenceNetwork(config.ndim or 2, config.network.widths, objects)
            if config.evidence == "network"
            else FilterEvidence((low / pixel, high / pixel), objects)
        )
        embedding = 0 if config.embeddings.use == "none" else config.embeddings.size
        self.actor = Actor(config.policy.width, config.policy.depth, embedding)
        self.embedder = Embedder(config.ndim or 2, config.embeddings)
        self.eval()

    def regions(self, image: WorkingImage) -> Regions:
        return Regions.of(image, self.evidence.read(image.pixels))

    @torch.no_grad()
    def observe(self, graph: RegionGraph, images: Sequence[Regions]) -> Observation:
        """Give what the policy sees of the joined graph of some images."""
        seen = observe(graph, self.judge)
        return seen.with_embeddings(*embedding_features(self.embedder, images)) if self.actor.embedding else seen

    def actions(self, regions: Regions) -> NDArray[np.float32]:
        """Give each edge (E,) the policy's chance of being cut."""
        return self.actor.distribution(self.observe(regions.graph, [regions])).mode().cpu().numpy()

    def decide(self, regions: Regions) -> Indices:
        """Give each superpixel (N,) its object, with 0 for the background."""
        return self.judge.final_objects(regions.graph, self.actions(regions))
