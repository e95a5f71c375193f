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

    def forward(self, images: Tensor) -> Tensor:
        linear = "bilinear" if self.ndim == 2 else "trilinear"
        working = functional.interpolate(
            (1 - images if self.inverted else images).clamp(min=-0.5),
            scale_factor=self.factors,
            mode="area" if self.factors[-1] < 1 else linear,
        )
        # A trace keeps only the U-Net's way for even sides.
        padding = [amount for side in reversed(working.shape[2:]) for amount in (0, -side % STRIDE)]
        logits = self.network(functional.pad(working, padding, mode="replicate"))
        chances = logits[:, :2, *(slice(side) for side in working.shape[2:])].sigmoid()
        if self.tiled:
            chances = torch.cat([torch.ones_like(chances[:, :1]), chances[:, 1:]], 1)
        return functional.interpolate(chances, size=images.shape[2:], mode=linear).contiguous()
