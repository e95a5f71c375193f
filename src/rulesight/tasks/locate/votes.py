"""Each patch votes for the box of its object. The votes merge into a ranked list of guesses."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.metrics.boxes import all_ious, box_iou
from rulesight.tasks.locate.features import CHANNELS, DEPTHS, centres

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


N_MAPS = 5  # a vote: the logarithms of its distances to the four edges, and the logit of its IoU
_MIRRORED = [2, 1, 0, 3, 4]
_WIDTH = 64
_DISTANCES = 1, 2, 4  # in patches


def likeness(maps: Tensor) -> Tensor:
    """Compare each patch with its neighbours, in each layer. Unlike its features, this shows outlines of any class."""
    layers, cosines = maps.permute(0, 2, 3, 1).contiguous().unflatten(-1, (len(DEPTHS), -1)), []
    unit = functional.normalize(layers, dim=-1)
    for step in _DISTANCES:
        across = torch.linalg.vecdot(unit[:, :, step:], unit[:, :, :-step])
        down = torch.linalg.vecdot(unit[:, step:], unit[:, :-step])
        for ends in (step, 0), (0, step):
            cosines += [functional.pad(across, (0, 0, *ends)), functional.pad(down, (0, 0, 0, 0, *ends))]
    return 4 * torch.cat(cosines, -1).permute(0, 3, 1, 2) - 2


class Voter(nn.Module):
    def __init__(self, channels: int = CHANNELS + 4 * len(_DISTANCES) * len(DEPTHS)) -> None:
        super().__init__()
        self.drop = nn.Dropout2d(0.4)
        self.first = nn.Conv2d(channels, _WIDTH, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GroupNorm(4, _WIDTH), nn.ReLU(), nn.Conv2d(_WIDTH, _WIDTH, 3, padding=step, dilation=step))
            for step in (1, 2, 4, 1)
        )
        self.last = nn.Sequential(nn.GroupNorm(4, _WIDTH), nn.ReLU(), nn.Conv2d(_WIDTH, N_MAPS, 1))

    def relations(self, maps: Tensor) -> Tensor:
        return likeness(maps)

    def forward(self, maps: Tensor) -> Tensor:
        """Give the votes (B, N_MAPS, grid, grid)."""
        inputs = torch.cat([self.drop(maps), self.relations(maps)], 1)
        hidden = self.first(inputs.contiguous(memory_format=torch.channels_last))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.last(hidden)


def voted_boxes(votes: Tensor) -> tuple[Tensor, Tensor]:
    """Give each patch's box (..., grid², 4), and the logit (..., grid²) of the IoU that it expects."""
    values, places = votes.flatten(-2).mT, centres(votes.shape[-1], votes.device)
    reach = 0.15 * values[..., :4].clamp(max=3).exp()
    return torch.cat([places - reach[..., :2], places + reach[..., 2:]], -1), values[..., 4]


@torch.no_grad()
def poll(voter: Voter, maps: Tensor) -> Guesses:
    """Give each patch's guess, on the CPU. It is the mean of its votes in the maps and in their mirror image."""
    maps = maps.to(voter.first.weight.device, torch.float32)
    boxes, logits = voted_boxes((voter(maps) + voter(maps.flip(3)).flip(3)[:, _MIRRORED]).cpu() / 2)
    return Guesses(boxes.clamp(0, 1), logits.sigmoid())


_SMALL_AREA, _USUAL_TRUST = 0.1, 0.8


def small_ones(guesses: Guesses) -> Guesses:
    """Trust only the guesses at small objects. The votes miss mostly such objects, and they seldom lie alone."""
    trust = guesses.trust * ((guesses.boxes[..., 2:] - guesses.boxes[..., :2]).prod(-1) < _SMALL_AREA)
    return Guesses(guesses.boxes, _USUAL_TRUST * trust / trust.amax(1, keepdim=True).clamp(min=1e-6))


_MARGIN = 0.02
_CLOSE_TRUST = 0.85  # From close up, a part of a large object can pass for a whole one.


def pooled(votes: Guesses, closer: Guesses, window: Tensor) -> Guesses:
    """Add the votes from within a window (4,) to those of the whole image, less any whose box the window cuts."""
    at_edge = torch.cat([closer.boxes[..., :2] < _MARGIN, closer.boxes[..., 2:] > 1 - _MARGIN], -1)
    is_cut = (at_edge & torch.cat([window[:2] > 0, window[2:] < 1])).any(-1)
    boxes = window[:2].repeat(2) + closer.boxes * (window[2:] - window[:2]).repeat(2)
    return Guesses(
        torch.cat([votes.boxes, boxes], 1), torch.cat([votes.trust, _CLOSE_TRUST * closer.trust * ~is_cut], 1)
    )


def scored(boxes: Tensor, votes: Guesses) -> Tensor:
    """Score boxes (N, 4) from 0 to 1 by the best vote's trust, times its IoU. A repeat of a better box scores less."""
    scores = (all_ious(boxes, votes.boxes[0]) * votes.trust[0]).amax(1)
    repeats = (all_ious(boxes, boxes) * (scores > scores[:, None])).amax(1)
    return scores * (1 - repeats**2)
