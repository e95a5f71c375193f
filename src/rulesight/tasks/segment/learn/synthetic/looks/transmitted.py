"""Clear bodies in phase contrast, defocused bright field, DIC or a phase map, which all show one thickness."""

from itertools import pairwise

import torch
from torch import Tensor

from rulesight.tasks.segment.learn.synthetic.brush import Brush


def _optical_path(b: Brush, rounded: Tensor) -> Tensor:
    """Give how much each place delays the light."""
    dome = b.dome().clamp(min=1e-3)
    # A cell that has spread is a thin skirt round a thick middle.
    skirt = b.log_uniform(0.06, 0.45) * (0.3 * b.each()).exp().clamp(max=2)
    spread = skirt + (1 - skirt) * (b.depth * (1 + 0.15 * b.texture(3, 7))).clamp(min=1e-3) ** b.uniform(1, 2)
    ruffles = b.chance(0.5) * b.uniform(0.05, 0.4) * b.bell(b.inner - 1, 1.2) * b.texture(3, 8).clamp(0, 1.5)
    # The thick middle may end in a step of its own, which is clearer than the cell's outline.
    spread = torch.lerp(spread, skirt + (1 - skirt) * b.core(0.15, 0.5) * dome, b.chance(0.35) * b.uniform(0.3, 1))
    spread = spread + ruffles
    has_spread = b.chance(0.6) * (1 - rounded) * b.some(0.85)
    # Bacteria and other dense bodies are evenly dark up to their outline.
    dome = torch.lerp(dome, (b.inner / b.uniform(1, 3)).clamp(1e-3, 1), b.chance(0.25))
    thickness = torch.lerp(dome ** b.uniform(0.5, 3), spread, has_spread) * b.inside
    thickness = thickness * (b.each() * b.uniform(0.03, 0.45)).exp() * (1 + rounded * b.uniform(0.5, 1.5))
    # The further a cell spreads, the thinner it gets.
    thickness = thickness * (-has_spread * b.uniform(0, 1.5) * b.bulk().clamp(-0.5, 0.7)).exp()
    reach = b.nuclear_reach(b.uniform(0.35, 0.7))
    oval = ((1 - reach) * 5 + 0.5).clamp(0, 1) * b.inside
    nucleus = torch.lerp(b.core(0.45, 0.7), oval, b.chance(0.7)) * b.chance(0.6)
    organelles = b.log_uniform(0.01, 0.22) * b.texture(0.6, 2.2) * (1 - b.uniform(0, 0.8) * nucleus)
    organelles = organelles + b.chance(0.6) * b.uniform(-0.3, 0.5) * b.dots(1e-3, 1.5e-2, 0.7, 2)
    organelles = organelles * (1 + b.chance(0.4) * b.uniform(0, 3) * b.bell(reach - 1.2, 0.6))  # round the nucleus
    content = organelles * (0.4 * b.each()).exp() + b.uniform(-0.3, 0.25) * nucleus
    envelope, nucleoli = 4 * nucleus * (1 - nucleus), nucleus * b.dots(3e-3, 2e-2, 1, 1.8)
    content = content + b.chance(0.5) * (b.uniform(-0.25, 0.25) * envelope + b.uniform(0, 0.5) * nucleoli)
    path = thickness * (1 + content + b.log_uniform(0.01, 0.15) * b.texture(2.5, 6))
    path = path * (1 + b.chance(0.25) * b.uniform(0.2, 0.8) * b.overlaps())
    debris = b.chance(0.5) * b.uniform(0.1, 0.7) * b.dots(3e-5, 8e-4, 0.8, 2.2)
    debris = debris + b.chance(0.1) * b.uniform(0.1, 0.6) * b.threads(18, 40, b.uniform(0.6, 1.3))  # lint
    return b.blur(path + debris + b.log_uniform(0.002, 0.04) * b.fractal(), b.log_uniform(0.4, 1.4))


