"""From a clean stack to what the network reads: light, noise, and the scaling that real images get."""

import numpy as np

from rulesight.tasks.segment.arrays.native import smooth
from rulesight.tasks.segment.synthetic.textures import Field, direction, log_uniform, ramp, texture


def _photograph(rng: np.random.Generator, clean: Field, noisiness: float = 1) -> Field:
    """Add dust, shot noise and read noise. It is also blurred along z, as by any microscope."""
    shape = clean.shape
    image = smooth(clean, (log_uniform(rng, 0.3, 1.3), 0.1, 0.1))
    if rng.random() < 0.15:
        dust = (rng.random(shape, np.float32) < log_uniform(rng, 1e-4, 1e-3)) * rng.uniform(0.5, 3)
        image += smooth(dust, rng.uniform(0.4, 0.8))
    level = log_uniform(rng, 0.1, 0.5) if rng.random() < 0.3 else log_uniform(rng, 0.008, 0.12)
    noise = rng.standard_normal(shape, np.float32) if rng.random() < 0.6 else texture(rng, shape, rng.uniform(0.5, 0.9))
    floor = log_uniform(rng, 0.03, 1)
    return (image + noisiness * level * np.sqrt(floor + (1 - floor) * np.maximum(clean, 0)) * noise).astype(np.float32)


def _stretch(rng: np.random.Generator, image: Field, empty: bool) -> Field:
    """Scale an image as a part of a larger image would be, whose darkest and brightest pixels may lie elsewhere."""
    low, high = np.percentile(image.ravel()[::5], [1, 99.8]).tolist()
    if empty and rng.random() < 0.5:
        high = low + 1
    gain = log_uniform(rng, 0.5, 1.4) if rng.random() < 0.85 else log_uniform(rng, 0.25, 0.5)
    # Noise lifts the ground of a real stack, because it is scaled before it is shrunk.
    offset = rng.uniform(0, max(1 - gain, 0)) * (1 if rng.random() < 0.6 else 0.02)
    return (image - low) / max(high - low, 1e-3) * gain + offset


def expose_bright(rng: np.random.Generator, clean: Field, *, empty: bool) -> Field:
    image = _photograph(rng, clean)
    return _stretch(rng, np.minimum(image, rng.uniform(1.2, 3)) if rng.random() < 0.3 else image, empty)


def lighting(rng: np.random.Generator, shape: tuple[int, ...]) -> Field:
    """Give the light behind dark objects, up to 1: often uneven, and at times cut off by the rim of a well."""
    light = np.exp(log_uniform(rng, 0.01, 0.9) * ramp(rng, shape))
    if rng.random() < 0.3:
        radius, towards, beyond = log_uniform(rng, 80, 1500), direction(rng, len(shape)), rng.uniform(-0.1, 0.5)
        if rng.random() < 0.4:  # a well that just fits the time point leaves a dark strip along its edge
            towards, beyond = np.eye(len(shape))[-rng.integers(1, 3)] * rng.choice([-1, 1]), rng.uniform(0.3, 0.5)
        centre = np.array(shape) / 2 + towards * (radius - beyond * shape[0])
        inside = radius - np.sqrt(sum((axis - at) ** 2 for axis, at in zip(np.indices(shape), centre, strict=True)))
        rim = 0.5 + 0.5 * np.tanh(inside / log_uniform(rng, 1, 10))
        dimming = 1 - rng.uniform(0, 0.85) * np.exp(-np.abs(inside) / rng.uniform(15, 80))
        if rng.random() < 0.5:  # a meniscus or a moulding line
            line = (inside - rng.uniform(0, 12)) / rng.uniform(1, 4)
            dimming = dimming * (1 + rng.uniform(-0.5, 0.5) * np.exp(-(line**2)))
        light = light * (log_uniform(rng, 0.001, 0.03) + rim * dimming)
    return (light / max(light.max(), 0.5)).astype(np.float32)


def expose_dark(rng: np.random.Generator, density: Field, light: Field, *, empty: bool) -> Field:
    """Let the painting absorb the light, and invert the result."""
    if rng.random() < 0.4:  # dirt in the light's path
        specks = texture(rng, density.shape, rng.uniform(1, 3)) - rng.uniform(2.2, 3.2)
        density = density + rng.uniform(0.1, 0.7) * np.clip(specks, 0, 1)
    # Blur mixes light and not density, so an edge must stay halfway between the two sides' light.
    absorbed = rng.uniform(0.2, 0.8)
    passed = light * np.logaddexp(0, 10 * (1 - absorbed * density)) / 10
    if rng.random() < 0.5 and light.min() > 0.3:
        return _stretch(rng, -_photograph(rng, passed, absorbed), empty)
    return 1 - _photograph(rng, passed, 0.2 * absorbed) * log_uniform(rng, 0.2, 1.05)


def expose_walls(rng: np.random.Generator, clean: Field) -> Field:
    image = _photograph(rng, clean)
    low, high = np.percentile(image.ravel()[::5], [1, 99.8]).tolist()
    gain = rng.uniform(0.65, 1.05)
    return (image - low) / max(high - low, 0.5) * gain + rng.uniform(0, 0.6) * (1.05 - gain)
