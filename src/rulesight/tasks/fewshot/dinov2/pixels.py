"""What places an outline more finely than a patch: the colours and textures round each pixel."""

import torch
from torch import Tensor
from torch.nn import functional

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