def _phase_contrast(b: Brush, path: Tensor, rounded: Tensor) -> Tensor:
    """Dark bodies in a bright halo, which is brightest between neighbours. Thick places wrap round to bright."""
    shade = b.uniform(0.45, 1) * b.blur(path, b.log_uniform(2, 9)) - path
    shade = shade + b.chance(0.55) * b.uniform(0, 1.2) * rounded * path + b.chance(0.6) * b.uniform(0, 0.5) * b.seams()
    halo = (0.5 * b.each() + 0.4 * b.texture(3, 8)).exp() * b.bell(b.outer - 1.5, 1.5) * (1 - b.inside)
    return shade + b.chance(0.5) * b.uniform(0, 0.5) * b.blur(halo + b.uniform(0, 1) * b.contacts, b.uniform(0.7, 2))


def _fringes(b: Brush, path: Tensor) -> Tensor:
    """Out of focus, a body acts as a lens, and every edge becomes a bright and a dark line."""
    focus = b.log_uniform(0.4, 1.8)
    fringe = b.blur(path, focus) - b.blur(path, focus * 1.7 + 0.3)
    fringe = fringe - b.chance(0.6) * b.uniform(0, 1) * b.blur(fringe, focus * 1.5)
    side_of_focus = 2 * b.chance(0.65) - 1 + b.uniform(0, 0.4) * b.each()
    return 0.3 * side_of_focus * fringe / (b.mean(fringe**2, b.inside).sqrt() + 0.01)


def transmitted(b: Brush) -> Tensor:
    rounded = b.some(b.log_uniform(0.01, 0.25)) * b.chance(0.5)
    path, mode = _optical_path(b, rounded), b.uniform(0, 1)
    is_phase, is_defocused, is_dic, absorbs, is_phase_map = (
        ((mode >= low) & (mode < high)).float() for low, high in pairwise((0, 0.42, 0.66, 0.84, 0.93, 1))
    )
    (slope_y, slope_x), angle = b.slopes(path), b.uniform(0, 2 * torch.pi)
    side_lit = 4 * (slope_y * angle.cos() + slope_x * angle.sin())
    edge = b.bell(b.inner - b.outer - b.uniform(0, 1), b.uniform(0.8, 2)) * (1 + 0.3 * b.texture(2, 6))
    image = is_phase * _phase_contrast(b, path, rounded) + (is_defocused + 0.3 * b.chance(0.3)) * _fringes(b, path)
    image = image + (is_dic + b.chance(0.3) * b.uniform(0, 0.4)) * side_lit
    image = image - (is_defocused + is_dic) * b.chance(0.6) * b.uniform(0, 0.5) * b.blur(edge, 0.6)
    image = image - (is_defocused + is_dic) * b.uniform(-0.25, 0.25) * path
    image = image - absorbs * b.uniform(1, 2) * (path + b.uniform(0, 0.8) * b.blur(b.contacts, b.uniform(0.7, 1.5)))
    image = image + is_phase_map * (1 + b.uniform(2, 8) * path.clamp(min=-0.05)).log()
    # A flat cell may show little but a thin, broken rim and a grainy inside.
    rim = b.bell(b.inner - 0.8, b.uniform(0.6, 1.2)) * b.inside * (0.8 + 0.5 * b.texture(1.5, 5)).clamp(0, 1.5)
    granules = b.texture(0.5, 1.3) * b.inside * (0.3 + b.depth) * (0.4 * b.each()).exp()
    flat = b.uniform(0.03, 0.25) * granules - b.uniform(0.1, 0.45) * rim
    flat = flat + b.uniform(0, 0.3) * b.bell(b.outer - 1, 1) * (1 - b.inside)
    image = torch.lerp(image, b.uniform(0.2, 0.8) * image + b.blur(flat, 0.5), b.chance(0.35) * (1 - is_phase_map))
    dirt = b.blur(b.blobs(2, 6, 1.9, 3), b.uniform(1.5, 4))  # out of focus
    image = image - b.chance(0.3) * b.uniform(0.1, 0.6) * dirt + b.chance(0.15) * b.uniform(0.5, 2) * b.ramp()
    tint = 1 + b.chance(0.12) * 0.3 * b.normal(3)
    return 0.5 * (b.log_uniform(0.25, 1.3) * tint * image.clamp(-3, 2)).exp() * tint.abs().sqrt()
