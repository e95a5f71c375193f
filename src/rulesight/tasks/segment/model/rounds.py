"""The object policy at work: it joins whole objects in rounds, and then keeps or drops each one.

Each of its logits is what the judge would choose, plus what a network adds. So it starts from greedy search.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rulesight.tasks.segment.graph import Floats, Indices, Joins, Objects
from rulesight.tasks.segment.model.judge import Judge
from rulesight.tasks.segment.model.rating import N_FEATURES, perceptron
from rulesight.tasks.segment.model.ready.weights import Arrays
from rulesight.tasks.segment.rules.search import after_merging, first_choice_rows, membership

KEEP_FEATURES = N_FEATURES + 2
JOIN_FEATURES = 3 * KEEP_FEATURES + 13
_MOST_ROUNDS = 8
_SHARPNESS = 8.0  # logits for each unit of merit


class Round(NamedTuple):
    """The M joins that one round decided on."""

    features: NDArray[np.float32]
    priors: Floats
    wanted: NDArray[np.bool_]
    members: sparse.csr_array  # (M, N): the nodes of the object that each join would make


class Episode(NamedTuple):
    """The K objects that the rounds end with, before any is dropped."""

    node_objects: Indices
    objects: Objects
    ratings: Floats
    features: NDArray[np.float32]
    priors: Floats  # for keeping each
    rounds: list[Round]


class _Seen(NamedTuple):
    """What is known of each object. It holds whatever happens to the others, so it is worked out once."""

    features: NDArray[np.float32]
    ratings: Floats
    margins: Floats  # the merit less the price
    weights: Floats
    centres: Floats
    directions: Floats


def _look_at(judge: Judge, objects: Objects) -> _Seen:
    features, ratings, merits = judge.verdicts(objects)
    margins = judge.with_own_rules(objects, merits) - judge.price
    features = np.column_stack([features, 4 * ratings - 2, 3 * margins]).astype(np.float32)
    return _Seen(features, ratings, margins, judge.weights(objects), objects.centre, objects.direction)


def _join_features(joins: Joins, sides: _Seen, unions: _Seen, gains: Floats, diameter: float) -> NDArray[np.float32]:
    """Describe both objects, the smaller first, then their union, and then how they meet."""
    outwards, gap = joins.places - sides.centres, joins.places[:, 1] - joins.places[:, 0]
    reach, width = np.linalg.norm(outwards, axis=2) + 1e-6, np.linalg.norm(gap, axis=1) + 1e-6
    outwards /= reach[..., None]
    meeting = [
        3 * np.vecdot(outwards, gap[:, None]) / width[:, None] * [1, -1],
        3 * np.abs(np.vecdot(outwards, sides.directions)) - 1.5,
        np.log(joins.lengths / diameter ** (gap.shape[1] - 1)) + 1,
        2 * reach / diameter - 1,
    ]
    each = np.concatenate([sides.features, np.stack(meeting, 2)], 2)
    each = np.take_along_axis(each, np.argsort(sides.weights, axis=1, kind="stable")[..., None], 1)
    both = [
        2 * joins.is_crossing,
        3 * width / diameter,
        2 * np.vecdot(outwards[:, 0], outwards[:, 1]),
        2 * np.abs(np.vecdot(sides.directions[:, 0], sides.directions[:, 1])) - 1,
        3 * gains,
    ]
    return np.column_stack([each.reshape(len(joins), -1), unions.features, *both]).clip(-5, 5).astype(np.float32)


def play(judge: Judge, node_objects: Indices, policy: Arrays, rng: np.random.Generator | None = None) -> Episode:
    """Go on from a partition that holds some object. With `rng` joins are drawn, and else the likeliest are made."""
    graph, reward, rounds = judge.graph, judge.reward, []
    seen, diameter = _look_at(judge, reward.objects(graph, node_objects)), float(np.sqrt(np.prod(reward.diameters)))
    is_open = np.ones(len(seen.ratings), bool)
    for _ in range(_MOST_ROUNDS):
        joins = Joins.of(graph, node_objects, judge.description.reach(reward.diameters))
        # A join that was refused is not asked about again, unless one of its objects has changed or lost its partner.
        if not len(joins := joins.only(np.logical_or(*is_open[joins.pairs.T - 1]))):
            break
        members, rows = membership(node_objects), joins.pairs - 1
        members = members[joins.pairs[:, 0]] + members[joins.pairs[:, 1]]
        sides, unions = _Seen(*(column[rows] for column in seen)), _look_at(judge, judge.objects(members))
        apart = sides.margins if judge.is_tiled else np.maximum(sides.margins, 0)
        gains = unions.margins - np.vecdot(apart, sides.weights) / unions.weights
        features = _join_features(joins, sides, unions, gains, diameter)
        logits = _SHARPNESS * gains + perceptron(policy, features, "join.")
        logits += rng.logistic(size=len(logits)) if rng else 0
        rounds.append(Round(features, _SHARPNESS * gains, logits > 0, members))
        if not len(made := first_choice_rows(rows, logits)):
            break
        for column, joined in zip(seen, unions, strict=True):
            column[rows[made, 0]] = joined[made]
        stay = np.setdiff1d(np.arange(len(is_open)), rows[made, 1])
        seen, is_open = _Seen(*(column[stay] for column in seen)), np.isin(stay, rows[logits > 0])
        node_objects = after_merging(node_objects, joins.pairs[made])
    objects = reward.objects(graph, node_objects)
    return Episode(node_objects, objects, seen.ratings, seen.features, _SHARPNESS * seen.margins, rounds)
