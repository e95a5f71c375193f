"""What places an outline more finely than a patch: the colours and textures round each pixel."""

import torch
from torch import Tensor
from torch.nn import functional

N_FEATURES = 15
_REACH = 7
_NEIGHBOURS = [(y * step, x * step) for step in (1, 3, _REACH) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
_COLOUR_TOLERANCE = 0.1
_ROUNDS = 4


def _blurred(maps: Tensor, radius: int) -> Tensor:
    """Average twice over a box, which is close to a Gaussian."""
    for across in (True, False) * 2:
        box, padding = ((1, 2 * radius + 1), (0, radius)) if across else ((2 * radius + 1, 1), (radius, 0))
        padded = functional.pad(maps, (padding[1],) * 2 + (padding[0],) * 2, mode="replicate")
        maps = functional.avg_pool2d(padded, box, 1)
    return maps


def pixel_features(image: Tensor) -> Tensor:
    """Describe each pixel of (3, Y, X) by its colour, its contrast at three scales and its roughness: (15, Y, X)."""
    red, green, blue = image
    colour = torch.stack([image.mean(0), red - green, green - blue])
    near, middle, far = (_blurred(colour, radius) for radius in (1, 3, 9))
    fine, coarse = (colour - near)[:1].square(), (near - middle)[:1].square()
    roughness = torch.cat([_blurred(fine, 1), _blurred(fine, 4), _blurred(coarse, 3)])
    return torch.cat([colour - near, near, near - middle, middle - far, (roughness + 1e-5).log()])


def follow_edges(chances: Tensor, image: Tensor) -> Tensor:
    """Average class chances (C, Y, X) among neighbours of like colour, so that classes change where the image does."""

    def neighbours(maps: Tensor) -> list[Tensor]:
        padded, (height, width) = functional.pad(maps, (_REACH,) * 4, mode="replicate"), maps.shape[1:]
        return [padded.narrow(1, _REACH + y, height).narrow(2, _REACH + x, width) for y, x in _NEIGHBOURS]

    guide = (image + _blurred(image, 1)) / 2
    distances = torch.stack([(each - guide).square().sum(0) for each in neighbours(guide)])
    weights = (-distances / (2 * _COLOUR_TOLERANCE**2)).softmax(0)
    for _ in range(_ROUNDS):
        around, chances = neighbours(chances), torch.zeros_like(chances)
        for each, weight in zip(around, weights, strict=True):
            chances.addcmul_(each, weight)
    return chances
