"""Small bright spots, such as foci, at positions finer than a pixel. The threshold follows the image's noise."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

_FWHM = 2.355  # of a Gaussian, in its standard deviations
_FALSE_SPOTS = 6e-7  # for each pixel, by the formula below; the circle round a spot removes most of them
_WIDER = 1.6  # the blur that is taken off to find peaks, as a multiple of the spot's own
_FAINTEST_PEAK = 2.5  # in multiples of the noise; it only saves work
_STRUCTURE, _LEAST_QUIET_SHARE, _MOST_ROUNDS = 4.0, 0.02, 12
_BRIGHTNESS_BINS, _FEWEST_IN_A_BIN, _SAMPLES = 16, 300, 300_007

Floats = NDArray[np.float32]


class Spots(NamedTuple):
    places: NDArray[np.float64]  # (S, axes); the first pixel's centre is 0.5
    height: NDArray[np.float64]  # above the surroundings, for a spot of the stated width
    snr: NDArray[np.float64]  # its height in the smoothed image, over that image's noise


def _spread(values: NDArray[Any]) -> float:
    """Estimate the standard deviation round 0, whatever a tenth of the values do. Whole numbers upset a median."""
    sizes = np.sort(np.abs(values))
    return float(np.sqrt(np.mean(sizes[: max(len(sizes) * 9 // 10, 1)] ** 2, dtype=float)) / 0.789)


def _white_noise(image: Floats, ground: Floats, sigma: NDArray[np.float64]) -> tuple[Floats, NDArray[np.bool_]]:
    """Give each pixel the noise that the finest grain shows at its brightness, and mark all but flat padding."""
    grain = ndimage.convolve1d(ndimage.convolve1d(image, [1, -2, 1], -1), [1, -2, 1], -2) / 6
    is_live = ndimage.minimum_filter(ndimage.maximum_filter(grain != 0, 5), 2 * np.ceil(4 * sigma).astype(int) + 5)
    sample = np.flatnonzero(is_live)
    if len(sample := sample[:: max(len(sample) // _SAMPLES, 1) | 1]) < _FEWEST_IN_A_BIN:
        return np.zeros_like(image), is_live
    grain, brightness = grain.take(sample), ground.take(sample)
    bins = np.digitize(brightness, np.linspace(brightness.min(), np.quantile(brightness, 0.999), _BRIGHTNESS_BINS))
    members = [bins == each for each in np.flatnonzero(np.bincount(bins) >= _FEWEST_IN_A_BIN)] or [bins >= 0]
    middles, spreads = np.transpose([(brightness[each].mean(), _spread(grain[each])) for each in members])
    # Noise does not fall as the light rises, so a bin that seems to say so holds edges.
    spreads = (
        np.minimum.accumulate(spreads[::-1])[::-1]
        if spreads[-1] >= spreads[0]
        else np.full_like(spreads, np.median(spreads))
    )
    return np.interp(ground, middles, spreads).astype(np.float32), is_live


def _noise(image: Floats, response: Floats, ground: Floats, sigma: NDArray[np.float64]) -> Floats:
    """Give the smoothed image's noise. If it is correlated, it is more than its grain tells, as quiet places show."""
    white, is_live = _white_noise(image, ground, sigma)
    least = (1e-6 if white.any() else 1e-3) * np.abs(response).max() + 1e-30
    noise = np.maximum(white / np.float32(np.sqrt(np.prod(2 * np.sqrt(np.pi) * sigma))), least)
    relative, factor = np.abs(response) / noise / np.float32(_noise_passed(image.ndim)), 1.0
    loudest = ndimage.maximum_filter(relative, 2 * np.ceil(2 * sigma).astype(int) + 1)[is_live]
    relative = relative[is_live]
    for _ in range(_MOST_ROUNDS if white.any() else 0):
        quiet, last = relative[loudest < _STRUCTURE * factor], factor
        is_enough = len(quiet) > _LEAST_QUIET_SHARE * len(relative)
        factor = _spread(quiet[:: max(len(quiet) // _SAMPLES, 1)]) if is_enough else 1.5 * factor
        if abs(factor - last) < 0.01 * last:
            break
    return noise * np.float32(max(factor, 1))


def _noise_passed(ndim: int) -> float:
    """Give the share of the smoothed image's noise that is left in the difference of Gaussians."""
    return float(np.sqrt(1 + _WIDER**-ndim - 2 * (2 / (1 + _WIDER**2)) ** (ndim / 2)))


def _round_about(smooth: Floats, centres: NDArray[np.intp], radii: NDArray[np.float64]) -> Floats:
    """Give the values (S, 16) on a circle round each centre, in its plane."""
    angles = np.arange(16) * np.pi / 8
    circle = np.zeros((smooth.ndim, len(angles)))
    circle[-2:] = radii[-2:, None] * [np.sin(angles), np.cos(angles)]
    return ndimage.map_coordinates(smooth, centres[..., None] + circle[:, None], order=1, mode="mirror")


def _are_summits(
    smooth: Floats, centres: NDArray[np.intp], sigma: NDArray[np.float64], rise: Floats
) -> NDArray[np.bool_]:
    """Tell where the light falls off on every side. From the rim of a nucleus it does not fall inwards."""
    is_summit = smooth[*centres] - _round_about(smooth, centres, 1.6 * sigma).max(1) > 0.05 * rise
    for sign in (-1, 1) if smooth.ndim == 3 else ():
        beside = centres + np.array([[sign * round(3 * sigma[0])], [0], [0]])
        is_inside = (beside[0] >= 0) & (beside[0] < len(smooth))
        is_summit &= ~is_inside | (smooth[*centres] - smooth[*(beside * is_inside)] > 0.05 * rise)
    return is_summit


def _lone_photons(image: Floats) -> tuple[float, float]:
    """Where light comes in single counts, give the height of one and the spread that they make. Else give zeros."""
    is_lit = image > 0
    lone = image[is_lit & (ndimage.uniform_filter(is_lit.astype(np.float32), 3, axes=(-2, -1)) < 0.15)]
    if len(lone) < 1e-4 * image.size + 8:
        return 0.0, 0.0
    height = float(np.quantile(lone, 0.8))
    return height, float(np.minimum(image, 3 * height).std())


def _between_pixels(response: Floats, centres: NDArray[np.intp]) -> NDArray[np.float64]:
    """Give the top of the parabola through each peak and its two neighbours, along each axis."""
    places = centres.astype(np.float64) + 0.5
    for axis, side in enumerate(response.shape):
        step = np.eye(response.ndim, dtype=int)[axis, :, None] * ((centres[axis] > 0) & (centres[axis] < side - 1))
        before, top, after = (response[*(centres + sign * step)] for sign in (-1, 0, 1))
        places[axis] += (after - before) / np.maximum(2 * (2 * top - before - after), 1e-30)
    return places.T


def find_spots(channel: NDArray[Any], diameter: float, spacing: NDArray[np.float64]) -> Spots:
    """Keep the peaks of a difference of Gaussians that rise above their surroundings.

    `diameter` is the full width at half height, in pixels along x.
    """
    image = np.subtract(channel, channel.min(), dtype=float).astype(np.float32)
    sigma, ndim = np.maximum(diameter / _FWHM / spacing, 0.6), image.ndim
    smooth, ground = (ndimage.gaussian_filter(image, each) for each in (sigma, _WIDER * sigma))
    response = smooth - ground
    photon, spread = _lone_photons(image)
    noise = np.maximum(_noise(image, response, ground, sigma), spread / np.sqrt(np.prod(2 * np.sqrt(np.pi) * sigma)))
    is_top = response == ndimage.maximum_filter(response, 2 * np.ceil(0.75 * sigma).astype(int) + 1)
    centres = np.array(np.nonzero(is_top & (response > _FAINTEST_PEAK * _noise_passed(ndim) * noise)))
    # At an edge the filter sees pixels twice, in their mirror image, and so passes more noise.
    to_edge = (np.minimum(centres, np.array(image.shape)[:, None] - 1 - centres) + 0.5) / sigma[:, None]
    rise = smooth[*centres] - np.quantile(_round_about(smooth, centres, 3.5 * sigma), 0.65, axis=1)
    # A few photons that meet by chance rise far higher than Gaussian noise of the same spread would.
    snr = (
        (rise - 3.5 * photon / np.prod(np.sqrt(2 * np.pi) * sigma))
        / noise[*centres]
        / np.sqrt(np.prod(1 + np.exp(-(to_edge**2)), axis=0))
    )
    # Noise has about 0.3 exp(-u² / 2) peaks above u times its spread, in the space that one spot takes.
    is_spot = snr > np.sqrt(2 * np.log(0.3 / _FALSE_SPOTS / np.prod(sigma)))
    # A much wider blob is blunter than a spot.
    sharpness = response[*centres] / np.maximum(rise, 1e-30) / (1 - (2 / (1 + _WIDER**2)) ** (ndim / 2))
    is_spot &= (sharpness > 0.35) & _are_summits(smooth, centres, sigma, rise)
    places = _between_pixels(response, centres)
    # Two equal pixels side by side are one peak, and give the same place.
    is_spot &= np.isin(np.arange(len(places)), np.unique(places.round(2), axis=0, return_index=True)[1])
    return Spots(places[is_spot], rise[is_spot] * 2 ** (ndim / 2), snr[is_spot])
