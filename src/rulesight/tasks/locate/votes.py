"""Each patch votes for the box of the object that it lies on."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.tasks.locate.features import CHANNELS, DEPTHS, centres
from rulesight.tasks.locate.guesses import Guesses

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
