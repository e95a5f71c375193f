"""The stage that teaches the rater, on the candidates that the policy makes of images with known truth."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.graph import Joins
from rulesight.tasks.segment.learn.networks.policies import Rater
from rulesight.tasks.segment.model.decide import Search
from rulesight.tasks.segment.model.rater import Judge, best_ious, object_features, true_ratings
from rulesight.tasks.segment.rules.greedy_merging import membership
from rulesight.training import Engine, Stage, Validation
from rulesight.training.supervised import Supervised

_BATCH = 512


class RatedCandidates(NamedTuple):
    features: NDArray[np.float32]
    ratings: NDArray[np.float32]


def rated_candidates(judge: Judge, shared: sparse.csr_array) -> RatedCandidates:
    """Give the nested candidates, and rods joined across others, with what the rater should say of them."""
    search = Search(judge)
    groups = renumbered(np.append(0, 1 + search.hierarchy.policy_level))
    joins, members = Joins.of(judge.graph, groups, judge.description.reach(judge.reward.diameters)), membership(groups)
    one, other = joins.pairs[joins.is_crossing].T
    objects = judge.objects(sparse.vstack([search.objects._members, members[one] + members[other]]))
    ratings = true_ratings(best_ious(objects._members, shared)).astype(np.float32)
    return RatedCandidates(object_features(objects, judge.cut_chances, judge.description), ratings)


class RatingLearner(Supervised[tuple[Tensor, Tensor]]):
    decay = 0.05

    def __init__(self, rater: Rater, rate: float, held_out: tuple[Tensor, Tensor]) -> None:
        super().__init__(rater, rate)
        self.held_out = held_out

    def loss(self, network: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        features, ratings = (part.to(self.runtime.device) for part in batch)
        return cross_entropy(network(features)[:, 0].float(), ratings)

    @torch.no_grad()
    def validate(self) -> Validation:
        return Validation(-self.loss(self.network, self.held_out).item())


def pooled(images: Iterable[RatedCandidates]) -> tuple[Tensor, Tensor]:
    features, ratings = (torch.from_numpy(np.concatenate(column)) for column in zip(*images, strict=True))
    return features, ratings


def draw_candidates(pools: Sequence[tuple[Tensor, Tensor]], rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    rows = [torch.from_numpy(rng.integers(len(ratings), size=_BATCH // len(pools))) for _, ratings in pools]
    features, ratings = (torch.cat([pool[part][row] for pool, row in zip(pools, rows, strict=True)]) for part in (0, 1))
    return features, ratings


def fit_rater(
    rater: Rater, sources: Callable[[], Sequence[Sequence[RatedCandidates]]], steps: int, rate: float, engine: Engine
) -> None:
    """Each source makes up an equal share of a batch. Every tenth of its images is held out, or else its only one."""
    stage = Stage("rating", steps, validate_every=500, threads=1)
    if (result := engine.finished(stage)) is None:
        with engine.status("Making candidate objects"):
            given = [images for images in sources() if images]
        if not given:
            return
        pools = [pooled([each for place, each in enumerate(images) if place % 10 < 9]) for images in given]
        learner = RatingLearner(rater, rate, pooled(each for images in given for each in images[9::10] or images))
        result = engine.fit(stage, learner, partial(draw_candidates, pools))
    rater.load_state_dict(result.weights)
