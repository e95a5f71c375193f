"""Rules on where objects lie, how many there are, and what the image shows of them."""

from numbers import Integral
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, model_validator

from rulesight.tasks.segment.rules.base import RangeFromZero, Rule, Scores, falloff, within

if TYPE_CHECKING:
    from scipy.spatial import KDTree

    from rulesight.tasks.segment.graph import Objects

_BRIGHTER = 1.2


def _outside(values: Scores, bounds: tuple[float, float]) -> Scores:
    return np.maximum(bounds[0] - values, values - bounds[1])


class Ring(Rule):
    """Favours objects at a given distance from a point, and those that point at it or lie across."""

    selects = True
    kind: Literal["ring"] = "ring"
    radius: RangeFromZero = Field(description="The least and greatest distance of an object's centre, in pixels.")
    centre: tuple[float, ...] | None = Field(
        default=None, min_length=2, max_length=3, description="(y, x) or (z, y, x); else the middle of the image."
    )
    orientation: Literal["any", "radial", "tangential"] = Field(default="any", description="How long axes lie.")
    tolerance: float = Field(default=0.5, gt=0, description="The miss that scores 1/2, in typical diameters.")
    angle: float = Field(default=30, gt=0, description="The miss in orientation that scores 1/2, in degrees.")

    def __call__(self, objects: "Objects") -> Scores:
        spokes = objects.centre - (objects.image_sides / 2 if self.centre is None else np.array(self.centre))
        distance = np.linalg.norm(spokes, axis=1)
        scores = falloff(_outside(distance, self.radius), self.tolerance * np.sqrt(np.prod(objects.stated_diameters)))
        if self.orientation == "any":
            return scores
        cosine = np.abs((spokes * objects.direction).sum(1)) / np.maximum(distance, 1e-9)
        turned = np.degrees(np.arccos(np.minimum(cosine, 1)))
        # The long axis of a nearly round object is noise.
        pointed = np.minimum(2 * (objects.axes[:, -1] / objects.axes[:, -2] - 1), 1)
        return scores * falloff(pointed * (turned if self.orientation == "radial" else 90 - turned), self.angle)


class Count(Rule):
    """Favours segmentations with a given number of objects. All objects of an image get the same score."""

    kind: Literal["count"] = "count"
    range: RangeFromZero = Field(description="The least and greatest number of objects in a whole image.")
    tolerance: float = Field(default=0.5, gt=0, description="The relative miss that scores 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        if objects.overlapping:
            return np.ones(len(objects))
        return within(objects.tile_count.astype(float), *self.in_tile(objects.tile_share), self.tolerance)

    def in_tile(self, share: Scores) -> tuple[Scores, Scores]:
        """Give the least and the greatest number in a tile that covers this share of its image."""
        low, high = (bound * share for bound in self.range)
        # Objects fall on a tile by chance: allow two binomial spreads, and more for those that reach in from outside.
        rest = 1 - share
        return low - 2 * np.sqrt(low * rest), np.maximum(high + 3 * np.sqrt((high + 1) * rest), 0.5)


class Spacing(Rule):
    """Favours objects that lie apart, as where each well holds one. Of two that are too close, the better one stays."""

    kind: Literal["spacing"] = "spacing"
    distance: float = Field(gt=0, description="The least distance between the centres of two objects, in pixels.")
    tolerance: float = Field(default=0.5, gt=0, description="The relative miss that scores 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        if objects.overlapping:  # Rival candidates are no neighbours.
            return np.ones(len(objects))
        tree = self._tree(objects)
        nearest = tree.query(tree.data, [2])[0][:, 0]
        return within(np.minimum(nearest, self.distance), self.distance, np.inf, self.tolerance)

    def thinned(self, objects: "Objects", merits: Scores) -> NDArray[np.bool_]:
        """Tell which objects stay when each, from the best down, removes those that are too close to it."""
        tree, kept = self._tree(objects), np.ones(len(objects), bool)
        for best in np.argsort(-merits, kind="stable"):
            if kept[best]:
                kept[tree.query_ball_point(tree.data[best], self.distance * (1 - 1e-9))] = False
                kept[best] = True
        return kept

    def _tree(self, objects: "Objects") -> "KDTree":
        from scipy.spatial import KDTree  # `--help` would wait for it

        return KDTree(np.column_stack([objects.centre, 2 * self.distance * objects._image]))


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


Channel = Annotated[str, BeforeValidator(_as_text)]


class Intensity(Rule):
    """Favours objects of a given mean intensity."""

    selects = True
    kind: Literal["intensity"] = "intensity"
    range: RangeFromZero = Field(description="The least and greatest mean, where the ground is 0 and the strongest 1.")
    channel: Channel | None = Field(default=None, description="A channel, whose own values the range is then in.")
    tolerance: float = Field(default=0.1, gt=0, description="The miss that scores 1/2; with a channel, as a share.")

    @model_validator(mode="after")
    def _on_the_common_scale(self) -> Self:
        if self.channel is None and (least := self.range[0]) > 5:
            raise ValueError(f"give shares of the strongest objects' intensity, such as 0.3, not {least:g}")
        return self

    @property
    def channels(self) -> tuple[str, ...]:
        return () if self.channel is None else (self.channel,)

    def __call__(self, objects: "Objects") -> Scores:
        if self.channel is not None:
            return within(objects.mean_in(self.channel), self.range[0], max(self.range[1], 1e-9), self.tolerance)
        return falloff(_outside(objects.intensity, self.range), self.tolerance)


class Contrast(Rule):
    """Favours objects that are brighter, or darker, than their surroundings in some channel."""

    selects = True
    kind: Literal["contrast"] = "contrast"
    channel: Channel = Field(description="By name, or by number from 1.")
    minimum: float | None = Field(default=None, gt=0, description="The least mean over that of the surroundings.")
    maximum: float | None = Field(default=None, gt=0, description="The greatest. Without either, the least is 1.2.")
    tolerance: float = Field(default=0.02, gt=0, description="The relative miss that scores 1/2.")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.range[0] > self.range[1]:
            raise ValueError("minimum is above maximum; swap them")
        return self

    @property
    def range(self) -> tuple[float, float]:
        return self.minimum or (0 if self.maximum else _BRIGHTER), self.maximum or np.inf

    @property
    def channels(self) -> tuple[str, ...]:
        return (self.channel,)

    def __call__(self, objects: "Objects") -> Scores:
        return within(objects.contrast_in(self.channel), *self.range, self.tolerance)


class Support(Rule):
    """Favours objects that the evidence supports: foreground inside, boundaries round them and none across them.

    Shape and size alone reward cutting an object into neat halves.
    """

    kind: Literal["support"] = "support"
    contact: float = Field(default=0.4, ge=0, description="The cost of touching another object, even at a clear seam.")
    faint: float = Field(default=0.1, ge=0, lt=1, description="Evidence of a boundary below this counts as none.")

    def __call__(self, objects: "Objects") -> Scores:
        cross_section = (0.8 * objects.axes[:, 0]) ** (objects.ndim - 1)
        touching = objects.perimeter * (1 - objects.exposed - objects.cut_off)
        against = 1.2 * objects._against_evidence(self.faint) + self.contact * touching
        return np.clip((objects.foreground - 0.55) / 0.35, 0, 1) ** 2 * np.exp(-against / cross_section)
