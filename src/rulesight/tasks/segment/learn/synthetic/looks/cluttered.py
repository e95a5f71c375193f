"""Objects on grounds that are easily taken for more of them."""

import torch
from torch import Tensor

from rulesight.tasks.segment.learn.synthetic.brush import Brush


def grainy(b: Brush) -> Tensor:
    """A few clear objects or none, on smoothed noise or among crowds of granules, as of yolk or a support film."""
    noise = torch.lerp(b.texture(1, 3.5), b.texture(3.5, 8), b.chance(0.65)) + b.chance(0.3) * 0.4 * b.fractal()
    granules = b.dots(0.006, 0.06, 0.6, 2) * (b.uniform(0.2, 0.7) * b.texture(2.5, 10)).exp()
    granules = granules * (1 - b.chance(0.5) * b.uniform(0.5, 1) * b.bell(b.outer, b.uniform(3, 12)))
    granules = (granules - granules.mean(b.axes, keepdim=True)) / (granules.std(b.axes, keepdim=True) + 1e-3)
    ground = torch.lerp(noise, granules, b.chance(0.55 * (b.smallest > 10)))  # never as large as an object
    # Condensed chromatin and clumps of particles are lumpy.
    lumps = 1 + b.chance(0.55) * b.uniform(0.1, 0.4) * b.texture(1, 2.5).clamp(-2, 1.5)
    bodies = b.uniform(4, 10) * (0.15 * b.each()).exp() * lumps * (1 - b.uniform(0, 0.4) * b.seams())
    image = ground + b.blur(b.inside * (bodies - b.uniform(0, 1) * ground), b.uniform(0.5, 1.3))
    return 1.2 + 0.08 * (2 * b.chance(0.7) - 1) * image


def glowing(b: Brush) -> Tensor:
    """Dim cell bodies in tissue that glows too, among its fibres, specks and dark vessels."""
    tissue = b.log_uniform(0.025, 0.16) * b.fractal() + b.log_uniform(0.02, 0.12) * b.texture(1, 3)
    tissue = (tissue + b.uniform(0, 0.3) * b.texture(10, 35) + b.chance(0.25) * b.uniform(0, 0.15) * b.fibres()).exp()
    vessels = torch.maximum(b.threads(20, 45, b.uniform(2, 9)), b.discs(3e-5, 4e-4, b.uniform(4, 12)))
    tissue = tissue * (1 - b.chance(0.6) * b.uniform(0.3, 0.85) * b.blur(vessels, b.uniform(1, 3)))
    neurites = b.chance(0.5) * b.threads(8, 25, b.uniform(0.8, 2.2)) + b.chance(0.7) * b.dots(2e-4, 3e-3, 1.1, 2.6)
    contrast = b.log_uniform(0.18, 1.3) * (b.each() * b.uniform(0.2, 0.6)).exp() * (1 + b.some(0.04) * b.uniform(0, 5))
    tissue = tissue + neurites * b.uniform(0.15, 0.8) * b.mean(contrast, b.inside).clamp(0.2, 1.5)

    # An indicator that stays in the cytoplasm makes a ring, whose hole may be darker than the tissue.
    nuclei = ((1 - b.nuclear_reach(b.uniform(0.45, 0.72))) * 3 + 0.5).clamp(0, 1)
    hollow = nuclei * b.chance(0.75) * b.some(b.uniform(0.5, 1)) * (0.5 + 0.5 * b.each_uniform())
    level = b.blur(tissue, 6)
    bodies = level * (1 + contrast * (b.uniform(0.1, 0.4) * b.texture(2, 5)).exp())
    bodies = torch.lerp(bodies, level * (1 + contrast.clamp(max=0.7) * b.uniform(-0.8, 0.3)), hollow) * (
        1 - b.uniform(0, 0.25) * b.seams()
    )
    image = b.blur(torch.lerp(tissue, bodies, (b.inner / b.uniform(0.5, 2.5)).clamp(max=1)), b.uniform(0.7, 2))
    return 0.3 * (image + b.uniform(0, 0.4) * b.blur(image, b.uniform(3, 7)))
