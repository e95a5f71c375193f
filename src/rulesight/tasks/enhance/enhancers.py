"""Enhancers. Each maps images (B, 3, Y, X) from 0 to 1 to brighter ones, and one call is one pass."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.nn.resizing import resized
from rulesight.tasks.enhance.config import EnhanceConfig

CURVE_SHAPE = 48, 64  # curves are smooth, so they are estimated on a thumbnail
_N_CURVES = 8
_RESIDUAL_SCALE = 4  # at the paper's scale, a few hundred steps brighten an image by only a few percent


class Fixed(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images + 0.6 * images * (1 - images)


class Curves(nn.Module):
    """Bends each pixel's colours by eight curves, after Guo et al., "Zero-Reference Deep Curve Estimation".

    Unlike theirs, one pass is limited to `gain`, which leaves the policy a choice of how many to make. The curves
    are x + a x (1 - x^4), which acts like a longer exposure, where x + a x (1 - x) leaves a dull sky grey.
    """

    def __init__(self, width: int, gain: float) -> None:
        super().__init__()
        self.strength = gain ** (1 / _N_CURVES) - 1
        sizes = [(6, width), *[(width, width)] * 3, *[(2 * width, width)] * 2, (2 * width, 3 * _N_CURVES)]
        self.layers = nn.ModuleList(nn.Conv2d(*size, 3, padding=1, padding_mode="replicate") for size in sizes)

    def bends(self, images: Tensor) -> Tensor:
        """Give the curves' parameters (B, 24, *CURVE_SHAPE)."""
        small = resized(images, CURVE_SHAPE) - 0.4
        maps = [torch.cat([4 * small, 10 * small.mean((2, 3), keepdim=True).expand_as(small)], 1)]
        for layer in self.layers[:4]:
            maps.append(layer(maps[-1]).relu())
        joined = maps[4]
        for layer, skip in zip(self.layers[4:6], (maps[3], maps[2]), strict=True):
            joined = layer(torch.cat([skip, joined], 1)).relu()
        # Most dark images want the whole gain. That would saturate a tanh, which then never learns when to hold back.
        return self.strength * functional.softsign(self.layers[6](torch.cat([maps[1], joined], 1)))

    def forward(self, images: Tensor, with_bends: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        bends = self.bends(images)
        for bend in bends.chunk(_N_CURVES, 1):
            images = torch.addcmul(images, resized(bend, images.shape[2:]), images - images.square().square() * images)
        return (images, bends) if with_bends else images


def _twice(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in inputs, outputs:
        layers += [nn.Conv2d(channels, outputs, 3, padding=1), nn.LeakyReLU(0.2), nn.BatchNorm2d(outputs)]
    return nn.Sequential(*layers)


class AttentionUNet(nn.Module):
    """Adds a residual where the image is dark, after Jiang et al., "EnlightenGAN"."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(5)]
        self.down = nn.ModuleList(_twice(*pair) for pair in pairwise([4, *widths]))
        self.narrow = nn.ModuleList(nn.Conv2d(2 * each, each, 3, padding=1) for each in widths[:-1])
        self.up = nn.ModuleList(_twice(2 * each, each) for each in widths[:-1])
        self.residual, self.gain = nn.Conv2d(width, 3, 1), nn.Parameter(torch.ones(()))
        for parameter in self.residual.parameters():
            nn.init.zeros_(parameter)  # so that training starts from the image, and not from noise on it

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


def make_enhancer(config: EnhanceConfig) -> nn.Module:
    if config.enhancer == "curve":
        return Curves(config.curve.width, config.curve.gain)
    return AttentionUNet(config.gan.width) if config.enhancer == "gan" else Fixed()
