"""Bodies whose rim, middle and core each take a stain and a grain of their own: glands, blood cells, organelles."""

import torch
from torch import Tensor

from rulesight.tasks.segment.learn.synthetic.brush import Brush
from rulesight.tasks.segment.learn.synthetic.looks.stained import EOSIN, HAEMATOXYLIN


def _of_small_cells(b: Brush) -> tuple[Tensor, Tensor]:
    """Give the two stains of glands, islets or organoids, whose own nuclei are mere dots, in a stroma."""
    dots, fine = b.dots(0.01, 0.06, 0.55, 1.2), b.texture(0.5, 1.2)
    width = b.uniform(1.5, 4.5) * (0.2 * b.each() + 0.2 * b.texture(3, 8)).exp()
    lining = b.bell(b.inner - 0.6 * width, 0.7 * width)
    lumen = b.core(0.35, 0.85) * b.chance(0.8) * b.some(0.8)
    mucus = b.chance(0.6) * b.blobs(0.9, 2, -0.8, 0.6) * (1 - lining) * b.uniform(0.4, 0.95)
    solid = (1 - lumen * b.uniform(0.6, 1)) * (1 - mucus)
    nuclear = (b.uniform(0.3, 1) * lining * (1 + 0.3 * fine) + b.uniform(0.1, 0.5) + b.uniform(0, 0.3) * dots) * solid
    weave = (b.uniform(0.1, 0.4) * b.fibres() + b.uniform(0.1, 0.3) * b.fractal()).exp()
    clefts = 1 - b.chance(0.7) * b.blobs(1, 8, 0.6, 1.8)
    clefts = clefts * (1 - b.chance(0.5) * b.bell(b.outer - 1, 1.3) * b.blobs(4, 10, -1, 0.8))
    stroma = b.uniform(0.03, 0.25) + b.uniform(0.2, 0.9) * dots * (0.5 * b.texture(5, 20)).exp()
    first = torch.lerp(stroma * clefts, nuclear * (0.15 * b.each()).exp(), b.inside)
    second = torch.lerp(b.uniform(0.3, 0.9) * weave * clefts, b.uniform(0.2, 0.8) * solid * (1 + 0.1 * fine), b.inside)
    return first, second


def _smeared(b: Brush) -> tuple[Tensor, Tensor]:
    """Give the two stains of whole cells on glass: pale in the middle as red cells are, or with a dark nucleus."""
    reach = b.nuclear_reach(b.uniform(0.3, 0.7))
    has_nucleus = b.some(torch.lerp(b.uniform(0, 0.08), b.uniform(0.9, 1), b.chance(0.45)))
    pallor = b.chance(0.75) * b.uniform(0.3, 1) * (0.5 + 0.5 * b.each_uniform()) * b.bell(reach**1.5, 1)
    body = (b.inner / b.uniform(0.5, 2)).clamp(max=1) * (b.each() * b.uniform(0.03, 0.3)).exp()
    body = body * (1 - pallor * (1 - has_nucleus)) * b.mottling(b.log_uniform(0.05, 0.8))
    body = body * (1 + b.chance(0.6) * b.uniform(0.2, 0.8) * b.overlaps() + b.uniform(-0.4, 0.4) * b.seams())
    body = body + b.chance(0.4) * b.uniform(0, 0.6) * b.bell(b.inner - 1, 1) * b.inside
    nuclei = ((1 - reach) * 6 + 0.5).clamp(0, 1) * has_nucleus * b.inside * (0.2 * b.texture(0.7, 2)).exp()
    specks = b.chance(0.6) * b.dots(5e-5, 1e-3, 0.8, 2.2)
    halo = b.chance(0.3) * b.uniform(0, 0.25) * b.bell(b.outer - 1.5, 1.2) * (1 - b.inside)
    glass = b.uniform(0.05, 0.3) + b.log_uniform(0.003, 0.05) * b.fractal() - halo
    return b.uniform(0.5, 1.5) * (nuclei + specks) + b.uniform(0.05, 0.5) * body, b.uniform(0.25, 0.9) * body + glass


def _textured(b: Brush) -> tuple[Tensor, Tensor]:
    """Give bodies that differ from a cluttered ground mostly in their grain, as organelles do."""
    stripes = torch.sin(b.along() * b.uniform(0.7, 2) + 1.5 * b.texture(3, 8)) * b.chance(0.5)
    grain = b.uniform(0.03, 0.2) * b.texture(0.5, 2) + b.uniform(0, 0.25) * stripes
    body = b.uniform(0.35, 1) * (0.15 * b.each()).exp() + grain
    body = body + b.chance(0.75) * b.uniform(0.15, 0.6) * b.bell(b.inner - 0.7, b.uniform(0.7, 1.8))
    clutter = b.uniform(0.1, 0.6) * b.threads(4, 15, b.uniform(0.6, 1.6)) + b.uniform(0, 0.5) * b.blobs(
        0.7, 2, 0.4, 1.6
    )
    clutter = clutter + b.chance(0.6) * b.uniform(0.2, 0.7) * b.bell(b.texture(10, 25), b.uniform(0.04, 0.12))
    ground = b.uniform(0.1, 0.45) + b.uniform(0.02, 0.12) * b.fractal() + clutter
    density = torch.lerp(ground, body, b.inside)
    return density, density * b.uniform(0, 0.5)


def _stained(b: Brush, first: Tensor, second: Tensor, grey_share: float) -> Tensor:
    other_stains = b.chance(0.3)
    hues = [
        torch.lerp(b.colour(*usual) * (0.2 * b.normal(3)).exp(), b.uniform(0.15, 1, 3), other_stains)
        for usual in (HAEMATOXYLIN, EOSIN)
    ]
    absorbed = b.log_uniform(0.6, 1.8) * first * hues[0] + b.log_uniform(0.5, 1.3) * second * hues[1]
    light = b.blur(torch.exp(-absorbed.clamp(-1, 8)), b.log_uniform(0.35, 1.2))
    return torch.lerp(light, light.mean(1, keepdim=True), b.chance(grey_share))


def glandular(b: Brush) -> Tensor:
    return _stained(b, *_of_small_cells(b), grey_share=0.15)


def smeared(b: Brush) -> Tensor:
    return _stained(b, *_smeared(b), grey_share=0.2)


def textured(b: Brush) -> Tensor:
    return _stained(b, *_textured(b), grey_share=0.75)
