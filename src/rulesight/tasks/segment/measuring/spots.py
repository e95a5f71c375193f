"""Small bright spots, such as foci, at positions finer than a pixel. The threshold follows the image's noise."""

from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.measuring.compartments import Labels, Vicinity, diameters_of
from rulesight.tasks.segment.measuring.intensities import Samples

_FWHM = 2.355  # of a Gaussian, in its standard deviations
_FALSE_SPOTS = 3e-7  # for each pixel, by the formula in `_threshold`; the tests of shape remove most of them
_WIDER = 1.6  # the blur that is taken off to find peaks, as a multiple of the spot's own
_FAINTEST_PEAK = 2.5  # in multiples of the noise; it only saves work
_STRUCTURE, _LEAST_QUIET_SHARE, _MOST_ROUNDS = 4.0, 0.02, 12
_BRIGHTNESS_BINS, _FEWEST_IN_A_BIN, _SAMPLES = 16, 300, 300_007
_GRAIN = 0.9  # the share of an object's grain that counts as noise
_SHARPEST = 2.4  # of a peak's heights under a light and a full blur; 1.6 for a spot, and 4 for one hot pixel
_TOO_WIDE, _TOO_WIDE_IF_BURNT = 1.3, 2.2  # times the largest diameter
_AT_ONCE = 2000  # peaks

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Centres = NDArray[np.intp]  # (axes, S)


class Spots(NamedTuple):
    places: Doubles  # (S, axes); the first pixel's centre is 0.5
    height: Doubles  # above the surroundings
    snr: Doubles  # its height in the smoothed image, over that image's noise
    diameter: Doubles  # at half its height, in pixels along x
    size: NDArray[np.int64]  # the pixels above half its height
    total: Doubles  # its light above the surroundings

    def only(self, kept: NDArray[Any]) -> "Spots":
        return Spots._make(each[kept] for each in self)


class _Peaks(NamedTuple):
    centres: NDArray[np.intp]  # (S, axes)
    places: Doubles
    ground: Doubles
    rise: Doubles
    snr: Doubles
    sigma: Doubles  # of the blur under which each was found, along x

    def only(self, kept: NDArray[np.bool_]) -> "_Peaks":
        return _Peaks._make(each[kept] for each in self)


