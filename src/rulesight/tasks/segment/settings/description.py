"""What the user's rules describe: what to paint, and what the ready network is told."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.rules import Aspect, Circle, Convexity, Rectangle, Rod, Template
from rulesight.tasks.segment.rules.selection import Shape
from rulesight.tasks.segment.rules.template import upright
from rulesight.tasks.segment.settings.training import Arrangement, SegmentConfig, working_pixel

_LONGEST = 40.0  # aspect


@dataclass(frozen=True)
class Recipe:
    ndim: int
    diameters: tuple[float, float]  # in working pixels
    shape: Shape | Literal["box"] = "round"
    objects: Arrangement = "bright"
    aspects: tuple[float, float] | None = None  # length over width, where it is known
    outlines: tuple[NDArray[np.complexfloating], ...] = ()  # examples to copy, as corners round an area of pi
    nuclei: bool = False  # the objects are cells, whose nuclei are given in a stain of their own

    @classmethod
    def of(cls, config: SegmentConfig) -> Self:
        """A rule on shape says more than `shape` does, and so has the last word."""
        low, high = (diameter / working_pixel(config) for diameter in config.diameter_px)
        recipe = cls(config.ndim or 2, (low, high), config.shape, config.objects or "bright")
        for rule in (rule for rule in config.rules if rule.weight > 0):
            if isinstance(rule, Rod | Rectangle):
                aspects = _aspects(rule, config) or recipe.aspects
                recipe = replace(recipe, shape="rod" if isinstance(rule, Rod) else "box", aspects=aspects)
            elif isinstance(rule, Aspect):
                recipe = replace(recipe, aspects=(rule.range[0], min(rule.range[1], _LONGEST)))
            elif isinstance(rule, Circle):
                recipe = replace(recipe, aspects=(1, 1.2))
            elif isinstance(rule, Convexity) and recipe.shape == "round":
                recipe = replace(recipe, shape="convex")
            elif isinstance(rule, Template):
                recipe = replace(recipe, outlines=tuple(map(upright, rule.outlines)))
        return recipe


def _aspects(rule: Rod | Rectangle, config: SegmentConfig) -> tuple[float, float] | None:
    if not rule.width and not rule.length:
        return None
    ndim = config.ndim or 2
    # A long object has about the size of a box with its sides.
    size = 0.8 * np.array(config.diameter_px) ** ndim
    width = np.array(rule.width) if rule.width else (size / np.array(rule.length)[::-1]) ** (1 / (ndim - 1))
    length = np.array(rule.length) if rule.length else size / width[::-1] ** (ndim - 1)
    low, high = np.clip(length / width[::-1], 1, _LONGEST).tolist()
    return low, high


# The weights depend on these orders.
ARRANGEMENTS: tuple[Arrangement, ...] = ("bright", "dark", "tiled", "any")
SHAPES: tuple[Shape, ...] = ("round", "rod", "convex", "any")
USUAL_DIAMETER = 22.0  # working pixels
LENGTH = len(ARRANGEMENTS) + len(SHAPES) + 2
_SEEN_DIAMETERS = (3.5, 130.0)  # in pretraining; the network knows nothing of others


class Description(NamedTuple):
    objects: Arrangement
    shape: Shape
    diameters: tuple[float, float]  # in working pixels
    nuclei: bool = False  # red and green both hold a cell stain, and blue holds a nuclear stain

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        shape: Shape = "convex" if recipe.shape == "box" else recipe.shape
        return cls(recipe.objects, shape, recipe.diameters, recipe.nuclei)

    def reach(self, diameters: tuple[float, float]) -> float:
        """Give how far apart the parts of an object may lie, with another between them. Only rods cross."""
        return float(np.sqrt(np.prod(diameters))) * (self.shape == "rod" and self.objects != "tiled")

    def encoded(self) -> NDArray[np.float32]:
        """Give what is said of the objects themselves (LENGTH,)."""
        choices = [self.objects == each for each in ARRANGEMENTS] + [self.shape == each for each in SHAPES]
        sizes = np.log(np.clip(self.diameters, *_SEEN_DIAMETERS) / USUAL_DIAMETER)
        return np.array([*choices, *sizes], np.float32)

    def for_network(self) -> NDArray[np.float32]:
        """Give the U-Net's input (LENGTH + 1,), which also says what the colours hold."""
        return np.append(self.encoded(), np.float32(self.nuclei))
