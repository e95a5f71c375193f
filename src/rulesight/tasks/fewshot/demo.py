"""The demo: drawn aerial views of fields, ponds and roads."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.atomic import write_atomically
from rulesight.io.photos import Mask, read_classes, to_bytes, write_mask, write_photo
from rulesight.tasks.fewshot.config import FewshotConfig
from rulesight.tasks.textures import smooth_noise

_CLASSES = b"field #7BB661\npond #2F6FDE\nroad #F2C14E\n"
_LOOKS = np.array([(0.35, 0.5, 0.25), (0.15, 0.3, 0.45), (0.6, 0.57, 0.52)])


def draw_view(rng: np.random.Generator, side: int) -> tuple[NDArray[np.uint8], Mask]:
    ripples = partial(smooth_noise, rng, (side, side))
    mask = np.where(np.abs(ripples(side / 5)) < 0.2, 2, ripples(side / 10) > 0.6).astype(np.uint8)
    texture = 0.05 * ripples(1) * (mask == 0) + 0.03 * ripples(side / 8) + rng.normal(0, 0.015, (3, side, side))
    return to_bytes(_LOOKS[mask].transpose(2, 0, 1) + texture), mask


def demo_config(out: Path, side: int = 168, **overrides: Any) -> FewshotConfig:
    """Write views to `out`/train and `out`/val, and give the settings that train on them in `out`/run."""
    write_atomically(out / "classes.txt", _CLASSES)
    classes, rng = read_classes(out / "classes.txt"), np.random.default_rng(0)
    for split, count in ("train", 3), ("val", 2):
        for number in range(count):
            picture, mask = draw_view(rng, side)
            write_photo(out / split / "images" / f"view{number}.png", picture)
            write_mask(out / split / "labels" / f"view{number}.png", mask, classes)
    paths = {"data": out / "train", "val": out / "val", "classes": out / "classes.txt", "out": out / "run"}
    return FewshotConfig(**paths | overrides)
