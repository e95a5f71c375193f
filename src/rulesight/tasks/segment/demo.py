"""The demo: the coins of Pompeii, a photograph that comes with scikit-image."""

from pathlib import Path
from typing import Any

from PIL import Image
from skimage import data

from rulesight.atomic import atomic_path
from rulesight.tasks.segment.config import NetworkSettings, SegmentConfig
from rulesight.tasks.segment.learners.settings import LearnerSettings


def demo_config(out: Path, **overrides: Any) -> SegmentConfig:
    """Write the photograph to `out`/images, and give the settings that train on it in `out`/run."""
    with atomic_path(out / "images" / "coins.png") as temporary:
        Image.fromarray(data.coins()).save(temporary, format="PNG")
    short = {"network": NetworkSettings(steps=2500, scenes=3000), "learner": LearnerSettings(steps=200)}
    return SegmentConfig(images=(out / "images",), diameter=(35, 70), out=out / "run", **short | overrides)
