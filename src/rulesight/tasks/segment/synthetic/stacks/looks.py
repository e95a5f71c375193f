"""How the objects of a synthetic stack and their ground look. Objects are about 1 brighter than the ground."""

import numpy as np

from rulesight.tasks.segment.arrays.label_maps import LabelMaps
from rulesight.tasks.segment.arrays.native import distance_to_zero, smooth
from rulesight.tasks.segment.synthetic.textures import Field, direction, log_uniform, ramp, texture


def per_object(values: np.ndarray, truth: LabelMaps) -> Field:
    return values.astype(np.float32)[truth.labels]


def _grain(rng: np.random.Generator, truth: LabelMaps, diameter: float, strength: float) -> Field:
    """Give a factor of mean about 1: fine and coarse texture, and dark or bright spots."""
    shape = truth.labels.shape
    pattern = rng.uniform(0, 0.22) * texture(rng, shape, rng.uniform(0.6, 1.6))
    pattern += rng.uniform(0, 0.28) * texture(rng, shape, diameter * rng.uniform(0.06, 0.2))
    for sign in (-1, 1):
        if rng.random() < 0.45:
            spots = texture(rng, shape, diameter * rng.uniform(0.04, 0.12)) - rng.uniform(0.6, 1.6)
            pattern += sign * rng.uniform(0.2, 0.8) * np.clip(2 * spots, 0, 1)
    return np.exp(pattern * per_object(strength * np.exp(rng.normal(0, 0.35, truth.count + 1)), truth))


def _seams(rng: np.random.Generator, truth: LabelMaps, darkest: float) -> Field:
    """Give a factor that dims the line where two objects touch."""
    line = np.minimum(1.5 * smooth(truth.contacts, rng.uniform(0.6, 1.3)), 1)
    return 1 - rng.uniform(0.03, darkest) * line


def glowing(rng: np.random.Generator, truth: LabelMaps, diameter: float) -> Field:
    """Paint stained objects on a dark ground, as in fluorescence."""
    shape, n = truth.labels.shape, truth.count + 1
    brightness = np.exp(rng.normal(0, rng.uniform(0.08, 0.5), n))
    brightness *= np.where(rng.random(n) < 0.06, rng.uniform(1.6, 3.5, n), 1)
    brightness[0] = 0
    dome = 1 - rng.uniform(-0.1, 0.6) * (1 - truth.depth) ** rng.uniform(1, 4)
    objects = per_object(brightness, truth) * dome * _grain(rng, truth, diameter, rng.uniform(0.25, 1.3))
    objects *= _seams(rng, truth, 0.5)
    if rng.random() < 0.45:  # a dark core, which a stack shows and a projection hides
        core = np.roll(truth.depth, rng.integers(-1, 2, len(shape)), range(len(shape))) - rng.uniform(0.5, 0.8)
        objects *= 1 - rng.uniform(0.2, 0.9) * np.clip(6 * core, 0, 1) * per_object(rng.random(n) < 0.8, truth)
    blur = log_uniform(rng, 0.5, 0.9 + 0.05 * diameter)
    image = smooth(objects, blur)
    if rng.random() < 0.3:  # some objects lie out of focus
        out_of_focus = objects * per_object(rng.random(n) < 0.3, truth)
        image += smooth(out_of_focus, blur + rng.uniform(0.4, 0.6 + 0.04 * diameter)) - smooth(out_of_focus, blur)
    image += log_uniform(rng, 0.02, 0.5) * smooth(objects, diameter * rng.uniform(0.2, 0.5))
    image += log_uniform(rng, 0.02, 0.4) * smooth(objects, rng.uniform(2, 2 + 0.12 * diameter))
    ground = log_uniform(rng, 0.002, 0.2) * (texture(rng, shape, 20) + 2 * ramp(rng, shape))
    if rng.random() < 0.3:
        ground += log_uniform(rng, 0.005, 0.05) * texture(rng, shape, log_uniform(rng, 1, 8))
    if rng.random() < 0.6:  # the tissue round the objects glows too
        ground += rng.uniform(0.03, 0.15) * (texture(rng, shape, rng.uniform(1, 3)) + texture(rng, shape, 6))
    if truth.count and rng.random() < 0.6:  # faint stain that is no object: cytoplasm, debris, deeper layers
        near = smooth(objects, 0.4 * diameter) * rng.uniform(0, 6)
        wisps = texture(rng, shape, diameter * log_uniform(rng, 0.1, 0.5)) + np.minimum(near, 2) - rng.uniform(0.8, 2)
        stain = np.clip(wisps * rng.uniform(0.5, 3), 0, 1) * np.exp(0.3 * texture(rng, shape, rng.uniform(1, 5)))
        ground += log_uniform(rng, 0.03, 0.2) * smooth(stain, blur)
    return image + ground


