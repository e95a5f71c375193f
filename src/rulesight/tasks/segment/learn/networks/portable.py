"""A run's evidence network as one module that other programs can run, on images at their own scale."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from rulesight.tasks.segment.images.tiles import STRIDE
from rulesight.tasks.segment.learn.networks.evidence import EvidenceNetwork
from rulesight.tasks.segment.settings import SegmentConfig, working_pixel


class PortableEvidence(nn.Module):
    """Maps images (B, 1 or 3, *sides) that were `scaled` to the chances of foreground and boundary (B, 2, *sides)."""

    def __init__(self, network: EvidenceNetwork, config: SegmentConfig) -> None:
        super().__init__()
        self.network, self.inverted, self.tiled = network, config.is_inverted, config.objects == "tiled"
        self.ndim = 2 if config.evidence == "ready" else config.ndim or 2  # The ready network reads planes.
        z_step = config.z_step_um / config.pixel_um if config.z_step_um and config.pixel_um else 1.0
        self.factors = [step / working_pixel(config) for step in (z_step, 1.0, 1.0)[-self.ndim :]]
        self.percentiles = (0.2, 99.0) if self.inverted else (1.0, 99.8)
        self.eval()

    def scaled(self, image: NDArray[np.float32], eps: float) -> NDArray[np.float32]:
        low, high = np.percentile(image, self.percentiles)
        return ((image - low) / (high - low + eps)).astype(np.float32)

    def _moving_mean(self, images: Tensor, axis: int, side: int) -> Tensor:
        padding = [side // 2 * (each == axis) for each in reversed(range(self.ndim)) for _ in range(2)]
        windows = functional.pad(images, padding, mode="replicate").unfold(2 + axis, side | 1, 1)
        # An even side would shift the image by half a pixel, so its window is one longer, with ends that count half.
        total = windows.sum(-1)
        return (total if side % 2 else total - (windows[..., 0] + windows[..., -1]) / 2) / side

    def forward(self, images: Tensor) -> Tensor:
        linear = "bilinear" if self.ndim == 2 else "trilinear"
        working = (1 - images if self.inverted else images).clamp(min=-0.5)
        # A moving mean keeps a smaller image from aliasing. Apple's GPUs refuse the mode "area" for most sizes.
        for axis, factor in enumerate(self.factors):
            if (side := round(1 / factor)) > 1:
                working = self._moving_mean(working, axis, side)
        working = functional.interpolate(working, scale_factor=self.factors, mode=linear)
        # A trace keeps only the U-Net's way for even sides.
        padding = [amount for side in reversed(working.shape[2:]) for amount in (0, -side % STRIDE)]
        logits = self.network(functional.pad(working, padding, mode="replicate"))
        chances = logits[:, :2, *(slice(side) for side in working.shape[2:])].sigmoid()
        if self.tiled:
            chances = torch.cat([torch.ones_like(chances[:, :1]), chances[:, 1:]], 1)
        return functional.interpolate(chances, size=images.shape[2:], mode=linear).contiguous()
