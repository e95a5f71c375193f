"""The ready model for one description, on the CPU and without torch."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rulesight.tasks.segment.graph import Floats, RegionGraph, Regions, WorkingImage
from rulesight.tasks.segment.model.decide import Choice, choose_objects
from rulesight.tasks.segment.model.edges import cut_chances, graph_features
from rulesight.tasks.segment.model.rater import Judge
from rulesight.tasks.segment.model.views import Maps, from_views, read_evidence
from rulesight.tasks.segment.model.weights import Arrays, ReadyWeights
from rulesight.tasks.segment.rules.reward import RuleReward
from rulesight.tasks.segment.settings import Description, Recipe, SegmentConfig
from rulesight.threads import thread_count

if TYPE_CHECKING:
    from rulesight.tasks.segment.model.runtime import OnnxNetwork


@dataclass(frozen=True)
class InBytes:
    """The ready network for one description, in ONNX Runtime."""

    unet: Arrays
    ranges: Maps
    n_levels: int
    _sessions: dict[tuple[int, int], "OnnxNetwork"] = field(default_factory=dict)

    def __call__(self, planes: Maps) -> Maps:
        from rulesight.tasks.segment.model.runtime import OnnxNetwork  # most trainings and dry runs need none

        # A session keeps the threads that it began with, and a forked process has none of them.
        if (key := (os.getpid(), thread_count())) not in self._sessions:
            self._sessions[key] = OnnxNetwork(self.unet, self.ranges, self.n_levels, thread_count())
        return self._sessions[key](planes)


class ReadyModel:
    """Decides as a `Model` does that has only been given the ready weights."""

    device = "cpu"

    def __init__(self, config: SegmentConfig, weights: ReadyWeights) -> None:
        self.config, self.weights = config, weights
        self.reward = RuleReward(config.rules, config.diameter_px)
        self.description = Description.of(Recipe.of(config))
        self._network = InBytes(weights.specialised(self.description), weights.ranges, len(weights.widths))

    def digest(self) -> str:
        return self.weights.digest

    def regions(self, image: WorkingImage) -> Regions:
        inverted, tiled = self.config.is_inverted, self.config.objects == "tiled"
        network = from_views(self._network, self.config.views or 1)
        return Regions.of(image, read_evidence(network, image.channels, inverted=inverted, tiled=tiled))

    def actions(self, graph: RegionGraph) -> Floats:
        """Give each edge (E,) the policy's chance of being cut."""
        return cut_chances(self.weights.policy, graph, *graph_features(graph, self.reward))

    def judge(self, regions: Regions) -> Judge:
        return Judge(regions.graph, self.actions(regions.graph), self.weights.rater, self.description, self.reward)

    def choose(self, regions: Regions) -> Choice:
        return choose_objects(self.judge(regions), self.weights.object_policy)
