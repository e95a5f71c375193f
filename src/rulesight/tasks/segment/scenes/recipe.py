"""What to draw, as the user's rules describe it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rulesight.tasks.segment.config import Arrangement, SegmentConfig
from rulesight.tasks.segment.rules import Rod
from rulesight.tasks.segment.rules.selection import Shape
from rulesight.tasks.segment.working import working_pixel


@dataclass(frozen=True)
class Recipe:
    ndim: int
    diameters: tuple[float, float]  # in working pixels
    shape: Shape = "round"
    objects: Arrangement = "bright"
    aspects: tuple[float, float] | None = None  # length over width, where it is known

    @classmethod
    def of(cls, config: SegmentConfig) -> Self:
        low, high = (diameter / working_pixel(config) for diameter in config.diameter)
        return cls(config.ndim or 2, (low, high), config.shape, config.objects or "bright", _aspects(config))


def _aspects(config: SegmentConfig) -> tuple[float, float] | None:
    diameters, ndim = np.array(config.diameter), config.ndim or 2
    for rule in config.rules:
        if isinstance(rule, Rod) and (rule.width or rule.length):
            # A long rod has about the size of a box with its sides.
            size = 0.8 * diameters**ndim
            width = np.array(rule.width) if rule.width else (size / np.array(rule.length)[::-1]) ** (1 / (ndim - 1))
            length = np.array(rule.length) if rule.length else size / width[::-1] ** (ndim - 1)
            low, high = np.clip(length / width[::-1], 1.2, 40).tolist()
            return low, high
    return None
