"""Threshold + watershed, written with scikit-image as an analyst would."""

import itertools
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from skimage import feature, filters, measure, segmentation

THRESHOLDS = {"otsu": filters.threshold_otsu, "li": filters.threshold_li}
# Threshold, blur in pixels, and the least distance between seeds as a share of the middle diameter.
SETTINGS = list(itertools.product(THRESHOLDS, (1.0, 2.0), (0.2, 0.3, 0.45)))


def threshold_watershed(image: NDArray, diameter: tuple[float, float], setting: tuple[str, float, float]) -> NDArray:
    threshold, blur, spacing = setting
    smooth = filters.gaussian(image.astype(np.float32), blur)
    mask = ndimage.binary_fill_holes(smooth > THRESHOLDS[threshold](smooth))
    distance = ndimage.distance_transform_edt(mask)
    gap = max(round(spacing * np.sqrt(np.prod(diameter))), 1)
    peaks = feature.peak_local_max(filters.gaussian(distance, 1), gap, threshold_abs=1, exclude_border=False)
    seeds = np.zeros(image.shape, np.int32)
    seeds[tuple(peaks.T)] = np.arange(len(peaks)) + 1
    labels = segmentation.watershed(-distance, seeds, mask=mask)
    return np.where(np.bincount(labels.ravel())[labels] >= (diameter[0] / 2.5) ** image.ndim, labels, 0)


def segment_files(paths: list[Path], diameter: tuple[float, float], out: Path) -> None:
    """Read, segment, measure and write, with the quickest threshold."""
    for path in paths:
        image = np.asarray(Image.open(path))
        labels = threshold_watershed(image, diameter, ("otsu", 1.0, 0.3))
        table = measure.regionprops_table(labels, properties=("label", "area"))
        np.savetxt(out / f"{path.stem}.csv", np.column_stack(list(table.values())), delimiter=",")
        tifffile.imwrite(out / f"{path.stem}.tif", labels.astype(np.uint16))
