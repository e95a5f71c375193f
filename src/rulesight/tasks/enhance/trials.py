"""What every number of passes does to each training image. The networks are frozen, so once is enough."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from rulesight.metrics.niqe import is_large_enough
from rulesight.metrics.semantic import ClassCounts
from rulesight.nn.resizing import resized
from rulesight.tasks.enhance.model import Model
from rulesight.tasks.enhance.policies import CountPolicy, thumbnails
from rulesight.tasks.enhance.samples import Sample
from rulesight.training import Engine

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


def run_trials(model: Model, samples: Sequence[Sample], engine: Engine, *, with_iou: bool, with_niqe: bool) -> Trials:
    rows, own = [], engine.processes.share(samples)
    with engine.bar("Scoring every number of passes") as on_progress:
        for done, sample in enumerate(own):
            on_progress(done, len(own))
            rows.append(_trial(model, sample, engine.device, with_iou, with_niqe))
    return Trials(*map(torch.stack, zip(*engine.processes.gather(rows), strict=True)))


@torch.no_grad()
def _trial(model: Model, sample: Sample, device: torch.device, with_iou: bool, with_niqe: bool) -> tuple[Tensor, ...]:
    images = list(islice(model.passes(sample.image(device)), model.max_passes + 1))
    counts, niqe = [ClassCounts.empty(len(model.classes))] * len(images), [0.0] * len(images)
    if with_iou and sample.mask is not None:
        counts = [ClassCounts.between(model.segment(image), sample.mask, len(model.classes)) for image in images]
    if with_niqe:
        niqe = [model.quality(for_niqe(image) if sample.is_cropped else image) for image in images]
    if isinstance(model.policy, CountPolicy):
        views = model.policy.view(images[0], model.segmenter(images[0]))[0]
    else:
        views = torch.cat(list(map(thumbnails, images)))
    measures = torch.tensor([[100 * each.mean_iou for each in counts], [-each for each in niqe]])
    return (
        views.cpu(),
        *(measures - measures[:, :1]).nan_to_num(),
        torch.from_numpy(np.stack([each.table for each in counts])),
    )


def for_niqe(crop: Tensor) -> Tensor:
    shape = tuple(crop.shape[2:])
    return crop if is_large_enough(shape) else resized(crop, [max(side, _NIQE_SIDE) for side in shape])
