"""Each patch votes for the box of the object that it lies on. The votes rank boxes and refine their corners."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.metrics.boxes import all_ious
from rulesight.tasks.locate.features import CHANNELS, GRID

N_MAPS = 5  # a vote: the logarithms of its distances to the four edges, and the logit of its IoU
_WIDTH = 64
_SHARPNESSES = 4, 10
_SAME_IOU = 0.6


def centres(device: torch.device) -> Tensor:
    """Give the patches' (x, y), row by row."""
    steps = (torch.arange(GRID, device=device) + 0.5) / GRID
    return torch.cartesian_prod(steps, steps).flip(1)


def kinship(maps: Tensor) -> Tensor:
    """Tell each patch where the patches like it lie, and how widely. Unlike its features, this holds for any class."""
    unit, places = functional.normalize(maps.flatten(2), dim=1), centres(maps.device)
    likeness, cues = unit.mT @ unit, []
    for sharpness in _SHARPNESSES:
        mean, square = ((sharpness * likeness).softmax(-1) @ torch.cat([places, places**2], 1)).chunk(2, -1)
        cues += [10 * (mean - places), 10 * (square - mean**2).clamp(min=1e-6).sqrt() - 1.5]
    return torch.cat([*cues, 4 * places.expand_as(mean) - 2], -1).mT.unflatten(2, (GRID, GRID))


class Voter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.drop = nn.Dropout2d(0.2)
        self.first = nn.Conv2d(CHANNELS + 4 * len(_SHARPNESSES) + 2, _WIDTH, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GroupNorm(4, _WIDTH), nn.ReLU(), nn.Conv2d(_WIDTH, _WIDTH, 3, padding=step, dilation=step))
            for step in (1, 2, 4, 1)
        )
        self.last = nn.Sequential(nn.GroupNorm(4, _WIDTH), nn.ReLU(), nn.Conv2d(_WIDTH, N_MAPS, 1))

    def forward(self, maps: Tensor) -> Tensor:
        """Give the votes (B, N_MAPS, GRID, GRID)."""
        hidden = self.first(
            torch.cat([self.drop(maps), kinship(maps)], 1).contiguous(memory_format=torch.channels_last)
        )
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.last(hidden)


def voted_boxes(votes: Tensor) -> tuple[Tensor, Tensor]:
    """Give each patch's box (..., GRID², 4), and the logit (..., GRID²) of the IoU that it expects."""
    values, places = votes.flatten(-2).mT, centres(votes.device)
    reach = 0.15 * values[..., :4].clamp(max=3).exp()
    return torch.cat([places - reach[..., :2], places + reach[..., 2:]], -1), values[..., 4]


def judge(windows: Tensor, votes: Tensor, refine: bool) -> tuple[Tensor, Tensor]:
    """Give a box (N, 4) and a score (N,) from 0 to 1 for each window of one image.

    The score is the best vote's expected IoU, times its IoU with the box. A repeat of a better box scores less.
    """
    voted, logits = voted_boxes(votes)
    voted, trust = voted.clamp(0, 1), logits.sigmoid()
    boxes = windows.clone()
    if refine:
        # The windows take turns, and each claims the votes that it follows, so that they do not all end on one object.
        free, between = trust.clone(), all_ious(voted, voted)
        nearness = all_ious(windows, voted)
        for _ in windows:
            index, leader = divmod(int((nearness.sqrt() * free).argmax()), len(voted))
            if nearness[index, leader] * free[leader] <= 0:
                break
            weights = trust * between[leader] ** 8
            boxes[index], nearness[index] = weights @ voted / weights.sum(), 0
            free *= (1 - between[leader] ** 2) * (between[leader] < _SAME_IOU + 0.1)
    scores = (all_ious(boxes, voted) * trust).amax(1)
    repeats = (all_ious(boxes, boxes) * (scores > scores[:, None])).amax(1)
    return boxes, scores * (1 - repeats**2)
