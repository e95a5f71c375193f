"""The network that gives each pixel a vector."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rulesight.nn.unet import UNet
from rulesight.tasks.segment.config.embeddings import EmbeddingSettings
from rulesight.tasks.segment.graph import Regions
from rulesight.tasks.segment.model.embeddings.distances import normalised


def input_maps(regions: Regions) -> NDArray[np.float32]:
    """Give the image and its boundary evidence (2, *sides)."""
    return np.stack([2 * np.clip(regions.image.pixels, -0.5, 2) - 0.5, 2 * regions.evidence.boundary], dtype=np.float32)


class Embedder(nn.Module):
    """Maps `input_maps` (B, 2, *sides) to vectors (B, *sides, D), which have length 1 under the cosine distance."""

    def __init__(self, ndim: int, settings: EmbeddingSettings) -> None:
        super().__init__()
        self.distance = settings.distance
        self.unet = UNet(ndim, 2, settings.size, settings.widths)

    def forward(self, maps: Tensor) -> Tensor:
        return normalised(self.unet(maps).float().movedim(1, -1), self.distance)

    def embed(self, regions: Regions) -> Tensor:
        """Give the vectors (*sides, D) of one image, on the network's device and with gradients."""
        return self(torch.from_numpy(input_maps(regions)).to(next(self.parameters()).device)[None])[0]
