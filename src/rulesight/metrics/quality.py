"""Likeness of a picture to a reference. Both are (3, Y, X), from 0 to 1."""

import numpy as np
from numpy.typing import NDArray
from skimage.metrics import structural_similarity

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
