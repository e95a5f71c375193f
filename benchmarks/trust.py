"""How well an image's `trust` foretells its F1, with the right diameters and with wrong ones."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from harness import header, print_tables, row
from jobs import KINDS, SCORED, finder, labelled, scores
from scipy.optimize import minimize
from scipy.stats import spearmanr

from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.images.working import to_working
from rulesight.tasks.segment.model.rater import LOWEST_TRUST, signs
from rulesight.tasks.segment.model.segmenter import Outliner, Outlines

WRONG_FACTORS = 1 / 3, 1 / 2, 2, 3
MOST_IMAGES = 12  # of a kind, so that none outweighs the others


def _trials(factors: Iterable[float], split: str) -> Iterator[tuple[Outliner, LoadedImage, Outlines, float]]:
    """Segment images with their kind's diameters times each factor, and give the F1 too."""
    for factor, (kind, said) in itertools.product(factors, KINDS.items()):
        predictor = finder(kind, diameter=tuple(max(factor * each, 3) for each in said["diameter"]))
        for source in labelled(kind, split)[:MOST_IMAGES]:
            if not (result := predictor.segment(source)).blank:
                yield predictor, source, result, scores([result.labels], [source]).f1(0.5)


def _outcomes(factors: Iterable[float]) -> np.ndarray:
    """Give each image's F1, trust, mean confidence and mean rule fit."""
    return np.array(
        [
            (f1, result.trust, *(each.sum() / max(result.count, 1) for each in (result.confidence, result.rule_fit)))
            for *_, result, f1 in _trials(factors, SCORED)
        ]
    )


def weights() -> None:
    """Fit the weights of the signs on `train`, where the right diameters count as much as two wrong ones."""
    found = []
    for predictor, source, result, f1 in _trials((1, 1, *WRONG_FACTORS), "train"):
        if result.count:
            model = predictor.model
            choice = model.choose(regions := model.regions(to_working(source, model.config)))
            found.append([f1, *signs(model.reward.objects(regions.graph, choice.node_objects), choice.ratings)])
    f1, features = np.array(found)[:, 0], np.array(found)[:, 1:]
    best = minimize(
        lambda w: np.sum(np.logaddexp(0, features @ w) - f1 * (features @ w)) + 0.01 * w @ w, 0 * features[0]
    )
    print(f"\nWeights of the signs: {best.x.round(2).tolist()}")


def trust() -> None:
    right, wrong = _outcomes([1]), _outcomes(WRONG_FACTORS)
    header(
        "Diameters",
        "Images",
        "Spearman: `trust`",
        "Mean confidence",
        "Mean rule fit",
        "Flagged under F1 0.4",
        "Over 0.8",
    )
    for name, outcomes in ("right", right), ("right and wrong", np.vstack([right, wrong])):
        f1, *guesses = outcomes.T
        flagged = (guesses[0][which] < LOWEST_TRUST for which in (f1 < 0.4, f1 > 0.8))
        correlations = (f"{spearmanr(f1, each)[0]:.2f}" for each in guesses)
        row(name, len(f1), *correlations, *(f"{each.sum()} of {len(each)}" for each in flagged))


if __name__ == "__main__":
    print_tables(__doc__, trust, weights)
