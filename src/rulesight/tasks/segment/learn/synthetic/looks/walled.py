"""Cells that fill the image: tissue, grains of metal, foam. Much that lies inside them looks like a wall."""

import torch
from torch import Tensor

from rulesight.tasks.segment.learn.synthetic.brush import Brush


def _walls(b: Brush, thickness: Tensor) -> Tensor:
    """Give lines of about 1, which vary in thickness, and are double, smeared or faint in places."""
    local = thickness * (b.uniform(0.1, 0.55) * b.texture(3, 8)).exp()
    wall = torch.exp(-(((b.inner - 0.3).clamp(min=0.01) / local) ** b.uniform(1.5, 4)).clamp(max=30))
    wall = wall * (1 - b.chance(0.3) * b.uniform(0.2, 0.6) * b.contacts * (local - 1.5).clamp(0, 1))
    slanted = b.chance(0.6) * (b.texture(5, 12) - b.uniform(0, 1)).clamp(0, 1)
    wall = torch.lerp(wall, b.uniform(0.9, 1.4) * b.blur(wall, b.uniform(1.5, 3.5)), slanted)
    # Junctions between some cells are thick and dense, on one side of the wall.
    plaques = b.some(0.3) * b.blobs(4, 9, 0.7, 1.6) * b.bell(b.inner, b.uniform(3, 6))
    wall = torch.maximum(wall, b.chance(0.4) * b.uniform(0.8, 1.3) * plaques)
    return wall * (1 - b.uniform(0.03, 0.24) * (0.7 + b.texture(2, 8))).clamp(0.1, 1.25)


def _organelles(b: Brush, thickness: Tensor) -> Tensor:
    """Give vesicles, granules, stray threads, and dense bodies with a membrane of their own."""
    clear = ((b.inner - thickness) / 1.5).clamp(0, 1)
    vesicles = b.dots(0.002, 0.04, 0.8, 1.8)
    vesicles = b.bell(vesicles - b.uniform(0.4, 0.9), 0.3) * (4 * vesicles).clamp(max=1) * b.each_uniform()
    crowded = b.discs(0.004, 0.02, b.uniform(1.3, 2.6))
    crowded = b.chance(0.5) * b.some(0.4) * b.blobs(5, 12, -0.8, 0.6) * crowded * (4.4 - 4 * crowded)
    vesicles = torch.maximum(vesicles, crowded)
    granules = b.blobs(0.8, 2.5, 0.3, 1.4) * b.each_uniform()
    threads = b.bell(b.texture(2, 6), b.uniform(0.17, 0.33)) * (b.texture(3, 5) - b.uniform(0, 1.2)).clamp(0, 1)
    painted = (b.uniform(0.15, 0.8) * vesicles + b.uniform(0, 0.8) * granules) * clear
    painted = painted + b.uniform(0.1, 0.8) * threads * (b.inner > 1)
    bodies = b.texture(5, 10) + (b.inner / 4).clamp(max=2) - b.uniform(2.2, 3.3)
    bodies = torch.maximum((6 * bodies).clamp(0, 1), b.core(0.2, 0.6) * b.some(b.uniform(-0.1, 0.15)) * (b.inner > 3))
    ovals = b.discs(1e-4, 8e-4, b.uniform(4, 13)) * (b.inner - thickness - 1).clamp(0, 1)
    bodies = b.blur(torch.lerp(bodies, ovals, b.chance(0.5)) * clear, 0.7)
    cristae = torch.sin(b.texture(8, 16) * b.uniform(10, 25)) * b.chance(0.5) * b.uniform(0.1, 0.35)
    painted = torch.lerp(painted, b.uniform(0.3, 0.85) * (1 + 0.3 * b.texture(0.6, 1.4) + cristae), bodies)
    return painted + b.uniform(0, 1.4) * bodies * (1 - bodies)


def walled(b: Brush) -> Tensor:
    thickness = b.log_uniform(0.8, 2.8)
    shades = b.each().abs() * b.uniform(0.02, 0.2) + b.some(0.06) * b.uniform(0.1, 0.45)
    cells = _organelles(b, thickness) * b.chance(0.7) + shades + b.log_uniform(0.015, 0.09) * b.texture(1.5, 6)
    cells = cells - b.chance(0.25) * b.uniform(0, 0.6) * b.depth
    # Etched or polarised grains differ in shade, and need hardly any wall.
    etched = b.chance(0.1)
    walls = _walls(b, thickness) * (1 - cells.clamp(max=0.9)) * (1 - etched * b.uniform(0.3, 0.9))
    coloured = b.chance(0.22)
    image = cells * (1 + coloured * 0.3 * b.normal(3)) + walls * (1 + coloured * 0.3 * b.normal(3))
    image = image + etched * b.uniform(0.2, 0.5) * (b.each() + coloured * 0.6 * b.each(3))
    image = b.blur(image, b.log_uniform(0.4, 1.4)) + b.log_uniform(0.015, 0.16) * b.texture(0.55, 1.3)
    return 0.5 + (2 * b.chance(0.3) - 1) * 0.5 * (image - 0.4) + coloured * 0.12 * b.normal(3)
