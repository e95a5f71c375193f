"""The ready model for one description, on the CPU and without torch."""

import os
from typing import TYPE_CHECKING

from rulesight.tasks.segment.config import Description, Recipe, SegmentConfig
from rulesight.tasks.segment.graph import Floats, Indices, RegionGraph, Regions, WorkingImage
from rulesight.tasks.segment.model.features import graph_features
from rulesight.tasks.segment.model.rating import Candidates, choose_objects
from rulesight.tasks.segment.model.ready.policy import cut_chances
from rulesight.tasks.segment.model.ready.views import read_evidence
from rulesight.tasks.segment.model.ready.weights import ReadyWeights
from rulesight.tasks.segment.rules.reward import RuleReward
from rulesight.threads import thread_count

if TYPE_CHECKING:
    from rulesight.tasks.segment.model.ready.runtime import OnnxNetwork


class ReadyModel:
    """Decides as a `Model` does that has only been given the ready weights."""

    device = "cpu"

    def __init__(self, config: SegmentConfig, weights: ReadyWeights) -> None:
        self.config, self.weights = config, weights
        self.reward = RuleReward(config.rules, config.diameter_px)
        self.description = Description.of(Recipe.of(config))
        self._networks: dict[tuple[int, int], OnnxNetwork] = {}

    def digest(self) -> str:
        return self.weights.digest

    def _network(self) -> "OnnxNetwork":
        from rulesight.tasks.segment.model.ready.runtime import OnnxNetwork  # most trainings and dry runs need none

        # A session keeps the threads that it began with, and a forked process has none of them.
        if (key := (os.getpid(), thread_count())) not in self._networks:
            unet = self.weights.specialised(self.description)
            self._networks[key] = OnnxNetwork(unet, self.weights.ranges, len(self.weights.widths), thread_count())
        return self._networks[key]

    def regions(self, image: WorkingImage) -> Regions:
        inverted, tiled = self.config.is_inverted, self.config.objects == "tiled"
        return Regions.of(image, read_evidence(self._network(), image.channels, inverted=inverted, tiled=tiled))

    def actions(self, graph: RegionGraph) -> Floats:
        """Give each edge (E,) the policy's chance of being cut."""
        return cut_chances(self.weights.policy, graph, *graph_features(graph, self.reward))

    def rated_objects(self, regions: Regions) -> tuple[Indices, Floats]:
        """Give each superpixel (N,) its object, with 0 for the background, and each object its rating."""
        graph, reward = regions.graph, self.reward
        chances = self.actions(graph)
        return choose_objects(
            Candidates.of(graph, chances, reward.diameters), self.weights.rater, self.description, reward
        )

    def decide(self, regions: Regions) -> Indices:
        return self.rated_objects(regions)[0]
