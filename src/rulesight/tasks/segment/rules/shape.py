"""Rules on shape: from an object's sums, its convex hull, or a Hough transform of its outline."""

from functools import cache
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from rulesight.tasks.segment.rules.base import Range, Rule, Scores, falloff, within

if TYPE_CHECKING:
    from rulesight.tasks.segment.graph import Objects


class Ellipse(Rule):
    """Favours objects that fill the ellipse, or ellipsoid, with the same second moments."""

    judges_shape = True
    kind: Literal["ellipse"] = "ellipse"
    tolerance: float = Field(default=0.17, gt=0, description="The shortfall in fill that scores 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        return falloff((1 - objects.fill) * 2 / objects.ndim, self.tolerance)


class Roundness(Rule):
    """Favours objects that fill the circle, or ball, on their longest axis."""

    judges_shape = True
    kind: Literal["roundness"] = "roundness"
    minimum: float = Field(default=0.8, gt=0, le=1, description="The least roundness that scores 1. A circle has 1.")
    tolerance: float = Field(default=0.3, gt=0, description="The relative miss that scores 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        return within(objects.roundness, self.minimum, np.inf, self.tolerance)


class Aspect(Rule):
    """Favours objects of a given elongation."""

    judges_shape = True
    kind: Literal["aspect"] = "aspect"
    range: Range = Field(description="The least and greatest ratio of the longest axis to the shortest.")
    tolerance: float = Field(default=0.25, gt=0, description="The relative miss that scores 1/2.")

    @field_validator("range")
    @classmethod
    def _long_over_short(cls, value: tuple[float, float]) -> tuple[float, float]:
        if value[0] < 1:
            raise ValueError(f"an aspect is the longest axis over the shortest, so at least 1, not {value[0]:g}")
        return value

    def __call__(self, objects: "Objects") -> Scores:
        return within(objects.aspect, *self.range, self.tolerance)


class Convexity(Rule):
    """Favours objects without dents, necks or holes."""

    judges_shape = True
    kind: Literal["convexity"] = "convexity"
    tolerance: float = Field(default=0.08, gt=0, description="The empty share of the convex hull that scores 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        return falloff(1 - objects.solidity, self.tolerance)


class Rectangle(Rule):
    """Favours objects that fill a rectangle, at any angle."""

    judges_shape = True
    ndims = (2,)
    kind: Literal["rectangle"] = "rectangle"
    width: Range | None = Field(default=None, description="The least and greatest short side, in pixels.")
    length: Range | None = Field(default=None, description="The least and greatest long side, in pixels.")
    tolerance: float = Field(default=0.25, gt=0, description="The relative miss of a side that scores 1/2.")
    empty: float = Field(default=0.12, gt=0, description="The empty share of the rectangle that scores 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        # The steps between pixels widen the box round a slanted side.
        area = np.maximum(objects.box - 0.75 * objects.grain, 1e-3).prod(1)
        scores = falloff(1 - objects.size / area, self.empty)
        for sides, stated in zip(objects.box.T, (self.width, self.length), strict=True):
            if stated is not None:
                scores = scores * within(sides, *stated, self.tolerance)
        return scores


_VOTERS = 48
_PROPOSALS = {2: 20, 3: 28}


@cache
def _proposers(ndim: int) -> NDArray[np.intp]:
    """Choose which voters (C, ndim + 1) span each circle. The choice is fixed, so that scores repeat."""
    return np.random.RandomState(0).rand(_PROPOSALS[ndim], _VOTERS).argsort(1)[:, : ndim + 1]


def _circles_through(points: Scores) -> tuple[Scores, Scores]:
    """Give the centres (..., ndim) and radii (...) of the circles or spheres through points (..., ndim + 1, ndim)."""
    chords = np.moveaxis(points[..., 1:, :] - points[..., :1, :], -2, 0)
    # Cramer's rule, since a solver would stop at the first points that lie on a line.
    if len(chords) == 2:
        normals = chords[::-1, ..., ::-1] * np.array([[1, -1], [-1, 1]], chords.dtype)[:, None, None]
    else:
        normals = np.cross(chords[[1, 2, 0]], chords[[2, 0, 1]])
    determinant = np.einsum("...i,...i", chords[0], normals[0])
    offset = np.einsum("c...,c...i->...i", np.einsum("...i,...i", chords, chords), normals)
    offset /= 2 * np.where(np.abs(determinant) < 1e-6, np.inf, determinant)[..., None]
    return points[..., 0, :] + offset, np.sqrt(np.einsum("...i,...i", offset, offset))


class Circle(Rule):
    """Favours objects whose outline lies on one circle, or sphere, even if a part is hidden or ragged."""

    judges_shape = True
    kind: Literal["circle"] = "circle"
    radius: Range | None = Field(default=None, description="The least and greatest radius, in pixels.")
    votes: float = Field(default=0.85, gt=0, le=1, description="The share of the outline on the circle that scores 1.")
    band: float = Field(default=0.08, gt=0, description="How far off, in radii, a point still gives half a vote.")
    tolerance: float = Field(default=0.25, gt=0, description="The relative miss in votes or radius that scores 1/2.")

    def __call__(self, objects: "Objects") -> Scores:
        own_radius = objects.diameter[:, None] / 2
        points = ((objects.outline(_VOTERS) - objects.centre[:, None]) / own_radius[..., None]).astype(np.float32)
        centres, radii = _circles_through(points[:, _proposers(objects.ndim)])
        # The circle of the object's own centre and size stands first. It also replaces huge ones, which fit any line.
        unfit = (radii < 0.5) | (radii > 2)
        unfit[:, 0] = True
        centres[unfit], radii[unfit] = 0, 1
        squares = (centres**2).sum(2)[..., None] + (points**2).sum(2)[:, None] - 2 * centres @ points.mT
        pixel_noise = (0.5 * objects.grain / own_radius[..., None]).astype(np.float32)
        off = np.abs(np.sqrt(np.maximum(squares, 0)) - radii[..., None]) - pixel_noise
        scores = within(falloff(off, self.band).mean(2, dtype=float), self.votes, np.inf, self.tolerance)
        if self.radius is not None:
            scores *= within(radii * own_radius, *self.radius, self.tolerance)
        return scores.max(1)
