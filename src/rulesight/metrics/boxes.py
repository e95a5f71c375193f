"""Scores of ranked boxes (x1, y1, x2, y2) against the objects that they should find."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


def box_iou(first: Tensor, second: Tensor) -> Tensor:
    """Give the IoU of boxes (..., 4), which broadcast. An empty box has IoU 0 with everything."""
    (left, top, right, bottom), (x1, y1, x2, y2) = first.unbind(-1), second.unbind(-1)
    shared = (right.minimum(x2) - left.maximum(x1)).clamp(min=0) * (bottom.minimum(y2) - top.maximum(y1)).clamp(min=0)
    return shared / ((right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared).clamp(min=1e-12)


def all_ious(first: Tensor, second: Tensor) -> Tensor:
    """Compare each of (..., N, 4) with each of (..., M, 4), giving (..., N, M)."""
    return box_iou(first[..., :, None, :], second[..., None, :, :])


@dataclass(frozen=True)
class BoxScores:
    """From the IoUs (boxes, objects) of each image, with the boxes in the order of their rank."""

    ious: Sequence[Tensor]

    @property
    def n_objects(self) -> int:
        return sum(each.shape[1] for each in self.ious)

    def recall(self, threshold: float, boxes: int | None = None) -> float:
        """The share of objects that any of the first `boxes` boxes reaches. One box may find several."""
        found = sum(int((each[:boxes] >= threshold).any(0).sum()) for each in self.ious)
        return found / self.n_objects if self.n_objects else np.nan

    def one_to_one(self, threshold: float) -> tuple[float, float]:
        """Give precision and recall when boxes and objects pair off, in the order of falling IoU."""
        matches = 0
        for each in self.ious:
            left = each.clone()
            while left.numel() and left.max() >= threshold:
                box, target = torch.unravel_index(left.argmax(), left.shape)
                left[box], left[:, target], matches = -1, -1, matches + 1
        return matches / sum(map(len, self.ious)), matches / self.n_objects if self.n_objects else np.nan
