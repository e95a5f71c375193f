"""Move the evidence's outlines to the edges in the user's images, where those look unlike any synthetic image."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.arrays.label_maps import shifted_pairs
from rulesight.tasks.segment.images.dataset import Dataset, first_pixels
from rulesight.tasks.segment.learn.networks.evidence import EvidenceNetwork
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.training import Engine

# A network in doubt draws too tight. Inwards, the steepest edge of a thin object would pull its outline inside it.
_SHIFTS = np.arange(0, 3.1, 0.5)
_PIXELS = 1_500_000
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


def calibrate(model: Model, dataset: Dataset, engine: Engine) -> None:
    """Labels say better where outlines belong, and only bright or dark objects drop to a ground."""
    config, network = model.config, model.evidence
    if config.labels is not None or config.objects in ("tiled", "any") or not isinstance(network, EvidenceNetwork):
        return
    if config.evidence == "ready" and config.ndim == 2:  # Its outlines on images are wide enough already.
        return
    tiles = first_pixels(dataset.tiles, _PIXELS)
    if shift := best_shift([tile.pixels for tile in tiles], [network.read(tile.channels).foreground for tile in tiles]):
        network.shift_foreground(shift)
        engine.note("Outlines moved outwards, to follow the edges in the images")
