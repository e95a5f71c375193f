"""The demo: the coins of Pompeii, a photograph that comes with scikit-image."""

from pathlib import Path

from PIL import Image
from skimage import data

from rulesight.atomic import atomic_path
from rulesight.tasks.segment.settings.find import FindSettings


def demo_inputs(out: Path) -> tuple[list[Path], FindSettings]:
    """Write the photograph to `out`/images, and give that folder and the settings for `find`."""
    with atomic_path(out / "images" / "coins.png") as temporary:
        Image.fromarray(data.coins()).save(temporary, format="PNG")
    return [out / "images"], FindSettings(diameter=(35, 70), objects="bright", overwrite=True)