def solid(rng: np.random.Generator, truth: LabelMaps, diameter: float) -> Field:
    """Paint lit objects with rims, hollows, shading and shadows on a textured ground, as in photographs."""
    shape, n = truth.labels.shape, truth.count + 1
    inside = truth.labels > 0
    body = np.ones(shape, np.float32)
    if rng.random() < 0.3:  # hollow
        body -= rng.uniform(0.3, 1) / (1 + np.exp(-12 * (truth.depth - rng.uniform(0.15, 0.5))))
    elif rng.random() < 0.4:  # domed
        body -= rng.uniform(0.2, 0.7) * (1 - truth.depth) ** 2
    body *= _grain(rng, truth, diameter, log_uniform(rng, 0.1, 1.4))
    if rng.random() < 0.55:  # a bright or dark rim
        body += rng.uniform(-0.5, 1.2) * np.exp(-((truth.distance / log_uniform(rng, 1, 1.2 + 0.1 * diameter)) ** 2))
    light = direction(rng, len(shape))
    if rng.random() < 0.5:  # lit from one side
        slopes = np.gradient(smooth(truth.depth * (2 - truth.depth), 1.0))
        facing = sum(np.float32(part) * slope for part, slope in zip(light, slopes, strict=True))
        body += rng.uniform(0.1, 0.6) * np.tanh(facing * diameter / 3)
    brightness = per_object(np.exp(rng.normal(0, rng.uniform(0.03, 0.3), n)), truth)
    ground = log_uniform(rng, 0.01, 0.3) * (texture(rng, shape, 20) + 3 * ramp(rng, shape))
    ground += log_uniform(rng, 0.005, 0.18) * texture(rng, shape, log_uniform(rng, 0.6, 6))
    if rng.random() < 0.4:  # a shadow or a halo
        outside = np.roll(distance_to_zero(~inside), np.rint(light * rng.uniform(0, 2)).astype(int), range(len(shape)))
        ground += rng.uniform(-0.5, 0.25) * np.exp(-outside / log_uniform(rng, 1, 0.25 * diameter + 1))
    objects = body * brightness * _seams(rng, truth, 0.8) + rng.uniform(0, 1) * smooth(ground, 4.0)
    return smooth(np.where(inside, objects, ground), log_uniform(rng, 0.45, 1.3))


def translucent(rng: np.random.Generator, truth: LabelMaps, diameter: float) -> Field:
    """Paint rounded bodies seen through, which fade towards their outline as they get thinner."""
    shape = truth.labels.shape
    thickness = (np.maximum(truth.depth - 0.05, 0) * (2 - truth.depth)) ** rng.uniform(0.35, 1.2)
    density = per_object(np.exp(rng.normal(0, rng.uniform(0.03, 0.25), truth.count + 1)), truth)
    objects = thickness * density * _grain(rng, truth, diameter, log_uniform(rng, 0.15, 1))
    # Light that the body bends leaves a dark line where two meet.
    objects += rng.uniform(0, 1.2) * density * smooth(truth.contacts, rng.uniform(0.7, 1.5))
    ground = log_uniform(rng, 0.003, 0.06) * texture(rng, shape, log_uniform(rng, 1, 12))
    return smooth(objects, log_uniform(rng, 0.5, 1.3)) + ground
