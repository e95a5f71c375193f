"""The optical density of each stain in a colour image, by colour deconvolution (Ruifrok and Johnston, 2001)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.saturation import CAMERA_MAXIMA
from rulesight.tasks.segment.measuring.intensities import ratio, sums_in
from rulesight.tasks.segment.measuring.shapes import Columns, Floats

STAINS = {"he": ("hematoxylin", "eosin"), "hdab": ("hematoxylin", "dab")}
COLOURS = "red", "green", "blue"
_STANDARD = {"hematoxylin": (0.650, 0.704, 0.286), "eosin": (0.07, 0.99, 0.11), "dab": (0.268, 0.570, 0.776)}
_DARKEST = 0.5 / 255  # of white; a black pixel would be infinitely dense
_PATCH, _MOST_PATCHES = 4, 200_000
_LEAST_GLASS, _MOST_TINT = 0.015, 1.2
_LEAST_ANGLE = np.radians(12)  # between two stains; one stain alone scatters less widely
NO_GLASS = (
    "It shows next to no clear glass, so {} was taken for white. If the densities are to be compared, give the "
    "colour of an empty field with --glass."
)
TINTED = "Its palest part is tinted, and was taken for clear glass. If it is tissue, give the true white with --glass."


def patch_colours(colours: NDArray[Any], is_used: NDArray[np.bool_] | None = None) -> Floats:
    """Give the mean colours (P, 3) of small patches all over an image, in which noise has cancelled."""
    side = min(_PATCH, *colours.shape[-3:-1])
    height, width = (length // side for length in colours.shape[-3:-1])
    stride = int(np.sqrt(colours[..., 0].size / side**2 / _MOST_PATCHES)) + 1

    def patches(values: NDArray[Any]) -> NDArray[Any]:
        cut = values[..., : height * side, : width * side, :].reshape(-1, height, side, width, side, values.shape[-1])
        return cut[:, ::stride, :, ::stride].mean((2, 4), float).reshape(-1, values.shape[-1])

    means = patches(colours) * np.ones(3)
    return means if is_used is None else means[patches(is_used[..., None])[:, 0] == 1]


def _full_scale(dtype: np.dtype, highest: float) -> float:
    scales = [255] if dtype.itemsize == 1 else [1] * (dtype.kind == "f") + sorted(CAMERA_MAXIMA)
    return next((scale for scale in scales if highest <= 1.1 * scale), highest)


def _glass(patches: Floats, dtype: np.dtype) -> tuple[Floats, str]:
    """Give the colour of the brightest patches that are alike, and a warning if they may not be glass."""
    light = patches.sum(1)
    level = np.quantile(light, 0.995) if len(light) else 0.0
    for _ in range(8 if level > 0 else 0):  # Noise and uneven light put the brightest above the usual glass.
        level = np.median(light[np.abs(light - level) <= 0.025 * level + np.abs(light - level).min()])
    is_glass = np.abs(light - level) <= 0.025 * level
    white = np.median(patches[is_glass], axis=0) if is_glass.any() else np.zeros(3)
    # Lamps are yellowish or bluish. Only a stain takes more of the green than of both the red and the blue.
    if white.min() <= 0 or 1.08 * white[1] < min(white[0], white[2]):
        return np.full(3, _full_scale(dtype, patches.max(initial=0)), float), NO_GLASS.format("the file's full scale")
    if is_glass.mean() < _LEAST_GLASS:
        return white, NO_GLASS.format("its palest part")
    is_tinted = white.max() > _MOST_TINT * white.min() or 1.04 * white[1] < min(white[0], white[2])
    return white, TINTED if is_tinted else ""


def _unit(vectors: Any) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True), float)


def _densities(colours: NDArray[Any], white: Floats) -> NDArray[np.float32]:
    return -np.log10(np.maximum(colours / white.astype(np.float32), _DARKEST))


def _estimated(densities: Floats, standard: Floats) -> Floats:
    """Take the two extreme hues among the stained patches, as Macenko et al. (2009) do.

    A stain that the slide does not show keeps its standard colour.
    """
    # In the darkest patches stray light falsifies the hue.
    hues = _unit(densities[(np.linalg.norm(densities, axis=1) > 0.2) & (densities.max(1) < 1.3)])
    if len(hues) < 50:
        return standard
    plane = np.linalg.svd(hues, full_matrices=False)[2][:2]
    plane[0] *= np.sign(plane[0].sum())
    angles = np.quantile(np.arctan2(hues @ plane[1], hues @ plane[0]), [0.01, 0.5, 0.99])
    first, usual, last = np.c_[np.cos(angles), np.sin(angles)] @ plane
    found = np.array([usual, usual] if angles[2] - angles[0] < _LEAST_ANGLE else [first, last])
    found = _unit(np.maximum(found[np.argsort(found @ (standard[1] - standard[0]))], 0))
    is_shown = (found @ standard.T).argmax(1) == [0, 1]
    return np.where(is_shown[:, None], found, standard)


@dataclass(frozen=True)
class Slide:
    """The colours of a slide's clear glass and of its two stains."""

    stains: str
    white: Floats
    vectors: Floats  # (2, 3) optical densities, each of length 1
    warning: str = ""

    @classmethod
    def of(
        cls,
        stains: str,
        patches: Floats,
        dtype: np.dtype,
        glass: tuple[float, ...] | None,
        vectors: tuple[float, ...] | str | None,
    ) -> Self:
        """Take what is not given from the `patch_colours`. `vectors` are six numbers, "auto", or the standard ones."""
        white, warning = (np.array(glass), "") if glass else _glass(patches, dtype)
        standard = _unit(np.array([_STANDARD[name] for name in STAINS[stains]]))
        if isinstance(vectors, str):
            return cls(stains, white, _estimated(_densities(patches, white).astype(float), standard), warning)
        return cls(stains, white, _unit(np.reshape(vectors, (2, 3))) if vectors else standard, warning)

    @property
    def facts(self) -> dict[str, float]:
        return dict(
            zip(slide_columns(self.stains), [*self.white.tolist(), *self.vectors.ravel().tolist()], strict=True)
        )

    def densities(self, labels: NDArray[np.integer], colours: NDArray[Any], count: int, prefix: str = "") -> Columns:
        """Give the mean density of both stains in the objects 1..`count`. Grey may come as one channel."""
        unmixing = np.linalg.inv(np.vstack([self.vectors, np.cross(*self.vectors)]))  # The third takes the rest.
        inside = labels > 0
        sizes, sums = sums_in(labels[inside], _densities(colours[inside], self.white), count)
        # Noise must cancel in the mean before what is left below 0 is cut off.
        means = np.maximum(unmixing.T @ ratio(sums, sizes), 0)
        return {f"{prefix}{name}_od": each for name, each in zip(STAINS[self.stains], means, strict=False)}


def slide_columns(stains: str) -> list[str]:
    return [f"{name}_{colour}" for name in ("glass", *STAINS[stains]) for colour in COLOURS]
