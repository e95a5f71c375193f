import numpy as np
import pytest

from rulesight import SegmentConfig
from rulesight.rules import Objects


@pytest.fixture(scope="session")
def grid():
    """Give the coordinates (ndim, *sides) of pixel centres about the middle, turned in the last two axes."""

    def build(side=100, ndim=2, turn=0.5, shift=0.0):
        *z, y, x = np.indices((side,) * ndim) + 0.5 - side / 2 - shift
        return np.stack([*z, y * np.cos(turn) - x * np.sin(turn), y * np.sin(turn) + x * np.cos(turn)])

    return build


@pytest.fixture(scope="session")
def scores():
    """Score each mask as one object."""
    return lambda rule, *masks: [rule(Objects.from_labels(mask, diameter=(20, 30))).item() for mask in masks]


@pytest.fixture(scope="session")
def config_with():
    return lambda *rules, **more: SegmentConfig(
        **{"images": "/images", "out": "/run", "diameter": (20, 30), "rules": rules, **more}
    )
