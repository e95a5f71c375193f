"""Features and votes on a coarser grid, from the backbone's last layer alone."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.metrics.boxes import all_ious
from rulesight.tasks.locate.features import centres
from rulesight.tasks.locate.guesses import Guesses
from rulesight.tasks.locate.votes import Voter

GRID = 16
_CHANNELS = 96
_SHARPNESSES = 4, 10
_SAME_IOU = 0.7


class Reduction(nn.Module):
    mean: Tensor
    axes: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(width, _CHANNELS))

    def forward(self, tokens: Tensor) -> Tensor:
        """Give maps (B, channels, GRID, GRID) for the backbone's output."""
        return ((tokens[:, -GRID * GRID :] - self.mean) @ self.axes).mT.unflatten(2, (GRID, GRID))


class KinshipVoter(Voter):
    def __init__(self) -> None:
        super().__init__(_CHANNELS + 4 * len(_SHARPNESSES) + 2)

    def relations(self, maps: Tensor) -> Tensor:
        """Tell each patch where the patches like it lie, and how widely."""
        unit, places = functional.normalize(maps.flatten(2), dim=1), centres(GRID, maps.device)
        likeness, cues = unit.mT @ unit, []
        for sharpness in _SHARPNESSES:
            mean, square = ((sharpness * likeness).softmax(-1) @ torch.cat([places, places**2], 1)).chunk(2, -1)
            cues += [10 * (mean - places), 10 * (square - mean**2).clamp(min=1e-6).sqrt() - 1.5]
        return torch.cat([*cues, 4 * places.expand_as(mean) - 2], -1).mT.unflatten(2, (GRID, GRID))


def refined(windows: Tensor, votes: Guesses) -> Tensor:
    voted, trust, boxes = votes.boxes[0], votes.trust[0], windows.clone()
    free, between, nearness = trust.clone(), all_ious(voted, voted), all_ious(windows, voted)
    for _ in windows:
        index, leader = divmod(int((nearness.sqrt() * free).argmax()), len(voted))
        if nearness[index, leader] * free[leader] <= 0:
            break
        weights = trust * between[leader] ** 8
        boxes[index], nearness[index] = weights @ voted / weights.sum(), 0
        free *= (1 - between[leader] ** 2) * (between[leader] < _SAME_IOU)
    return boxes
