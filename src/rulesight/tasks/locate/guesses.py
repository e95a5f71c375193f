"""The patches' votes merged into a few guesses at objects, which guide the agent."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from rulesight.metrics.boxes import box_iou

_AGREEMENT = 10  # The higher this power of the IoU, the closer a vote must be to a guess to shape it.
_SAME_IOU = 0.7


class Guesses(NamedTuple):
    boxes: Tensor  # (B, M, 4)
    trust: Tensor  # (B, M): the IoU that a box expects with an object, less what better guesses explain

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def of(self, images: Tensor | slice) -> Self:
        return type(self)(self.boxes[images], self.trust[images])


def gathered(votes: Guesses, leaders: Tensor) -> tuple[Tensor, Tensor]:
    """Average the votes that agree with one leader in each image (B,).

    Returns:
        Their box (B, 4), and the share (B, M) of each vote's trust that this box leaves unexplained.
    """
    images = torch.arange(len(leaders))
    weights = votes.trust * box_iou(votes.boxes[images, leaders, None], votes.boxes) ** _AGREEMENT + 1e-20
    boxes = (weights[..., None] * votes.boxes).sum(1) / weights.sum(1, keepdim=True)
    ious = box_iou(boxes[:, None], votes.boxes)
    left = (1 - ious**4) * (ious < _SAME_IOU)
    left[images, leaders] = 0
    return boxes, left


def merged(votes: Guesses, count: int) -> Guesses:
    """Let the most trusted vote gather those that agree with it, and silence its duplicates, `count` times."""
    free, boxes, trust = votes.trust, [], []
    for _ in range(count):
        best, leaders = free.max(1)
        box, left = gathered(votes, leaders)
        boxes.append(box)
        trust.append(best)
        free = free * left
    return Guesses(torch.stack(boxes, 1), torch.stack(trust, 1))
