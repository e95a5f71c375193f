"""Uneven light: how bright one and the same object would look at each place in the field, and how to undo that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from rulesight.tasks.segment.measuring.background import fit_robustly, orders_up_to, surface_of, terms_at
from rulesight.tasks.segment.measuring.shapes import Floats

GRID = 24, 24  # of the blocks in which a field is looked at
SMALLEST_SIDE = 2 * GRID[0]
_FINE = 96, 96  # of an estimated flat field
_LEAST_GAIN = 0.05
_FAINT_GROUND = 0.05  # of the objects' contrast
_FEWEST_OBJECTS, _SURE = 30, 3.5  # the latter in standard errors


class Blocks(NamedTuple):
    """What one channel of a field shows in each block of the `GRID`."""

    ground: Floats
    contrast: Floats  # of an object whose brightest part lies in the block, or else NaN

    @classmethod
    def of(cls, plane: NDArray[Any]) -> Self:
        smooth = scipy.ndimage.uniform_filter(plane, 3, np.float32)
        per_block = np.minimum(np.array(plane.shape) // GRID, 32)
        picked = np.ix_(
            *(
                ((np.arange(n) + 0.5) * side / n).astype(int)
                for n, side in zip(per_block * GRID, plane.shape, strict=True)
            )
        )
        blocks = smooth[picked].reshape(GRID[0], per_block[0], GRID[1], per_block[1])
        low, high, top = np.quantile(blocks, [0.15, 0.85, 0.99], axis=(1, 3)).astype(float)
        darkest, usual, brightest = np.quantile(blocks, [0.01, 0.5, 0.99])
        if usual - darkest > 2 * (brightest - usual):  # In a bright field the ground is the light itself.
            return cls(high, np.full(GRID, np.nan))
        contrast, noise = top - scipy.ndimage.grey_opening(low, 5), 0.5 * np.median(np.abs(plane - smooth))
        is_object = (contrast > max(12 * noise, 0.15 * contrast.max())) & (
            contrast == scipy.ndimage.maximum_filter(contrast, 2)
        )
        return cls(low, np.where(is_object, contrast, np.nan))


def _fit(design: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Give robust coefficients, and their standard errors."""
    coefficients = fit_robustly(design, values)
    spread = 1.7 * np.median(np.abs(values - design @ coefficients))
    return coefficients, spread * np.sqrt(np.diag(np.linalg.pinv(design.T @ design)))


def estimate(fields: Sequence[Blocks]) -> tuple[NDArray[np.float32], float]:
    """Give one channel's gain, whose mean is 1, and the part of its background that the gain does not touch.

    The ground shows the shape of the gain, but too shallow, as the camera's offset is the same everywhere. The objects
    show its true depth, though with much scatter. A ground that was subtracted before keeps only a faint rest, whose
    shape is mostly chance. It counts as far as the objects bear it out.
    """
    grounds, contrasts = map(np.array, zip(*fields, strict=True))
    levels = np.median(grounds, axis=(1, 2))
    level = max(float(np.median(levels)), 1e-30)
    usual = np.quantile(grounds / np.maximum(levels, 1e-30)[:, None, None], 0.35, axis=0)
    places, orders = np.argwhere(np.ones(GRID)), orders_up_to(4, np.array(GRID))
    design = terms_at(places, GRID, orders)
    shape = fit_robustly(design, usual.ravel() + (usual.max() <= 0))
    known = contrasts[np.isfinite(contrasts)]
    is_faint = len(known) > 0 and level < _FAINT_GROUND * np.median(known)
    shape, depth = shape / shape[0], 0.0 if is_faint else 1.0
    scaled = [each / np.nanmedian(each) for each in contrasts if np.isfinite(each).sum() >= 3]
    seen = np.reshape(scaled, (-1, len(places)))
    at, values = np.nonzero(np.isfinite(seen))[1], seen[np.isfinite(seen)]
    if len(values) >= _FEWEST_OBJECTS:
        dip = design @ shape - 1
        if np.ptp(dip) > 0.02:
            (mean, slope), (_, error) = _fit(np.c_[np.ones(len(at)), dip[at]], values)
            if abs(slope - mean) > _SURE * error:
                depth = max(slope / mean, 0.0)
            elif is_faint:
                depth = min(max(slope / mean, 0.0), 1.0)
        else:  # The ground is only the offset, so the objects alone must tell.
            is_low = orders.sum(1) <= 2
            own, errors = _fit(design[at][:, is_low], values)
            if (np.abs(own) > _SURE * errors)[1:].any():
                shape[:], shape[is_low] = 0, own / own[0]
                return np.maximum(surface_of(shape, orders, _FINE), _LEAST_GAIN), level
    gain = 1 + np.float32(depth) * (surface_of(shape, orders, _FINE) - 1)
    return np.maximum(gain, _LEAST_GAIN), level * (1 - 1 / max(depth, 1))


@dataclass(frozen=True)
class FlatField:
    gain: NDArray[np.float32]  # (Y, X, C) at any resolution; one channel may stand for all
    offset: NDArray[np.float32]  # (C,)

    @classmethod
    def from_picture(cls, pixels: NDArray[Any]) -> Self:
        """Take a picture (Y, X, C) of something even, in which each channel has some light."""
        gain = np.maximum(pixels / pixels.mean((0, 1), float), _LEAST_GAIN)
        return cls(gain.astype(np.float32), np.zeros(pixels.shape[-1], np.float32))

    def within(self, whole: Sequence[int], origin: Sequence[int], shape: Sequence[int]) -> NDArray[np.float32]:
        """Give the gain in a window of a field of the shape `whole`. Slices share one gain."""
        gain = self.gain
        for axis, (length, start, side) in enumerate(zip(whole[-2:], origin[-2:], shape[-2:], strict=True)):
            at = (np.arange(start, start + side) + 0.5) * gain.shape[axis] / length - 0.5
            first = np.clip(np.floor(at), 0, gain.shape[axis] - 2).astype(int)
            share = np.expand_dims(at - first, (1 - axis, 2)).astype(np.float32)
            gain = gain.take(first, axis) * (1 - share) + gain.take(first + 1, axis) * share
        return gain

    def corrected(self, pixels: NDArray[Any], whole: Sequence[int], origin: Sequence[int]) -> NDArray[np.float32]:
        own = slice(pixels.shape[-1])  # Grey that is stored as RGB has lost its copies.
        gain = self.within(whole, origin, pixels.shape[:-1])[..., own]
        return ((pixels - self.offset[own]) / gain + self.offset[own]).astype(np.float32)
