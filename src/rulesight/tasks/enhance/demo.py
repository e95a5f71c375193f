"""The demo: drawn landscapes, by day and at dusk."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.atomic import write_atomically
from rulesight.io.photos import Mask, read_classes, to_bytes, write_mask, write_photo
from rulesight.tasks.enhance.config import EnhanceConfig, HeadSettings
from rulesight.tasks.textures import smooth_noise

_CLASSES = b"sky #7FB8E6\ngrass #8BC34A\nrock #8D6E63\n"
_LOOKS = np.array([(0.62, 0.68, 0.75), (0.42, 0.48, 0.38), (0.27, 0.27, 0.25)])


def draw_landscape(rng: np.random.Generator, shape: tuple[int, int], light: float) -> tuple[NDArray[np.uint8], Mask]:
    ripples = partial(smooth_noise, rng, shape)
    ground = np.linspace(-1, 2, shape[0])[:, None] + 0.4 * ripples(shape[0] / 5) > 0
    mask = (ground * (1 + (ripples(shape[0] / 10) > 0.4))).astype(np.uint8)
    return to_bytes(light * (_LOOKS[mask].transpose(2, 0, 1) + 0.03 * ripples(1) + 0.02 * ripples(5))), mask


def demo_config(out: Path, shape: tuple[int, int] = (96, 192), **overrides: Any) -> EnhanceConfig:
    """Write landscapes to `out`/day and `out`/dusk, and give the settings that train on them in `out`/run."""
    write_atomically(out / "classes.txt", _CLASSES)
    classes, rng = read_classes(out / "classes.txt"), np.random.default_rng(0)
    for name, light in ("day", (0.95, 1.05)), ("dusk", (0.2, 0.4)):
        for number in range(16):
            picture, mask = draw_landscape(rng, shape, rng.uniform(*light))
            write_photo(out / name / "images" / f"{name}{number:02}.png", picture)
            write_mask(out / name / "labels" / f"{name}{number:02}.png", mask, classes)
    paths = {"dark": out / "dusk", "bright": out / "day", "classes": out / "classes.txt", "out": out / "run"}
    return EnhanceConfig(**{"head": HeadSettings(steps=300)} | paths | overrides)
