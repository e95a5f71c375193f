"""What every number of passes does to each training image. The networks are frozen, so once is enough."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from rulesight.metrics.quality import is_large_enough
from rulesight.metrics.semantic import ClassCounts
from rulesight.nn.resizing import resized
from rulesight.tasks.batch import spread
from rulesight.tasks.enhance.model import Model
from rulesight.tasks.enhance.policies import CountPolicy, thumbnails
from rulesight.tasks.enhance.samples import Sample, at_mixed_exposures
from rulesight.training import Engine

_LEAST_SIMULATED = 48  # however few the dark images are
_NIQE_SIDE = 200  # a smaller crop is enlarged to this, which holds four blocks


class Trials(NamedTuple):
    """N images after 0 to K passes. The gains are over no pass, and 0 where a measure has no value."""

    views: Tensor  # what the policy sees: (N, K + 1, 3, Y, X), or (N, channels, Y, X) to choose a count
    iou_gains: Tensor  # (N, K + 1), in points of mIoU
    niqe_gains: Tensor  # (N, K + 1); positive is better, so this is the fall in NIQE
    counts: Tensor  # (N, K + 1, 3, C)

    def pick(self, which: np.ndarray | slice) -> Self:
        return type(self)(*(part[which] for part in self))

    def scores(self, niqe_weight: float) -> Tensor:
        return self.iou_gains + niqe_weight * self.niqe_gains


def run_trials(
    model: Model,
    dark: Sequence[Sample],
    bright: Sequence[Sample],
    rng: np.random.Generator,
    engine: Engine,
    *,
    with_niqe: bool,
) -> Trials:
    """Try the dark images that have a score, some bright ones, and bright ones at simulated exposures."""
    count = max(len(dark), _LEAST_SIMULATED)
    # Without labels, the truth for a bright image is what the segmenter sees in it.
    bright = [
        replace(sample, mask=model.segment(sample.image(engine.device))) if sample.mask is None else sample
        for sample in spread(bright, count)
    ]
    # The dark images of a folder often all need the same, which alone would leave nothing to learn.
    samples = [sample for sample in dark if with_niqe or sample.mask is not None]
    samples += spread(bright, count // 2) + at_mixed_exposures(bright, rng)
    rows, own = [], engine.processes.share(samples)
    with engine.bar("Scoring every number of passes") as on_progress:
        for done, sample in enumerate(own):
            on_progress(done, len(own))
            view = _view(model, sample.image(engine.device))
            rows.append((view, *measured(model, sample, engine.device, with_niqe)))
    return Trials(*map(torch.stack, zip(*engine.processes.gather(rows), strict=True)))


@torch.no_grad()
def _view(model: Model, image: Tensor) -> Tensor:
    if isinstance(model.policy, CountPolicy):
        return model.policy.view(image, model.logits(image))[0].cpu()
    return torch.cat(list(map(thumbnails, islice(model.passes(image), model.max_passes + 1)))).cpu()


def measured(model: Model, sample: Sample, device: torch.device, with_niqe: bool) -> tuple[Tensor, ...]:
    """Give one image's gains in mIoU and in NIQE, and its counts."""
    passes = islice(model.passes(sample.image(device)), model.max_passes + 1)
    images = [model.finished(image, count) for count, image in enumerate(passes)]
    counts, niqe = [ClassCounts.empty(len(model.classes))] * len(images), [0.0] * len(images)
    if sample.mask is not None:
        counts = [ClassCounts.between(model.segment(image), sample.mask, len(model.classes)) for image in images]
    if with_niqe:
        niqe = [model.quality(for_niqe(image) if sample.is_cropped else image) for image in images]
    measures = torch.tensor([[100 * each.mean_iou for each in counts], [-each for each in niqe]])
    return *(measures - measures[:, :1]).nan_to_num(), torch.from_numpy(np.stack([each.table for each in counts]))


def for_niqe(crop: Tensor) -> Tensor:
    shape = tuple(crop.shape[2:])
    return crop if is_large_enough(shape) else resized(crop, [max(side, _NIQE_SIDE) for side in shape])
