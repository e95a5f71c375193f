"""The ready network in torch, for learning: a U-Net whose norm layers are tuned by the description.

The tuning is feature-wise linear modulation (Perez et al., 2018). For one description it is constant, so
`ReadyWeights.specialised` turns these weights into those of a plain U-Net.
"""

from collections.abc import Generator, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.nn.unet import UNet
from rulesight.tasks.segment.settings import LENGTH

N_INPUTS = 5


def network_inputs(colours: Tensor) -> Tensor:
    """From grey or RGB (B, 1 or 3, H, W), scaled to about 0..1, to (B, N_INPUTS, H, W)."""
    colours = colours.clamp(-0.5, 4)
    grey = colours.mean(1, keepdim=True)
    # The logarithms let one set of filters serve dim and bright places.
    logarithms = [torch.log(light.clamp(min=-0.02) + 0.05) * 0.5 + 0.7 for light in (grey, 1 - grey)]
    return torch.cat([(2 * colours - 1).expand(-1, 3, -1, -1), *logarithms], 1)


class ReadyNetwork(nn.Module):
    """Maps images (B, 3, H, W) and descriptions (B, LENGTH + 1) to foreground logit, boundary logit and depth.

    The sides must be multiples of 2 to the power of the number of widths.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.unet = unet = UNet(2, N_INPUTS, 3, widths)
        blocks = unet.stem, *unet.down, *reversed(unet.up)
        self.sizes = [
            2 * each.num_features for block in blocks for each in block.children() if isinstance(each, nn.BatchNorm2d)
        ]
        tuner = nn.Linear(32, sum(self.sizes))
        nn.init.zeros_(tuner.weight)
        nn.init.zeros_(tuner.bias)
        self.reader = nn.Sequential(nn.Linear(LENGTH + 1, 32), nn.SiLU(), tuner)

    def forward(self, colours: Tensor, descriptions: Tensor) -> Tensor:
        *_, last = self._outputs(colours, descriptions)
        return self.unet.head(last)

    @torch.no_grad()
    def output_ranges(self, colours: Tensor, descriptions: Tensor) -> Tensor:
        """Give the least and the most (B, R, 2) of each hidden layer's output, for computing in bytes."""
        ends = [torch.stack(maps.flatten(1).aminmax(dim=1), 1) for maps in self._outputs(colours, descriptions)]
        return torch.stack(ends, 1)

    def _outputs(self, colours: Tensor, descriptions: Tensor) -> Iterator[Tensor]:
        unet, tunings = self.unet, iter(self.reader(descriptions)[..., None, None].split(self.sizes, 1))
        maps = yield from _tuned(unet.stem, network_inputs(colours).contiguous(memory_format=unet.layout), tunings)
        skips = []
        for level, block in enumerate(unet.down):
            maps = yield from _tuned(block, unet.pool(maps) if level else maps, tunings)
            skips.append(maps)
        for level in reversed(range(len(unet.up))):
            yield (maps := unet.narrow[level](maps))
            yield (maps := skips[level] + functional.interpolate(maps, scale_factor=2.0))
            maps = yield from _tuned(unet.up[level], maps, tunings)


def _tuned(block: nn.Module, maps: Tensor, tunings: Iterator[Tensor]) -> Generator[Tensor, None, Tensor]:
    """Yield the output of each layer, and return the last."""
    layers: list[Any] = list(block.children())
    for convolution, norm in zip(layers[::3], layers[1::3], strict=True):
        scale, shift = next(tunings).chunk(2, 1)
        maps, scale = convolution(maps), 1 + scale
        if norm.training:
            maps = norm(maps)
        else:  # The norm joins the tuning, which saves a pass over the maps.
            gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
            shift = shift + scale * (norm.bias - norm.running_mean * gain)[:, None, None]
            scale = scale * gain[:, None, None]
        yield (maps := torch.addcmul(shift, maps, scale).relu_())
    return maps
