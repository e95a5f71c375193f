"""The rule for circles, by a randomised Hough transform of the outline."""

from functools import cache
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rulesight.tasks.segment.rules.base import Range, Rule, Scores, falloff, within

if TYPE_CHECKING:
    from rulesight.tasks.segment.graph import Objects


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
