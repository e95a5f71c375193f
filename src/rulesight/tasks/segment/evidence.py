"""Evidence: what each pixel says about objects, before any object is formed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rulesight.nn.unet import UNet


@dataclass(frozen=True)
class Evidence:
    """Maps on the working grid, each from about 0 to 1."""

    foreground: NDArray[np.float32]  # the chance that the pixel is in an object
    boundary: NDArray[np.float32]  # the chance that two objects meet here
    depth: NDArray[np.float32]  # 0 on an object's outline, 1 in its middle


class EvidenceNetwork(nn.Module):
    """Maps scaled images (B, *sides) to foreground logit, boundary logit and depth (B, 3, *sides)."""

    def __init__(self, ndim: int, widths: Sequence[int], objects: str = "bright") -> None:
        super().__init__()
        self.objects = objects
        self.unet = UNet(ndim, 2, 3, widths)

    def forward(self, images: Tensor) -> Tensor:
        images = images.clamp(-0.5, 4)
        # The logarithm lets one set of filters serve dim and bright places.
        light = 1 - images if self.objects == "dark" else images
        logarithm = torch.log(light.clamp(min=-0.02) + 0.05) * 0.5 + 0.7
        return self.unet(torch.stack([2 * images - 0.5, logarithm], -1).movedim(-1, 1))

    @torch.no_grad()
    def shift_foreground(self, logit: float) -> None:
        assert self.unet.head.bias is not None
        self.unet.head.bias[0] += logit

    @torch.inference_mode()
    def read(self, image: NDArray) -> Evidence:
        """Give the evidence of one scaled image. The network must be in evaluation mode."""
        device = next(self.parameters()).device
        maps = self(torch.from_numpy(np.ascontiguousarray(image, np.float32)).to(device)[None])[0].contiguous()
        maps[:2].sigmoid_()
        if self.objects == "tiled":
            maps[0] = 1
        return Evidence(*maps.cpu().numpy())
