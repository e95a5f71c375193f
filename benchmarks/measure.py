"""Speed and memory of `measure`, beside scikit-image's `regionprops_table`. It needs Linux, for the memory."""

import math
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from harness import header, print_tables, row, run_command
from skimage.measure import regionprops_table

import rulesight

PITCH = 16
# It has no least width, and nothing on neighbours.
PROPERTIES = (
    "label centroid area equivalent_diameter_area axis_major_length axis_minor_length solidity perimeter eccentricity "
    "orientation feret_diameter_max intensity_mean intensity_min intensity_max intensity_median intensity_std"
)


def field(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Give an image, and the labels of ellipses of about 12 pixels on a grid."""
    rng, side = np.random.default_rng(0), math.ceil(math.sqrt(count))
    y, x = (np.indices((PITCH, PITCH)) - PITCH / 2 + 0.5)[:, None]
    long, short, angle = rng.uniform((5, 4, 0), (8, 6, np.pi), (200, 3)).T[..., None, None]
    turned = (x + 1j * y) * np.exp(1j * angle)
    shapes, numbers = np.hypot(turned.real / long, turned.imag / short) < 1, np.arange(1, side**2 + 1, dtype=np.uint32)
    blocks = shapes[rng.integers(len(shapes), size=side**2)] * (numbers * (numbers <= count))[:, None, None]
    labels = blocks.reshape(side, side, PITCH, PITCH).swapaxes(1, 2).reshape(side * PITCH, -1)
    return rng.integers(100, 200, labels.shape, np.uint16) + np.uint16(1000) * (labels > 0), labels


def command_cost(count: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as name:
        paths = Path(name) / "image.tif", Path(name) / "labels.tif"
        for path, pixels in zip(paths, field(count), strict=True):
            tifffile.imwrite(path, pixels, tile=(512, 512))
        return run_command("segment", "measure", *paths, "--out", Path(name) / "out", "--workers", 1, "--no-report")


def against_scikit_image() -> None:
    image, labels = field(5_000)
    methods = {
        "`regionprops_table`": lambda: regionprops_table(labels, image, PROPERTIES.split()),
        "`rulesight.measure`": lambda: rulesight.measure(image, labels),
    }
    seconds = {}
    rulesight.measure(*field(4))  # Imports are not timed.
    for name, method in methods.items():
        began = time.process_time()
        method()
        seconds[name] = time.process_time() - began
    header("5,000 objects", "CPU seconds", "Times as fast")
    for name, each in seconds.items():
        row(name, f"{each:.2f}", f"{seconds['`regionprops_table`'] / each:.1f}")


def growth() -> None:
    header("Objects", "Seconds", "Peak GB", "Microseconds for each", "Kilobytes for each")
    for count in 50_000, 150_000, 500_000:
        seconds, gigabytes = command_cost(count)
        row(
            f"{count:,}",
            f"{seconds:.1f}",
            f"{gigabytes:.2f}",
            f"{1e6 * seconds / count:.0f}",
            f"{1e6 * gigabytes / count:.1f}",
        )


if __name__ == "__main__":
    print_tables(__doc__, growth, against_scikit_image)
