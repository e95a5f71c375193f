"""A section whose nuclei take one stain and whose tissue takes another, by the law of Beer and Lambert."""

import math

import torch
from torch import Tensor

from rulesight.tasks.segment.learn.synthetic.brush import Brush

HAEMATOXYLIN, EOSIN, _DIAMINOBENZIDINE = (0.72, 0.88, 0.38), (0.18, 0.9, 0.3), (0.35, 0.6, 0.85)  # absorbance


def _nuclei(b: Brush) -> Tensor:
    """Give the density of chromatin. In pale and hollow nuclei it lines the rim, and gathers in nucleoli."""
    pale = b.some(b.uniform(-0.2, 1.1)) * b.uniform(0.3, 0.9) * (0.5 + 0.5 * b.each_uniform())
    pale = torch.lerp(pale, (0.5 + 1.2 * b.bulk() + 0.12 * b.each()).clamp(0, 0.88), b.chance(0.5))  # the large ones
    rim = b.bell(b.inner, b.uniform(1.1, 2.8)) * (0.9 + 0.3 * b.texture(1.5, 3)).clamp(0, 1.3)
    nucleoli = b.dots(5e-4, 6e-3, 1, 2.4) * b.uniform(0, 1) * (b.depth > 0.3)
    clumps = b.chance(0.5) * b.uniform(0.2, 0.8) * b.blobs(0.8, 1.8, 0.2, 1.2)
    chromatin = (1 - pale * (1 - torch.maximum(rim, clumps))) * b.mottling(b.uniform(0.4, 1.5)) + nucleoli
    chromatin = chromatin * (-b.uniform(0, 0.8) * b.bulk().clamp(0, 0.8)).exp()  # the same amount, spread wider
    chromatin = chromatin * (1 + b.chance(0.3) * b.uniform(0.2, 0.7) * b.overlaps())
    chromatin = chromatin * (0.3 + b.inner / b.uniform(0.7, 2.4)).clamp(max=1)  # a section is thinnest at the rim
    return b.inside * chromatin * (b.each() * b.uniform(0.1, 0.45)).exp() * (1 - b.uniform(-0.2, 0.5) * b.seams())


def stained(b: Brush) -> Tensor:
    fibrous = b.uniform(0, 1)
    weave = fibrous * b.fibres() + (1 - fibrous) * b.fractal() + b.uniform(0.2, 0.8) * b.texture(0.8, 2.5)
    clefts = (1 - b.chance(0.8) * b.blobs(2, 14, 0.2, 1.8)) * (1 - b.chance(0.5) * b.blobs(1.2, 3, 0.3, 1.8))
    clefts = clefts * (1 - b.chance(0.5) * (b.fibres() - b.uniform(0.3, 1.5)).clamp(0, 1))
    clefts = clefts * (1 - b.chance(0.3) * b.discs(5e-5, 8e-4, b.log_uniform(3, 18)))  # vacuoles and fat
    shrunken = 1 - b.chance(0.4) * b.some(0.6) * b.uniform(0.3, 1) * b.bell(b.outer, b.uniform(1.5, 7))
    tissue = (b.uniform(0.12, 0.45) * weave + b.uniform(0, 0.35) * b.texture(5, 25)).exp() * b.chance(0.94)
    # Cells may shrink apart, each with its cytoplasm round its nucleus.
    bodies = ((b.uniform(2, 8) * (0.4 * b.each() + 0.4 * b.texture(3, 7)).exp() - b.outer) / 1.5).clamp(0, 1)
    bodies = bodies * (1 - b.uniform(0, 1.5) * b.blur(b.meetings(math.inf), 1) * b.blobs(4, 9, -1, 0.5)).clamp(min=0)
    bodies = bodies * (0.25 * b.each() + 0.15 * weave).exp() * b.uniform(0.8, 1.6)
    loose = b.chance(0.3)
    tissue = torch.lerp(tissue * clefts * shrunken, torch.maximum(bodies, b.uniform(0, 0.7) * tissue * clefts), loose)
    cytoplasm = b.uniform(0, 0.35) * torch.exp(-b.outer / b.uniform(3, 14)) * (0.4 * b.each()).exp() * tissue.sqrt()
    # Nuclei that the section only grazes, and dense cytoplasm, take the nuclear stain and have no clear outline.
    smudges = b.chance(0.4) * b.uniform(0.1, 0.5) * b.blobs(1, 3, 1.5, 2.6)
    smudges = smudges + b.chance(0.5) * b.uniform(0.05, 0.3) * b.blur(b.blobs(3, 9, 0.6, 1.8), b.uniform(1, 3))
    dense = b.blobs(4, 12, 0.3, 1.5) * tissue.clamp(max=1.5)
    smudges = smudges + b.chance(0.35) * b.uniform(0.1, 0.4) * dense
    smudges = smudges + b.chance(0.25) * b.uniform(0.1, 0.3) * b.blur(b.discs(1e-4, 8e-4, b.uniform(4, 11)), 2.5)
    smudges = smudges + b.chance(0.4) * b.uniform(0.1, 0.45) * (b.fibres() - b.uniform(0.7, 1.8)).clamp(0, 1)
    fragments = (
        b.chance(0.5) * b.uniform(0.5, 1.1) * (2 * b.dots(2e-4, 2e-3, 1, 2) - 0.5).clamp(0, 1) * (b.smallest > 11)
    )
    ground = (1 - b.inside) * (fragments + b.uniform(0.02, 0.33) * tissue + cytoplasm + smudges)
    # A pale nucleus still holds about as much of its stain as the cytoplasm does.
    nuclear = b.log_uniform(0.45, 2.4) * (
        _nuclei(b) + ground + b.inside * b.uniform(0, 0.8) * b.mean(ground, 1 - b.inside)
    )
    blood = b.chance(0.3) * b.blobs(2.5, 5, 1.2, 2.2) * (1 - b.inside) * b.uniform(0.5, 1.5)
    blood = blood + b.chance(0.25) * b.uniform(0.2, 0.7) * b.discs(1e-4, 1e-3, b.uniform(4, 10)) * (1 - b.inside)
    counter = b.log_uniform(0.12, 1.1) * tissue * (1 - b.uniform(0.1, 0.9) * b.inside) + blood

    other_stains = b.chance(0.14)
    first = torch.lerp(b.colour(*HAEMATOXYLIN) * (0.15 * b.normal(3)).exp(), b.uniform(0.3, 1, 3), other_stains)
    positive = b.chance(0.14) * b.some(b.uniform(0.1, 0.9)) * b.inside
    first = torch.lerp(first, b.colour(*_DIAMINOBENZIDINE), positive)
    second = torch.lerp(b.colour(*EOSIN) * (0.25 * b.normal(3)).exp(), b.uniform(0.1, 0.8, 3), other_stains)
    second = torch.lerp(second, b.colour(*_DIAMINOBENZIDINE), b.chance(0.08))
    light = b.blur(torch.exp(-(1.3 * nuclear * first + counter * second).clamp(max=12)), b.log_uniform(0.6, 1.9))
    # Scanners compress their images, and keep less detail of the hue than of the brightness.
    hue = light - light.mean(1, keepdim=True)
    light = light + b.chance(0.5) * (b.blur(hue, b.uniform(1, 3)) - hue)
    return torch.lerp(light, light.mean(1, keepdim=True), b.chance(0.08))
