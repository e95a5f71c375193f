"""Well-lit photographs as a camera would have taken them with less light, or with too much."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rulesight.io.photos import Photo
from rulesight.tasks.enhance.samples import Sample

DARKEST, _BRIGHTEST = -5.0, 1.0  # in stops
_FULL_WELLS = 500, 16_000  # the photons that make white, from a small sensor at a high ISO to a large one


def to_linear(values: NDArray[np.floating]) -> NDArray[np.floating]:
    """Turn sRGB values into amounts of light. Both run from 0 to 1."""
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def to_srgb(light: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


def retaken(photo: Photo, stops: float, rng: np.random.Generator | None = None, full_well: int | None = None) -> Photo:
    """Give a photograph 2 ** `stops` times its light.

    Args:
        rng: Draws the shot noise of a darker photograph. Without it there is none, nor any rounding.
        full_well: The photons that make a pixel white. Left out, it is drawn.
    """
    light = to_linear(np.clip(photo.pixels / np.float32(photo.white), 0, 1)) * 2**stops
    if rng is not None and stops < 0:
        photons = full_well or np.exp(rng.uniform(*np.log(_FULL_WELLS)))
        light = rng.poisson(light * photons) / photons
    values = photo.white * to_srgb(np.minimum(light, 1))
    if rng is None or photo.pixels.dtype.kind == "f":
        return Photo(values.astype(np.float32), photo.white)
    return Photo(np.rint(values).astype(photo.pixels.dtype), photo.white)


def at_mixed_exposures(samples: Sequence[Sample], rng: np.random.Generator) -> list[Sample]:
    """Give each its own exposure. They are spaced evenly, so that even a few images cover the range."""
    places = (rng.permutation(len(samples)) + 0.5) / len(samples)
    return [
        replace(sample, photo=retaken(sample.photo, DARKEST + (_BRIGHTEST - DARKEST) * float(place), rng))
        for sample, place in zip(samples, places, strict=True)
    ]
