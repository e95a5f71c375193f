"""The networks of a run, and the way from a working image to its objects."""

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
from rulesight.tasks.segment.model.decide import Choice, choose_objects
from rulesight.tasks.segment.model.filters import FilterEvidence
from rulesight.tasks.segment.model.rater import Judge, trust_in
from rulesight.tasks.segment.model.weights import ReadyWeights
from rulesight.tasks.segment.rules.base import combine
from rulesight.tasks.segment.rules.reward import RuleReward
from rulesight.tasks.segment.settings import Description, PolicySettings, Recipe, SegmentConfig, working_pixel

_VIEWS, _RANGES = "views", "ranges"


def _evidence(config: SegmentConfig) -> EvidenceNetwork | FilterEvidence:
    objects, (low, high), pixel = config.objects or "bright", config.diameter_px, working_pixel(config)
    if config.evidence == "ready":
        return ReadyEvidence(config.network.widths, objects, inverted=config.is_inverted, views=config.views or 1)
    if config.evidence == "network":
        return GreyEvidence(config.ndim or 2, config.network.widths, objects)
    return FilterEvidence((low / pixel, high / pixel), objects)


class Model(nn.Module):
    """Everything that prediction needs. Its config has the inferred settings filled in."""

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
        load_arrays(self.evidence.unet, ready.specialised(self.description))
        load_arrays(self.rater, ready.rater)
        if self.object_policy is not None and ready.object_policy:
            load_arrays(self.object_policy, ready.object_policy)
        else:
            self.object_policy = None
        if self.fits_ready_policy:
            load_arrays(self.actor, ready.policy)

    def equal_find_if_unchanged(self, ready: ReadyWeights) -> None:
        """Floats and bytes part a few objects differently, by which a run that kept nothing could lose to `find`."""
        assert isinstance(self.evidence, ReadyEvidence)
        own = arrays_of(self.evidence.unet)
        if all(np.array_equal(own[name], values) for name, values in ready.specialised(self.description).items()):
            self.evidence.compute_as_find_does(ready.ranges)

    def regions(self, image: WorkingImage) -> Regions:
        return Regions.of(image, self.evidence.read(image.channels))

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
        assert self.rater is not None
        rules = reward or self.reward
        return Judge(regions.graph, self.actions(regions), arrays_of(self.rater), self.description, rules)

    def choose(self, regions: Regions, reward: RuleReward | None = None) -> Choice:
        """Choose the objects by the run's rules, or by those of `reward`. Without a rater, the rules rate them."""
        if self.rater is None:
            return self._by_edge_policy(regions, reward or self.reward)
        return choose_objects(self.judge(regions, reward), arrays_of(self.object_policy) if self.object_policy else {})

    def _by_edge_policy(self, regions: Regions, reward: RuleReward) -> Choice:
        graph, unselective = regions.graph, reward.unselective()
        node_objects = unselective.final_objects(graph, self.actions(regions))
        objects = reward.objects(graph, node_objects)
        fits = combine(unselective.rules, objects)
        return Choice(node_objects, fits, trust_in(objects, fits)).only(~reward.unwanted(objects))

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
        """Undo `stored`. Runs of earlier formats have one view, and no object policy."""
        if not below("object_policy", weights):
            self.object_policy = None
        if _VIEWS in weights and isinstance(self.evidence, ReadyEvidence):
            self.evidence.views = int(weights[_VIEWS])
        self.load_state_dict({name: values for name, values in weights.items() if name not in (_VIEWS, _RANGES)})
        if _RANGES in weights and isinstance(self.evidence, ReadyEvidence):
            self.evidence.compute_as_find_does(weights[_RANGES].numpy())


def read_model(folder: RunFolder) -> Model:
    """Build a run's networks from its settings, and fill in its weights."""
    with restoring(folder.path):
        config, weights = folder.read_config(SegmentConfig), folder.read_weights()
        model = Model(config, with_embedder=bool(below("embedder", weights)))  # every run of format 1 has one
        model.restore(weights)
    return model
