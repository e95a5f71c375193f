"""The network that removes the noise which brightening has made visible."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_WIDTH = 24


class Denoiser(nn.Module):
    """Maps images (B, 3, Y, X) to cleaner ones. For speed, it folds 2 x 2 pixels into channels."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(12, _WIDTH, 3, padding=1), nn.Conv2d(_WIDTH, 12, 3, padding=1)
        self.middle = nn.Sequential(
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=2, dilation=2),
            nn.ReLU(),
        )
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)  # so that it starts by changing nothing

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        folded = functional.pixel_unshuffle(functional.pad(images, (0, width % 2, 0, height % 2), "replicate"), 2)
        maps = self.first((4 * (folded - 0.45)).contiguous(memory_format=torch.channels_last)).relu()
        change = functional.pixel_shuffle(self.last(maps + self.middle(maps)), 2)[..., :height, :width]
        is_grey = (images == images[:, :1]).flatten(1).all(1)[:, None, None, None]
        return images + 0.1 * torch.where(is_grey, change.mean(1, keepdim=True), change)
