"""Bubbles, drops and beads: a dark rim and glints round a clear middle, through which a deeper layer shows."""

import torch
from torch import Tensor

from rulesight.tasks.segment.learn.synthetic.brush import Brush


def bubbles(b: Brush) -> Tensor:
    # The rim of a sphere grows with it, and that of a flattened bubble does not.
    within = torch.lerp(b.inner / b.uniform(1, 4), b.depth / b.uniform(0.15, 0.7), b.chance(0.5))
    rim = torch.exp(-(within.clamp(min=1e-3) ** b.uniform(1.5, 4)).clamp(max=30)) * b.inside
    rim = rim * (1 + b.uniform(0, 0.25) * b.texture(3, 8) + b.uniform(0, 0.15) * b.each())
    down, right = b.from_centre()
    angle = b.uniform(0, 2 * torch.pi)
    towards = down * angle.cos() + right * angle.sin()
    away = b.uniform(0, 0.6)
    glint = b.bell(torch.hypot(down - away * angle.cos(), right - away * angle.sin()), b.uniform(0.1, 0.4))
    arc = b.bell(within - b.uniform(1, 1.8), 0.4) * (1 + b.uniform(0, 1.5) * towards).clamp(min=0)
    shine = b.chance(0.5) * b.uniform(0.2, 1.2) * glint + b.chance(0.5) * b.uniform(0.1, 0.6) * arc
    clear = b.uniform(-0.3, 0.4) + b.log_uniform(0.02, 0.2) * b.each() + b.chance(0.5) * b.uniform(0, 0.4) * towards
    sign = 2 * b.chance(0.75) - 1
    image = (clear + shine) * b.inside - sign * b.uniform(0.4, 1.5) * rim
    image = image + b.chance(0.35) * b.uniform(0.2, 0.9) * sign * b.seams()  # the film between two
    image = image - b.chance(0.3) * sign * b.uniform(0.2, 1) * (1 - b.inside)
    deeper = b.blur(image.flip(2).roll(37, 3), b.uniform(1.2, 3.5)) * b.chance(0.5) * b.uniform(0.15, 0.55)
    image = image + deeper + b.log_uniform(0.01, 0.1) * b.fractal() - b.chance(0.4) * 0.6 * b.dots(1e-4, 2e-3, 0.7, 1.6)
    return 0.5 * b.blur(image * (1 + b.chance(0.25) * 0.2 * b.normal(3)), b.log_uniform(0.4, 1.3)).exp()
