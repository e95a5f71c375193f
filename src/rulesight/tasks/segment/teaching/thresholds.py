"""What feedback settles without any training: how strict to be, and whether a marker tells the wanted objects."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rulesight.io.images.lazy import channel_index
from rulesight.tasks.segment.graph import Floats, Regions
from rulesight.tasks.segment.images.working import markers_of
from rulesight.tasks.segment.model.decide import choose_objects
from rulesight.tasks.segment.model.rater import Judge
from rulesight.tasks.segment.model.segmenter import Segmenter
from rulesight.tasks.segment.rules import Contrast
from rulesight.tasks.segment.teaching.candidates import bolder
from rulesight.tasks.segment.teaching.feedback import Example, score_of, shares_in

_FOREGROUND_SHIFTS = 0.0, 1.2, 2.4  # towards the side on which the counts lie
_WIDEST_RATING_SHIFT, _BISECTIONS = 10.0, 6
_COST_OF_A_SHIFT = 0.02  # of the count's error; a few counts are soon met by chance
_FEWEST_OF_A_SIDE = 4  # objects, both wanted and unwanted, from which a marker is told
_MOST_MISFITS = 0.25  # as a share of the smaller side


class Shifts(NamedTuple):
    """What to add to the logits of the foreground, and to those of the rater."""

    foreground: float
    rating: float


def fitted_shifts(segmenter: Segmenter, examples: Sequence[Example]) -> Shifts:
    """Give the smallest shifts that bring the numbers of objects near the user's counts."""
    counted = [(each.image, each.feedback.count) for each in examples if each.feedback.count is not None]
    evidence, counts = [segmenter.evidence(image) for image, _ in counted], np.array([n for _, n in counted])
    rater, policy, costs = segmenter.networks.rater, segmenter.networks.object_policy, dict[Shifts, float]()

    def judged(foreground: float) -> list[Judge]:
        shifted = (bolder(each, np.exp(foreground)) for each in evidence)
        return [segmenter.judge(Regions.of(image, each)) for (image, _), each in zip(counted, shifted, strict=True)]

    def lack(judges: Sequence[Judge], shifts: Shifts) -> int:
        weights = rater | {"4.bias": rater["4.bias"] + shifts.rating}
        lacks = counts - [choose_objects(replace(judge, rater=weights), policy).count for judge in judges]
        size = abs(shifts.foreground) + abs(shifts.rating) / 2
        costs[shifts] = np.abs(lacks).sum() / max(counts.sum(), 1) + _COST_OF_A_SHIFT * size
        return int(lacks.sum())

    side = float(np.sign(lack(plain := judged(0), Shifts(0, 0))))
    for foreground in _FOREGROUND_SHIFTS[: 1 if segmenter.config.objects == "tiled" or not side else None]:
        judges, rating = judged(side * foreground) if foreground else plain, 0.0
        for step in _WIDEST_RATING_SHIFT / 2.0 ** np.arange(1, _BISECTIONS + 2):
            rating += float(step * np.sign(lack(judges, Shifts(side * foreground, rating))))
    return min(costs, key=costs.__getitem__)


def _unread_channels(example: Example) -> set[str]:
    if (loaded := example.loaded) is None:
        return set()
    names, count = loaded.image.channel_names, loaded.image.pixels.shape[-1]
    read = {channel_index(names, count, each) for each in (loaded.channel, loaded.nuclei) if each is not None}
    return {str(index + 1) for index in range(count) if read and index not in read}


def _contrasts(segmenter: Segmenter, example: Example, channels: Sequence[str]) -> Floats:
    """Give a row for each found object that the feedback judges: 1 if it is wanted or else 0, and its contrasts."""
    regions, feedback = segmenter.regions(example.image), example.feedback.resized(example.image.pixels.shape)
    nodes = segmenter.choose(regions).node_objects
    found, objects = nodes[regions.superpixels].astype(np.int32), segmenter.reward.objects(regions.graph, nodes)
    is_wanted = shares_in(feedback.labels > 0, found) > 0.5
    is_wanted[found[*feedback.dots.T]] = True
    is_judged = is_wanted | (shares_in(feedback.no_objects > 0, found) > 0.5) | feedback.is_complete
    return np.column_stack([is_wanted[1:], *map(objects.contrast_in, channels)])[is_judged[1:]]


def marker_rule(segmenter: Segmenter, examples: Sequence[Example], note: Callable[[str], None]) -> Contrast | None:
    """The network reads only the segmented channel. Look for another that tells the user's objects from the rest."""
    channels = sorted(set.intersection(*map(_unread_channels, examples)))
    if not channels or any(rule.channels for rule in segmenter.config.rules):
        return None
    examples = [
        replace(each, image=replace(each.image, markers=markers_of(loaded.image, channels, each.image.pixels.shape)))
        for each in examples
        if (loaded := each.loaded)
    ]
    wanted, *columns = np.vstack([_contrasts(segmenter, each, channels) for each in examples]).T
    if (fewer := min(wanted.sum(), len(wanted) - wanted.sum())) < _FEWEST_OF_A_SIDE:
        return None
    trials = []
    for channel, contrasts in zip(channels, columns, strict=True):
        ordered, below = np.sort(contrasts), np.cumsum(2 * wanted[np.argsort(contrasts)] - 1)[:-1]
        # The objects on the wrong side, if the wanted ones lie above a gap; of equals, the widest gap wins.
        misfits, gaps = below + len(wanted) - wanted.sum(), ordered[1:] / ordered[:-1]
        for bound, errors in ("minimum", misfits), ("maximum", len(wanted) - misfits):
            at = np.lexsort((-gaps, errors))[0]
            trials.append((errors[at], -gaps[at], channel, bound, float(f"{ordered[at] * gaps[at] ** 0.5:.3g}")))
    errors, _, channel, bound, ratio = min(trials)
    if errors > _MOST_MISFITS * fewer:
        return None
    rule = Contrast(channel=channel, **{bound: ratio})
    ruled = Segmenter(segmenter.config.replace(rules=(*segmenter.config.rules, rule)), segmenter.networks)
    if not (after := score_of(ruled, examples)).beats(before := score_of(segmenter, examples)):
        return None
    note(
        f"marker: kept. In channel {channel}, your objects are at {'least' if bound == 'minimum' else 'most'} "
        f"{ratio:g} times as bright as their surroundings, and the others are not. With that as a rule, the F1 on "
        f"{before.n_judged:,} of your objects went from {before.f1:.2f} to {after.f1:.2f}."
    )
    return rule
