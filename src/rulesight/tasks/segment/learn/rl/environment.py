"""The problem that the reinforcement learners solve. An episode is one step: act on all edges, cut, and be scored.

Graphs prepared for training the policy.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rulesight.rl.replay import Experience
from rulesight.tasks.segment.graph import Indices, RegionGraph, Regions, majority_labels
from rulesight.tasks.segment.learn.networks.embedder import Embedder, embedding_features
from rulesight.tasks.segment.learn.networks.policies import Actor, Observation, observe
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.learn.rl.groups import ObjectGroups, Subgraphs, cover_with_subgraphs, dice, mixed_reward
from rulesight.tasks.segment.rules.reward import RuleReward, partition
from rulesight.tasks.segment.settings.learner import LearnerSettings
from rulesight.training import Validation

_EDGES_PER_SAMPLE = 256


@dataclass(frozen=True)
class TrainingGraph:
    """One batch for the policy: the graphs of one or more images."""

    graph: RegionGraph
    observation: Observation
    cuts: NDArray[np.float32]  # (E,): 1 where the truth cuts an edge, 0 where it merges, NaN without truth
    images: Sequence[Regions] = ()  # kept only where embeddings go on learning

    @classmethod
    def of(cls, graph: RegionGraph, reward: RuleReward, cuts: NDArray[np.float32]) -> "TrainingGraph":
        return cls(graph, observe(graph, reward), cuts)


def true_cuts(graph: RegionGraph, node_labels: Indices) -> NDArray[np.float32]:
    """Mark the edges (E,) whose ends have different labels."""
    return np.not_equal(*node_labels[graph.edges.ends].T).astype(np.float32)


def known_cuts(regions: Regions, reward: RuleReward) -> NDArray[np.float32]:
    """Give the true cuts (E,) of an image, or NaN if it has no labels. Specks count as background."""
    graph, labels = regions.graph, regions.image.labels
    if labels is None:
        return np.full(graph.n_edges, np.nan, np.float32)
    node_labels = majority_labels(regions.superpixels, labels)
    is_speck = np.bincount(node_labels, graph.nodes.size)[node_labels] < reward.speck_size(labels.ndim)
    return true_cuts(graph, np.where(is_speck, 0, node_labels))


def _bundles(images: Iterable[Regions]) -> Iterator[list[Regions]]:
    bundle: list[Regions] = []
    for regions in images:
        if regions.graph.n_edges:
            bundle.append(regions)
        if sum(member.graph.n_edges for member in bundle) >= _EDGES_PER_SAMPLE:
            yield bundle
            bundle = []
    if bundle:
        yield bundle


def training_graphs(images: Iterable[Regions], model: Model, *, keep_images: bool = False) -> Sequence[TrainingGraph]:
    """Join the graphs of small images into batches of a useful size."""
    samples = []
    for bundle in _bundles(images):
        joined = RegionGraph.join([regions.graph for regions in bundle])
        cuts = np.concatenate([known_cuts(regions, model.reward) for regions in bundle])
        samples.append(TrainingGraph(joined, model.observe(joined, bundle), cuts, bundle if keep_images else ()))
    return samples


_MARGIN = 0.002  # keeps the logit of a random action finite


@dataclass(frozen=True)
class Rollouts:
    """S rollouts on one graph, ready to be learned from."""

    graph: RegionGraph
    images: Sequence[Regions]
    observation: Observation
    logits: Tensor  # (S, E)
    log_density: Tensor  # (S, E): of each action, when it was drawn
    node_objects: Tensor  # (S, N)
    rule_rewards: Tensor  # (S, E)
    cuts: Tensor  # (E,): NaN without labels
    tau: float  # the share of Dice on labelled edges

    @property
    def actions(self) -> Tensor:
        return self.logits.sigmoid()

    def rewards(self, groups: Subgraphs | ObjectGroups) -> Tensor:
        """Give each group's reward, from the rules and from any labels."""
        return mixed_reward(self.rule_rewards, self.actions, self.cuts, groups, self.tau)

    def objects(self) -> ObjectGroups:
        """Group the edges by the objects that the rollouts made."""
        return ObjectGroups(self.observation, self.node_objects)

    def subgraphs(self, sizes: Sequence[int], rng: np.random.Generator) -> list[Subgraphs]:
        """Cover the graph once per size."""
        covers = (torch.from_numpy(cover_with_subgraphs(self.graph, size, rng)) for size in sizes)
        return [Subgraphs(edges.to(self.logits.device)) for edges in covers]


