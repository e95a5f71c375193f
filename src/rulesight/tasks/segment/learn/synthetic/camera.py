"""From painted light to what the network reads: a vessel, uneven light, noise, and the scaling that real images get."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rulesight.tasks.segment.learn.synthetic.brush import Brush
from rulesight.tasks.segment.learn.synthetic.textures import log_uniform
from rulesight.tasks.segment.settings import LENGTH


def _in_vessel(b: Brush) -> tuple[Tensor, Tensor]:
    """Give a factor of the light, and from 0 to 1 where objects can lie: within a well, or round a pillar or bubble."""
    present, is_obstacle, angle = b.chance(0.06), b.chance(0.3), b.uniform(0, 2 * torch.pi)
    # An obstacle is far larger than the largest object.
    radius = torch.lerp(b.log_uniform(0.45, 8), b.largest * b.uniform(1.2, 2.4) / b.side, is_obstacle)
    away = radius - b.uniform(0, 0.45) + is_obstacle * 0.5
    within = (radius - torch.hypot(b.y - away * angle.cos(), b.x - away * angle.sin())) * b.side * (1 - 2 * is_obstacle)
    is_open = 0.5 + 0.5 * torch.tanh(within / b.log_uniform(0.7, 8))
    meniscus = b.chance(0.6) * b.uniform(-0.5, 0.9) * b.bell(within - b.uniform(0, 12), b.uniform(1, 6))
    vignette = 1 - (1 - is_obstacle) * b.uniform(0, 0.85) * torch.exp(-within.abs() / b.uniform(15, 80))
    factor = (b.log_uniform(0.002, 0.4) + is_open * vignette) * (1 + meniscus)
    return 1 + present * (factor - 1), 1 - present * (1 - is_open)


def _padding(b: Brush) -> Tensor:
    """Give 1 where stitching or turning has left no image: in a corner, along one side or along two."""
    angle = b.chance(0.3) * b.uniform(0, torch.pi / 2)
    down, right = b.y * angle.cos() + b.x * angle.sin(), b.x * angle.cos() - b.y * angle.sin()
    below, beside = down * b.sign() > b.uniform(-0.1, 0.4), right * b.sign() > b.uniform(-0.1, 0.4)
    corner_or_side = below & (beside | (b.chance(0.5) > 0))
    return b.chance(0.04) * torch.where(b.chance(0.3) > 0, below | beside, corner_or_side)


def photograph(b: Brush, light: Tensor) -> tuple[Tensor, Tensor]:
    """Give the RGB image, and 1 where objects can be seen."""
    unevenness = b.log_uniform(0.01, 0.6) * b.ramp() + b.log_uniform(0.003, 0.08) * b.texture(15, 35)
    light = light.expand(-1, 3, *b.sides) * unevenness.exp()
    grey = light.mean(1, keepdim=True)
    span, (dimming, is_open) = grey.std(b.axes, keepdim=True) * 3 + 0.03, _in_vessel(b)
    light = light * dimming + b.chance(0.15) * b.uniform(-1, 2) * span * b.dots(1e-4, 1e-3, 0.5, 1)
    # A support film or a sputtered coat is grainy. Where objects are few, its grain is most of what there is to see.
    is_sparse = b.inside.mean(b.axes, keepdim=True) < 0.06
    light = light + b.chance(0.05 + 0.35 * is_sparse) * b.log_uniform(0.04, 0.22) * span * b.texture(0.9, 2.6)

    if is_stack := len(b.sides) == 3:  # Microscopes blur most along z, and give each slice little light.
        light = torch.lerp(light, (light.roll(1, 2) + light.roll(-1, 2)) / 2, b.uniform(0, 0.7))
    # A specimen is seldom flat, and so is out of focus in places.
    defocused = b.chance(0.15) * (0.5 + 0.6 * b.texture(20, 40)).clamp(0, 1)
    light = torch.lerp(light, b.blur(light, b.uniform(0.8, 2)), defocused)
    level = (
        torch.lerp(b.log_uniform(0.004, 0.09), b.log_uniform(0.09, 0.35), b.chance(0.4 if is_stack else 0.08)) * span
    )
    noise, floor = torch.lerp(b.white_noise(), b.texture(0.5, 1.7), b.chance(0.55)), b.log_uniform(0.05, 1)
    in_colour = (light - light[:, :1]).abs().amax((1, *b.axes), keepdim=True) > 1e-4
    noise = noise + in_colour * b.chance(0.5) * 0.5 * b.texture(0.6, 2.5) * b.normal(3)
    shot = (floor + (1 - floor) * light.clamp(min=0) / (grey.mean(b.axes, keepdim=True).abs() + span / 2)).sqrt()
    light = light + level * shot * noise * (0.3 + 0.7 * is_open)
    # Cameras sharpen, and the working grid enlarges the images of small objects.
    sharpening = b.chance(0.1) * b.uniform(0.3, 1.2) - b.chance(0.15)
    light = (light + sharpening * (light - b.blur(light, b.uniform(0.7, 1.5)))).clamp(min=0)
    light = (light + 1e-4) ** (1 + b.chance(0.4) * b.uniform(-0.4, 0.4))

    # Dim images have few grey levels.
    step = span / b.log_uniform(8, 60)
    light = torch.lerp(light, (light / step).round() * step, b.chance(0.1))

    padded = _padding(b)
    return light * (1 - padded), (1 - padded) * (is_open > 0.3)


def stretch(b: Brush, light: Tensor) -> Tensor:
    """Scale as a part of a larger image would be, whose darkest and brightest pixels may lie elsewhere."""
    values = light[..., ::4, ::4].flatten(1).sort(1).values
    low, high = (values[:, int(share * values.shape[1])].view_as(b.smallest) for share in (0.007, 0.997))
    nearly_empty = (b.inside.mean(b.axes, keepdim=True) < 0.005) * b.chance(0.3)
    is_faint = torch.maximum(b.chance(0.11), nearly_empty)
    gain = torch.lerp(b.log_uniform(0.6, 1.3), b.log_uniform(0.18, 0.6), is_faint)
    # The scale follows the usual objects, and leaves a few far brighter ones above it.
    usual = (values[:, int(0.85 * values.shape[1])].view_as(low) - low) / (high - low + 1e-3)
    gain = torch.lerp(gain, (0.9 / (usual + 1e-3)).clamp(1, 6), b.chance(0.12) * (1 - is_faint))
    # A dark ground mostly stays dark, and a grey one grey.
    ground = (values[:, values.shape[1] // 2].view_as(low) - low) / (high - low + 1e-3)
    ground = ((ground - 0.15) / 0.7 + 0.1 * b.normal()).clamp(0, 1)
    offset = torch.lerp(ground, b.uniform(0, 1), b.chance(0.2)) * (1 - gain).clamp(min=0)
    ceiling = torch.lerp(torch.full_like(gain, 4), b.uniform(0.8, 1.5) * gain + offset, b.chance(0.2))
    return torch.minimum((light - low) / (high - low + 1e-3) * gain + offset, ceiling)


def relit(colours: Tensor, description: Tensor, rng: np.random.Generator) -> None:
    """Give a crop (3, H, W) other hues, contrast, focus and noise, in place. Its description follows an inversion."""
    if not description[LENGTH]:  # Two stains keep their planes.
        hues = np.eye(3)[rng.permutation(3) if rng.random() < 0.15 else slice(None)]
        hues = 1 / 3 + (hues - 1 / 3) * np.exp(rng.normal(0, 0.25)) * (rng.random() > 0.1)
        hues *= np.exp(rng.normal(0, 0.25, (3, 1)) * (rng.random() < 0.12))
        colours[:] = torch.tensordot(colours.new_tensor(hues), colours, 1)
        if rng.random() < 0.07:
            colours.neg_().add_(1)
            description[:2] = description[:2].flip(0)  # bright for dark
    if rng.random() < 0.6:  # a curve of contrast that keeps black and white
        within = colours.clamp(0, 1)
        colours.addcmul_(within, 1 - within, value=rng.uniform(-0.6, 0.6))
    if rng.random() < 0.25:
        padded = functional.pad(colours, [1] * 4, "replicate")
        around = padded[:, 2:, 1:-1] + padded[:, :-2, 1:-1] + padded[:, 1:-1, 2:] + padded[:, 1:-1, :-2]
        colours.lerp_(around / 4, rng.uniform(-0.6, 0.8))
    if rng.random() < 0.2:
        colours *= torch.linspace(-1, 1, colours.shape[-1], device=colours.device).mul(rng.normal(0, 0.2)).exp()
    if rng.random() < 0.25:
        colours += colours.new_tensor(rng.standard_normal(colours.shape[1:], np.float32)) * log_uniform(
            rng, 0.005, 0.06
        )
    colours.mul_(float(np.exp(rng.normal(0, 0.12)))).add_(rng.normal(0, 0.025))
