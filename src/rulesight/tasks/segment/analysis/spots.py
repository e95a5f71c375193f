"""Small bright spots, such as foci, at positions finer than a pixel. The threshold follows the image's noise."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

_FWHM = 2.355  # of a Gaussian, in its standard deviations
_THRESHOLD = 5.5  # in multiples of the filtered noise, which noise alone passes about once in ten megapixels
_ABOVE_SURROUNDINGS = 3.5  # the same, for how far a spot rises above most of a circle round it
_WIDER = 3.0  # the blur that stands for a spot's surroundings, as a multiple of its own
_BRIGHTNESS_BINS, _FEWEST_IN_A_BIN, _SAMPLES = 16, 300, 300_007

Floats = NDArray[np.float32]


class Spots(NamedTuple):
    places: NDArray[np.float64]  # (S, axes); the first pixel's centre is 0.5
    height: NDArray[np.float64]  # above the surroundings, for a spot of the stated width
    snr: NDArray[np.float64]  # the filter's response over its noise


def _spread(values: NDArray[Any]) -> float:
    """Estimate the standard deviation round 0, whatever a tenth of the values do. Whole numbers upset a median."""
    sizes = np.sort(np.abs(values))
    return float(np.sqrt(np.mean(sizes[: max(len(sizes) * 9 // 10, 1)] ** 2, dtype=float)) / 0.789)


def _noise(image: Floats, response: Floats, ground: Floats, peaks: tuple[NDArray[np.intp], ...]) -> NDArray[np.float64]:
    """Give the response's noise at the peaks. Light is noisier where it is bright, and flat padding tells nothing."""
    grain = ndimage.convolve1d(ndimage.convolve1d(image, [1, -2, 1], -1), [1, -2, 1], -2)
    sample = np.arange(0, image.size, max(image.size // _SAMPLES, 1) | 1)
    sample = sample[ndimage.maximum_filter(grain != 0, 3).take(sample)]
    if len(sample) < _FEWEST_IN_A_BIN:
        return np.full(len(peaks[0]), 1e-3 * np.ptp(image))
    grain, brightness = grain.take(sample), ground.take(sample)
    bins = np.digitize(brightness, np.linspace(brightness.min(), np.quantile(brightness, 0.999), _BRIGHTNESS_BINS))
    members = [bins == each for each in np.flatnonzero(np.bincount(bins) >= _FEWEST_IN_A_BIN)] or [bins >= 0]
    middles, spreads = np.transpose([(brightness[each].mean(), _spread(grain[each]) + 1e-30) for each in members])
    spreads = np.maximum.accumulate(spreads)
    # The grain tells how the noise varies. How much of it passes the filter depends on how it is correlated.
    passed = np.quantile(np.abs(response.take(sample)) / np.interp(brightness, middles, spreads), 0.25) / 0.319
    return np.maximum(passed * np.interp(ground[peaks], middles, spreads), 1e-3 * np.abs(response).max())


def _surroundings(smooth: Floats, centres: NDArray[np.intp], sigma: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give the level that two thirds of a circle round each centre stay below. An edge does not rise above that."""
    angles = np.arange(16) * np.pi / 8
    circle = np.zeros((smooth.ndim, len(angles)))
    circle[-2:] = 4 * sigma[-2:, None] * [np.sin(angles), np.cos(angles)]
    return np.quantile(
        ndimage.map_coordinates(smooth, centres[..., None] + circle[:, None], order=1, mode="mirror"), 0.7, axis=1
    )


def _between_pixels(response: Floats, centres: NDArray[np.intp]) -> NDArray[np.float64]:
    """Give the top of the parabola through each peak and its two neighbours, along each axis."""
    places = centres.astype(np.float64) + 0.5
    for axis, side in enumerate(response.shape):
        step = np.eye(response.ndim, dtype=int)[axis, :, None] * ((centres[axis] > 0) & (centres[axis] < side - 1))
        before, top, after = (response[*(centres + sign * step)] for sign in (-1, 0, 1))
        places[axis] += (after - before) / np.maximum(2 * (2 * top - before - after), 1e-30)
    return places.T


def find_spots(channel: NDArray[Any], diameter: float, spacing: NDArray[np.float64]) -> Spots:
    """Find the peaks of a difference of Gaussians. `diameter` is the full width at half height, in pixels along x."""
    image = np.subtract(channel, channel.min(), dtype=float).astype(np.float32)
    sigma = np.maximum(diameter / _FWHM / spacing, 0.6)
    smooth, ground = (ndimage.gaussian_filter(image, each) for each in (sigma, _WIDER * sigma))
    response = smooth - ground
    peaks = np.nonzero(
        (response == ndimage.maximum_filter(response, 2 * np.ceil(0.75 * sigma).astype(int) + 1)) & (response > 0)
    )
    centres, noise = np.array(peaks), _noise(image, response, ground, peaks)
    # At an edge the filter sees pixels twice, in their mirror image, and so passes more noise.
    to_edge = (np.minimum(centres, np.array(image.shape)[:, None] - 1 - centres) + 0.5) / sigma[:, None]
    noise = noise * np.sqrt(np.prod(1 + np.exp(-(to_edge**2)), axis=0))
    is_strong = response[peaks] > _THRESHOLD * noise
    centres, noise = centres[:, is_strong], noise[is_strong]
    rise = smooth[*centres] - _surroundings(smooth, centres, sigma)
    is_spot = rise > np.maximum(_ABOVE_SURROUNDINGS * noise, 0.25 * response[*centres])
    places = _between_pixels(response, centres)
    # Two equal pixels side by side are one peak, and give the same place.
    is_spot &= np.isin(np.arange(len(places)), np.unique(places.round(2), axis=0, return_index=True)[1])
    strength = response[*centres[:, is_spot]].astype(float)
    gain = 2 ** (-image.ndim / 2) - (1 + _WIDER**2) ** (-image.ndim / 2)
    return Spots(places[is_spot], strength / gain, strength / noise[is_spot])
