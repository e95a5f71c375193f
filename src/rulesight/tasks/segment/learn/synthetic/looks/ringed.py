"""Any profile across the outline: sheathed fibres, bubbles, hollow things, or things that are merely textured."""

import torch
from torch import Tensor

from rulesight.tasks.segment.learn.synthetic.brush import Brush


def ringed(b: Brush) -> Tensor:
    width = b.log_uniform(1, 6) * (0.25 * b.each() + b.uniform(0, 0.25) * b.texture(4, 10)).exp()
    sheath = ((width + 0.5 - b.outer) / b.uniform(0.7, 2)).clamp(0, 1) * (1 - b.inside)
    sheath = (sheath + b.seams()).clamp(max=1)
    rim = b.bell(b.inner, b.log_uniform(1, 4)) * b.inside
    coloured = b.chance(0.35)
    body = b.normal() * 0.6 + b.each() * b.log_uniform(0.02, 0.3) + b.log_uniform(0.01, 0.3) * b.texture(0.6, 3)
    body = body + b.chance(0.4) * b.normal() * 0.4 * b.depth + b.chance(0.2) * b.normal() * 0.6 * b.core(0.4, 0.8)
    body = body + coloured * (0.5 * b.normal(3) + b.log_uniform(0.02, 0.3) * b.each(3))
    weave = b.log_uniform(0.01, 0.3) * b.fractal()
    ground = weave + b.chance(0.4) * b.normal() * 0.3 * b.blobs(1, 5, 0.3, 1.8)
    ring = b.sign() * b.uniform(0.4, 1.3) * (1 + b.uniform(0, 0.25) * b.each() + b.uniform(0, 0.3) * b.texture(1.5, 6))
    # Where the ring is thick and outside, it is a sheath, which is not part of the object.
    has_sheath = b.chance(0.35)
    image = torch.lerp(torch.lerp(ground, body, b.inside), ring + 0.3 * weave, has_sheath * sheath)
    image = image + (1 - has_sheath) * ring * 0.7 * torch.lerp(rim, b.seams(), b.chance(0.25))
    return 0.5 + 0.25 * b.blur(image, b.log_uniform(0.5, 1.5)) * (1 + coloured * 0.3 * b.normal(3))
