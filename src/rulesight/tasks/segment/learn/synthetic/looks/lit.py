"""Solid bodies in a photograph or a scanning electron micrograph, on a plain ground or on smaller grains."""

import torch
from torch import Tensor

from rulesight.tasks.segment.learn.synthetic.brush import Brush


def _shading(b: Brush, height: Tensor, electrons: Tensor) -> Tensor:
    """Light a relief from one side. Electrons light its steep edges instead."""
    steepness = b.uniform(4, 12)
    slope_y, slope_x = (slope * steepness for slope in b.slopes(height))
    upright = (1 + slope_y**2 + slope_x**2).rsqrt()
    angle, low_sun = b.uniform(0, 2 * torch.pi), b.uniform(0, 1.1)
    towards = slope_y * angle.cos() + slope_x * angle.sin()
    facing = ((towards * low_sun.sin() + low_sun.cos()) * upright).clamp(min=0)
    shading = 1 + (facing - 1) * b.uniform(0.05, 0.9) * (1 - 0.6 * electrons)
    bright_edges = b.uniform(0.1, 1.4) * (1 - upright) ** b.uniform(1, 2) * (0.5 + 0.5 * b.inside)
    gloss = (
        b.chance(0.25) * b.uniform(0.2, 1) * facing.clamp(min=0.5) ** b.log_uniform(15, 80) * b.inside * (low_sun > 0.3)
    )
    shading = shading + torch.lerp(gloss, bright_edges, electrons)

    wide = b.blur(height, b.uniform(2, 6))
    crevices = b.log_uniform(0.1, 4) * (wide - height).clamp(min=0) * (b.uniform(0, 0.7) * b.texture(4, 12)).exp()
    wide_y, wide_x = b.slopes(wide)
    shadows = (-(wide_y * angle.cos() + wide_x * angle.sin()) * b.log_uniform(5, 60)).clamp(0, 1)
    shadows = shadows * (1 - (b.depth * 3).clamp(max=1)) * b.chance(0.55) * b.uniform(0, 0.9)
    return shading * torch.exp(-crevices) * (1 - shadows) * (1 - b.uniform(0, 0.7) * b.seams())


def lit(b: Brush) -> Tensor:
    gritty = b.chance(0.5)
    grit, shade_of_grit = b.grit((b.smallest * b.uniform(0.3, 0.7)).clamp(2.5, 8))
    strewn = gritty * (b.texture(3, 12) + b.uniform(0, 2)).clamp(0, 1)
    relief = torch.lerp(b.dome(), (b.inner / b.uniform(1.5, 5)).clamp(max=1), b.uniform(0, 1) ** 2)
    # Some lie half buried, and show more by their colour than by their outline.
    relief = relief * (1 - gritty * b.uniform(0, 0.9) * b.each_uniform())
    rough = b.log_uniform(0.005, 0.1) * b.fractal() + b.chance(0.3) * b.uniform(0, 0.25) * b.texture(3, 8).abs()
    rubble = b.uniform(0.05, 0.4) * grit * strewn + b.chance(0.4) * b.uniform(0.03, 0.3) * b.fractal().abs().clamp(
        max=1.5
    )
    clods = b.texture(3, 12) + b.uniform(0.2, 0.6) * b.fractal()
    rubble = rubble + gritty * b.chance(0.6) * b.uniform(0.05, 0.3) * clods.clamp(-1.5, 1)
    # A broken stone has ridges between its faces, which are no outlines.
    rough = rough - b.chance(0.4) * b.some(0.5) * b.uniform(0.1, 0.6) * b.texture(9, 22).abs() * b.depth.sqrt()
    bumps = b.chance(0.2) * b.uniform(0.1, 0.4) * b.dots(3e-4, 3e-3, 1, 2.2)
    height = torch.lerp(rubble, relief + rough + 0.2 * b.each_uniform(), b.inside) + bumps
    electrons = b.chance(0.3)
    shading = _shading(b, b.blur(height, b.uniform(0.5, 1.2)), electrons)

    colourful = (1 - electrons) * b.chance(0.85) * b.log_uniform(0.06, 0.5)
    hues = b.each(3) * b.log_uniform(0.05, 0.5) + b.normal(3) * (1 + b.uniform(0, 1) * b.each())
    body = (b.each() * b.log_uniform(0.03, 0.6) + colourful * hues).exp() * b.mottling(b.log_uniform(0.05, 1.2))
    body = body * (1 + b.chance(0.15) * b.uniform(-0.5, 0.5) * b.core(0.3, 0.6))
    # Seeds have an eye or a groove, and capsules two halves.
    along = b.along()
    marks = torch.lerp(b.bell(along, b.uniform(0.6, 1.5)), (along + 0.5).clamp(0, 1), b.chance(0.3))
    marks = torch.lerp(marks, b.bell(b.nuclear_reach(b.uniform(0.15, 0.35)) ** 2, 1), b.chance(0.4))
    body = body * (b.chance(0.2) * b.some(0.7) * marks * (b.uniform(-0.9, 0.6) + colourful * b.normal(3))).exp()
    veins = b.uniform(-0.7, 0.6) * b.threads(8, 25, b.uniform(0.6, 2)) + b.uniform(0, 0.15) * b.fibres()
    patches = b.uniform(0, 0.2) * b.texture(5, 16) * (1 + colourful * b.normal(3))
    body = body * (b.chance(0.4) * b.some(0.4) * veins + b.chance(0.5) * patches).exp()
    plain = (
        b.uniform(-1.8, 0.8) + b.log_uniform(0.01, 0.4) * b.fractal() + b.chance(0.15) * b.uniform(0, 0.2) * b.fibres()
    )
    sand = b.uniform(-0.6, 0.3) + b.uniform(0.03, 0.3) * b.texture(0.5, 1.3) + b.uniform(0.03, 0.3) * b.fractal()
    sand = sand + strewn * shade_of_grit * (b.uniform(0.05, 0.45) + 0.4 * colourful * b.normal(3))
    cavities = b.chance(0.5) * b.uniform(0.3, 1.5) * (-clods - b.uniform(0.7, 1.8)).clamp(0, 1)
    sand = sand - cavities + b.uniform(0, 0.25) * b.texture(6, 25) * (1 + colourful * b.normal(3))
    ground = (torch.lerp(plain, sand, gritty) + colourful * b.normal(3)).exp()
    # Colonies and drops thin out towards their rim, where the ground shows through.
    opacity = (b.inner / (0.5 + b.chance(0.3) * b.uniform(0, 3))).clamp(max=1)
    dusted = gritty * b.chance(0.5) * b.uniform(0.2, 0.9) * b.blobs(2, 6, 0.3, 1.5)
    return b.blur(0.5 * shading * torch.lerp(ground, body, opacity * (1 - dusted)), b.log_uniform(0.3, 1.2))
