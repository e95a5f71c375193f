"""The networks of a run in torch, for training, for a GPU, and where they have no translation to ONNX or NumPy."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rulesight.runs.folder import RunFolder
from rulesight.runs.weights import arrays_of, below, load_arrays, restoring
from rulesight.tasks.segment.graph import Indices, RegionGraph, Regions, WorkingImage
from rulesight.tasks.segment.learn.networks.embedder import Embedder, embedding_features
from rulesight.tasks.segment.learn.networks.evidence import EvidenceNetwork, GreyEvidence, ReadyEvidence
from rulesight.tasks.segment.learn.networks.policies import Actor, ObjectPolicy, Observation, Rater, observe
from rulesight.tasks.segment.model.decide import Choice
from rulesight.tasks.segment.model.filters import FilterEvidence
from rulesight.tasks.segment.model.rater import Judge
from rulesight.tasks.segment.model.segmenter import Networks, Segmenter
from rulesight.tasks.segment.model.weights import ReadyWeights, read_ready
from rulesight.tasks.segment.rules.reward import RuleReward
from rulesight.tasks.segment.settings import Description, PolicySettings, Recipe, SegmentConfig

_VIEWS, _RANGES = "views", "ranges"
_TILES_FOR_RANGES = 6


def _evidence(config: SegmentConfig) -> EvidenceNetwork | FilterEvidence:
    objects = config.objects or "bright"
    if config.evidence == "ready":
        return ReadyEvidence(config.network.widths, objects, inverted=config.is_inverted, views=config.views or 1)
    if config.evidence == "network":
        return GreyEvidence(config.ndim or 2, config.network.widths, objects)
    return FilterEvidence.of(config)


class Model(nn.Module):
    """All networks of a run. Its config has the inferred settings filled in."""

    def __init__(self, config: SegmentConfig, *, with_embedder: bool = False) -> None:
        super().__init__()
        self.config = config
        self.reward = RuleReward(config.rules, config.diameter_px)
        self.evidence = _evidence(config)
        embedding = 0 if config.embeddings.use == "none" else config.embeddings.size
        self.actor = Actor(config.policy.width, config.policy.depth, embedding)
        with_embedder |= config.embeddings.are_asked_for
        self.embedder = Embedder(config.ndim or 2, config.embeddings) if with_embedder else None
        self.rater = Rater() if config.evidence == "ready" else None
        self.object_policy = ObjectPolicy() if config.evidence == "ready" else None
        self.description = Description.of(Recipe.of(config))
        self.eval()

    @property
    def device(self) -> str:
        return self.actor.head.weight.device.type

    def digest(self) -> str:
        return hashlib.sha256(b"".join(each.cpu().numpy().tobytes() for each in self.stored().values())).hexdigest()

    @property
    def fits_ready_policy(self) -> bool:
        usual = PolicySettings()
        return (self.actor.width, self.actor.depth, self.actor.embedding) == (usual.width, usual.depth, 0)

    def start_from(self, ready: ReadyWeights) -> None:
        """Take the ready network for this description and, where its sizes fit, the ready policy."""
        assert isinstance(self.evidence, ReadyEvidence)
        assert self.rater is not None
        assert self.object_policy is not None
        load_arrays(self.evidence.unet, ready.specialised(self.description))
        load_arrays(self.rater, ready.rater)
        load_arrays(self.object_policy, ready.object_policy)
        if self.fits_ready_policy:
            load_arrays(self.actor, ready.policy)

    def settle(self, tiles: Sequence[WorkingImage], ready: ReadyWeights | None) -> None:
        """End the training: find the ranges with which the network computes in bytes, as that of `find` does."""
        if not isinstance(self.evidence, ReadyEvidence):
            return
        own, start = arrays_of(self.evidence.unet), ready.specialised(self.description) if ready else {}
        if ready and all(np.array_equal(own[name], values) for name, values in start.items()):
            self.evidence.compute_as_find_does(ready.ranges)  # so a run that kept nothing gives the labels of `find`
        elif tiles:
            ranges = self.evidence.output_ranges([tile.channels for tile in tiles[:_TILES_FOR_RANGES]])
            # Other images may lie beyond these few, as far as all those that the ready network has met.
            usual = (ready or read_ready()).ranges
            both = np.stack([ranges, usual if usual.shape == ranges.shape else 1.5 * ranges])
            if np.isfinite(both).all():
                self.evidence.compute_as_find_does(np.column_stack([both[..., 0].min(0), both[..., 1].max(0)]))

    def segmenter(self, folder: RunFolder | None = None) -> Segmenter:
        """Give the segmenter that computes with these networks, as they are now."""
        rater, on_objects = (arrays_of(each) if each else {} for each in (self.rater, self.object_policy))
        networks = Networks(self.evidence.read, self.actions, rater, on_objects, self.digest, self.device)
        return Segmenter(self.config, networks, folder)

    def regions(self, image: WorkingImage) -> Regions:
        return self.segmenter().regions(image)

    @torch.no_grad()
    def observe(self, graph: RegionGraph, images: Sequence[Regions]) -> Observation:
        """Give what the policy sees of the joined graph of some images."""
        observation = observe(graph, self.reward)
        if self.embedder is None or not self.actor.embedding:
            return observation
        return observation.with_embeddings(*embedding_features(self.embedder, images))

    def actions(self, regions: Regions) -> NDArray[np.float32]:
        """Give each edge (E,) the policy's chance of being cut."""
        return self.actor.distribution(self.observe(regions.graph, [regions])).mode().cpu().numpy()

    def judge(self, regions: Regions, reward: RuleReward | None = None) -> Judge:
        return self.segmenter().judge(regions, reward)

    def choose(self, regions: Regions, reward: RuleReward | None = None) -> Choice:
        return self.segmenter().choose(regions, reward)

    def decide(self, regions: Regions, reward: RuleReward | None = None) -> Indices:
        """Give each superpixel (N,) its object, with 0 for the background."""
        return self.choose(regions, reward).node_objects

    def stored(self) -> dict[str, Tensor]:
        """Give all that `read_model` needs beside the config."""
        weights = dict(self.state_dict())
        if isinstance(self.evidence, ReadyEvidence):
            weights[_VIEWS] = torch.tensor([self.evidence.views])
            if self.evidence.in_bytes is not None:
                weights[_RANGES] = torch.from_numpy(self.evidence.in_bytes.ranges)
        return weights

    def restore(self, weights: Mapping[str, Tensor]) -> None:
        """Undo `stored`."""
        if isinstance(self.evidence, ReadyEvidence):
            self.evidence.views = int(weights[_VIEWS])
        self.load_state_dict({name: values for name, values in weights.items() if name not in (_VIEWS, _RANGES)})
        if _RANGES in weights and isinstance(self.evidence, ReadyEvidence):
            self.evidence.compute_as_find_does(weights[_RANGES].numpy())


def read_model(folder: RunFolder) -> Model:
    """Build a run's networks from its settings, and fill in its weights."""
    with restoring(folder.path):
        config, weights = folder.read_config(SegmentConfig), folder.read_weights()
        model = Model(config, with_embedder=bool(below("embedder", weights)))
        model.restore(weights)
    return model
