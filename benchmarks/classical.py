"""Thresholds and watersheds, written with scikit-image as an analyst would."""

import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from skimage import color, feature, filters, measure, morphology, segmentation

# At its default tolerance, Li's iteration may never end on floats.
THRESHOLDS = {
    "otsu": filters.threshold_otsu,
    "li": lambda image: filters.threshold_li(image, tolerance=np.ptp(image) / 1e4),
}
# Threshold, blur in pixels, and the least distance between seeds as a share of the middle diameter. With 0, no split.
SETTINGS = list(itertools.product(THRESHOLDS, (1.0, 2.0), (0, 0.2, 0.3, 0.45)))

Diameters = tuple[float, float]


def _without_specks(labels: NDArray, diameter: Diameters) -> NDArray:
    return np.where(np.bincount(labels.ravel())[labels] >= (diameter[0] / 2.5) ** labels.ndim, labels, 0)


def threshold_watershed(image: NDArray, diameter: Diameters, setting: tuple[str, float, float]) -> NDArray:
    threshold, blur, spacing = setting
    smooth = filters.gaussian(image.astype(np.float32), blur)
    mask = ndimage.binary_fill_holes(smooth > THRESHOLDS[threshold](smooth))
    if not spacing:
        return _without_specks(measure.label(mask), (1.5 * diameter[0], diameter[1]))
    distance = ndimage.distance_transform_edt(mask)
    gap = max(round(spacing * np.sqrt(np.prod(diameter))), 1)
    peaks = feature.peak_local_max(filters.gaussian(distance, 1), gap, threshold_abs=1, exclude_border=False)
    seeds = np.zeros(image.shape, np.int32)
    seeds[tuple(peaks.T)] = np.arange(len(peaks)) + 1
    return _without_specks(segmentation.watershed(-distance, seeds, mask=mask), diameter)


def basins(image: NDArray, diameter: Diameters, setting: tuple[float, float]) -> NDArray:
    """Flood the image from its peaks that stand out by a share of its spread, for objects parted by dark lines."""
    blur, prominence = setting
    smooth = filters.gaussian(image.astype(np.float32), blur)
    seeds = measure.label(morphology.h_maxima(smooth, prominence * smooth.std()))
    return _without_specks(segmentation.watershed(-smooth, seeds), diameter)


def from_nuclei(pixels: NDArray, diameter: Diameters, setting: tuple[str, float, float]) -> NDArray:
    """Flood a green cell stain from blue nuclei, as CellProfiler finds secondary objects."""
    threshold, share, steepness = setting
    nuclei = threshold_watershed(pixels[..., 2], (0.5 * diameter[0], 0.65 * diameter[1]), (threshold, 1.0, 0.3))
    stain = filters.gaussian(pixels[..., 1].astype(np.float32), 1)
    mask = (stain > share * THRESHOLDS[threshold](stain)) | (nuclei > 0)
    height = ndimage.distance_transform_edt(nuclei == 0) - steepness * stain / stain.std()
    return segmentation.watershed(height, nuclei, mask=mask)


def _signals(diameter: Diameters, objects: str, colour: bool) -> dict[str, Callable[[NDArray], NDArray]]:
    """Give ways from pixels (Y, X, C) to an image in which the objects are bright."""

    def grey(pixels: NDArray) -> NDArray:
        return pixels.mean(-1) * (-1 if objects == "dark" else 1)

    def top_hat(side: float) -> Callable[[NDArray], NDArray]:
        return lambda pixels: ndimage.white_tophat(filters.gaussian(grey(pixels), 0.5), int(side) | 1)

    signals = {"grey": grey, "top-hat": top_hat(1.5 * diameter[1]), "narrow top-hat": top_hat(0.7 * diameter[0] + 2)}
    if objects == "any":
        signals["edge strength"] = lambda pixels: filters.gaussian(filters.sobel(grey(pixels)), diameter[0] / 8)
    if colour:
        signals["colour deconvolution"] = lambda pixels: color.rgb2hed(pixels)[..., 0]
    return signals


def methods(
    diameter: Diameters, objects: str, *, colour: bool, nuclei: bool = False
) -> list[tuple[str, Callable[[NDArray], NDArray]]]:
    """Give every setting of every method that suits a description, each with the method's name."""

    def apply(segment: Callable, signal: Callable, setting: tuple, pixels: NDArray) -> NDArray:
        return segment(signal(pixels), diameter, setting)

    signals, found = _signals(diameter, objects, colour), []
    for (name, signal), setting in itertools.product(signals.items() if objects != "tiled" else (), SETTINGS):
        splitting = "watershed" if setting[2] else "connected components"
        found.append((f"{name}, threshold, {splitting}", partial(apply, threshold_watershed, signal, setting)))
    for setting in itertools.product((1.0, 2.0, 3.0), (0.15, 0.3, 0.6, 1.0)) if objects in ("tiled", "any") else ():
        found.append(("watershed from prominent peaks", partial(apply, basins, signals["grey"], setting)))
    for setting in itertools.product(THRESHOLDS, (0.5, 0.75, 1.0), (0.0, 5.0, 50.0)) if nuclei else ():
        found.append(("watershed from the nuclei", partial(from_nuclei, diameter=diameter, setting=setting)))
    return found


def segment_files(paths: list[Path], diameter: Diameters, out: Path) -> None:
    """Read, segment, measure and write, with the quickest threshold."""
    for path in paths:
        image = np.asarray(Image.open(path))
        labels = threshold_watershed(image, diameter, ("otsu", 1.0, 0.3))
        table = measure.regionprops_table(labels, properties=("label", "area"))
        np.savetxt(out / f"{path.stem}.csv", np.column_stack(list(table.values())), delimiter=",")
        tifffile.imwrite(out / f"{path.stem}.tif", labels.astype(np.uint16))