class Environment:
    """The graphs to learn on, those held out, and the rules that score their partitions."""

    def __init__(
        self,
        samples: Sequence[TrainingGraph],
        held_out: Sequence[TrainingGraph],
        reward: RuleReward,
        settings: LearnerSettings,
        embedder: Embedder | None = None,
    ) -> None:
        self.samples, self.held_out, self.reward, self.settings = samples, held_out, reward, settings
        self.embedder = embedder  # given only if it changes during the stage

    @torch.no_grad()
    def observe(self, sample: TrainingGraph) -> Observation:
        """Give what the networks see of a graph: in exploring, in learning and in validation."""
        if self.embedder is None:
            return sample.observation
        return sample.observation.with_embeddings(*embedding_features(self.embedder, sample.images))

    def explore(self, actor: Actor, index: int, rng: np.random.Generator) -> Experience:
        """Try several partitions of one graph. `recall` reads the result."""
        sample, share = self.samples[index], self.settings.random_share
        shape = (self.settings.samples, sample.graph.n_edges)
        policy = actor.distribution(self.observe(sample)).cpu()
        drawn = policy.mean + policy.spread * torch.from_numpy(rng.standard_normal(shape, np.float32))
        # A confident policy would never try the other side of a decision.
        at_random = torch.from_numpy(rng.uniform(_MARGIN, 1 - _MARGIN, shape)).logit().float()
        logits = torch.where(torch.from_numpy(rng.random(shape) < share), at_random, drawn)
        uniform = (logits.abs() <= math.log(1 / _MARGIN - 1)) / (1 - 2 * _MARGIN)
        density = (1 - share) * policy.log_density(logits).double().exp() + share * uniform

        copies = RegionGraph.join([sample.graph] * len(logits))
        node_objects = partition(copies, logits.sigmoid().numpy().ravel())
        return {
            "index": torch.tensor(index),
            "logits": logits,
            "log_density": density.log().float(),
            "node_objects": torch.from_numpy(node_objects).int().view(len(logits), -1),
            "rule_rewards": torch.from_numpy(self.reward.edge_rewards(copies, node_objects)).float().view(shape),
        }

    def recall(self, experience: Experience, progress: float, device: torch.device) -> Rollouts:
        """Unpack an experience, when a share `progress` of the stage is done."""
        sample, (first, last) = self.samples[int(experience["index"])], self.settings.dice_share
        return Rollouts(
            sample.graph,
            sample.images,
            self.observe(sample).to(device),
            cuts=torch.as_tensor(sample.cuts, dtype=torch.float32, device=device),
            tau=first + progress * (last - first),
            **{name: values.to(device) for name, values in experience.items() if name != "index"},
        )

    @torch.no_grad()
    def validate(self, actor: Actor) -> Validation:
        """Judge the policy's own partitions of the held-out graphs: by Dice where labelled, elsewhere by the rules."""
        rewards, made = [], []
        for sample in self.held_out:
            node_objects = partition(sample.graph, actor.distribution(self.observe(sample)).mode().cpu().numpy())
            rewards.append(self.reward.edge_rewards(sample.graph, node_objects))
            made.append(true_cuts(sample.graph, node_objects))
        rules, actions, cuts = (
            torch.from_numpy(np.concatenate(parts)).double()
            for parts in (rewards, made, [sample.cuts for sample in self.held_out])
        )
        whole = Subgraphs(torch.arange(len(cuts))[None])
        scalars = {"reward": rules.mean().item()}
        if not cuts.isnan().all():
            scalars["dice"] = dice(actions[None], cuts, whole).item()
        return Validation(mixed_reward(rules[None], actions[None], cuts, whole, 1.0).item(), scalars)
