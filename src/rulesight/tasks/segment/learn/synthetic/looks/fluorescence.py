"""Stained objects that glow on a dark ground."""

import math

import torch
from torch import Tensor

from rulesight.tasks.segment.learn.synthetic.brush import Brush


def fluorescence(b: Brush) -> Tensor:
    outliers = 1 + b.some(b.uniform(0, 0.16)) * b.log_uniform(0.5, 12) * b.each_uniform()
    outliers = outliers * (1 - b.chance(0.5) * b.some(b.uniform(0.05, 0.35)) * (0.45 + 0.35 * b.each_uniform()))
    brightness = (b.each() * b.uniform(0.08, 0.55)).exp() * outliers
    fading = 1 - b.uniform(-0.15, 0.7) * (1 - b.depth) ** b.uniform(0.8, 4)
    # People draw an outline where the glow fades, a little beyond half its height.
    fading = fading * (b.inner / b.uniform(0.5, 2)).clamp(max=1)
    # Where objects lie over each other, their light adds up and no dark seam parts them.
    overlapping = b.chance(0.25)
    seams = b.uniform(-0.05, 0.5).clamp(min=0) * (1 - overlapping) * b.seams()
    objects = b.inside * brightness * fading * b.mottling(b.uniform(0.2, 1.5)) * (1 - seams)
    objects = objects + overlapping * b.uniform(0.2, 0.9) * b.overlaps() * b.blur(objects, 3)
    # A stain of the cytoplasm spares the nucleus, or gathers in it.
    core = b.core(0.4, 0.8)
    objects = objects * (1 + b.chance(0.25) * b.uniform(-0.85, 1.2) * core * b.some(0.8))

    hazy, blur = objects * b.some(0.3) * b.chance(0.3), b.log_uniform(0.45, 1.9)
    image = b.blur(objects - hazy, blur) + b.blur(hazy, blur + b.uniform(0.4, 1.5))
    glow = b.blur(objects, b.uniform(4, 11))
    image = image + b.log_uniform(0.02, 0.5) * glow + b.log_uniform(0.02, 0.4) * b.blur(objects, b.uniform(2, 4.6))

    # Faint stain that is no object: cytoplasm, debris, deeper layers.
    wisps = b.texture(2, 11) + (glow * b.uniform(0, 6)).clamp(max=2) - b.uniform(0.8, 2)
    wisps = b.blur((wisps * b.uniform(0.5, 3)).clamp(0, 1) * (0.3 * b.fractal()).exp(), blur)
    tissue = (1 - b.blobs(4, 20, -0.3, 1.5)) * (b.uniform(0, 0.2) * b.fractal()).exp()
    holes = b.chance(0.5) * b.discs(1e-4, 1e-3, b.uniform(4, 13)) * (1 - b.blur(b.inside, blur))
    tissue = torch.lerp(tissue, (0.1 * b.fractal()).exp(), b.chance(0.3)) * (1 - b.uniform(0.5, 1) * holes)
    ground = b.log_uniform(0.002, 0.2) * (b.texture(18, 30) + 2 * b.ramp()) + b.log_uniform(0.01, 0.3)
    ground = ground + b.chance(0.3) * b.log_uniform(0.005, 0.05) * b.texture(1, 8)
    ground = (
        ground + b.chance(0.6) * b.log_uniform(0.03, 0.22) * wisps + b.chance(0.25) * b.log_uniform(0.05, 0.6) * tissue
    )
    neurites = b.chance(0.1) * b.log_uniform(0.03, 0.25) * b.threads(8, 25, b.uniform(0.7, 1.6))
    image = image + ground + neurites

    tint = b.uniform(0.01, 1, 3) ** 2
    tint = tint / tint.amax(1, keepdim=True)
    counterstain = b.uniform(0, 1, 3) * (1 - tint) * b.chance(0.6) * b.uniform(0.1, 0.9)
    counterstained = torch.lerp(wisps * (1 - 0.7 * b.blur(b.inside, blur)), 2 * b.blur(core, blur), b.chance(0.25))
    image = torch.lerp(image, image * tint + counterstain * counterstained, b.chance(0.15))
    # Where nuclei are asked for, the far larger cells round them are no objects.
    cytoplasm = (b.uniform(4, 16) * (0.35 * b.texture(5, 12)).exp() - b.outer).clamp(0, 3) / 3
    cytoplasm = cytoplasm * (0.4 * b.each() + 0.25 * b.fractal()).exp() * (1 - b.uniform(0, 0.8) * b.inside)
    cytoplasm = b.blur(cytoplasm * (1 + b.uniform(-0.7, 1) * b.meetings(math.inf) * (1 - b.inside)), blur)
    in_colour = image * b.colour(0, 0, 1) + b.uniform(0.2, 1) * cytoplasm * b.colour(0, 1, 0)
    with_cells = torch.lerp(image + b.uniform(0.05, 0.3) * cytoplasm, in_colour, b.chance(0.6 * (len(b.sides) == 2)))
    return 0.7 * torch.lerp(image, with_cells, b.chance(0.14))
