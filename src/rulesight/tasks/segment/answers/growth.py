"""An exponential fit to the counts of a time-lapse."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import linregress

_LEAST_GROWTH = np.log2(1.1)


class Growth(NamedTuple):
    doubling: float | None = None  # in frames
    r2: float | None = None
    start: float | None = None  # the fitted count in frame 0

    @classmethod
    def of(cls, counts: NDArray[np.integer]) -> Self:
        """Fit a line to the logarithms. An empty frame is a failed exposure, and is left out.

        Examples:
            >>> [round(each, 6) for each in Growth.of(np.array([5, 0, 20, 40]))]
            [1.0, 1.0, 5.0]
        """
        frames = np.flatnonzero(counts)
        if len(frames) < 3 or np.ptp(counts[frames]) == 0:
            return cls()
        fit = linregress(frames, np.log2(counts[frames]))
        grows = fit.slope > 3 * fit.stderr and fit.slope * np.ptp(frames) >= _LEAST_GROWTH
        return cls(float(1 / fit.slope) if grows else None, float(fit.rvalue**2), float(2**fit.intercept))
