"""Move the evidence's outlines to the edges in the user's images, where those look unlike any synthetic image."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.arrays.label_maps import shifted_pairs

# A network in doubt draws too tight. Inwards, the steepest edge of a thin object would pull its outline inside it.
_SHIFTS = np.arange(0, 3.1, 0.5)
_LEAST_GAIN = 0.05  # below this, a shift costs as much accuracy as it brings


def _drop_across_outlines(image: NDArray[np.float32], mask: NDArray[np.bool_]) -> float:
    inside = mask.astype(np.int8)
    return sum(float(((inside[a] - inside[b]) * (image[a] - image[b])).sum()) for a, b in shifted_pairs(mask.ndim))


def best_shift(images: Sequence[NDArray[np.float32]], foregrounds: Sequence[NDArray[np.float32]]) -> float:
    """Give what to add to the foreground's logit for the intensity to drop most across its outlines, in total."""
    drops = np.zeros(len(_SHIFTS))
    for image, foreground in zip(images, foregrounds, strict=True):
        smooth = native.smooth(image, 1.0)
        drops += [_drop_across_outlines(smooth, foreground > expit(-shift)) for shift in _SHIFTS]
    return float(_SHIFTS[drops.argmax()]) if drops.max() > drops[0] + _LEAST_GAIN * abs(drops[0]) else 0.0
