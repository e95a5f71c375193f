"""How well an image's `trust` foretells its F1, with the right diameters and with wrong ones."""

import numpy as np
from harness import header, print_tables, row
from jobs import KINDS, finder, labelled, scores
from scipy.stats import spearmanr

from rulesight.tasks.segment.model.trust import LOWEST_TRUST

WRONG_FACTORS = 1 / 3, 1 / 2, 2, 3
MOST_IMAGES = 12  # of a kind, so that none outweighs the others


def _outcomes(factor: float) -> np.ndarray:
    """Give each image's F1, trust, mean confidence and mean rule fit."""
    found = []
    for kind, said in KINDS.items():
        predictor = finder(kind, diameter=tuple(max(factor * each, 3) for each in said["diameter"]))
        for source in labelled(kind)[:MOST_IMAGES]:
            result = predictor.segment(source)
            means = (each.sum() / max(result.count, 1) for each in (result.confidence, result.rule_fit))
            found += [(scores([result.labels], [source]).f1(0.5), result.trust, *means)] * (not result.blank)
    return np.array(found)


def trust() -> None:
    right, wrong = _outcomes(1), np.vstack([_outcomes(factor) for factor in WRONG_FACTORS])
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
    print_tables(__doc__, trust)
