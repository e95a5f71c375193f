"""A small U-Net for 2D and 3D images, shaped for speed on a CPU."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_CONVOLUTIONS = {2: nn.Conv2d, 3: nn.Conv3d}
_NORMS = {2: nn.BatchNorm2d, 3: nn.BatchNorm3d}
_POOLS = {2: nn.MaxPool2d, 3: nn.MaxPool3d}
_CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}


class _Convolutions(nn.Sequential):
    """Repeats convolution, batch norm and ReLU. For prediction, each norm is folded into its convolution's weights."""

    def forward(self, maps: Tensor) -> Tensor:
        if self.training:
            return super().forward(maps)
        layers: list[Any] = list(self)
        for convolution, norm in zip(layers[::3], layers[1::3], strict=True):
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight = convolution.weight * scale.view(-1, *[1] * (maps.ndim - 1))
            maps = convolution._conv_forward(maps, weight, norm.bias - norm.running_mean * scale).relu_()
        return maps


def _block(ndim: int, level: int, *widths: int) -> nn.Sequential:
    # Deep in a small training cube every voxel touches the padding. Zeros there would be missed in a large stack.
    padding: dict[str, Any] = {"padding": 1, "padding_mode": "replicate" if ndim == 3 and level >= 2 else "zeros"}
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [_CONVOLUTIONS[ndim](inputs, outputs, 3, bias=False, **padding), _NORMS[ndim](outputs), nn.ReLU(True)]
    return _Convolutions(*layers)


def _crop_like(image: Tensor, other: Tensor) -> Tensor:
    return image[(slice(None), slice(None), *(slice(side) for side in other.shape[2:]))]


class UNet(nn.Module):
    """Maps (B, inputs, *sides) to (B, outputs, *sides), for sides of any length.

    It departs from Ronneberger et al. (2015) where a CPU spends its time: the first level works at half
    resolution and has one convolution each way, a transposed convolution leads back to every pixel, and skips are
    added instead of joined.
    """

    def __init__(self, ndim: int, inputs: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        convolution = _CONVOLUTIONS[ndim]
        self.layout = _CHANNELS_LAST[ndim]
        stem = convolution(inputs, widths[0], 4, stride=2, padding=1, bias=False)
        self.stem = _Convolutions(stem, _NORMS[ndim](widths[0]), nn.ReLU(True))
        self.pool = _POOLS[ndim](2, ceil_mode=True)
        self.down = nn.ModuleList([_block(ndim, 0, widths[0], widths[0])])
        self.down.extend(_block(ndim, level, *pair, pair[1]) for level, pair in enumerate(pairwise(widths), 1))
        self.narrow = nn.ModuleList(convolution(deep, shallow, 1) for shallow, deep in pairwise(widths))
        self.up = nn.ModuleList(
            _block(ndim, level, *[width] * (3 if level else 2)) for level, width in enumerate(widths[:-1])
        )
        transposed = nn.ConvTranspose2d if ndim == 2 else nn.ConvTranspose3d
        self.head = transposed(widths[0], outputs, 4, stride=2, padding=1)
        self.to(memory_format=self.layout)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> Tensor:
        padding = [amount for side in reversed(image.shape[2:]) for amount in (0, side % 2)]
        even = functional.pad(image, padding, mode="replicate") if any(padding) else image
        maps = self.stem(even.contiguous(memory_format=self.layout))
        skips = []
        for level, block in enumerate(self.down):
            maps = block(self.pool(maps) if level else maps)
            skips.append(maps)
        for level in reversed(range(len(self.up))):
            enlarged = functional.interpolate(self.narrow[level](maps), scale_factor=2.0)
            maps = self.up[level](skips[level] + _crop_like(enlarged, skips[level]))
        return _crop_like(self.head(maps), image)
