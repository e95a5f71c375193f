"""One small feature map for each image, from a frozen backbone, and random crops and mirror images of such maps."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.io.photos import Photo
from rulesight.metrics.boxes import box_iou
from rulesight.nn.pretrained import normalised
from rulesight.nn.resizing import resized

GRID = 24
# Shares of the backbone's depth. Its last layer tells classes apart, and earlier ones two objects of one class.
DEPTHS = 0.5, 0.75, 1
_COMPONENTS = 64  # of each layer
CHANNELS = len(DEPTHS) * _COMPONENTS


def square(photo: Photo, backbone: Any, grid: int = GRID) -> Tensor:
    """Give the image as the backbone takes it: (1, 3, side, side)."""
    step = slice(None, None, max(1, min(photo.shape) // 2048))
    image = resized(torch.from_numpy(photo.rgb((step, step)))[None], [grid * backbone.config.patch_size] * 2)
    return normalised(image.to(backbone.device))


@torch.no_grad()
def patch_tokens(backbone: Any, photo: Photo) -> Tensor:
    """Give (1, layers, GRID, GRID, the backbone's width)."""
    layers = backbone(square(photo, backbone), output_hidden_states=True).hidden_states
    tokens = torch.stack([layers[round(depth * (len(layers) - 1))] for depth in DEPTHS], 1)
    return backbone.layernorm(tokens[:, :, -GRID * GRID :]).unflatten(2, (GRID, GRID))


class Reduction(nn.Module):
    """Keeps the principal components of each layer's tokens, with a mean square of 1 over all."""

    mean: Tensor
    axes: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(len(DEPTHS), width))
        self.register_buffer("axes", torch.zeros(len(DEPTHS), width, _COMPONENTS))

    def fit(self, tokens: list[Tensor]) -> None:
        for layer in range(len(DEPTHS)):
            samples = torch.cat([each[:, layer].flatten(0, -2).cpu() for each in tokens])
            variances, axes = (each.flip(-1)[..., :_COMPONENTS] for each in torch.linalg.eigh(samples.T.cov().double()))
            self.mean[layer] = samples.mean(0).to(self.mean)
            self.axes[layer, :, : len(variances)] = (axes / variances.mean().clamp(min=1e-12).sqrt()).to(self.axes)

    def forward(self, tokens: Tensor) -> Tensor:
        """Give maps (B, CHANNELS, GRID, GRID)."""
        return torch.einsum("blyxw,lwc->blcyx", tokens - self.mean[:, None, None], self.axes).flatten(1, 2)


def centres(grid: int, device: torch.device) -> Tensor:
    """Give the patches' (x, y), row by row."""
    steps = (torch.arange(grid, device=device) + 0.5) / grid
    return torch.cartesian_prod(steps, steps).flip(1)


_SMALLEST_CROP, _KEPT_SHARE = 0.6, 0.3


def cropped(maps: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
    """Give new maps, and the objects (B, K, 4) in them. One that is mostly cut off becomes an empty box."""
    count, grid = len(maps), maps.shape[-1]
    sides = (_SMALLEST_CROP + 0.6 * torch.rand(count, 1, 2)).clamp(max=1)
    starts = torch.rand(count, 1, 2) * (1 - sides)
    mirrored = (torch.rand(count, 1, 1) < 0.5) & torch.tensor([True, False])
    starts, sides = starts + sides * mirrored, torch.where(mirrored, -sides, sides)
    corners = (objects.unflatten(-1, (2, 2)) - starts[:, None]) / sides[:, None]
    moved = torch.cat([corners.amin(-2), corners.amax(-2)], -1)
    kept = moved.clamp(0, 1) * (box_iou(moved, moved.clamp(0, 1)) > _KEPT_SHARE)[..., None]
    places = (2 * (starts + sides * centres(grid, maps.device)) - 1).unflatten(1, (grid, grid))
    return functional.grid_sample(maps.float(), places, padding_mode="border", align_corners=False), kept
