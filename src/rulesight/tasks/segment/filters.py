"""Evidence from plain filters, for objects that cannot be drawn."""

import numpy as np
from numpy.typing import NDArray
from torch import nn

from rulesight.tasks.segment.evidence import Evidence


class FilterEvidence(nn.Module):
    """Stands in for the evidence network, and has no weights."""

    def __init__(self, diameters: tuple[float, float], objects: str) -> None:
        super().__init__()
        self.diameters, self.objects = diameters, objects

    def read(self, image: NDArray[np.float32]) -> Evidence:
        raise NotImplementedError
