"""From feedback that leaves outlines open to the partition that it rewards most, which the networks then learn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.native import distance_to_zero, spread_labels
from rulesight.tasks.segment.graph import UNIT_BALL, Floats, Indices, WorkingImage, majority_labels
from rulesight.tasks.segment.model.segmenter import Segmenter
from rulesight.tasks.segment.teaching.candidates import LEAST_MERIT, SAME, Candidates, Taste, middle_diameter
from rulesight.tasks.segment.teaching.feedback import Example, Feedback, Labels, Mask, n_objects, shares_in

_LEAST_REWARD = 0.12  # below this, a ball round the dot is the better guess
_NEAR = 5  # working pixels round an outline, in which it also tells what is not its object
_GUESS = 0.2  # the weight of what the model supposes, beside what the user has said
_LIKELY, _POSSIBLE = 0.4, 0.15  # chances from which a candidate is taught as an object, and not taught as ground
_OTHER_SIZE = 1.4  # a ratio of areas that is no chance, but another idea of where an object ends
_MOST_VERDICTS = 600
_RIVALS = 3  # the readings repeat each other, so this many verdicts count as one


class Answer(NamedTuple):
    """What a model should find in a working image, and how much each pixel counts, from 0 to 1."""

    labels: Labels
    weights: NDArray[np.float32]


def _near(mask: Mask, reach: float = _NEAR) -> Mask:
    return distance_to_zero(~mask) < reach if mask.any() else mask


def best_answers(segmenter: Segmenter, examples: Sequence[Example]) -> list[Answer]:
    """Outline the dots first. Then fill in the rest of each image, by the taste that all the feedback shows."""
    said = [each.feedback.resized(each.image.pixels.shape) for each in examples]
    rivals = [
        None if feedback.is_complete and not len(feedback.dots) else Candidates(segmenter, each.image, feedback.dots)
        for each, feedback in zip(examples, said, strict=True)
    ]
    answers = [_marked(segmenter, *each) for each in zip(said, rivals, strict=True)]
    if not all(feedback.is_complete for feedback in said):
        judged = [(number, each) for number, each in enumerate(rivals) if each is not None]
        taste = Taste([each for _, each in judged])
        verdicts = np.concatenate([_verdicts(each, said[number], answers[number]) for number, each in judged])
        known = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(verdicts)))[:_MOST_VERDICTS]
        taste.learn(known, verdicts[known], 1 / _RIVALS)
        for (number, each), start in zip(judged, taste.starts, strict=False):
            if not said[number].is_complete:
                chances = taste.chances(start + np.arange(len(each.merits)))
                answers[number] = _filled_in(answers[number], said[number], each, chances)
    return [_finished(segmenter, each.image, answer) for each, answer in zip(examples, answers, strict=True)]


def _marked(segmenter: Segmenter, feedback: Feedback, candidates: Candidates | None) -> Answer:
    """Give the objects that the user has outlined or dotted, as if they were all."""
    labels, dots, weights = feedback.labels.copy(), feedback.dots, np.ones(feedback.labels.shape, np.float32)
    if candidates is None or not len(dots):
        return Answer(labels, weights)
    numbers = labels.max() + 1 + np.arange(len(dots))
    is_outlined = _paint_best_rewarded(labels, candidates, feedback, numbers)
    diameter = middle_diameter(segmenter)
    if np.count_nonzero(is_outlined) > len(dots) / 3:
        size = np.median(np.bincount(labels.ravel())[numbers[is_outlined]])
        diameter = 2 * float(size / UNIT_BALL[labels.ndim]) ** (1 / labels.ndim)

    # A dot that no candidate suits gets a ball. Only its middle is certain.
    seeds = np.zeros_like(labels)
    seeds[*dots[~is_outlined].T] = numbers[~is_outlined]
    is_free = (labels == 0) | (seeds > 0)
    weights[_near(seeds > 0, diameter) & ~_near(seeds > 0, 0.2 * diameter) & is_free] = _GUESS
    labels = np.where(_near(seeds > 0, 0.52 * diameter) & is_free, spread_labels(seeds), labels)

    # People often leave out what the image's edge cuts.
    found = candidates.found
    at_edge = np.concatenate([found.take([0, -1], axis).ravel() for axis in (-2, -1)])
    at_edge = at_edge[(at_edge > 0) & (shares_in(labels > 0, found)[at_edge] < 0.3)]
    weights[np.isin(found, at_edge) & (labels == 0)] = 0
    return Answer(labels, weights)


def _paint_best_rewarded(labels: Labels, candidates: Candidates, feedback: Feedback, numbers: Indices) -> Mask:
    """Take the candidates with exactly one dot from the best down, while they are free. Tell which dots got one."""
    holding = candidates.holding(dots := feedback.dots)
    holds_one = np.bincount(holding.row, minlength=1)[holding.row] == 1
    rows, held, is_outlined = holding.row[holds_one], holding.col[holds_one], np.zeros(len(dots), bool)
    rewards = candidates.rewards(rows, dots[held])
    if feedback.rejected.any():
        rewards *= candidates.best_ious(feedback.rejected)[rows] < SAME
    for place in np.argsort(-rewards, kind="stable")[: np.count_nonzero(rewards >= _LEAST_REWARD)]:
        if not is_outlined[dot := held[place]] and (patch := candidates.patch(rows[place])).is_free_in(labels):
            patch.paint(labels, numbers[dot])
            is_outlined[dot] = True
    return is_outlined


def _verdicts(candidates: Candidates, feedback: Feedback, marked: Answer) -> Floats:
    """Give 1 for each candidate that the feedback bears out, 0 for one that it rules out, and else NaN."""
    is_judged = feedback.is_complete | (candidates.shares_in((marked.labels > 0) | (feedback.rejected > 0)) > 0.5)
    is_right = candidates.best_ious(marked.labels) > 0.5
    return np.where((is_judged | is_right) & (candidates.merits > LEAST_MERIT / 2), is_right, np.nan)


def _filled_in(marked: Answer, feedback: Feedback, candidates: Candidates, chances: Floats) -> Answer:
    labels, is_rejected = marked.labels.copy(), feedback.no_objects > 0
    chances = chances * (candidates.shares_in(is_rejected) < 0.4)
    ranked = np.argsort(-chances, kind="stable")
    most_open = np.inf if feedback.count is None else feedback.count / 2  # A count rules out the least likely.
    if feedback.count is None:
        candidates.fill(labels, ranked[chances[ranked] >= _LIKELY])
    else:
        candidates.fill(labels, ranked[chances[ranked] > 0], feedback.count - n_objects(labels))
    candidates.fill(possible := labels.copy(), ranked[chances[ranked] >= _POSSIBLE], most_open)
    is_open = _near(possible != labels, 2) & (labels == 0)
    if feedback.count is not None:  # What was found beyond the count must be unlearned.
        is_open &= ~_near(candidates.found > 0, 2)
    if _outlines_otherwise(feedback.labels, candidates.found):  # The guesses would teach the opposite.
        is_open |= _near(labels != marked.labels)
    # What lies beside an outline may be an object that the model has missed, unless it is very near.
    is_said = (_near(marked.labels > 0) & (possible == marked.labels)) | (_near(is_rejected, 2) & (labels == 0))
    return Answer(labels, np.where(is_said, marked.weights, np.float32(_GUESS) * ~is_open))


def _outlines_otherwise(given: Labels, found: Labels) -> bool:
    """Tell whether the user draws much tighter or wider than the model, by the objects that both have."""
    partners = majority_labels(given, found)
    ratios = np.bincount(given.ravel())[partners > 0] / np.bincount(found.ravel())[partners[partners > 0]]
    return len(ratios) > 0 and not 1 / _OTHER_SIZE < np.median(ratios) < _OTHER_SIZE


def _finished(segmenter: Segmenter, image: WorkingImage, answer: Answer) -> Answer:
    labels, weights = answer
    if image.region is not None:
        weights = weights * image.region
    if any(rule.selects for rule in segmenter.reward.rules):  # What a rule leaves out is no background.
        regions = segmenter.regions(image)
        nodes = segmenter.choose(regions, segmenter.reward.unselective()).node_objects
        is_left_out = np.append(False, segmenter.reward.unwanted(segmenter.reward.objects(regions.graph, nodes)))
        weights = weights * ~(_near(is_left_out[nodes][regions.superpixels], 2) & (labels == 0))
    if segmenter.config.objects == "tiled":  # There is no background, so unlabelled walls go to the nearest cell.
        labels, weights = spread_labels(labels), weights * _near(labels > 0)
    return Answer(labels, weights)
