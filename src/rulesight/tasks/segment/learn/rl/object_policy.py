"""Reinforcement learning of the object policy, by REINFORCE (Williams, 1992) with credit shared out in space.

Several episodes are played on one graph. Each object's reward is spread over its area, and a join is credited with what
the superpixels that it concerns earned above their mean in the other episodes. Keeping is the last action and its
reward is known either way, so its expectation is followed directly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from rulesight.runs.weights import arrays_of
from rulesight.tasks.segment.graph import Floats, Indices, RegionGraph
from rulesight.tasks.segment.learn.networks.policies import ObjectPolicy
from rulesight.tasks.segment.model.decide import JOIN_FEATURES, Episode, Search, play
from rulesight.tasks.segment.model.rater import Judge, best_ious, true_ratings
from rulesight.training import Validation
from rulesight.training.supervised import Supervised

_EPISODES = 6
_JOIN_ANCHOR, _KEEP_ANCHOR = 1e-4, 5e-4  # on the square of what the networks add


@dataclass(frozen=True)
class Problem:
    """A graph with some foreground. Where the truth is known it sets the reward, and elsewhere the judge does."""

    judge: Judge
    shared: sparse.csr_array | None = None  # see `shared_pixels`

    @cached_property
    def start(self) -> tuple[Judge, Indices]:
        """The judge at this graph's price, and the partition that search finds."""
        search = Search(self.judge)
        return search.priced, search.start()

    def explore(self, policy: ObjectPolicy, rng: np.random.Generator) -> tuple[Episode, Floats]:
        """Play on copies of the graph side by side, and give each object's reward."""
        graph, (judge, start) = RegionGraph.join([self.judge.graph] * _EPISODES), self.start
        judge = replace(judge, graph=graph, cut_chances=np.tile(self.judge.cut_chances, _EPISODES))
        starts = (start + start.max() * np.arange(_EPISODES)[:, None]) * (start > 0)
        episode = play(judge, starts.ravel(), arrays_of(policy), rng)
        objects = episode.objects
        if self.shared is None:
            merits = judge.with_own_rules(objects, episode.ratings * judge.size_fits(objects))
            return episode, (merits - judge.price) * judge.weights(objects)
        ious = best_ious(objects._members @ sparse.vstack([sparse.eye_array(len(start))] * _EPISODES), self.shared)
        return episode, true_ratings(ious) * judge.size_fits(objects) - judge.price


def advantages(episode: Episode, earned: Floats) -> Floats:
    """Give each node of each copy its share of what its object earned, less the mean share of the other copies."""
    sizes = episode.objects._graph.nodes.size
    shares = (np.append(0, earned / episode.objects.size)[episode.node_objects] * sizes).reshape(_EPISODES, -1)
    return (shares - shares.mean(0)).ravel() * _EPISODES / (_EPISODES - 1)


class ObjectPolicyLearner(Supervised[Sequence[Problem]]):
    decay, clip = 0.05, 1.0

    def __init__(self, policy: ObjectPolicy, rate: float, score: Callable[[], float]) -> None:
        super().__init__(policy, rate)
        self.policy, self.score = policy, score

    def loss(self, network: nn.Module, batch: Sequence[Problem]) -> Tensor:
        losses, rewards = zip(*(self._loss(network, problem) for problem in batch), strict=True)
        self.scalars["reward"] = float(np.mean(rewards))
        return torch.stack(losses).sum() / 100

    def _loss(self, network: nn.Module, problem: Problem) -> tuple[Tensor, float]:
        def tensor(*parts: NDArray[Any]) -> Tensor:
            return torch.from_numpy(np.concatenate(parts)).float().to(device)

        device, (episode, rewards) = self.runtime.device, problem.explore(self.policy, self.runtime.rng)
        rounds, none = episode.rounds, np.zeros(0)
        features = tensor(np.zeros((0, JOIN_FEATURES)), *(each.features for each in rounds))
        for_joins, for_keeping = network(features, tensor(episode.features))
        kept = (tensor(episode.priors) + for_keeping).sigmoid().clamp(min=float(problem.judge.is_tiled))
        earned = kept * tensor(rewards)
        by_node = advantages(episode, earned.detach().cpu().numpy())
        surprise = cross_entropy(
            tensor(none, *(each.priors for each in rounds)) + for_joins,
            tensor(none, *(each.wanted for each in rounds)),
            reduction="none",
        )
        drift = _JOIN_ANCHOR * for_joins.square().sum() + _KEEP_ANCHOR * for_keeping.square().sum()
        credit = tensor(none, *(each.members @ by_node for each in rounds))
        return credit @ surprise - earned.sum() + drift, earned.sum().item() / _EPISODES

    def validate(self) -> Validation:
        return Validation(self.score())
