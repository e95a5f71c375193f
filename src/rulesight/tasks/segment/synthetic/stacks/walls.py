"""How the cells of a synthetic stack look when they fill it."""

import numpy as np

from rulesight.tasks.segment.arrays.label_maps import LabelMaps
from rulesight.tasks.segment.arrays.native import smooth
from rulesight.tasks.segment.synthetic.stacks.looks import per_object
from rulesight.tasks.segment.synthetic.textures import Field, direction, log_uniform, texture


def _organelles(rng: np.random.Generator, truth: LabelMaps, thickness: float) -> Field:
    """Paint what lies inside cells and looks like walls: vesicles, dense bodies and stray threads."""
    shape, n = truth.labels.shape, truth.count + 1
    clear = np.clip((truth.distance - thickness) / 1.5, 0, 1)
    centres = rng.random(shape, np.float32) < log_uniform(rng, 0.003, 0.04) * per_object(rng.random(n) ** 2, truth)
    radius = rng.uniform(0.9, 1.8)
    blobs = smooth(centres, radius) * (2 * np.pi * radius**2) ** (len(shape) / 2)
    vesicles = np.exp(-(((blobs - rng.uniform(0.4, 1)) / 0.3) ** 2)) * np.minimum(4 * blobs, 1)
    painted = rng.uniform(0.15, 0.6) * vesicles * clear
    granules = np.clip(texture(rng, shape, rng.uniform(0.9, 2.5)) - rng.uniform(0.3, 1.3), 0, 1.3)
    painted += rng.uniform(0, 0.7) * granules * per_object(rng.random(n), truth) * clear
    threads = np.exp(-((texture(rng, shape, rng.uniform(2, 6)) * rng.uniform(3, 6)) ** 2))
    painted += (
        rng.uniform(0.1, 0.8)
        * threads
        * np.clip(texture(rng, shape, 4) - rng.uniform(0, 1), 0, 1)
        * (truth.distance > 1)
    )
    deep = np.argwhere(truth.distance > 6)
    for centre in deep[rng.integers(len(deep), size=rng.poisson(len(deep) / 1200 + 0.5))] if len(deep) else ():
        radius = min(truth.distance[tuple(centre)] * rng.uniform(0.55, 1), 20)
        offsets = np.indices(shape, np.float32) - centre.reshape(-1, *[1] * len(shape))
        lengthwise = np.tensordot(direction(rng, len(shape)), offsets, 1)
        outside = np.sqrt((offsets**2).sum(0) - rng.uniform(0, 0.7) * lengthwise**2) - radius
        body = rng.uniform(0.3, 0.8) * (1 + 0.25 * texture(rng, shape, rng.uniform(0.7, 1.4)))
        rim = rng.uniform(0, 0.4) * np.exp(-((outside + 1) ** 2))
        inside = np.clip(0.5 - outside, 0, 1) * (truth.labels == truth.labels[tuple(centre)]) * clear
        painted += inside * (body + rim - painted)
    return painted


def paint_walls(rng: np.random.Generator, truth: LabelMaps) -> Field:
    """Paint walls of about 1 between cells of about 0. Walls vary in thickness, and are smeared or faint in places."""
    shape, n = truth.labels.shape, truth.count + 1
    thickness = log_uniform(rng, 0.8, 2.6)
    local = thickness * np.exp(rng.uniform(0.1, 0.55) * texture(rng, shape, rng.uniform(3, 8)))
    walls = np.exp(-((np.maximum(truth.distance - 0.3, 0) / local) ** rng.uniform(2, 4)))
    if rng.random() < 0.3:  # two membranes with a gap between them
        walls *= 1 - rng.uniform(0.2, 0.6) * truth.contacts * np.clip(local - 1.5, 0, 1)
    if rng.random() < 0.6:  # cut at a slant
        slanted = np.clip(texture(rng, shape, rng.uniform(5, 12)) - rng.uniform(0, 1), 0, 1)
        walls += slanted * (rng.uniform(0.9, 1.4) * smooth(walls, rng.uniform(1.5, 3.5)) - walls)
    walls *= np.clip(1 - rng.uniform(0.03, 0.22) * (0.7 + texture(rng, shape, rng.uniform(2, 8))), 0.1, 1.25)
    cells = np.abs(rng.normal(0, rng.uniform(0.02, 0.18), n)) + (rng.random(n) < 0.05) * rng.uniform(0.1, 0.45, n)
    inner = per_object(cells, truth) + log_uniform(rng, 0.015, 0.09) * texture(rng, shape, rng.uniform(1.5, 6))
    if rng.random() < 0.75:
        inner += _organelles(rng, truth, thickness)
    image = smooth(inner + walls * (1 - np.minimum(inner, 0.9)), log_uniform(rng, 0.4, 0.9))
    image += log_uniform(rng, 0.02, 0.13) * texture(rng, shape, rng.uniform(0.6, 1.1))
    return image + rng.uniform(0, 0.07) * texture(rng, shape, 20)
