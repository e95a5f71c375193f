"""The networks that choose the number of passes. They read thumbnails, so that deciding costs little."""

from itertools import pairwise

import torch
from skimage.color import rgb2lab
from torch import Tensor, nn
from torch.nn import functional

_THUMBNAIL = 24, 32
_WIDTH = 32
CONTINUE = 1  # and 0 stops

Memory = tuple[Tensor, Tensor] | None


def thumbnails(maps: Tensor) -> Tensor:
    # MPS may refuse to pool sizes that do not divide evenly.
    return functional.interpolate(maps.cpu() if maps.is_mps else maps, _THUMBNAIL, mode="area").to(maps.device)


class _Encoder(nn.Module):
    """Describes each thumbnail by learned features and by its plain channel means, which generalise from few images."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        layers = [(nn.Conv2d(*pair, 3, 2, 1), nn.ReLU()) for pair in pairwise([channels, 16, 16])]
        self.convolutions = nn.Sequential(*(layer for pair in layers for layer in pair))
        self.mix = nn.Linear(16 + channels, _WIDTH)

    def forward(self, views: Tensor) -> Tensor:
        return self.mix(torch.cat([self.convolutions(views).mean((2, 3)), views.mean((2, 3))], 1)).relu()


def _centred(colours: Tensor) -> Tensor:
    return 6 * (colours - 0.4)


class StopPolicy(nn.Module):
    def __init__(self, recurrent: bool) -> None:
        super().__init__()
        self.encoder, self.choice = _Encoder(3), nn.Linear(_WIDTH, 2)
        self.memory = nn.LSTM(_WIDTH, _WIDTH, batch_first=True) if recurrent else None

    def forward(self, views: Tensor, memory: Memory = None) -> tuple[Tensor, Memory]:
        """Give logits (B, T, 2) for thumbnails (B, T, 3, Y, X) of T passes in turn. An image starts without memory."""
        features = self.encoder(_centred(views.flatten(0, 1))).unflatten(0, views.shape[:2])
        if self.memory is not None:
            recalled, memory = self.memory(features, memory)
            features = features + recalled
        return self.choice(features), memory


class CountPolicy(nn.Module):
    def __init__(self, n_classes: int, max_passes: int) -> None:
        super().__init__()
        self.encoder, self.choice = _Encoder(6 + n_classes), nn.Linear(_WIDTH, max_passes + 1)

    @staticmethod
    def view(images: Tensor, logits: Tensor) -> Tensor:
        """Join thumbnails of the colours, of their Lab values and of the segmenter's logits."""
        colours = thumbnails(images)
        lab = torch.from_numpy(rgb2lab(colours.cpu().numpy(), channel_axis=1)).to(colours) / 100
        return torch.cat([_centred(colours), lab, thumbnails(logits) / 10], 1)

    def forward(self, views: Tensor) -> Tensor:
        """Give logits (B, max_passes + 1)."""
        return self.choice(self.encoder(views))
