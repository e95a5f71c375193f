"""One small feature map for each image, from a frozen backbone."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rulesight.io.photos import Photo
from rulesight.nn.pretrained import normalised
from rulesight.nn.resizing import resized

GRID = 16
CHANNELS = 96


def square(photo: Photo, backbone: Any) -> Tensor:
    """Give the image as the backbone takes it: (1, 3, side, side)."""
    step = slice(None, None, max(1, min(photo.shape) // 2048))
    return resized(torch.from_numpy(photo.rgb((step, step)))[None], [GRID * backbone.config.patch_size] * 2)


@torch.no_grad()
def patch_tokens(backbone: Any, images: Tensor) -> Tensor:
    """Give (B, GRID, GRID, the backbone's width)."""
    tokens = backbone(normalised(images.to(backbone.device))).last_hidden_state
    return tokens[:, -GRID * GRID :].unflatten(1, (GRID, GRID))


class Reduction(nn.Module):
    """Keeps the tokens' principal components, with a mean square of 1 over all."""

    mean: Tensor
    axes: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(width, CHANNELS))

    def fit(self, tokens: Iterable[Tensor]) -> None:
        samples = torch.cat([each.flatten(0, -2).cpu() for each in tokens])
        variances, axes = (each.flip(-1)[..., :CHANNELS] for each in torch.linalg.eigh(samples.T.cov().double()))
        self.mean.copy_(samples.mean(0))
        self.axes[:, : len(variances)] = (axes / variances.mean().clamp(min=1e-12).sqrt()).to(self.axes)

    def forward(self, tokens: Tensor) -> Tensor:
        """Give maps (B, CHANNELS, GRID, GRID)."""
        return ((tokens - self.mean) @ self.axes).permute(0, 3, 1, 2)


def pool(maps: Tensor, windows: Tensor, cells: int) -> Tensor:
    """Average each map (N, C, GRID, GRID) over a grid of cells in its window, exactly. Outside the image it is 0."""

    def shares(start: Tensor, stop: Tensor) -> Tensor:
        edges = GRID * torch.lerp(start[:, None], stop[:, None], torch.linspace(0, 1, cells + 1, device=maps.device))
        covered = (edges[..., None] - torch.arange(GRID, device=maps.device)).clamp(0, 1)
        return covered.diff(dim=1) / edges.diff(dim=1)[..., None]

    rows, columns = shares(windows[:, 1], windows[:, 3]), shares(windows[:, 0], windows[:, 2])
    bands = (rows @ maps.permute(0, 2, 3, 1).flatten(2)).unflatten(2, (GRID, -1))
    return (columns[:, None] @ bands).permute(0, 3, 1, 2)
