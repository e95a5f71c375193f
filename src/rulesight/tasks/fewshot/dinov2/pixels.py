"""What places an outline more finely than a patch: each pixel's colours and textures, and the votes of like pixels."""

import torch
from torch import Tensor
from torch.nn import functional

from rulesight.nn.resizing import resized

N_CONTRASTS = 15


def blurred(maps: Tensor, radius: int, rounds: int = 2) -> Tensor:
    """Average over a box. Twice is close to a Gaussian."""
    for axis in (2, 1) * rounds:
        padded = functional.pad(maps, (radius, radius, 0, 0) if axis == 2 else (0, 0, radius, radius), mode="replicate")
        # Sums of shifted views are several times as fast as torch's pooling.
        first, *others = (padded.narrow(axis, start, maps.shape[axis]) for start in range(2 * radius + 1))
        maps = first.clone()
        for each in others:
            maps += each
        maps /= 2 * radius + 1
    return maps


def opponent_colours(image: Tensor) -> Tensor:
    red, green, blue = image
    return torch.stack([(red + green + blue) / 3, red - green, green - blue])


def contrasts(image: Tensor, radii: tuple[int, int, int]) -> Tensor:
    """Describe each pixel of (3, Y, X) by its colour, its contrast at three scales and its roughness: (15, Y, X)."""
    colour = opponent_colours(image)
    near, middle, far = (blurred(colour, radius) for radius in radii)
    fine, coarse = (colour - near)[:1].square(), (near - middle)[:1].square()
    roughness = torch.cat([blurred(fine, 1), blurred(fine, 4), blurred(coarse, 3)])
    return torch.cat([colour - near, near, near - middle, middle - far, (roughness + 1e-5).log()])


def count_looks(n_further: int) -> int:
    return N_CONTRASTS + 4 + 4 * n_further


def looks_of(image: Tensor, *, halved: bool) -> Tensor:
    """Describe the pixels of (3 + further channels, Y, X), or with `halved` every two by two of them."""
    brightness = image[:3].mean(0, keepdim=True)
    grain = (brightness - blurred(brightness, 1, rounds=1)).square()  # which halving would average away
    if halved:
        shape = [(side + 1) // 2 for side in image.shape[1:]]
        image, grain = (functional.interpolate(each[None], shape, mode="bilinear")[0] for each in (image, grain))
    # Ratios of colours are the same in shade and in light.
    ratios = opponent_colours((image[:3] + 0.03).log())
    looks = [contrasts(image[:3], (1, 2, 6) if halved else (1, 3, 9)), ratios, (blurred(grain, 1) + 1e-5).log()]
    if len(further := image[3:]):
        looks += [further, *(blurred(further, radius) for radius in (1, 3, 9))]
    return torch.cat(looks)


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
