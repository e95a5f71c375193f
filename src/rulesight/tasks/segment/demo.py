"""The demo: the coins of Pompeii, a photograph that comes with scikit-image."""

from pathlib import Path
from typing import Any

from PIL import Image
from skimage import data

from rulesight.atomic import atomic_path
from rulesight.tasks.segment.rules import Intensity
from rulesight.tasks.segment.settings import SegmentConfig


def demo_config(out: Path, **overrides: Any) -> SegmentConfig:
    """Write the photograph to `out`/images, and give the settings that train on it in `out`/run."""
    with atomic_path(out / "images" / "coins.png") as temporary:
        Image.fromarray(data.coins()).save(temporary, format="PNG")
    # Beside the photograph's black edge, the grey ground could pass for a dim coin.
    coins = {"diameter": (35, 70), "objects": "bright", "rules": (Intensity(range=(0.45, 2)),)}
    return SegmentConfig(images=(out / "images",), out=out / "run", **coins | overrides)
