"""Fits the evidence network to the user's images, and judges it there without labels."""

from collections.abc import Sequence

import numpy as np

from rulesight.tasks.segment.learners.evidence import EvidenceLearner
from rulesight.tasks.segment.model import Model
from rulesight.tasks.segment.rules import Support
from rulesight.tasks.segment.rules.base import Scores, combine
from rulesight.tasks.segment.working import WorkingImage
from rulesight.training import Validation

_KEPT_SIZE = 0.92  # the share of the foreground that must remain


class Adaptation(EvidenceLearner):
    """Learns as on drawn scenes. Its score is how well the objects then found in held-out tiles fit the rules."""

    def __init__(self, model: Model, rate: float, tiles: Sequence[WorkingImage]) -> None:
        super().__init__(model.evidence, rate, [])
        self.model, self.tiles = model, tiles
        self.size_before = self._find()[1].sum()

    def _find(self) -> tuple[Scores, Scores]:
        """Give the fit and the size of each object in the tiles."""
        judge = self.model.judge
        # Self-training makes the evidence sure of itself, right or wrong, so the evidence has no vote.
        rules = [rule for rule in judge.rules if not isinstance(rule, Support) and not rule.selects]
        found = [judge.objects(each.graph, self.model.decide(each)) for each in map(self.model.regions, self.tiles)]
        return np.concatenate([combine(rules, each) for each in found]), np.concatenate([each.size for each in found])

    def validate(self) -> Validation:
        fits, sizes = self._find()
        # Finding only the neatest objects would raise the mean fit too.
        kept = min(sizes.sum() / max(_KEPT_SIZE * self.size_before, 1e-9), 1)
        return Validation(float(fits.sum() / max(len(fits), 1) * kept), {"objects": len(fits)})
