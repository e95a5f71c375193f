"""Scores of a picture's quality: its likeness to a reference, and NIQE, which needs none.

NIQE, after Mittal, Soundararajan and Bovik, "Making a completely blind image quality analyzer" (2013).

It is the distance between the statistics of an image's local contrast and those of clean images. Lower is better.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.io import loadmat, whosmat
from scipy.special import gamma
from skimage.metrics import structural_similarity

from rulesight.errors import InputError

_HIGHEST_PSNR = 100.0  # for equal pictures, so that a mean stays finite
_SSIM_WINDOW = 11


def psnr(picture: NDArray[np.floating], reference: NDArray[np.floating]) -> float:
    """Give the peak signal-to-noise ratio, in decibels."""
    error = np.mean(np.square(picture - reference), dtype=np.float64)
    return float(-10 * np.log10(max(error, 10 ** (-_HIGHEST_PSNR / 10))))


def ssim(picture: NDArray[np.floating], reference: NDArray[np.floating]) -> float:
    """Give the structural similarity of Wang et al. (2004), as a mean over the channels. NaN if no window fits."""
    if min(picture.shape[1:]) < _SSIM_WINDOW:
        return np.nan
    options = {"gaussian_weights": True, "use_sample_covariance": False}
    return float(structural_similarity(picture, reference, data_range=1, channel_axis=0, **options))


BLOCK = 96
_SHARP_SHARE = 0.75
_MAX_FILE_BYTES = 2**20
_SHAPES = np.arange(200, 10_001) / 1000
_RATIOS = gamma(2 / _SHAPES) ** 2 / (gamma(1 / _SHAPES) * gamma(3 / _SHAPES))
_HALVING = np.array([-3, -9, 29, 111, 111, 29, -9, -3]) / 256  # MATLAB's bicubic, with antialiasing

Array = NDArray[np.float64]


def is_large_enough(shape: tuple[int, ...]) -> bool:
    """A covariance needs two blocks."""
    return (shape[0] // BLOCK) * (shape[1] // BLOCK) >= 2


def grey_levels(rgb: NDArray[np.floating]) -> Array:
    """Turn (3, Y, X) from 0 to 1 into whole grey levels from 0 to 255."""
    return np.rint(np.tensordot(255 * np.array([0.298936, 0.587043, 0.114021]), rgb, 1))


@dataclass(frozen=True)
class NiqeModel:
    """The mean (36,) and the covariance (36, 36) of the features of clean images."""

    mean: Array
    covariance: Array

    @classmethod
    def fit(cls, greys: Iterable[Array]) -> Self | None:
        """Fit the sharp blocks of clean images. None if fewer than two have any contrast."""
        rows = [np.zeros((0, 36))]
        for features, sharpness in (_block_features(grey) for grey in greys if is_large_enough(grey.shape)):
            rows.append(features[(sharpness > _SHARP_SHARE * sharpness.max()) & np.isfinite(features).all(1)])
        sharp = np.concatenate(rows)
        return cls(sharp.mean(0), np.cov(sharp, rowvar=False)) if len(sharp) >= 2 else None

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the authors' modelparameters.mat."""
        wanted = {"mu_prisparam": (1, 36), "cov_prisparam": (36, 36)}
        wrong = InputError(f"{path} is no NIQE model. Give a MATLAB file with {' and '.join(wanted)}, of 36 features.")
        try:
            with path.open("rb") as file:
                if path.stat().st_size > _MAX_FILE_BYTES or not wanted.items() <= {each[:2] for each in whosmat(file)}:
                    raise wrong
                values = loadmat(file, variable_names=list(wanted))
            mean, covariance = (np.asarray_chkfinite(values[name], np.float64) for name in wanted)
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except Exception:  # the decoder meets damaged bytes with errors of every type
            raise wrong from None
        return cls(mean[0], covariance)

    def score(self, grey: Array) -> float:
        """Give NIQE, or NaN for an image that is too small or too flat to have one."""
        if not is_large_enough(grey.shape):
            return np.nan
        features, _ = _block_features(grey)
        whole = features[np.isfinite(features).all(1)]
        if len(whole) < 2:
            return np.nan
        offset = self.mean - np.nanmean(features, 0)
        return float(np.sqrt(offset @ np.linalg.pinv((self.covariance + np.cov(whole, rowvar=False)) / 2) @ offset))


def fit_asymmetric_gaussian(values: Array) -> tuple[Array, Array, Array]:
    """Give the shape and the left and right scales of each row's generalised Gaussian. An empty side's scale is NaN."""
    sides = np.minimum(values, 0), np.maximum(values, 0)
    sums = [np.einsum("ij,ij->i", side, side) for side in sides]
    with np.errstate(invalid="ignore", divide="ignore"):
        left, right = (np.sqrt(total / np.count_nonzero(side, 1)) for total, side in zip(sums, sides, strict=True))
        skew, ratio = left / right, np.abs(values).sum(1) ** 2 / (values.shape[1] * sum(sums))
        ratio *= (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    shape = _SHAPES[np.searchsorted((_RATIOS[1:] + _RATIOS[:-1]) / 2, np.nan_to_num(ratio))]
    factor = np.sqrt(gamma(1 / shape) / gamma(3 / shape))
    return shape, left * factor, right * factor


def _block_features(grey: Array) -> tuple[Array, Array]:
    """Give each whole block's 36 features, and its sharpness."""
    grey = grey[: len(grey) // BLOCK * BLOCK, : grey.shape[1] // BLOCK * BLOCK].astype(np.float64)
    half = ndimage.correlate1d(ndimage.correlate1d(grey, _HALVING, 0, origin=-1)[::2], _HALVING, 1, origin=-1)[:, ::2]
    (fine, sharpness), (coarse, _) = _at_one_scale(grey, BLOCK), _at_one_scale(half, BLOCK // 2)
    return np.hstack([fine, coarse]), sharpness


def _at_one_scale(grey: Array, side: int) -> tuple[Array, Array]:
    def in_blocks(plane: Array) -> Array:
        return plane.reshape(-1, side, plane.shape[1] // side, side).swapaxes(1, 2).reshape(-1, side, side)

    mean, mean_square = (ndimage.gaussian_filter(each, 7 / 6, mode="nearest", radius=3) for each in (grey, grey**2))
    spread = np.sqrt(np.abs(mean_square - mean**2))
    blocks = in_blocks((grey - mean) / (spread + 1))
    shape, left, right = fit_asymmetric_gaussian(blocks.reshape(len(blocks), -1))
    features = [shape, (left + right) / 2]
    for shift in (0, 1), (1, 0), (1, 1), (1, -1):
        shape, left, right = fit_asymmetric_gaussian((blocks * np.roll(blocks, shift, (1, 2))).reshape(len(blocks), -1))
        features += [shape, (right - left) * gamma(2 / shape) / gamma(1 / shape), left, right]
    return np.stack(features, 1), in_blocks(spread).mean((1, 2))
