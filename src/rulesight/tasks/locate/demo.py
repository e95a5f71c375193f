"""The demo: drawn tabletops with a few coloured shapes."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from rulesight.atomic import write_atomically
from rulesight.io.photos import write_photo
from rulesight.tasks.locate.config import LocateConfig

_SIZE = 160, 120
_OBJECT = "<object><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"


def write_tabletops(folder: Path, count: int, rng: np.random.Generator) -> None:
    """Write a Pascal VOC folder."""
    for number in range(count):
        picture = Image.fromarray(rng.normal(rng.uniform(30, 70, 3), 6, (*_SIZE[::-1], 3)).clip(0).astype(np.uint8))
        pen, objects = ImageDraw.Draw(picture), []
        for _ in range(rng.integers(1, 4)):
            sides = rng.integers(24, 64, 2)
            corners = np.append(start := rng.integers(_SIZE - sides), start + sides)
            (pen.ellipse if rng.random() < 0.5 else pen.rectangle)(
                corners.tolist(), tuple(rng.integers(100, 256, 3).tolist())
            )
            objects.append(_OBJECT.format(*corners + 1))
        write_photo(folder / "JPEGImages" / f"{number:03}.png", np.array(picture))
        write_atomically(
            folder / "Annotations" / f"{number:03}.xml", f"<annotation>{''.join(objects)}</annotation>".encode()
        )


def demo_config(out: Path, count: int = 60, **overrides: Any) -> LocateConfig:
    """Write tabletops to `out`/train and `out`/val, and give the settings that train on them in `out`/run."""
    rng = np.random.default_rng(0)
    write_tabletops(out / "train", count, rng)
    write_tabletops(out / "val", count // 5, rng)
    short = {"votes": {"steps": 200}, "imitation": {"steps": 100}, "q": {"steps": 50}}
    return LocateConfig(**{"data": [out / "train"], "val": out / "val", "out": out / "run"} | short | overrides)
