"""The problem that the reinforcement learners solve. An episode is one step: act on all edges, cut, and be scored."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rulesight.rl.replay import Experience
from rulesight.tasks.segment.graph import RegionGraph
from rulesight.tasks.segment.learners.settings import LearnerSettings
from rulesight.tasks.segment.networks import Actor
from rulesight.tasks.segment.rewards import Judge, partition
from rulesight.tasks.segment.samples import Sample
from rulesight.tasks.segment.subgraphs import cover_with_subgraphs


class Environment:
    """The graphs to learn on, those held out, and the rules that score their partitions."""

    def __init__(
        self, samples: Sequence[Sample], held_out: Sequence[Sample], judge: Judge, settings: LearnerSettings
    ) -> None:
        self.samples, self.held_out, self.judge, self.settings = samples, held_out, judge, settings

    def explore(self, actor: Actor, index: int, rng: np.random.Generator) -> Experience:
        """Try several partitions of one graph.

        Returns:
            The graph's `index`, and for S tries the `actions` (S, E) and the edges' `rewards` (S, E).
        """
        sample, tries = self.samples[index], self.settings.samples
        policy = actor.distribution(sample.seen)
        noise = torch.from_numpy(rng.standard_normal((tries, sample.graph.n_edges), np.float32))
        actions = torch.sigmoid(policy.mean.cpu() + policy.spread.cpu() * noise).numpy()
        # A confident policy would never try the other side of a decision.
        at_random = rng.random(actions.shape) < self.settings.random_share
        actions[at_random] = rng.uniform(0.002, 0.998, int(at_random.sum()))
        copies = RegionGraph.join([sample.graph] * tries)
        rewards = self.judge.edge_rewards(copies, partition(copies, actions.ravel())).reshape(actions.shape)
        return {
            "index": torch.tensor(index),
            "actions": torch.from_numpy(actions),
            "rewards": torch.from_numpy(rewards).float(),
        }

    def subgraphs(self, index: int, rng: np.random.Generator) -> list[Tensor]:
        """Cover a graph once per size, as edge ids (K, size). A graph smaller than a size counts whole, repeated."""
        graph = self.samples[index].graph
        return [
            torch.from_numpy(
                cover_with_subgraphs(graph, size, rng)
                if size <= graph.n_edges
                else np.arange(size)[None] % graph.n_edges
            )
            for size in self.settings.subgraph_sizes
        ]

    def held_out_reward(self, actor: Actor) -> float:
        """Give the mean reward of the policy's own partitions. This reads no label."""
        rewards = []
        for sample in self.held_out:
            actions = actor.distribution(sample.seen).mode().cpu().numpy()
            rewards.append(self.judge.edge_rewards(sample.graph, partition(sample.graph, actions)))
        return float(np.concatenate(rewards).mean())
