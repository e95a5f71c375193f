"""The generator of `gan` runs that add a residual. Their weights fit nothing else, so it predicts, but never trains."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.nn.resizing import resized

TELLING_WEIGHT = "own.enhancer.residual.weight"
_RESIDUAL_SCALE = 4


def _twice(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in inputs, outputs:
        layers += [nn.Conv2d(channels, outputs, 3, padding=1), nn.LeakyReLU(0.2), nn.BatchNorm2d(outputs)]
    return nn.Sequential(*layers)


class AttentionUNet(nn.Module):
    """Adds a residual where the image is dark, after Jiang et al., "EnlightenGAN"."""

    needs_tiles = True  # Its memory grows with the image.

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(5)]
        self.down = nn.ModuleList(_twice(*pair) for pair in pairwise([4, *widths]))
        self.narrow = nn.ModuleList(nn.Conv2d(2 * each, each, 3, padding=1) for each in widths[:-1])
        self.up = nn.ModuleList(_twice(2 * each, each) for each in widths[:-1])
        self.residual, self.gain = nn.Conv2d(width, 3, 1), nn.Parameter(torch.ones(()))

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        padding = 0, -width % 16, 0, -height % 16
        padded = functional.pad(images, padding, mode="reflect" if min(height, width) >= 16 else "replicate")
        darkness = 1 - (padded * padded.new_tensor([0.299, 0.587, 0.114])[:, None, None]).sum(1, keepdim=True)
        maps, skips = torch.cat([2 * padded - 1, darkness], 1).contiguous(memory_format=torch.channels_last), []
        for level, block in enumerate(self.down):
            maps = block(functional.max_pool2d(maps, 2) if level else maps)
            skips.append(maps * functional.max_pool2d(darkness, 2**level))
        maps = skips.pop()
        for narrow, block, skip in reversed(list(zip(self.narrow, self.up, skips, strict=True))):
            maps = block(torch.cat([narrow(resized(maps, skip.shape[2:])), skip], 1))
        return (padded + _RESIDUAL_SCALE * self.gain * darkness * self.residual(maps))[..., :height, :width]
