"""What looks alike within one image tends to be one class, even where it looks like nothing that was labelled."""

import torch
from torch import Tensor
from torch.nn import functional

from rulesight.nn.resizing import resized
from rulesight.tasks.fewshot.dinov2.pixels import blurred, opponent_colours

_COLOUR_BINS, _ROUGHNESS_BINS = 16, 6
_REACH = 3  # standard deviations that the bins cover on each side
_NEIGHBOURS, _TEMPERATURE = 10, 0.2
_COLOUR_WEIGHT, _PATCH_WEIGHT = 0.75, 0.5
_FLOOR = 0.05  # bounds the votes, so that a prompt that is sure keeps even a rare class among its lookalikes


class Likeness:
    """Which pixels of (3, Y, X) share a colour and a roughness, and which patches (rows, columns, width) match."""

    def __init__(self, image: Tensor, patches: Tensor) -> None:
        colour = opponent_colours(image)
        near = blurred(colour, 1, rounds=1)
        roughness = (blurred((colour - near)[:1].square(), 4) + 1e-5).log()
        self.bins = _binned(roughness[0], _ROUGHNESS_BINS)
        for each in near:
            self.bins = _COLOUR_BINS * self.bins + _binned(each, _COLOUR_BINS)

        # Patches are compared with means of two by two, which takes a quarter of the time.
        self.grid, self.coarse = patches.shape[:2], [(side + 1) // 2 for side in patches.shape[:2]]
        queries = functional.normalize(patches.flatten(0, 1), dim=1)
        keys = functional.normalize(resized(patches[None].permute(0, 3, 1, 2), self.coarse)[0].flatten(1), dim=0)
        cosines, self.nearest = (queries @ keys).topk(min(_NEIGHBOURS, keys.shape[1]))
        self.weights = (cosines / _TEMPERATURE).softmax(1)

    def agreed(self, chances: Tensor) -> Tensor:
        """Give chances (C, Y, X) for every pixel, from coarser ones and the votes of all that is like it."""
        by_patch = (resized(chances[None], self.coarse)[0].flatten(1)[:, self.nearest] * self.weights).sum(-1)
        votes = resized(((by_patch + _FLOOR) ** _PATCH_WEIGHT).unflatten(1, self.grid)[None], chances.shape[1:])
        own, voted = (resized(each, self.bins.shape)[0] for each in (chances[None], chances * votes))
        # A colour that few pixels have starts from one vote for each class, and so says little.
        counts = own.new_ones(len(own), _ROUGHNESS_BINS * _COLOUR_BINS**3)
        counts.index_add_(1, self.bins.flatten(), own.flatten(1))
        by_colour = (counts / counts.sum(0) + _FLOOR) ** _COLOUR_WEIGHT
        voted = voted * by_colour.index_select(1, self.bins.flatten()).view_as(voted)
        return voted / voted.sum(0)


def _binned(values: Tensor, count: int) -> Tensor:
    spread, mean = torch.std_mean(values, correction=0)
    return ((values - mean) * (count / (2 * _REACH * spread.clamp(min=0.01))) + count / 2).clamp(0, count - 1).long()
