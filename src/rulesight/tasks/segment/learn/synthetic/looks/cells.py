"""Whole cells in a fluorescent stain of their cytoplasm or membrane, with their nuclei in a second stain."""

import torch
from torch import Tensor

from rulesight.tasks.segment.learn.synthetic.brush import Brush


def _cytoplasm(b: Brush, reach: Tensor, nuclei: Tensor, seamless: Tensor) -> Tensor:
    """A cell is thickest round its nucleus. The stain spares the nucleus, fills it or gathers in it."""
    skirt = b.log_uniform(0.12, 1) * (0.25 * b.each()).exp()
    around_nucleus = torch.exp(-(reach - 1).clamp(min=0) / b.uniform(0.4, 1.6))
    thickness = torch.lerp(b.depth.clamp(min=1e-3) ** b.uniform(0.4, 1.5), around_nucleus, b.uniform(0, 0.8))
    thickness = torch.lerp(thickness, (2 * b.blur(b.inside, b.uniform(2, 6)) - 1).clamp(min=0) * 0.8, 0.8 * seamless)
    fibres = torch.lerp(b.fibres(), b.fibres(), b.some(0.5))
    content = b.mottling(b.uniform(0.2, 1.4)) * (b.chance(0.4) * b.uniform(0.05, 0.35) * fibres).exp()
    content = content + b.chance(0.3) * b.uniform(0.3, 1.5) * b.dots(2e-3, 2e-2, 0.6, 1.3) * (1 - nuclei)
    in_nucleus = torch.lerp(b.uniform(-0.9, -0.1), b.uniform(-0.1, 0.9), b.chance(0.4)) + 0.12 * b.each()
    fading = torch.lerp((b.inner / b.uniform(0.5, 2.5)).clamp(max=1), b.inside, seamless)
    return (skirt + (1 - skirt).clamp(min=0) * thickness) * content * (1 + in_nucleus * nuclei).clamp(min=0) * fading


def _membrane(b: Brush) -> Tensor:
    """The stain is patchy, and often strong only where two cells meet."""
    rim = b.bell(b.inner - 0.5, b.uniform(0.7, 2.2) * (0.25 * b.texture(3, 8)).exp()) * b.inside
    rim = rim * torch.lerp(b.uniform(0.15, 1), torch.ones_like(rim), b.seams())
    return rim * (b.uniform(0.15, 0.7) * b.texture(1.5, 7)).exp()


def cells(b: Brush) -> Tensor:
    """Give the cell stain and the nuclear stain (B, 2, H, W)."""
    reach = b.nuclear_reach(b.uniform(0.33, 0.85))
    # A section, or the plane of focus, may miss a nucleus.
    nuclei = ((1 - reach) * b.uniform(3, 8) + 0.5).clamp(0, 1) * (b.inner - b.uniform(0, 1.5)).clamp(0, 1)
    nuclei = nuclei * b.some(1 - b.chance(0.4) * b.uniform(0, 0.25))
    on_membrane = b.chance(0.27)
    # Where little shows between two cells, their nuclei and their waist must tell them apart.
    seamless = b.chance(0.5) * (1 - on_membrane)
    brightness = (b.each() * b.uniform(0.05, 0.6)).exp() * (1 + b.some(0.04) * b.uniform(0, 3))
    brightness = torch.lerp(brightness, b.blur(brightness, b.uniform(1, 4)), seamless)
    seams = b.uniform(-0.2, 0.7).clamp(min=0) * b.seams() * (0.7 + 0.4 * b.texture(3, 8)).clamp(0, 1.2)
    stain = (
        _cytoplasm(b, reach, nuclei, seamless) * (1 - seams * (1 - seamless)) * (1 - on_membrane * b.uniform(0.6, 1))
    )
    # Actin gathers in ruffles along parts of the edge, and in knots and rings further in.
    ruffles = b.bell(b.inner - b.uniform(0.5, 2.5), b.uniform(0.8, 2)) * b.blobs(2, 6, -0.5, 0.8)
    ruffles = ruffles + b.uniform(0, 1) * b.threads(3, 8, b.uniform(0.6, 1.3)) * (1 - nuclei)
    ruffles = ruffles + b.some(0.4) * b.uniform(0, 1) * b.bell(reach - 1.4, 0.35) * b.blobs(2, 5, -1, 0.5)
    stain = stain + b.chance(0.45) * (1 - on_membrane) * b.uniform(0.15, 0.9) * ruffles * b.inside
    stain = stain + (on_membrane + (1 - on_membrane) * b.chance(0.3) * b.uniform(0.1, 0.9)) * _membrane(b)
    stain = stain * brightness * (1 + b.chance(0.2) * b.uniform(0.1, 0.6) * b.overlaps())
    processes = b.threads(6, 18, b.uniform(0.6, 1.3)) * torch.exp(-b.outer / 15) * (1 - b.inside)
    debris = b.chance(0.3) * b.uniform(0.1, 0.8) * b.dots(1e-4, 2e-3, 0.7, 1.8)
    stain = stain + b.chance(0.25) * b.uniform(0.1, 0.6) * processes + debris
    ground = b.log_uniform(0.01, 0.2) * (b.uniform(0, 0.25) * b.fractal()).exp()
    stain = b.blur(stain, b.log_uniform(0.4, 1.4)) + b.log_uniform(0.02, 0.35) * b.blur(stain, b.uniform(3, 9)) + ground

    nuclear = nuclei * (b.each() * b.uniform(0.08, 0.45)).exp() * (b.uniform(0, 0.25) * b.texture(0.7, 2)).exp()
    nuclear = b.blur(nuclear, b.log_uniform(0.5, 1.5)) + b.log_uniform(0.02, 0.3) * b.blur(nuclear, b.uniform(2, 7))
    nuclear = nuclear + b.chance(0.3) * b.uniform(0, 0.2) * stain
    return torch.cat([0.6 * stain, nuclear + b.log_uniform(0.005, 0.12) * b.texture(0.4, 1)], 1)