def _spread(values: NDArray[Any]) -> float:
    """Estimate the standard deviation round 0, whatever a tenth of the values do. Whole numbers upset a median."""
    sizes = np.sort(np.abs(values))
    return float(np.sqrt(np.mean(sizes[: max(len(sizes) * 9 // 10, 1)] ** 2, dtype=float)) / 0.789)


def _white_noise(image: Floats, ground: Floats, sigma: NDArray[np.float64]) -> tuple[Floats, NDArray[np.bool_]]:
    """Give each pixel the noise that the finest grain shows at its brightness, and mark all but flat padding."""
    grain = scipy.ndimage.convolve1d(scipy.ndimage.convolve1d(image, [1, -2, 1], -1), [1, -2, 1], -2) / 6
    is_live = scipy.ndimage.minimum_filter(
        scipy.ndimage.maximum_filter(grain != 0, 5), 2 * np.ceil(4 * sigma).astype(int) + 5
    )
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
    loudest = scipy.ndimage.maximum_filter(relative, 2 * np.ceil(2 * sigma).astype(int) + 1)[is_live]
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


def _lone_photons(image: Floats) -> tuple[float, float]:
    """Where light comes in single counts, give the height of one and the spread that they make. Else give zeros."""
    is_lit = image > 0
    lone = image[is_lit & (scipy.ndimage.uniform_filter(is_lit.astype(np.float32), 3, axes=(-2, -1)) < 0.15)]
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


def _blur(image: NDArray[Any], sigma: Doubles) -> Floats:
    return scipy.ndimage.gaussian_filter(image, sigma, output=np.float32, truncate=3.5)


def _grain(image: Floats, zones: Labels, sigma: Doubles) -> Doubles:
    """Give the spread of the smoothed image within each of the zones 0..N, such as the chromatin of a nucleus.

    The lowest of three measures counts. Many spots raise only the first, and dark nucleoli only the second. Packed
    spots raise both, but unlike grain they reach much farther up than down, and then the darkest places tell.
    """
    count, across = int(zones.max()), (1,) * (zones.ndim - 2) + (5, 5)
    is_inner = (scipy.ndimage.minimum_filter(zones, across) == scipy.ndimage.maximum_filter(zones, across)) & (
        zones > 0
    )
    if not is_inner.any():
        return np.zeros(count + 1)
    inner = is_inner.astype(np.float32)
    # Each blur sees only the inside, or the zone's edge would be its loudest grain.
    light, fine, coarse = (
        _blur(image * inner, each * sigma)[is_inner] / _blur(inner, each * sigma)[is_inner] for each in (0.5, 1, _WIDER)
    )
    detail, level, sharp = (Samples.of(zones[is_inner], each, count) for each in (fine - coarse, fine, light - coarse))
    first = (detail.quantile(0.75) - detail.quantile(0.25)) / 1.349 / _noise_passed(image.ndim)
    second = (level.quantile(0.4) - level.quantile(0.05)) / 1.392
    # A coarse grain escapes the first. It shows as a spread both upwards and downwards.
    first = np.maximum(first, 0.6 * np.minimum(second, (level.quantile(0.8) - level.quantile(0.5)) / 0.842))
    lowest, low, usual, high = (sharp.quantile(each) for each in (0.05, 0.15, 0.5, 0.85))
    third = (
        (low - lowest)
        / 0.609
        * np.interp((high - usual) / np.maximum(usual - low, 1e-30), [1.4, 1.7, 2], [20, 2.5, 0.7])
    )
    return np.append(0, np.where(level.sizes > np.prod(4 * sigma), np.min([1.15 * first, 1.3 * second, third], 0), 0))


def _around(values: NDArray[Any], centres: Centres, offsets: Doubles, order: int = 1) -> NDArray[Any]:
    """Give the values (S, O) at the offsets (O, axes) or (S, O, axes) from each centre."""
    at = np.moveaxis(centres.T[:, None] + offsets, -1, 0)
    return scipy.ndimage.map_coordinates(values, at, order=order, mode="mirror")


def _circle(radii: Doubles) -> Doubles:
    """Give 16 offsets round a centre, in its plane."""
    angles, circle = np.arange(16) * np.pi / 8, np.zeros((16, len(radii)))
    circle[:, -2:] = np.c_[np.sin(angles), np.cos(angles)] * radii[-2:]
    return circle


def _surroundings(smooth: Floats, zones: Labels, centres: Centres, circle: Doubles, alone: float = -np.inf) -> Doubles:
    """Give the level of most of a circle round each centre. At the rim of a nucleus, the part inside counts.

    `alone` stands for that part where there is next to none.
    """
    values, is_alike = _around(smooth, centres, circle), _around(zones, centres, circle, 0) == zones[*centres][:, None]
    inside = np.sort(np.where(is_alike, values, np.inf), axis=1)[np.arange(len(values)), is_alike.sum(1) // 2]
    return np.maximum(np.quantile(values, 0.65, axis=1), np.where(is_alike.sum(1) >= 3, inside, alone))


def _stand_alone(smooth: Floats, centres: Centres, sigma: Doubles, rise: Doubles, noise: Doubles) -> NDArray[np.bool_]:
    """Tell where the light falls off on every side. Along a fibre or the rim of a nucleus it does not."""
    top = smooth[*centres]
    is_summit = top - _around(smooth, centres, _circle(1.6 * sigma)).max(1) > 0.05 * rise
    # A faint fibre is broken by noise, but shows in the mean along it.
    rays = np.mean([_around(smooth, centres, _circle(radius * sigma)) for radius in (3, 4, 5, 6)], axis=0)
    # It runs on to both sides, if with a bend, where a bright nucleus lies on one.
    along = np.max([np.minimum(rays, np.roll(rays, turn, axis=1)) for turn in (6, 7, 8)], axis=(0, 2)) + 0.2 * noise
    is_summit &= top - along > np.minimum(0.55 * rise, 4.5 * noise)
    shape = (15,) * smooth.ndim
    offsets = np.moveaxis(np.indices(shape) - 7, 0, -1).reshape(-1, smooth.ndim)
    within_a_peak = np.pad(np.ones((1, *[3] * smooth.ndim), bool), [(1, 1)] + [(0, 0)] * smooth.ndim)
    for part in np.array_split(np.flatnonzero(is_summit), is_summit.sum() // _AT_ONCE + 1):
        level = top[part] - np.clip(2.5 * noise[part], 0.35 * rise[part], 0.5 * rise[part])
        is_high = _around(smooth, centres[:, part], offsets * sigma) > level[:, None]
        if smooth.ndim == 3:  # A spot may fill all slices of a thin stack.
            depth = centres[0, part, None] + offsets[:, 0] * sigma[0]
            is_high &= (depth > -1) & (depth < len(smooth))
        hills = scipy.ndimage.label(is_high.reshape(-1, *shape), within_a_peak)[0].reshape(-1, len(offsets))
        is_own = hills == hills[:, len(offsets) // 2, None]
        is_summit[part] = ~(is_own & (np.abs(offsets).max(1) == 7)).any(1)
    return is_summit


def _threshold(sigma: Doubles) -> float:
    """Noise has about 0.3 exp(-u² / 2) peaks above u times its spread, in the space that one spot takes."""
    return float(np.sqrt(2 * np.log(0.3 / _FALSE_SPOTS / np.prod(sigma))))


def _peaks(image: Floats, zones: Labels, sigmas: list[Doubles]) -> list[_Peaks]:
    """Give the peaks of a difference of Gaussians that rise above their surroundings, for each blur."""
    found, ndim, (photon, spread) = [], image.ndim, _lone_photons(image)
    grain, room = np.zeros(zones.max() + 1), np.append(np.inf, diameters_of(zones, sigmas[0][-1] / sigmas[0])[1:])
    for sigma in sigmas:
        smooth, wider = _blur(image, sigma), _blur(image, _WIDER * sigma)
        response = smooth - wider
        plain = np.maximum(_noise(image, response, wider, sigma), spread / np.sqrt(np.prod(2 * np.sqrt(np.pi) * sigma)))
        window = 2 * np.ceil(0.75 * sigma).astype(int) + 1
        is_top = response == scipy.ndimage.maximum_filter(response, window)
        # The difference has a ridge inside each bright edge, which draws the peak of a faint spot away.
        is_summit = smooth == scipy.ndimage.maximum_filter(smooth, window)
        is_clear = response > _FAINTEST_PEAK * _noise_passed(ndim) * plain
        centres = np.array(np.nonzero((is_top | is_summit) & is_clear))
        # A nucleus has room for few wide spots, so that its coarse grain is poorly known.
        grain = np.maximum(_grain(image, zones, sigma), 0.8 * grain)
        noise = np.maximum(plain[*centres], _GRAIN * grain[zones[*centres]])
        ground = _surroundings(smooth, zones, centres, _circle(3.5 * sigma))
        rise = smooth[*centres] - ground
        # At an edge the filter sees pixels twice, in their mirror image, and so passes more noise.
        to_edge = (np.minimum(centres, np.array(image.shape)[:, None] - 1 - centres) + 0.5) / sigma[:, None]
        noise *= np.sqrt(np.prod(1 + np.exp(-(to_edge**2)), axis=0))
        # A few photons that meet by chance rise far higher than Gaussian noise of the same spread would.
        snr = (rise - 3.5 * photon / np.prod(np.sqrt(2 * np.pi) * sigma)) / noise
        # A much wider blob is blunter than a spot.
        is_spot = response[*centres] > 0.35 * rise * (1 - (2 / (1 + _WIDER**2)) ** (ndim / 2))
        is_spot &= snr > _threshold(sigmas[0])
        # Under a wide blur, a small nucleus is itself a summit.
        widths = room[zones[*centres]] / (_FWHM * sigma[-1])
        is_spot &= widths > np.where(is_top[*centres], 2.5 * (sigma is not sigmas[0]), 7)
        is_spot[is_spot] = _stand_alone(smooth, centres[:, is_spot], sigma, rise[is_spot], plain[*centres][is_spot])
        places = np.where(is_top[*centres][:, None], *(_between_pixels(each, centres) for each in (response, smooth)))
        each = places, ground, rise, snr, np.full(len(snr), sigma[-1])
        found.append(_Peaks(centres.T, *each).only(is_spot))
    return found


def _distinct(peaks: _Peaks, spacing: Doubles) -> NDArray[np.bool_]:
    """Keep one peak for each spot. A wide peak gives way to the narrow ones that it is made of."""
    from scipy.spatial import KDTree

    places, is_kept = peaks.places * spacing, np.ones(len(peaks.snr), bool)
    rank = np.lexsort((-peaks.snr, peaks.sigma)).argsort()
    pairs = KDTree(places).query_pairs(_FWHM * peaks.sigma.max(initial=0), output_type="ndarray")
    apart = np.linalg.norm(places[pairs[:, 0]] - places[pairs[:, 1]], axis=1)
    pairs = pairs[apart < 0.85 * _FWHM * peaks.sigma[pairs].max(1, initial=0)]
    pairs = np.take_along_axis(pairs, rank[pairs].argsort(1), 1)
    for better, worse in pairs[rank[pairs[:, 0]].argsort()].tolist():
        is_kept[worse] &= ~is_kept[better]
    return is_kept


def _measured(
    image: Floats, light: Floats, peaks: _Peaks, vicinity: Vicinity, sigma: Doubles, spacing: Doubles
) -> Spots:
    """Measure each spot in the pixels that are nearer to it than to any other. `light` is blurred by `sigma`."""
    count, ndim, top = len(peaks.snr), image.ndim, light[*peaks.centres.T]
    half, reach = np.append(np.inf, (top + peaks.ground) / 2), np.append(0, 6 * peaks.sigma)
    is_high = (light > half[vicinity.nearest]) & (vicinity.distance < reach[vicinity.nearest])
    hills = native.components(vicinity.nearest * (is_high | (vicinity.distance == 0)))
    blurred = np.bincount(hills.ravel())[hills[*peaks.centres.T]] * spacing.prod()
    blurred, own = (2 * ndim * blurred / np.pi) ** (1 / ndim), _FWHM * sigma[-1]
    diameter = np.sqrt(np.maximum(blurred**2 - own**2, np.minimum(own, blurred) ** 2))
    size = np.maximum(np.pi * diameter**ndim / (2 * ndim) / spacing.prod(), 1).round().astype(np.int64)
    # All but a hundredth of a Gaussian's light lies within 1.4 diameters. Darker places there are no part of it.
    is_near = vicinity.distance <= np.append(-1, 1.4 * diameter)[vicinity.nearest]
    owner = vicinity.nearest[is_near] - 1
    is_lit = light[is_near] > (peaks.ground - 0.5 * peaks.rise)[owner]
    total = np.bincount(owner, (image[is_near] - peaks.ground[owner]) * is_lit, count).astype(float)
    height = (top - peaks.ground) * np.minimum(blurred / diameter, 1.15) ** ndim
    return Spots(peaks.places, height, peaks.snr, diameter, size, total)


def find_spots(channel: NDArray[Any], diameters: tuple[float, float], spacing: Doubles, zones: Labels) -> Spots:
    """Find and measure the spots.

    Args:
        diameters: The least and the greatest full width at half height, in pixels along x.
        zones: Objects or parts of them, each of which has a grain of its own.
    """
    image = np.subtract(channel, channel.min(), dtype=float).astype(np.float32)
    n_blurs = int(np.ceil(np.log2(diameters[1] / diameters[0]) - 0.35)) + 1
    sigmas = [np.maximum(each / _FWHM / spacing, 0.6) for each in np.geomspace(*diameters, n_blurs)]
    peaks = _Peaks(*map(np.concatenate, zip(*_peaks(image, zones, sigmas), strict=True)))
    if not len(peaks.snr):
        none = np.zeros(0)
        return Spots(peaks.places, none, none, none, np.zeros(0, np.int64), none)
    light = _blur(image, np.append(sigmas[0][:-2], sigmas[0][-2:] / 2))
    # A hot pixel stands far higher under a light blur than under the finest full one.
    full, highest = _blur(image, sigmas[0]), scipy.ndimage.maximum_filter(light, 3, axes=(-2, -1))[*peaks.centres.T]
    foot = np.minimum(peaks.ground, np.median(_around(full, peaks.centres.T, _circle(3.5 * sigmas[0])), axis=1))
    peaks = peaks.only(highest - foot < _SHARPEST * (full[*peaks.centres.T] - foot))
    peaks, seeds = peaks.only(_distinct(peaks, spacing)), np.zeros(image.shape, np.int32)
    seeds[*peaks.centres.T] = np.arange(1, len(peaks.snr) + 1)
    light, vicinity = _blur(image, sigmas[0] / 2), Vicinity.of(seeds, spacing)
    spots = _measured(image, light, peaks, vicinity, sigmas[0] / 2, spacing)
    # The first circle lay on the spot's own slope. Its width now tells where that ends.
    circles = 2 * spots.diameter[:, None, None] * _circle(1 / spacing)
    farther = _surroundings(full, zones, peaks.centres.T, circles, alone=np.inf)
    peaks = peaks._replace(ground=np.minimum(peaks.ground, farther))
    spots = _measured(image, light, peaks, vicinity, sigmas[0] / 2, spacing)
    is_burnt = scipy.ndimage.minimum_filter(image, 2, axes=(-2, -1))[*peaks.centres.T] == image.max()
    is_spot = spots.diameter < diameters[1] * np.where(is_burnt, _TOO_WIDE_IF_BURNT, _TOO_WIDE)
    # A small nucleus is no wide spot within itself.
    zone = zones[*peaks.centres.T]
    is_spot &= (zone == 0) | (spots.diameter < np.maximum(0.7 * diameters_of(zones, spacing)[zone], 1.5 * diameters[0]))
    return spots.only(is_spot)


def pairs_of(first: Doubles, second: Doubles, diameters: tuple[Doubles, Doubles]) -> NDArray[np.intp]:
    """Pair places (S, axes) one to one, the nearest first. Each pair (P, 2) is as near as its spots' radii together."""
    from scipy.spatial import KDTree

    farthest = max(each.max(initial=0) for each in diameters)
    near = KDTree(first).sparse_distance_matrix(KDTree(second), farthest, output_type="ndarray")
    near = np.sort(near[near["v"] <= (diameters[0][near["i"]] + diameters[1][near["j"]]) / 2], order=["v", "i", "j"])
    partners, taken = dict[int, int](), set[int]()
    for one, other in near[["i", "j"]].tolist():
        if one not in partners and other not in taken:
            partners[one] = other
            taken.add(other)
    return np.array(list(partners.items()), np.intp).reshape(-1, 2)
