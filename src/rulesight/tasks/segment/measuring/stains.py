"""The optical density of each stain in a colour image, by colour deconvolution (Ruifrok and Johnston, 2001)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.saturation import CAMERA_MAXIMA
from rulesight.tasks.segment.measuring.shapes import Columns

STAIN_COLUMNS = {"he": ("hematoxylin_od", "eosin_od"), "hdab": ("hematoxylin_od", "dab_od")}
_DARKEST = 0.5 / 255  # of white; a black pixel would be infinitely dense


def white_of(dtype: np.dtype, highest: float) -> float:
    """Give the value of clear glass: the lowest full scale that holds the image's `highest` value."""
    scales = [255] if dtype.itemsize == 1 else [1] * (dtype.kind == "f") + sorted(CAMERA_MAXIMA)
    return next((scale for scale in scales if highest <= 1.001 * scale), highest)


def stain_columns(labels: NDArray[np.integer], colours: NDArray[Any], stains: str, white: float) -> Columns:
    """Give the mean density of both stains in the objects 1..N. Grey may come as one channel."""
    from skimage.color import rgb_from_hdx, rgb_from_hed

    vectors = (rgb_from_hed if stains == "he" else rgb_from_hdx)[:2]
    vectors = np.vstack([vectors, np.cross(*vectors)])  # The third takes what is neither stain.
    unmixing = np.linalg.inv(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    inside = labels > 0
    densities = -np.log10(np.clip(colours[inside] / np.float32(white), _DARKEST, None)) * np.ones(3) @ unmixing
    sizes = np.bincount(owner := labels[inside])[1:]
    # Noise must cancel in the mean before what is left below 0 is cut off.
    means = (np.maximum(np.bincount(owner, each)[1:] / sizes, 0) for each in densities.T)
    return dict(zip(STAIN_COLUMNS[stains], means, strict=False))
