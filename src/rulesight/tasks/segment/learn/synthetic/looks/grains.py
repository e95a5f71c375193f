"""Grains of metal or rock, which differ in shade, hue or hatching, and have faint walls or none."""

import torch
from torch import Tensor

from rulesight.tasks.segment.learn.synthetic.brush import Brush


def grains(b: Brush) -> Tensor:
    coloured = b.chance(0.55)
    # Under polarised light, hues run mostly between two colours.
    shades = b.each() * (b.uniform(0.3, 1) + coloured * 0.7 * b.normal(3)) + coloured * b.uniform(0, 0.7) * b.each(3)
    hatching = torch.sin(b.along() * b.log_uniform(0.3, 2) + b.uniform(0, 2) * b.texture(3, 10))
    within = b.chance(0.35) * b.some(0.4) * b.uniform(0.1, 0.5) * (3 * hatching).clamp(-1, 1)
    within = within + b.log_uniform(0.03, 0.4) * b.texture(0.5, 2) * (0.6 * b.each()).exp()
    within = within + b.log_uniform(0.03, 0.35) * b.fractal() * (1 + coloured * 0.5 * b.normal(3))
    walls = b.bell(b.inner - 0.5, b.uniform(0.6, 1.6)) * (0.8 + b.uniform(0.1, 0.5) * b.texture(2, 8)).clamp(0, 1.3)
    etched = b.chance(0.55)
    pits = b.chance(0.5) * b.dots(2e-4, 6e-3, 0.6, 2) + b.chance(0.25) * 0.4 * (b.fibres() - 1.7).clamp(0, 1)
    image = b.log_uniform(0.12, 0.45) * (shades * (1 - etched * b.uniform(0, 0.95)) + within)
    image = image - etched * b.uniform(0.25, 1.1) * walls - b.uniform(0.2, 1) * pits
    image = torch.lerp(b.normal() * 0.6 + 0.1 * b.fractal(), image, b.inside)
    return 0.5 * b.blur((image + coloured * 0.25 * b.normal(3)).exp(), b.log_uniform(0.4, 1.3))
