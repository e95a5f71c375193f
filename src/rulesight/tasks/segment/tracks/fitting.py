"""Small regressions that start from a prior belief, so that a short movie changes them little and a long one much."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import expit, gammaln

from rulesight.tasks.segment.tracks.detections import Floats

Terms = Mapping[str, "Term"]
# Rare events are fitted to our own guesses, which repeat their errors. So they count as no more than this many.
MOST_EVIDENCE = 60
_FREEDOM = 4.0  # of Student's t; cells jump and change far more often than a normal distribution allows


class Term(NamedTuple):
    """One input of a regression, and what is believed of its weight before any movie is seen."""

    values: Floats | float
    weight: float
    doubt: float  # the weight's standard deviation


@dataclass
class Linear:
    """A weighted sum of terms. It keeps how far each weight has moved from its prior."""

    moved: dict[str, float] = field(default_factory=dict)

    def __call__(self, terms: Terms) -> Floats:
        return np.asarray(sum((each.weight + self.moved.get(name, 0)) * each.values for name, each in terms.items()))

    def step(self, terms: Terms, slopes: Floats, curvatures: Floats) -> None:
        """Take a Newton step, given each row's derivatives of the log-likelihood by the sum."""
        if not terms:
            return
        inputs = np.array([np.broadcast_to(each.values, slopes.shape) for each in terms.values()], float)
        firmness = np.array([each.doubt**-2 for each in terms.values()])
        moved = np.array([self.moved.get(name, 0) for name in terms])
        step = np.linalg.solve((inputs * curvatures) @ inputs.T + np.diag(firmness), inputs @ slopes - firmness * moved)
        self.moved |= dict(zip(terms, moved + step / max(1, abs(step).max()), strict=True))

    def fit_odds(self, terms: Terms, shares: Floats, counts: Floats) -> None:
        """Make the sum the log-odds of an outcome, which each row had with some probability."""
        counts = counts / (1 + counts @ shares / MOST_EVIDENCE)
        for _ in range(4):
            expected = expit(self(terms))
            self.step(terms, counts * (shares - expected), counts * expected * (1 - expected))


class Cue(NamedTuple):
    """A measured quantity, with the terms of its expected value and those of the logarithm of its spread."""

    values: Floats
    mean: Terms
    spread: Terms
    floor: float  # no spread is fitted below this, however exact the movie's objects are


@dataclass
class Scatter:
    """A joint t distribution of some cues. One odd cue makes the others likelier to be odd, as in a bad outline."""

    fits: dict[str, tuple[Linear, Linear]] = field(default_factory=dict)

    def expected(self, name: str, cue: Cue) -> tuple[Floats, Floats]:
        """Give a cue's mean and the logarithm of its spread."""
        mean, spread = self.fits.setdefault(name, (Linear(), Linear()))
        return mean(cue.mean), spread(cue.spread)

    def log_density(self, cues: Mapping[str, Cue], wild: float = 0.0, share: float = 0.02) -> Floats:
        """Give the density of each row. With `wild`, a share of the rows have at least that spread in every cue."""
        misses = [
            (cue.values - mean, spread) for name, cue in cues.items() for mean, spread in [self.expected(name, cue)]
        ]
        usual = _log_t(misses)
        if not wild:
            return usual
        return np.logaddexp(
            usual + np.log1p(-share),
            np.log(share) + _log_t([(miss, np.maximum(each, np.log(wild))) for miss, each in misses]),
        )

    def fit(self, cues: Mapping[str, Cue], counts: Floats) -> None:
        for _ in range(3):
            found = {name: self.expected(name, cue) for name, cue in cues.items()}
            precisions = {name: np.exp(-2 * spread) for name, (_, spread) in found.items()}
            squares = {
                name: ((cue.values - found[name][0]) ** 2 + cue.floor**2) * precisions[name]
                for name, cue in cues.items()
            }
            trust = (_FREEDOM + len(cues)) / (_FREEDOM + sum(squares.values()))
            for name, cue in cues.items():
                (mean, spread), weights = self.fits[name], counts * trust * precisions[name]
                mean.step(cue.mean, weights * (cue.values - found[name][0]), weights)
                spread.step(cue.spread, counts * (trust * squares[name] - 1), 1.5 * counts)


def _log_t(misses: list[tuple[Floats, Floats]]) -> Floats:
    count, squares = len(misses), sum((miss * np.exp(-spread)) ** 2 for miss, spread in misses)
    constant = gammaln((_FREEDOM + count) / 2) - gammaln(_FREEDOM / 2) - count / 2 * np.log(_FREEDOM * np.pi)
    return np.asarray(
        constant - sum(each for _, each in misses) - (_FREEDOM + count) / 2 * np.log1p(squares / _FREEDOM)
    )


def log_commonness(values: Floats, blur: float) -> Floats:
    """Give the density of points (N, axes) at each of them, from a histogram that is smoothed by `blur` or more."""
    blur = max(blur, float(values.std(0).mean()) * len(values) ** -0.2)
    width = max(blur / 2, float(np.ptp(values, axis=0).max()) / 200)
    boxes = tuple(((values - values.min(0)) / width).astype(int).T)
    counts = np.zeros([each.max() + 1 for each in boxes])
    np.add.at(counts, boxes, 1 / len(values) / width ** values.shape[1])
    return np.asarray(np.log(gaussian_filter(counts, blur / width, mode="constant")[boxes]))
