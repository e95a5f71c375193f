"""From a judged graph to its objects: search among nested candidates, and then the object policy's rounds.

Search finds the partition with the best expected F1. The object policy goes on from it: it joins whole objects in
rounds, and then keeps or drops each one. Each of its logits is what the judge would choose, plus what a network adds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.graph import Floats, Hierarchy, Indices, Joins, Objects, RegionGraph
from rulesight.tasks.segment.model.rater import N_FEATURES, USUAL_F1, Judge, Verdicts, perceptron
from rulesight.tasks.segment.model.trust import Signs
from rulesight.tasks.segment.model.weights import Arrays
from rulesight.tasks.segment.rules import Count, Rule, Spacing
from rulesight.tasks.segment.rules.base import combine
from rulesight.tasks.segment.rules.greedy_merging import after_merging, first_choice_rows, membership
from rulesight.tasks.segment.rules.reward import RuleReward

KEEP_FEATURES = N_FEATURES + 2
JOIN_FEATURES = 3 * KEEP_FEATURES + 13
_MOST_ROUNDS = 8
_IN_LINE, _LONG, _GAIN_IN_LINE = 0.95, 4.0, 0.7  # a cosine, an aspect and a merit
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
    aspects: Floats


def _look_at(judge: Judge, objects: Objects) -> _Seen:
    features, ratings, merits = judge.verdicts(objects)
    margins = judge.with_own_rules(objects, merits) - judge.price
    features = np.column_stack([features, 4 * ratings - 2, 3 * margins]).astype(np.float32)
    return _Seen(features, ratings, margins, judge.weights(objects), objects.centre, objects.direction, objects.aspect)


def _are_in_line(joins: Joins, sides: _Seen) -> NDArray[np.bool_]:
    """Tell which long objects point at each other across a third. Two rods hardly ever end so by chance."""
    outwards = joins.places - sides.centres
    outwards /= np.linalg.norm(outwards, axis=2, keepdims=True) + 1e-6
    between = sides.centres[:, ::-1] - sides.centres
    points_at_other = np.vecdot(outwards, between) > _IN_LINE * np.linalg.norm(between, axis=2)
    return joins.is_crossing & (points_at_other & (sides.aspects > _LONG)).all(1)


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
        # Ratings add up by count. The fits of the user's rules do not, nor do the halves of a rod, which look whole.
        by_size = joins.is_crossing[:, None] | bool(judge.own_rules)
        shares = np.where(by_size, sides.weights / unions.weights[:, None], 1)
        gains = unions.margins - (apart * shares).sum(1)
        gains += _GAIN_IN_LINE * _are_in_line(joins, sides)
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


_PRICES = {False: (0.03, 1.0), True: (-0.5, 0.6)}  # by being tiled; a count that needs another price is left unmet
_BISECTIONS = 14
_PRICE_ROUNDS = 2
_PRIOR = 20  # objects of a usual F1 that count too, so that a few doubtful ones on bare ground set no low price
_LOOSENESS = 0.8  # a doubtful object matches loosely if at all, so its rating understates its chance to match
_LEAST_PRICE = 0.2  # in a wide field of nothing but doubtful specks, no F1 is worth inventing objects for


@dataclass(frozen=True)
class Choice:
    node_objects: Indices  # (N,), with 0 for the background
    ratings: Floats  # of each object
    signs: Signs | None = None  # of the objects before any rule left some out, as that is no fault

    @property
    def trust(self) -> float:
        return 0.0 if self.signs is None else self.signs.trust

    @property
    def doubt(self) -> str:
        return "" if self.signs is None else self.signs.doubt

    @property
    def count(self) -> int:
        return len(self.ratings)

    def only(self, kept: NDArray[np.bool_]) -> "Choice":
        return Choice(renumbered(self.node_objects, kept), self.ratings[kept], self.signs)


@dataclass(frozen=True)
class Search:
    """Finds the partition with the greatest sum of merits among the nested candidates of a graph."""

    judge: Judge

    @cached_property
    def hierarchy(self) -> Hierarchy:
        return Hierarchy.of(self.judge.graph, self.judge.cut_chances)

    @cached_property
    def objects(self) -> Objects:
        return Objects(self.judge.graph, *self.hierarchy.members(), self.judge.reward.diameters)

    @cached_property
    def verdicts(self) -> Verdicts:
        return self.judge.verdicts(self.objects)

    @cached_property
    def expected(self) -> tuple[float, float]:
        """Give the best F1 that the rater expects of any partition, and the price at which search finds that one.

        F1 is 2 * matches / (found + true). So one more object raises it if its chance to match is above half of it, and
        a few rounds of choosing at that price reach the best (Dinkelbach, 1967).
        """
        judge, objects, merits, price = self.judge, self.objects, self.verdicts.merits, self.judge.price
        pieces = np.unique(self.hierarchy.policy_level)
        sizes = (objects.diameter[pieces] / np.array(objects.stated_diameters)[:, None]) ** objects.ndim
        n_true = objects.foreground[pieces] @ np.maximum(np.minimum(sizes[0], 1), sizes[1])
        for _ in range(_PRICE_ROUNDS):
            chosen = self.hierarchy.best_partition(merits - price, may_drop=not judge.is_tiled)
            kept = merits[np.unique(chosen[chosen >= 0])]
            hits, total = 2 * kept.sum(), len(kept) + max(n_true, kept.sum())
            price = (hits + _PRIOR * USUAL_F1) / (total + _PRIOR) / 2
            price = price if judge.is_tiled else max(_LOOSENESS * price, _LEAST_PRICE)
        return float(hits / total), float(price)

    @cached_property
    def priced(self) -> Judge:
        return replace(self.judge, price=self.expected[1])

    def _chosen(self) -> Indices:
        judge, hierarchy, objects, merits = self.priced, self.hierarchy, self.objects, self.verdicts.merits
        gains = merits - judge.price
        is_clear = judge.are_clear(objects, self.verdicts.ratings)
        is_clear &= np.bincount(hierarchy.policy_level, minlength=len(objects)) > 0
        chosen = hierarchy.best_partition(
            np.where(is_clear, np.maximum(gains, 1e-3), gains), may_drop=not judge.is_tiled
        )
        if not judge.own_rules:
            return chosen
        # The user's own rules regroup what the rater kept, and drop nothing.
        kept = objects._members @ (judge.graph.nodes.size * np.append(False, chosen >= 0))
        merits = judge.with_own_rules(objects, merits)
        return hierarchy.best_partition(np.where(2 * kept > objects.size, (merits + 1e-6) * kept, 0))

    def _as_choice(self, chosen: Indices) -> Choice:
        return Choice(renumbered(np.append(0, chosen + 1)), self.verdicts.ratings[np.unique(chosen[chosen >= 0])])

    def best(self) -> Choice:
        return self._as_choice(self._chosen())

    def at_price(self, price: float) -> Choice:
        """The higher the price of an object, the more are joined or dropped."""
        judge, objects = self.judge, self.objects
        merits = judge.with_own_rules(objects, self.verdicts.merits)
        if judge.is_tiled:  # Every partition has the same area, so a poor cell never pays by being large.
            gains = merits * (objects.diameter / np.sqrt(np.prod(judge.reward.diameters))) ** objects.ndim - price
        else:
            gains = (merits - price) * judge.weights(objects)
        return self._as_choice(self.hierarchy.best_partition(gains, may_drop=not judge.is_tiled))

    def start(self) -> Indices:
        """Give the partition that the object policy goes on from, in which nothing is dropped yet."""
        chosen = self._chosen()
        groups = np.where(chosen >= 0, chosen, len(self.objects) + self.hierarchy.policy_level)
        _, first, group = np.unique(groups, return_index=True, return_inverse=True)
        return renumbered(np.append(0, 1 + first[group]))  # from the top of the image, as the superpixels are


def _by_policy(search: Search, policy: Arrays) -> Choice:
    judge = search.priced
    episode = play(judge, search.start(), policy)
    kept = episode.priors + perceptron(policy, episode.features, "keep.") > 0
    kept |= judge.are_clear(episode.objects, episode.ratings) | judge.is_tiled
    return Choice(episode.node_objects, episode.ratings).only(kept)


def _wanted(judge: Judge, choice: Choice, on_number: Sequence[Rule]) -> Choice:
    """Drop the objects that a rule leaves out, and the worse of any two that lie too close."""
    graph, reward = judge.graph, judge.reward
    choice = choice.only(~reward.unwanted(reward.objects(graph, choice.node_objects)))
    for rule in on_number:
        if isinstance(rule, Spacing) and choice.count:
            objects = reward.objects(graph, choice.node_objects)
            choice = choice.only(
                rule.thinned(objects, choice.ratings * judge.size_fits(objects) * judge.weights(objects))
            )
    return choice


def _counted(search: Search, choice: Choice, rule: Count, on_number: Sequence[Rule]) -> Choice:
    """Move the price of an object just far enough for their number to lie in the rule's range."""
    judge = search.judge
    (least,), (most,) = rule.in_tile(np.minimum(judge.graph.images.share.round(2), 1))

    def miss(found: Choice) -> float:
        return float(found.count - np.clip(found.count, least, most))

    if not (excess := miss(choice)):
        return choice
    near, far = _PRICES[judge.is_tiled][:: 1 if excess > 0 else -1]
    for _ in range(_BISECTIONS):
        found = _wanted(judge, search.at_price(price := (near + far) / 2), on_number)
        near, far = (price, far) if miss(found) * excess > 0 else (near, price)
        choice = min(found, choice, key=lambda each: abs(miss(each)))
    return choice


def choose_by_edges(graph: RegionGraph, cut_chances: Floats, reward: RuleReward) -> Choice:
    """Decide without a rater: the edge policy's partition stands, and the rules rate its objects."""
    unselective = reward.unselective()
    node_objects = unselective.final_objects(graph, cut_chances)
    objects = reward.objects(graph, node_objects)
    fits = combine(unselective.rules, objects)
    return Choice(node_objects, fits, Signs.of(objects, fits, cut_chances)).only(~reward.unwanted(objects))


def choose_objects(judge: Judge, policy: Arrays) -> Choice:
    """Decide on one image. With an empty `policy`, search alone decides."""
    if judge.graph.n_nodes == 1:
        return Choice(np.zeros(1, np.int64), np.zeros(0))
    on_number = [rule for rule in judge.own_rules if isinstance(rule, Count | Spacing)]
    search = Search(judge.of_single_objects())
    found = _by_policy(search, policy) if policy else search.best()
    choice = _wanted(judge, found, on_number)
    for rule in on_number:
        choice = _counted(search, choice, rule, on_number) if isinstance(rule, Count) else choice
    objects = judge.reward.objects(judge.graph, found.node_objects)
    return replace(choice, signs=Signs.of(objects, found.ratings, judge.cut_chances))
