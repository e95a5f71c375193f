"""How well an image's `trust` foretells its F1, with the right diameters and with wrong ones."""

from collections.abc import Iterable, Iterator

import numpy as np
from harness import header, print_tables, row
from jobs import DESCRIPTIONS, KINDS, LEARNED, SCORED, UNSEEN, finder, listed, outcome, scores
from scipy.optimize import minimize
from scipy.stats import spearmanr

from rulesight.tasks.segment.model.decide import Choice
from rulesight.tasks.segment.model.trust import LOWEST_TRUST

WRONG_FACTORS = 0.4, 2.5
_FREE_TO_LEARN_FROM = "nuclei_u2os", "nuclei_dsb", "worms_bbbc010", "pebbles"  # by their licences


def _trials(kinds: Iterable[str], factor: float, split: str, count: int) -> Iterator[tuple[Choice, float]]:
    """Segment the last images of each kind with its diameters times a factor, and give the F1 too."""
    for kind in kinds:
        model = finder(kind, split, diameter=tuple(max(factor * each, 3) for each in DESCRIPTIONS[kind]["diameter"]))
        for source in (entry.read(with_labels=True) for entry in listed(kind, split)[-count:]):
            if (working := model.working(source)) is not None:
                choice = model.choose(regions := model.regions(working))
                yield choice, scores([model.outlines(source, regions, choice).labels], [source]).f1(0.5)


def weights() -> None:
    """Fit the weights of the signs, with four images at the right diameters for each at a wrong one."""
    plan = (1, 4), *((factor, 1) for factor in WRONG_FACTORS)
    trials = (
        each for factor, count in plan for each in _trials([*LEARNED, *_FREE_TO_LEARN_FROM], factor, "train", count)
    )
    found = np.array([[f1, 1, *np.negative(choice.signs)] for choice, f1 in trials if choice.signs])
    f1, signs = found[:, 0], found[:, 1:]
    best = minimize(lambda w: np.sum(np.logaddexp(0, signs @ w) - f1 * (signs @ w)) + 0.01 * w @ w, 0 * signs[0])
    print(f"\nThe bias, and the weights of the signs: {best.x.round(2).tolist()}")


def trust() -> None:
    def described(kinds: dict) -> np.ndarray:
        return np.hstack([[outcome(kind).f1, outcome(kind).trust] for kind in kinds])

    wrong = [(f1, choice.trust) for factor in WRONG_FACTORS for choice, f1 in _trials(KINDS, factor, SCORED, 1)]
    groups = {"Unseen kinds": described(UNSEEN), "The ten kinds": described(KINDS)}
    header("Images", "Their number", "Spearman with F1", "Flagged under F1 0.5", "Flagged over 0.8")
    for name, (f1, trusts) in (groups | {"The ten, with wrong diameters": np.transpose(wrong)}).items():
        flagged = (trusts[which] < LOWEST_TRUST for which in (f1 < 0.5, f1 > 0.8))
        correlation = spearmanr(f1, trusts, nan_policy="omit")[0]
        row(name, len(f1), f"{correlation:.2f}", *(f"{each.sum()} of {len(each)}" for each in flagged))


if __name__ == "__main__":
    print_tables(__doc__, trust, weights)
