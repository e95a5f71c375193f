"""A longer exposure as a curve on stored values, and the two rules of thumb that choose one from an image's mean."""

from collections.abc import Callable

from torch import Tensor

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
