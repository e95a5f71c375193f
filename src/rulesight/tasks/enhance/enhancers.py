"""What brightens images (B, 3, Y, X) from 0 to 1: exposure, two rules of thumb, the enhancers and the denoiser."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.nn.resizing import resized
from rulesight.tasks.enhance.config import EnhanceConfig

STOP = 2**0.5  # twice the light, as stored values grow about as its square root
_MOST_FACTOR = 32.0
_METERING_SHAPE = 96, 128


def exposed(images: Tensor, gain: Tensor | float) -> Tensor:
    """Multiply dark values by `gain`, and bend bright ones so that white stays white and nothing is clipped.

    Two gains in turn act as their product.
    """
    return gain * images * (1 + (gain**4 - 1) * images.square().square()).rsqrt().sqrt()


def auto_exposure(image: Tensor, level: float) -> Tensor:
    """Apply the gain that brings the mean of an image (1, 3, Y, X) to `level`."""
    return _metered(exposed, image, level)


def auto_gamma(image: Tensor, level: float) -> Tensor:
    """Apply the gamma that brings the mean of an image (1, 3, Y, X) to `level`."""
    return _metered(lambda values, gamma: values ** (1 / gamma), image, level)


def _metered(curve: Callable[[Tensor, float], Tensor], image: Tensor, level: float) -> Tensor:
    rows, columns = (max(side // most, 1) for side, most in zip(image.shape[2:], _METERING_SHAPE, strict=True))
    low, high, values = 1 / _MOST_FACTOR, _MOST_FACTOR, image[..., ::rows, ::columns]
    for _ in range(16):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if curve(values, middle).mean() < level else (low, middle)
    return curve(image, middle).clamp(0, 1)


CURVE_SHAPE = 48, 64  # curves are smooth, so they are estimated on a thumbnail
_N_CURVES = 8
_GAN_SHAPE = 32, 32
_MOST_LOG_GAIN = 3.0


class OneStop(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return exposed(images, STOP)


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


class GainMaps(nn.Module):
    """The generator of `gan`. It gives each part of an image its own exposure, and so cannot add haze or texture."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.local = nn.Sequential(
            nn.Conv2d(3, width, 3, 2, 1, padding_mode="replicate"),
            nn.LeakyReLU(0.2),
            nn.Conv2d(width, 2 * width, 3, 2, 1, padding_mode="replicate"),
            nn.LeakyReLU(0.2),
        )
        self.whole = nn.Linear(2 * width + 1, 1)
        self.parts = nn.Conv2d(2 * width, 1, 3, padding=1, padding_mode="replicate")
        for parameter in *self.whole.parameters(), *self.parts.parameters():
            nn.init.zeros_(parameter)  # so that training starts from the image

    def log_gains(self, images: Tensor) -> Tensor:
        """Give (B, 1, 8, 8)."""
        # In logarithms, a change of exposure is a shift, so what is learned at dusk carries over to darker images.
        small = resized(images, _GAN_SHAPE) + 0.01
        level = small.mean((1, 2, 3), keepdim=True)
        maps = self.local((small / level).log())
        whole = self.whole(torch.cat([maps.mean((2, 3)), 10 * (level[:, 0, 0] / 0.5).log()], 1))
        parts = self.parts(maps)
        log_gains = whole[..., None, None] + parts - parts.mean((2, 3), keepdim=True)
        return log_gains.float().clamp(-_MOST_LOG_GAIN, _MOST_LOG_GAIN)

    def forward(self, images: Tensor, with_gains: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        log_gains = self.log_gains(images)
        results = exposed(images, resized(log_gains, images.shape[2:]).exp())
        return (results, log_gains) if with_gains else results


def make_enhancer(config: EnhanceConfig) -> nn.Module:
    if config.enhancer == "curve":
        return Curves(config.curve.width, config.curve.gain)
    if config.enhancer == "gan":
        return GainMaps(config.gan.width)
    return OneStop() if config.enhancer == "exposure" else Fixed()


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
